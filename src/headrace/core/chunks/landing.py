"""Copies large elements into their batch as they are made, while they are still in the cache."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks.base import EMPTY, Chunk, Ownership, Rows, concat
from headrace.core.chunks.columns import Array
from headrace.core.chunks.composite import Struct
from headrace.core.chunks.tensors import Tensors, array_of_tensor, stack_into
from headrace.core.structure import Layout

Allocator = Callable[[tuple[int, ...], np.dtype[Any]], NDArray[Any]]
"""Like `np.empty`."""

LARGE_ELEMENT = 64 * 1024
"""Smaller elements are stacked faster all at once."""

_HOT_BYTES = 1024 * 1024


def hot_count(element_bytes: float) -> int:
    """How many elements stay in the cache."""
    return int(_HOT_BYTES / element_bytes) + 1


def landed(pull: Callable[[int], Chunk], count: int, step: int, empty: Allocator) -> Chunk:
    """Pulls up to `count` elements, `step` at a time. It stops early where they are not alike."""
    landing, done = None, 0
    while done < count:
        piece = pull(min(count - done, step))
        if type(piece) is not Rows or not piece.length:
            break
        landing = landing or _Landing(piece.items[0], count, empty)
        if not landing.put(done, piece.items):
            break
        done, piece = done + piece.length, EMPTY
    return concat([landing.chunk(done), piece]) if landing else piece


def have_layout(items: list[Any], layout: Layout) -> bool:
    """Whether the items are all containers that `layout` would rebuild exactly."""
    if set(map(type, items)) != {layout.kind}:
        return False
    if layout.kind is dict:
        return set(map(tuple, items)) == {layout.keys}
    if layout.kind is tuple:
        return set(map(len, items)) == {len(layout.keys)}
    return all(Layout.of(item) == layout for item in items)


def _numbers_in(value: Any) -> NDArray[Any] | None:
    array = value if type(value) is np.ndarray else array_of_tensor(value)
    return array if array is not None and array.ndim and array.dtype.kind in "biufc" else None


class _Landing:
    """Room for `capacity` elements like `first`. Arrays go into one array, others in a list."""

    def __init__(self, first: Any, capacity: int, empty: Allocator) -> None:
        self._kind = type(first)
        self._layout = layout = Layout.of(first)
        parts = layout.values(first) if layout else []
        self._children = [_Landing(part, capacity, empty) for part in parts]
        like = _numbers_in(first)
        self._array = None if like is None else empty((capacity, *like.shape), like.dtype)
        self._items: list[Any] = []

    def put(self, start: int, items: list[Any]) -> bool:
        """Returns False, after which no more may be put, if any item is unlike the first."""
        if layout := self._layout:
            return have_layout(items, layout) and all(
                child.put(start, column)
                for child, column in zip(self._children, layout.columns(items), strict=True)
            )
        if (array := self._array) is None:
            self._items += items
            return True
        if self._kind is not np.ndarray:
            return stack_into(array[start : start + len(items)], items)
        form = array.shape[1:], array.dtype
        for index, row in enumerate(items, start):
            if type(row) is not np.ndarray or (row.shape, row.dtype) != form:
                return False
            array[index] = row
        return True

    def chunk(self, count: int) -> Chunk:
        """The first `count` elements."""
        if self._layout:
            return Struct(self._layout, [child.chunk(count) for child in self._children], count)
        if self._array is None:
            return Rows(self._items[:count], Ownership.RETURNED)
        # A short batch must not pin the room of a full one.
        arrays = Array(self._array if count == len(self._array) else self._array[:count].copy())
        return arrays if self._kind is np.ndarray else Tensors(arrays)
