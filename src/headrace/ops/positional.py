"""The base of the stages that change each element by its position, with no user's function."""

from typing import Any, TypeVar

from headrace.core.chunks import Chunk, Marker
from headrace.core.cursor import UnaryCursor
from headrace.core.node import Unary
from headrace.core.seeds import counters
from headrace.core.stage import Positions, good_positions
from headrace.ops.calls import call_each

_U = TypeVar("_U", bound=Unary)


class PositionalCursor(UnaryCursor[_U]):
    steps = True

    def changed(self, element: Any, position: int) -> Any:
        """An exception takes the element's place."""
        raise NotImplementedError

    def changed_together(self, good: Chunk, positions: Positions) -> Chunk | None:
        """A shortcut for elements whose form allows one."""
        return None

    def pull(self, count: int) -> Chunk:
        start = self.input.position
        chunk = self.input.pull(count)
        return self._all(chunk, counters(start, chunk.length))

    def gather(self, positions: Positions) -> Chunk:
        return self._all(self.input.gather(positions), positions)

    def step(self) -> Any:
        return self._one(self.input.next(), self.input.position - 1)

    def get(self, position: int) -> Any:
        return self._one(self.input.get(position), position)

    def rewind(self, count: int) -> bool:
        return self.input.rewind(count)

    def _one(self, element: Any, position: int) -> Any:
        try:
            return element if isinstance(element, Marker) else self.changed(element, position)
        except Exception as error:
            return self.context.failure(error, position)

    def _all(self, chunk: Chunk, positions: Positions) -> Chunk:
        if not (good := chunk.good).length:
            return chunk
        own = good_positions(chunk, positions)
        if together := self.changed_together(good, own):
            return chunk.refill(together)
        each = zip(good.iter_rows(), own.tolist(), strict=True)
        return chunk.refill(call_each(self.context, self.changed, chunk, positions.item, each))
