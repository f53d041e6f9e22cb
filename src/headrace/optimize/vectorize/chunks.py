"""The two ends of a program: from a chunk to the function's argument, and from its result back."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from functools import partial
from itertools import count
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks import EMPTY, Array, Blobs, Chunk, Ownership, Rows, Sequences, Struct
from headrace.core.ownership import IMMUTABLE
from headrace.core.spec import Spec
from headrace.core.structure import Layout
from headrace.optimize.vectorize.program import FIRST_LEAF, LENGTH, Declined
from headrace.optimize.vectorize.trace import (
    LARGE_ELEMENT,
    Column,
    Opaque,
    Sequence,
    Shared,
    Trace,
    is_numeric,
)

NOT_COLUMNS = "gets elements that are not columns of NumPy numbers"

_CONTAINERS = (tuple, dict)


def flatten(chunk: Any, leaves: list[Chunk]) -> Hashable:
    """Adds the chunk's leaves to a list, and returns all that a program may assume of them."""
    if type(chunk) is Struct and chunk.layout.kind in _CONTAINERS:
        return chunk.layout, *[flatten(child, leaves) for child in chunk.children]
    leaves.append(chunk)
    return chunk.form if type(chunk) in (Array, Sequences) else None


def chunk_like(specs: Any) -> Chunk:
    """An empty chunk of the form that elements with these specs have at best."""
    if layout := Layout.of(specs):
        return Struct(layout, list(map(chunk_like, layout.values(specs))), 0)
    if isinstance(specs, Spec) and isinstance(specs.dtype, np.dtype) and None not in specs.shape:
        return Array(np.empty((0, *specs.shape), specs.dtype))  # type: ignore[type-var]
    return EMPTY


class Ends:
    """Makes the symbols that a proof starts from, and the steps that it ends with."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._leaves: dict[int, Opaque] = {}  # By the slot of the column that each became.

    def arguments(self, form: Any) -> list[Any]:
        element = self._symbols(form, count(FIRST_LEAF))
        if type(element) is Opaque:  # It might be a tuple, which a call would spread.
            raise Declined(element.reason)
        return list(element) if type(element) is tuple else [element]

    def verdicts(self, result: Any) -> int:
        """The slot of a chunk with the truth of each result."""
        if not isinstance(result, Column) or result.specimen.ndim:
            raise Declined("does not give one NumPy scalar that depends on the element")
        return self._trace.emit(Array, result)

    def results(self, result: Any) -> int:
        """The slot of a chunk of the results, of which no two share memory unless it is lent."""
        return self._chunk(result, Counter(_slots(result))).slot

    def _symbols(self, form: Any, slots: Iterator[int]) -> Any:
        if form and isinstance(form[0], Layout):
            return form[0].build([self._symbols(child, slots) for child in form[1:]])
        if form and form[0] is Sequences:
            return Sequence(next(slots), NOT_COLUMNS, form[2])
        leaf = Opaque(next(slots), NOT_COLUMNS)
        if form is None or not is_numeric(np.empty(0, form[1])):
            return leaf
        _, dtype, shape = form
        if not 0 < math.prod(shape) * dtype.itemsize <= LARGE_ELEMENT:
            return Opaque(leaf.slot, "gets arrays that are empty, or too large to gain from it")
        slot = self._trace.emit(attrgetter("array"), leaf)
        self._leaves[slot] = leaf
        batch = np.zeros((2, *shape), dtype)
        return self._trace.column(slot, batch[0].copy(), batch)

    def _chunk(self, value: Any, uses: Counter[int]) -> Opaque:
        length = Opaque(LENGTH, "")
        if type(value) in _CONTAINERS and (layout := Layout.of(value)):
            children = [self._chunk(child, uses) for child in layout.values(value)]
            return self._emit(partial(_struct, layout), length, *children)
        if isinstance(value, Shared) or type(value) in IMMUTABLE:
            return self._emit(_repeated, length, value)
        if isinstance(value, Column):
            if type(value.specimen) is np.ndarray and not value.specimen.ndim:
                return self._emit(_without_axes, value)
            chunk = self._leaves.get(value.slot) or self._emit(_owned, value)
        elif isinstance(value, Opaque):
            chunk = self._emit(_as_returned, value)
        else:
            raise Declined(f"returns a {type(value).__name__}")
        return chunk if uses[value.slot] == 1 else self._emit(lambda chunk: chunk.lend(), chunk)

    def _emit(self, function: Any, *arguments: Any) -> Opaque:
        return Opaque(self._trace.emit(function, *arguments), "")


def _slots(value: Any) -> Iterator[int]:
    if type(value) in _CONTAINERS:
        for child in value.values() if type(value) is dict else value:
            yield from _slots(child)
    elif isinstance(value, Column | Opaque):
        yield value.slot


def _struct(layout: Layout, length: int, *children: Chunk) -> Chunk:
    return Struct(layout, children, length)


def _as_returned(chunk: Chunk) -> Chunk:
    """A function returns plain values. Some forms batch otherwise, as `Sequences` do."""
    if isinstance(chunk, Struct):
        return chunk.with_children(list(map(_as_returned, chunk.children)), chunk.length)
    return chunk if isinstance(chunk, Array | Blobs) or type(chunk) is Rows else Rows(chunk.rows())


def _repeated(length: int, value: Any) -> Chunk:
    return Rows([value] * length, Ownership.BORROWED)


def _without_axes(batch: NDArray[Any]) -> Chunk:
    """The rows of an `Array` would be scalars, where the function returns arrays."""
    return Rows(list(map(np.array, batch)))


def _owned(batch: NDArray[Any]) -> Chunk:
    """Every step gives a new array or a view, and only a view can share memory."""
    return Array(batch if batch.base is None and batch.flags.c_contiguous else batch.copy())
