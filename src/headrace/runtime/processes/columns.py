"""Turns a worker's results into columns, which cost the parent far less to unpickle and batch."""

from itertools import pairwise
from typing import Any

import numpy as np

from headrace.core.chunks import Array, Chunk, Rows, Struct
from headrace.core.ragged import splits_from
from headrace.core.structure import Layout

# Above this size, pickle's cost for each array is less than that of one more copy.
_LARGE_ARRAY = 32 * 1024


def in_columns(chunk: Chunk) -> Chunk:
    """The same elements, of the same types. The chunk must be settled."""
    return _column(chunk.items) if isinstance(chunk, Rows) and chunk.length else chunk


def _column(items: list[Any]) -> Chunk:
    first = items[0]
    kind = type(first)
    if len(set(map(type, items))) > 1:
        return Rows(items)
    if kind is tuple or kind is dict:
        layout = Layout.of(first)
        assert layout is not None
        outlines: Any = map(len, items) if kind is tuple else map(tuple, items)
        if first and len(set(outlines)) == 1:
            return Struct(layout, list(map(_column, layout.columns(items))), len(items))
    elif issubclass(kind, np.generic):
        if first.dtype.kind in "biufc" and first.dtype.type is kind:
            return Array(np.fromiter(items, first.dtype, len(items)))
    elif kind is np.ndarray and _are_small_and_alike(items):
        even = len(set(map(len, items))) == 1
        return Array(np.array(items, first.dtype)) if even else _Uneven(items)
    return Rows(items)


def _are_small_and_alike(arrays: list[Any]) -> bool:
    """Whether they differ in nothing but length."""
    forms = {(a.ndim, a.shape[1:], a.dtype, a.flags.c_contiguous) for a in arrays}
    ndim, _, dtype, contiguous = forms.pop()
    alike = not forms and ndim and contiguous and dtype.kind in "biufc"
    return bool(alike) and sum([a.nbytes for a in arrays]) <= _LARGE_ARRAY * len(arrays)


class _Uneven(Rows):
    """Travels as one array, and arrives as plain rows, since `Sequences` would batch otherwise."""

    __slots__ = ()

    def __reduce__(self) -> Any:
        values = np.concatenate(self.items, dtype=self.items[0].dtype)
        return _split, (values, splits_from(list(map(len, self.items))))


def _split(values: Any, splits: Any) -> Chunk:
    return Rows([values[start:stop].copy() for start, stop in pairwise(splits.tolist())])
