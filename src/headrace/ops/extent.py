"""`take`, `skip` and `shard`: keep some of the input's elements, by their position."""

from functools import partial
from typing import Any

import numpy as np

from headrace.core.chunks import EMPTY, END, Chunk
from headrace.core.cursor import Cursor, PassingCursor
from headrace.core.lazy import cached_property
from headrace.core.meter import REQUEST_ELEMENTS
from headrace.core.node import INFINITE, Numbering, Size, Unary, frozen
from headrace.core.stage import Context, Positions, Stage, State
from headrace.ops.random_order import refuse_unseeded_order
from headrace.ops.reindex import RoutedCursor, strided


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


class _TakeCursor(PassingCursor[Take]):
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


class _SkipCursor(PassingCursor[Skip]):
    steps = False

    def __init__(self, node: Skip, context: Context) -> None:
        super().__init__(node, context)
        self._placed = not node.random_access or not node.size

    def pull(self, count: int) -> Chunk:
        if self.node.count == INFINITE or (self.node.random_access and not self.node.size):
            return EMPTY
        if not self._placed:
            self.seek(0)
        while (left := self.node.count - self.input.position) > 0:
            chunk = self.input.pull(int(min(left, REQUEST_ELEMENTS)))
            if not chunk.length:
                return chunk
            if (lost := _with_reader_failures(chunk, range(0))).length:
                return lost
        self.steps = self.node.count < 2**63  # Only a run from further on may pass 2**64 - 1.
        if not self.steps and self.node.random_access:
            position = strided(self.node.input, 0, 1, self.input.position)
            count = min(count, max(2**64 - position, 1))
        return self.input.pull(count)

    def get(self, position: int) -> Any:
        return self.input.get(strided(self.node.input, int(self.node.count), 1, position))

    def rewind(self, count: int) -> bool:
        return self.input.position - count >= self.node.count and self.input.rewind(count)

    def gather(self, positions: Positions) -> Chunk:
        return self.input.gather(strided(self.node.input, int(self.node.count), 1, positions))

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
        scope = context.scope._replace(shard=self, dealt=True) if self.num_shards > 1 else None
        source = context.open(self.input, scope=scope)
        if not self.random_access:
            return _StreamShardCursor(self, context, source)
        route = partial(strided, self.input, self.index, self.num_shards)
        return RoutedCursor(self, context, source, route)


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
