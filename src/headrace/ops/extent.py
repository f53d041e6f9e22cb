"""`take`, `skip`, `shard` and `repeat`: which of the input's elements come out, and how often."""

from functools import cached_property
from typing import Any

import numpy as np

from headrace.core.chunks import EMPTY, END, Chunk, concat
from headrace.core.errors import FailedPreconditionError
from headrace.core.meter import REQUEST_ELEMENTS
from headrace.core.node import INFINITE, Node, Numbering, Size, Unary, frozen
from headrace.core.stage import Context, Cursor, IndexedCursor, Positions, Stage, State, UnaryCursor


@frozen
class Extent(Unary):
    @cached_property
    def random_access(self) -> bool:
        return self.input.random_access


@frozen
class Take(Extent):
    kind = "take"
    transparent = True

    count: int | float

    @cached_property
    def size(self) -> Size:
        if self.input.size is None:
            return None if self.count else 0
        return min(self.input.size, self.count)

    def arguments(self) -> dict[str, Any]:
        return {"count": self.count}

    def open(self, context: Context) -> "_TakeCursor":
        return _TakeCursor(self, context)


class _TakeCursor(UnaryCursor[Take]):
    steps = True

    def pull(self, count: int) -> Chunk:
        count = int(min(count, self.node.count - self.input.position))
        return self.input.pull(count) if count > 0 else EMPTY

    def step(self) -> Any:
        return self.input.next() if self.input.position < self.node.count else END

    def rewind(self, count: int) -> bool:
        return self.input.rewind(count)


def _with_reader_failures(chunk: Chunk, kept: range) -> Chunk:
    """The elements at the indices `kept`, and any failure of a reader among the others."""
    indices = np.arange(kept.start, kept.stop, kept.step)
    if lost := [at for at, failure in chunk.failures.items() if failure.from_reader]:
        return chunk.take(np.union1d(indices, lost))
    return chunk.slice(kept.start, kept.stop) if kept and kept.step == 1 else chunk.take(indices)


@frozen
class Skip(Extent):
    kind = "skip"

    count: int | float

    @cached_property
    def size(self) -> Size:
        if self.count == INFINITE:
            return 0
        return None if self.input.size is None else max(self.input.size - self.count, 0)

    def arguments(self) -> dict[str, Any]:
        return {"count": self.count}

    def open(self, context: Context) -> "_SkipCursor":
        return _SkipCursor(self, context)


class _SkipCursor(UnaryCursor[Skip]):
    def __init__(self, node: Skip, context: Context) -> None:
        super().__init__(node, context)
        self._placed = not node.random_access or not node.size

    def pull(self, count: int) -> Chunk:
        if self.node.size == 0:
            return EMPTY
        if not self._placed:
            self.seek(0)
        while (left := self.node.count - self.input.position) > 0:
            chunk = self.input.pull(int(min(left, REQUEST_ELEMENTS)))
            if not chunk.length:
                return chunk
            if (lost := _with_reader_failures(chunk, range(0))).length:
                return lost
        return self.input.pull(count)

    def gather(self, positions: Positions) -> Chunk:
        return self.input.gather(positions + np.uint64(self.node.count))

    def seek(self, position: int) -> None:
        self._placed = True
        if self.node.size:
            self.input.seek(position + int(self.node.count))

    def restore(self, state: State) -> None:
        self._placed = True
        super().restore(state)

    def prepare(self) -> None:
        if not self._placed:
            self.seek(0)
        super().prepare()


def refuse_unseeded_order(plan: Node, shard: Node) -> None:
    """Each process would draw its own order, so the shards would overlap and leave gaps."""
    for node in plan.walk():
        if node.unseeded_order:
            raise FailedPreconditionError(
                f"Stage {shard} needs the same order in every process, but {node} has no seed. "
                "Give it a `seed`, or shuffle after sharding (`list_files` takes `shuffle=False`)."
            )


@frozen
class Shard(Extent):
    kind = "shard"

    num_shards: int
    index: int

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_shards > 1:
            refuse_unseeded_order(self.input, self)

    @cached_property
    def size(self) -> Size:
        size = self.input.size
        if size is None or size == INFINITE:
            return size
        return (size - self.index + self.num_shards - 1) // self.num_shards

    @property
    def numbering(self) -> Numbering:
        stride, offset = self.input.numbering
        return Numbering(stride * self.num_shards, offset + stride * self.index)

    def arguments(self) -> dict[str, Any]:
        return {"num_shards": self.num_shards, "index": self.index}

    def open(self, context: Context) -> Cursor[Any]:
        scope = context.scope._replace(shard=self) if self.num_shards > 1 else None
        cursor = _IndexedShardCursor if self.random_access else _StreamShardCursor
        return cursor(self, context, context.open(self.input, scope=scope))


