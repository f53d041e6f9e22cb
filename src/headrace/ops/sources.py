"""Sources whose elements are in memory or follow from their position."""

from functools import cached_property
from typing import Any

import numpy as np

from headrace.core.chunks import Array, Chunk, Rows, Sequences, Struct
from headrace.core.node import Node, Observe, frozen
from headrace.core.spec import Spec, common_specs
from headrace.core.stage import Context, IndexedCursor, Positions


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
        return max(0, -((self.start - self.stop) // self.step))

    def spec(self, observe: Observe) -> Spec:
        return Spec((), self.dtype)

    def arguments(self) -> dict[str, Any]:
        return {"start": self.start, "stop": self.stop, "step": self.step, "type": str(self.dtype)}

    def open(self, context: Context) -> "_RangeCursor":
        return _RangeCursor(self, context)


class _RangeCursor(IndexedCursor[Range]):
    def gather(self, positions: Positions) -> Chunk:
        node = self.node
        # Arithmetic modulo 2**64 is exact for every value that fits in 64 bits, signed or not.
        values: Any = positions * np.uint64(node.step % 2**64) + np.uint64(node.start % 2**64)
        if node.dtype != np.uint64:
            values = values.view(np.int64).astype(node.dtype, copy=False)
        return Array(values)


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

    def read(self, start: int, stop: int) -> Chunk:
        return self._elements.slice(start, stop)

    def gather(self, positions: Positions) -> Chunk:
        return self._elements.take(positions.view(np.int64))


def _specs(chunk: Chunk) -> Any:
    if isinstance(chunk, Struct):
        return chunk.layout.build(map(_specs, chunk.children))
    if isinstance(chunk, Array):
        return Spec(chunk.array.shape[1:], Spec.of(chunk.array).dtype)
    if isinstance(chunk, Sequences):
        return Spec((None, *chunk.values.shape[1:]), Spec.of(chunk.values).dtype)
    return common_specs(chunk.items if isinstance(chunk, Rows) else chunk.rows())
