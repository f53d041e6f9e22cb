"""The base of the stages that run datasets one after another: `repeat` and `concatenate`."""

import threading
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from headrace.core.chunks import END, Chunk, Marker
from headrace.core.cursor import Cursor
from headrace.core.node import Node
from headrace.core.stage import Context, Positions, Stage, State
from headrace.ops.merging import merged
from headrace.ops.outcomes import from_ending

_N = TypeVar("_N", bound=Node)
_T = TypeVar("_T")


class ChainCursor(Cursor[_N]):
    """Iterates over numbered parts, of which one is open at a time."""

    saved: ClassVar[tuple[str, ...]] = ("part", "input", "_aligned")
    steps = True

    def __init__(self, node: _N, context: Context, kept_open: int) -> None:
        """Between calls to `gather`, up to `kept_open` of the parts that it read stay open."""
        super().__init__(node, context)
        self.part = 0
        self.input = self.open_part(0)
        self._aligned = True
        self._kept_open = kept_open
        self._idle: dict[int, Stage] = {}
        self._idle_lock = threading.Lock()

    def open_part(self, number: int) -> Stage:
        raise NotImplementedError

    def has_next_part(self) -> bool:
        """Called when the current part has ended, and perhaps again."""
        raise NotImplementedError

    def ending(self) -> Marker:
        """What follows the last part."""
        return END

    def places(self, positions: Any) -> tuple[Any, Any]:
        """For random access: the part that holds each position, and the position within that."""
        raise NotImplementedError

    def place(self, position: int) -> tuple[int, int]:
        """As `places`, for one position."""
        part, within = self.places(position)
        return int(part), int(within)

    def pull(self, count: int) -> Chunk:
        while not (chunk := self.input.pull(count)).length and self.has_next_part():
            self._begin_part(self.part + 1)
        return chunk if chunk.length else from_ending(self.ending())

    def step(self) -> Any:
        while (element := self.input.next()) is END and self.has_next_part():
            self._begin_part(self.part + 1)
        return self.ending() if element is END else element

    def last_origin(self, record: bytes | None) -> str | None:
        return self.input.last_origin(record)

    def gather(self, positions: Positions) -> Chunk:
        parts, within = self.places(positions)
        return merged(parts, lambda part, slots: self.ask(part, Stage.gather, within[slots]))

    def get(self, position: int) -> Any:
        part, within = self.place(position)
        return self.ask(part, Stage.get, within)

    def rewind(self, count: int) -> bool:
        return count <= self.input.position and self.input.rewind(count)

    def seek(self, position: int) -> None:
        part, within = self.place(position)
        self._begin_part(part)
        self.input.seek(within)

    def aligned(self) -> bool:
        return self._aligned and self.input.aligned()

    def prepare(self) -> None:
        self.input.cursor.prepare()

    def restore(self, state: State) -> None:
        self._begin_part(state["part"])
        super().restore(state)

    def _begin_part(self, number: int) -> None:
        self._aligned &= self.input.aligned()
        self.context.close(self.input)
        self.part, self.input = number, self.open_part(number)

    def ask(self, part: int, method: Callable[[Stage, Any], _T], request: Any) -> _T:
        """Calls `Stage.gather` or `Stage.get` on a part."""
        # A stage in use is out of `_idle`, so that no other thread closes it.
        with self._idle_lock:
            stage = self._idle.pop(part, None)
        stage = stage or self.open_part(part)
        answer = method(stage, request)
        with self._idle_lock:
            spare = self._idle.pop(part, None)
            self._idle[part] = stage
            if len(self._idle) > self._kept_open:
                spare = self._idle.pop(next(iter(self._idle)))
        if spare:
            self.context.close(spare)
        return answer