class _IndexedShardCursor(IndexedCursor[Shard]):
    def __init__(self, node: Shard, context: Context, source: Stage) -> None:
        super().__init__(node, context)
        self.input = source

    def gather(self, positions: Positions) -> Chunk:
        node = self.node
        return self.input.gather(positions * np.uint64(node.num_shards) + np.uint64(node.index))

    def prepare(self) -> None:
        """The input is never iterated, so it must not start."""


class _StreamShardCursor(Cursor[Shard]):
    saved = ("input",)

    def __init__(self, node: Shard, context: Context, source: Stage) -> None:
        super().__init__(node, context)
        self.input = source

    def pull(self, count: int) -> Chunk:
        shards = self.node.num_shards
        while True:
            first = (self.node.index - self.input.position) % shards
            chunk = self.input.pull(first + (count - 1) * shards + 1)
            if not chunk.length:
                return chunk
            if (kept := _with_reader_failures(chunk, range(first, chunk.length, shards))).length:
                return kept


@frozen
class Repeat(Extent):
    kind = "repeat"

    count: int | float

    @cached_property
    def size(self) -> Size:
        size = self.input.size
        if self.count == 0 or size == 0:
            return 0
        # Even input of unknown size is taken to have an element, as tf.data takes it.
        return INFINITE if self.count == INFINITE else None if size is None else size * self.count

    def arguments(self) -> dict[str, Any]:
        return {"count": self.count}

    def open(self, context: Context) -> Cursor[Any]:
        if self.random_access and self.silent and not self.input.random_stages:
            return _CyclingCursor(self, context)
        return _RepeatCursor(self, context)


class _CyclingCursor(IndexedCursor[Repeat]):
    """Every pass is the same, so a request may span any number of them."""

    def __init__(self, node: Repeat, context: Context) -> None:
        super().__init__(node, context)
        self.input = context.open(node.input)

    def gather(self, positions: Positions) -> Chunk:
        size: Any = self.node.input.size
        return self.input.gather(positions % np.uint64(size) if size < 2**64 else positions)


class _RepeatCursor(Cursor[Repeat]):
    saved = ("passes", "input", "_aligned")

    def __init__(self, node: Repeat, context: Context) -> None:
        super().__init__(node, context)
        self.passes = 0
        self.input = self._open(0)
        self._aligned = True

    def _open(self, number: int) -> Stage:
        return self.context.open(self.node.input, scope=self.context.scope.for_pass(number))

    def _begin_pass(self, number: int) -> None:
        self._aligned &= self.input.aligned()
        self.context.close(self.input)
        self.passes, self.input = number, self._open(number)

    def pull(self, count: int) -> Chunk:
        while self.passes < self.node.count:
            chunk = self.input.pull(count)
            # An empty pass ends an endless repeat, which would otherwise spin.
            empty = self.node.count == INFINITE and not self.input.position
            if chunk.length or empty or self.passes + 1 == self.node.count:
                return chunk
            self._begin_pass(self.passes + 1)
        return EMPTY

    def gather(self, positions: Positions) -> Chunk:
        size: Any = self.node.input.size
        if size >= 2**64:
            return self.input.gather(positions)
        passes, within = np.divmod(positions, np.uint64(size))
        order = passes.argsort(kind="stable")
        pieces = []
        for members in np.split(order, np.flatnonzero(np.diff(passes[order])) + 1):
            stage = self._open(int(passes[members[0]]))
            try:
                pieces.append(stage.gather(within[members]))
            finally:
                self.context.close(stage)
        return concat(pieces).take(order.argsort())

    def seek(self, position: int) -> None:
        size: Any = self.node.input.size
        passes, within = (0, position) if size in (0, INFINITE) else divmod(position, size)
        self._begin_pass(passes)
        self.input.seek(within)

    def aligned(self) -> bool:
        return self._aligned and super().aligned()

    def restore(self, state: State) -> None:
        self._begin_pass(state["passes"])
        super().restore(state)
