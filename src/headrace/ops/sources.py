"""Sources whose elements are in memory or follow from their position."""

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core.chunks import Array, Chunk, Failure, Rows, Sequences, Struct, with_failures
from headrace.core.errors import InvalidArgumentError
from headrace.core.lazy import cached_property
from headrace.core.node import INFINITE, Node, Observe, frozen
from headrace.core.seeds import Randomness
from headrace.core.spec import Spec, common_specs
from headrace.core.stage import Context, IndexedCursor, Positions
from headrace.ops.merging import has_large_arrays, take_views


@frozen
class Source(Node):
    """A random-access source that calls no user code."""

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
    def gather(self, positions: Positions) -> Chunk:
        node = self.node
        exact = _length(node) if node.step else INFINITE
        if int(positions.max()) < exact:
            return super().gather(positions)
        beyond = positions >= exact
        slots = np.flatnonzero(beyond).tolist()
        failures = {slot: self._overflow(int(positions[slot])) for slot in slots}
        return with_failures(super().gather(positions[~beyond]), failures)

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
    def __init__(self, node: InMemory, context: Context) -> None:
        super().__init__(node, context)
        self._elements = node.elements.lend()
        self._take = take_views if has_large_arrays(node.elements) else type(node.elements).take

    def read(self, start: int, stop: int) -> Chunk:
        return self._elements.slice(start, stop)

    def gather(self, positions: Positions) -> Chunk:
        return self._take(self._elements, positions.view(np.int64))


def row_reader(chunk: Chunk) -> Callable[[int], Any]:
    """Gives single elements of a lent chunk, at a fraction of the cost of a chunk for each."""
    if isinstance(chunk, Struct):
        build, readers = chunk.layout.build, list(map(row_reader, chunk.children))
        return lambda index: build([read(index) for read in readers])
    if isinstance(chunk, Array) and chunk.array.dtype.kind in "biufc":
        array = chunk.array
        return array.__getitem__ if array.ndim == 1 else lambda index: array[index].copy()
    return lambda index: chunk.slice(index, index + 1).rows()[0]


def _specs(chunk: Chunk) -> Any:
    if isinstance(chunk, Struct):
        return chunk.layout.build(map(_specs, chunk.children))
    if isinstance(chunk, Array):
        return Spec(chunk.array.shape[1:], Spec.of(chunk.array).dtype)
    if isinstance(chunk, Sequences):
        return Spec((None, *chunk.values.shape[1:]), Spec.of(chunk.values).dtype)
    return common_specs(chunk.items if isinstance(chunk, Rows) else chunk.rows())
