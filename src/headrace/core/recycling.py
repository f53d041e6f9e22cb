"""Reuses large buffers, since filling new pages takes several times as long as a copy does."""

import math
import sys
import threading
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

LARGE_BYTES = 31 << 20
"""glibc returns every larger block to the system as soon as it is freed."""


def _references(buffers: deque[Any]) -> int:
    return sys.getrefcount(buffers[0])


_UNUSED = _references(deque([object()]))


class Recycler:
    """Gives a buffer out again once its last view is gone. It watches the latest `limit` bytes."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._given: deque[NDArray[np.uint8]] = deque()
        self._bytes = 0
        self._lock = threading.Lock()

    def empty(self, size: int) -> NDArray[np.uint8]:
        with self._lock:
            buffer = None
            while buffer is None and self._given:
                unused = _references(self._given) == _UNUSED
                if not unused and self._bytes + size <= self._limit:
                    break
                oldest = self._given.popleft()
                self._bytes -= oldest.size
                buffer = oldest if unused and oldest.size == size else None
            buffer = np.empty(size, np.uint8) if buffer is None else buffer
            if size <= self._limit:
                self._given.append(buffer)
                self._bytes += size
            return buffer

    def array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        """As `np.empty`."""
        if (size := math.prod(shape) * dtype.itemsize) < LARGE_BYTES:
            return np.empty(shape, dtype)
        return self.empty(size).view(dtype).reshape(shape)

    def copy(self, data: NDArray[np.uint8]) -> NDArray[np.uint8]:
        buffer = self.empty(data.size)
        buffer[:] = data
        return buffer
