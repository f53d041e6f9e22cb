"""What an operator writes to run its node. It opens its inputs through a `Context`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from headrace.core.chunks import EMPTY, Chunk
from headrace.core.codec import Encoder
from headrace.core.node import Node, Unary
from headrace.core.scope import Scope
from headrace.core.seeds import counters
from headrace.core.stage import Context, Positions, Stage, State

_N = TypeVar("_N", bound=Node)
_U = TypeVar("_U", bound=Unary)


class Cursor(Generic[_N]):
    """One run of a node. Only one thread at a time calls it, except for `gather` and `cancel`."""

    saved: ClassVar[tuple[str, ...]] = ()
    """The attributes that make up the state. They may hold stages, chunks, arrays and elements."""

    free: ClassVar[tuple[str, ...]] = ()
    """The parts of the state that need not keep their first kind, where an int is a count."""

    steps: bool = False
    """Whether the cursor implements `step`."""

    def __init__(self, node: _N, context: Context) -> None:
        self.node = node
        self.context = context
        self.silent = node.silent
        """Whether nobody can tell if it runs ahead, which for some plans only shows as they run."""

    def pull(self, count: int) -> Chunk:
        """Returns up to `count` elements, and none only at the end. The stage holds any excess."""
        raise NotImplementedError

    def step(self) -> Any:
        """A shortcut for `pull(1)` that builds no chunk. It returns what `Stage.next` does."""
        raise NotImplementedError

    def last_origin(self, record: bytes | None) -> str | None:
        """As `Chunk.origin`, for the element that `step` has just returned."""
        return None

    def gather(self, positions: Positions) -> Chunk:
        """For random access: the elements at one or more positions, all of them in range."""
        raise NotImplementedError

    def get(self, position: int) -> Any:
        """A shortcut for `gather` of one position. It returns what `Stage.next` does."""
        return self.gather(np.array([position], np.uint64)).rows()[0]

    def seek(self, position: int) -> None:
        """For random access: makes a cursor that has not been pulled start at `position`."""
        raise NotImplementedError

    def rewind(self, count: int) -> bool:
        """Takes back the last `count` elements if that is cheap, which keeps checkpoints small."""
        return False

    def aligned(self) -> bool:
        """For random access: whether `seek` would still lead to where this run is."""
        return all(stage.aligned() for stage in list(self.context.inputs))

    def prepare(self) -> None:
        """A hint that elements will be wanted soon, so that background work can begin."""
        for stage in list(self.context.inputs):
            stage.cursor.prepare()

    def ready(self) -> bool:
        """False if `pull` would have to wait for a background thread."""
        return True

    def paused(self) -> AbstractContextManager[Sequence[Chunk]]:
        """Holds background work still, and gives what it has produced but not delivered."""
        return nullcontext(())

    def state(self) -> State:
        return {name: getattr(self, name) for name in self.saved}

    def restore(self, state: State) -> None:
        """Called on a cursor that has not been pulled. Each stage comes back as its own state."""
        for name in self.saved:
            if isinstance(current := getattr(self, name), Stage):
                current.restore(state[name])
            else:
                setattr(self, name, state[name])

    def save_input(self, encoder: Encoder, returned: Sequence[Chunk]) -> Any:
        """For a transparent stage, whose state is that of its input."""
        (stage,) = self.context.inputs
        return stage.save(encoder, returned)

    def restore_input(self, state: State) -> None:
        (stage,) = self.context.inputs
        stage.restore(state)

    def cancel(self) -> None:
        """Tells background work to stop, and wakes any thread that waits for it."""

    def close(self, deadline: float) -> None:
        """Releases files, and waits for background work until `time.monotonic()` is `deadline`."""


class UnaryCursor(Cursor[_U]):
    """A cursor with one input. Its defaults suit a stage that passes elements on one to one."""

    saved: ClassVar[tuple[str, ...]] = ("input",)

    def __init__(self, node: _U, context: Context, scope: Scope | None = None) -> None:
        super().__init__(node, context)
        self.input = context.open(node.input, scope=scope)

    def pull(self, count: int) -> Chunk:
        return self.input.pull(count)

    def gather(self, positions: Positions) -> Chunk:
        return self.input.gather(positions)

    def seek(self, position: int) -> None:
        self.input.seek(position)


class PassingCursor(UnaryCursor[_U]):
    """For a stage that does nothing to the elements."""

    steps = True

    def step(self) -> Any:
        return self.input.next()

    def get(self, position: int) -> Any:
        return self.input.get(position)

    def last_origin(self, record: bytes | None) -> str | None:
        return self.input.last_origin(record)

    def ready(self) -> bool:
        return self.input.ready()


class IndexedCursor(Cursor[_N]):
    """Derives iteration from `gather`, for a random-access stage."""

    saved = ("position",)
    position = 0

    def pull(self, count: int) -> Chunk:
        size = self.node.size
        assert size is not None
        start = self.position
        self.position = stop = int(min(start + count, max(size, start)))
        return self.read(start, stop) if start < stop else EMPTY

    def read(self, start: int, stop: int) -> Chunk:
        """The elements from `start` to `stop`. A source overrides this where slicing is cheaper."""
        return self.gather(counters(start, stop - start))

    def seek(self, position: int) -> None:
        self.position = position

    def rewind(self, count: int) -> bool:
        self.position -= count
        return True
