"""Copies large elements into their batch as they are made, while they are still in the cache."""

from typing import Any

import numpy as np

from headrace.core.chunks.base import Chunk, Ownership, Rows
from headrace.core.chunks.columns import Array
from headrace.core.chunks.composite import Struct
from headrace.core.structure import Layout


class Landing:
    """Room for `capacity` elements like `first`. Arrays go into one array, others in a list."""

    def __init__(self, first: Any, capacity: int) -> None:
        self._layout = Layout.of(first)
        self._children = []
        self._array = None
        self._items: list[Any] = []
        if self._layout:
            self._children = [Landing(part, capacity) for part in self._layout.values(first)]
        elif type(first) is np.ndarray and first.ndim and first.dtype.kind in "biufc":
            self._array = np.empty((capacity, *first.shape), first.dtype)

    def put(self, index: int, element: Any) -> bool:
        """Returns False, after which no more may be put, if the element is unlike the first."""
        if (array := self._array) is not None:
            alike = type(element) is np.ndarray and element.shape == array.shape[1:]
            if alike := alike and element.dtype == array.dtype:
                array[index] = element
            return alike
        if self._layout is None:
            self._items.append(element)
            return True
        return self._layout == Layout.of(element) and all(
            child.put(index, part)
            for child, part in zip(self._children, self._layout.values(element), strict=True)
        )

    def chunk(self, count: int) -> Chunk:
        """The first `count` elements."""
        if self._layout:
            return Struct(self._layout, [child.chunk(count) for child in self._children], count)
        if self._array is None:
            return Rows(self._items[:count], Ownership.RETURNED)
        # A short batch must not pin the room of a full one.
        return Array(self._array if count == len(self._array) else self._array[:count].copy())
