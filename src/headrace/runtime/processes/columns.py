"""Turns a worker's results into columns, which cost the parent far less to unpickle and batch."""

from operator import attrgetter
from typing import Any

import numpy as np

from headrace.core.chunks import Array, Chunk, Ownership, Rows, Sequences, Struct
from headrace.core.chunks.landing import have_layout
from headrace.core.chunks.tensors import Tensors, array_of_tensor, stack_into
from headrace.core.chunks.wrapped import Uneven
from headrace.core.ragged import splits_from
from headrace.core.structure import Layout

# Above this size, pickle's cost for each array is less than that of one more copy.
_LARGE_ARRAY = 32 * 1024

_nbytes = attrgetter("nbytes")


def in_columns(chunk: Chunk) -> Chunk:
    """The same elements, of the same types, which will be the receiver's own once unpickled."""
    if type(chunk) is Struct:
        return chunk.with_children(list(map(in_columns, chunk.children)), chunk.length)
    if type(chunk) is Rows and chunk.length:
        return _column(chunk.items, chunk.ownership)
    return chunk.settled()


def _column(items: list[Any], ownership: Ownership) -> Chunk:
    """Sending an array copies it, so only other objects need settling first."""
    first = items[0]
    kind = type(first)
    if len(set(map(type, items))) > 1:
        return Rows(items, ownership).settled()
    if kind is tuple or kind is dict:
        if first and (layout := Layout.of(first)) and have_layout(items, layout):
            children = [_column(column, ownership) for column in layout.columns(items)]
            return Struct(layout, children, len(items))
    elif issubclass(kind, np.generic):
        if first.dtype.kind in "biufc" and first.dtype.type is kind:
            return Array(np.fromiter(items, first.dtype, len(items)))
    elif kind is np.ndarray and (joined := _joined(items)):
        return joined
    elif kind is np.ndarray and all(a.flags.carray and not a.dtype.hasobject for a in items):
        return Rows([array.view() for array in items])  # Pickle would keep a repeat as one object.
    elif (like := array_of_tensor(first)) is not None:
        if like.nbytes <= _LARGE_ARRAY:  # Far quicker than making an array of each.
            stacked = np.empty((len(items), *like.shape), like.dtype)
            if stack_into(stacked, items):
                return Tensors(Array(stacked))
        arrays: list[Any] = list(map(array_of_tensor, items))
        if all(array is not None for array in arrays):
            return Tensors(_column(arrays, ownership))
    return Rows(items, ownership).settled()


def _joined(arrays: list[Any]) -> Chunk | None:
    """If they are small, and differ in nothing but length."""
    first = arrays[0]
    small = sum(map(_nbytes, arrays)) <= _LARGE_ARRAY * len(arrays)
    if not (small and first.ndim and first.dtype.kind in "biufc"):
        return None
    try:
        values = np.concatenate(arrays, dtype=first.dtype, casting="no")
    except (TypeError, ValueError):
        return None
    lengths = list(map(len, arrays))
    if len(set(lengths)) == 1:
        return Array(np.ascontiguousarray(values).reshape(len(arrays), *first.shape))
    return Uneven(Sequences.from_splits(values, splits_from(lengths)))
