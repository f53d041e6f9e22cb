"""`enumerate`: pairs each element with its position."""

from typing import Any

import numpy as np

from headrace.core.chunks import Array, Chunk, Marker, Struct
from headrace.core.cursor import UnaryCursor
from headrace.core.errors import InvalidArgumentError
from headrace.core.node import Observe, OneToOne, frozen
from headrace.core.seeds import counters
from headrace.core.spec import Spec
from headrace.core.stage import Context, Positions
from headrace.core.structure import Layout
from headrace.ops.calls import call_each

_PAIR = Layout(tuple, (0, 1))


def pairs(firsts: Chunk, seconds: Chunk) -> Chunk:
    """Two chunks of good elements, side by side."""
    return Struct(_PAIR, [firsts, seconds], firsts.length)


@frozen
class Enumerate(OneToOne):
    kind = "enumerate"

    start: int

    def spec(self, observe: Observe) -> Any:
        return Spec((), np.int64), self.input.spec(observe)

    def arguments(self) -> dict[str, Any]:
        return {"start": self.start}

    def open(self, context: Context) -> "_EnumerateCursor":
        return _EnumerateCursor(self, context)


class _EnumerateCursor(UnaryCursor[Enumerate]):
    steps = True

    def pull(self, count: int) -> Chunk:
        start = self.input.position
        chunk = self.input.pull(count)
        return self._numbered(chunk, counters(start, chunk.length))

    def step(self) -> Any:
        return self._paired(self.input.position, self.input.next())

    def get(self, position: int) -> Any:
        return self._paired(position, self.input.get(position))

    def _paired(self, position: int, element: Any) -> Any:
        if isinstance(element, Marker):
            return element
        try:
            return self._pair(position, element)
        except InvalidArgumentError as error:
            return self.context.failure(error, position)

    def gather(self, positions: Positions) -> Chunk:
        return self._numbered(self.input.gather(positions), positions)

    def rewind(self, count: int) -> bool:
        return self.input.rewind(count)

    def _numbered(self, chunk: Chunk, positions: Positions) -> Chunk:
        if not chunk.good.length:
            return chunk
        good = np.delete(positions, list(chunk.failures)) if chunk.failures else positions
        if self.node.start + int(good.max()) >= 2**63:
            each = zip(good.tolist(), chunk.good.iter_rows(), strict=True)
            return chunk.refill(call_each(self.context, self._pair, chunk, positions.item, each))
        numbers = (good + np.uint64(self.node.start % 2**64)).view(np.int64)
        return chunk.refill(pairs(Array(numbers), chunk.good))

    def _pair(self, position: int, element: Any) -> tuple[np.int64, Any]:
        number = self.node.start + position
        if number >= 2**63:
            raise InvalidArgumentError(f"`enumerate` counts in int64, which cannot hold {number}.")
        return np.int64(number), element
