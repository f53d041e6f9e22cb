"""Sources whose elements are in memory or follow from their position."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from headrace.core.chunks import (
    END,
    Array,
    Chunk,
    Failure,
    Indices,
    Rows,
    Sequences,
    Struct,
    with_failures,
)
from headrace.core.cursor import IndexedCursor
from headrace.core.errors import InvalidArgumentError
from headrace.core.lazy import cached_property
from headrace.core.node import INFINITE, Node, Observe, frozen
from headrace.core.ownership import clone
from headrace.core.seeds import Randomness
from headrace.core.spec import Spec, common_specs
from headrace.core.stage import Context, Positions
from headrace.ops.merging import has_large_arrays, take_views


@frozen
class Source(Node):
    """A random-access source that calls no user code."""

    depth = 1

    @property
    def silent(self) -> bool:
        return True

    @property
    def random_access(self) -> bool:
        return True


@frozen
class Range(Source):
    kind = "range"

    start: int
    stop: int
    step: int
    dtype: np.dtype[Any]

    @cached_property
    def size(self) -> int:
        return _length(self)

    def spec(self, observe: Observe) -> Spec:
        return Spec((), self.dtype)

    def arguments(self) -> dict[str, Any]:
        return {"start": self.start, "stop": self.stop, "step": self.step, "type": str(self.dtype)}

    def open(self, context: Context) -> "_RangeCursor":
        return _RangeCursor(self, context)


def _length(node: Range) -> int:
    return max(0, -((node.start - node.stop) // node.step))


@frozen
class Identity(Range):
    kind = "IdentityIndexedDataset"


class _RangeCursor(IndexedCursor[Range]):
    def gather(self, positions: Positions) -> Chunk:
        node = self.node
        # Arithmetic modulo 2**64 is exact for every value that fits in 64 bits, signed or not.
        values: Any = positions * np.uint64(node.step % 2**64) + np.uint64(node.start % 2**64)
        if node.dtype != np.uint64:
            values = values.view(np.int64).astype(node.dtype, copy=False)
        return Array(values)

    def get(self, position: int) -> Any:
        return self.node.dtype.type(self.node.start + self.node.step * position)


@frozen
class Counter(Range):
    """Has no end. From `stop` on, which its dtype cannot hold, each element is a failure."""

    kind = "counter"

    @property
    def size(self) -> Any:
        return INFINITE

    def open(self, context: Context) -> "_CounterCursor":
        return _CounterCursor(self, context)


class _CounterCursor(_RangeCursor):
    def __init__(self, node: Counter, context: Context) -> None:
        super().__init__(node, context)
        self._exact = _length(node) if node.step else INFINITE

    def gather(self, positions: Positions) -> Chunk:
        if int(positions.max()) < self._exact:
            return super().gather(positions)
        beyond = positions >= self._exact
        slots = np.flatnonzero(beyond).tolist()
        failures = {slot: self._overflow(int(positions[slot])) for slot in slots}
        return with_failures(super().gather(positions[~beyond]), failures)

    def get(self, position: int) -> Any:
        return super().get(position) if position < self._exact else self._overflow(position)

    def _overflow(self, position: int) -> Failure:
        value = self.node.start + self.node.step * position
        error = InvalidArgumentError(f"The counter is at {value}, beyond {self.node.dtype}.")
        return self.context.failure(error, position)


@frozen
class Random(Source):
    kind = "random"

    seeds: Randomness
    rerandomize: bool

    @property
    def size(self) -> float:
        return INFINITE

    @property
    def randomness(self) -> Randomness:
        return self.seeds

    def spec(self, observe: Observe) -> Spec:
        return Spec((), np.int64)

    def arguments(self) -> dict[str, Any]:
        return {"seed": self.seeds.given_seed, "rerandomize_each_iteration": self.rerandomize}

    def open(self, context: Context) -> "_RandomCursor":
        return _RandomCursor(self, context)


class _RandomCursor(IndexedCursor[Random]):
    def __init__(self, node: Random, context: Context) -> None:
        super().__init__(node, context)
        self._key = context.scope.key(node.seeds, "random", every_epoch=node.rerandomize)

    def gather(self, positions: Positions) -> Chunk:
        return Array((self._key.words(positions) >> np.uint64(32)).view(np.int64))


@frozen
class InMemory(Source):
    """The elements of a chunk."""

    kind = "from_list"

    elements: Chunk

    @property
    def size(self) -> int:
        return self.elements.length

    def spec(self, observe: Observe) -> Any:
        return _specs(self.elements) if self.size or self.elements.columnar else observe(self)

    def arguments(self) -> dict[str, Any]:
        return {"size": self.size}

    def open(self, context: Context) -> "_InMemoryCursor":
        return _InMemoryCursor(self, context)


@frozen
class Tensors(InMemory):
    kind = "from_tensors"


@frozen
class TensorSlices(InMemory):
    kind = "from_tensor_slices"


@frozen
class FileNames(InMemory):
    kind = "list_files"

    names: tuple[str, ...]

    @property
    def files(self) -> tuple[str, ...]:
        return self.names

    def arguments(self) -> dict[str, Any]:
        """A checkpoint compares the files themselves, and can then say which one differs."""
        return {}


class _InMemoryCursor(IndexedCursor[InMemory]):
    steps = True

    def step(self) -> Any:
        if self.position >= self.node.elements.length:
            return END
        self.position += 1
        return self._row(self.position - 1)

    def read(self, start: int, stop: int) -> Chunk:
        elements = self.node.elements
        return (elements if stop - start == elements.length else elements.slice(start, stop)).lend()

    def gather(self, positions: Positions) -> Chunk:
        return self._take(positions.view(np.int64))

    def get(self, position: int) -> Any:
        return self._row(position)

    @cached_property
    def _row(self) -> Callable[[int], Any]:
        return row_reader(self.node.elements)

    @cached_property
    def _take(self) -> Callable[[Indices], Chunk]:
        elements = self.node.elements.lend()
        return partial(take_views, elements) if has_large_arrays(elements) else elements.take


def row_reader(chunk: Any) -> Callable[[int], Any]:
    """Gives copies of a kept chunk's elements by index, for far less than a chunk for each."""
    kind = type(chunk)
    if kind is Rows:
        items = chunk.items
        return lambda index: clone(items[index])
    if kind is Array and chunk.array.dtype.kind not in "OV":
        array = chunk.array
        return array.__getitem__ if array.ndim == 1 else lambda index: array[index].copy()
    if kind is not Struct:
        return lambda index: chunk.slice(index, index + 1).lend().rows()[0]
    layout, readers = chunk.layout, list(map(row_reader, chunk.children))
    if layout.kind is not dict:
        return lambda index: layout.build([read(index) for read in readers])
    pairs = list(zip(layout.keys, readers, strict=True))
    return lambda index: {key: read(index) for key, read in pairs}


def _specs(chunk: Chunk) -> Any:
    if isinstance(chunk, Struct):
        return chunk.layout.build(map(_specs, chunk.children))
    if isinstance(chunk, Array):
        return Spec(chunk.array.shape[1:], Spec.of(chunk.array).dtype)
    if isinstance(chunk, Sequences):
        return Spec((None, *chunk.values.shape[1:]), Spec.of(chunk.values).dtype)
    return common_specs(chunk.items if isinstance(chunk, Rows) else chunk.rows())
