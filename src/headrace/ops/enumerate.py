"""`enumerate`: pairs each element with its position."""

from typing import Any

import numpy as np

from headrace.core.chunks import Array, Chunk, Struct
from headrace.core.errors import InvalidArgumentError
from headrace.core.node import Observe, OneToOne, frozen
from headrace.core.spec import Spec
from headrace.core.stage import Context, Positions
from headrace.core.structure import Layout
from headrace.ops.positional import PositionalCursor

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


class _EnumerateCursor(PositionalCursor[Enumerate]):
    def changed_together(self, good: Chunk, positions: Positions) -> Chunk | None:
        if self.node.start + int(positions.max()) >= 2**63:
            return None
        return pairs(Array((positions + np.uint64(self.node.start % 2**64)).view(np.int64)), good)

    def changed(self, element: Any, position: int) -> tuple[np.int64, Any]:
        number = self.node.start + position
        if number >= 2**63:
            raise InvalidArgumentError(f"`enumerate` counts in int64, which cannot hold {number}.")
        return np.int64(number), element
