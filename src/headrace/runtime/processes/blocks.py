"""Shared memory, in which a worker writes a reply and its parent then uses it without a copy.

The memory has no name, so it is gone with the processes however they end, and the size of
/dev/shm does not limit it. Wherever none is to be had, the bytes go through the socket.
"""

import ctypes
import math
import mmap
import os
import threading
import weakref
from collections.abc import Sequence
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

_ALIGNMENT = 64
_CLOSE_ON_EXEC = 1
_HUGE_PAGE = 2 * 1024 * 1024
_MAP_FIXED, _MADV_POPULATE_READ, _MADV_COLLAPSE = 0x10, 22, 25  # Linux's, which `mmap` lacks.

_MOST_PINNED = 256
"""How many blocks elements may hold in all, however many runs they came from."""

_loans: weakref.WeakValueDictionary["Block", Bytes] = weakref.WeakValueDictionary()
_pinned: weakref.WeakSet["_Mapping"] = weakref.WeakSet()
_lending = threading.RLock()


@cache
def _libc() -> Any:
    """Python's `mmap` holds a descriptor for each mapping, and cannot replace one in place."""
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    return libc


def _map(descriptor: int, size: int, flags: int, address: int | None = None) -> int:
    start: int = _libc().mmap(address, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, descriptor, 0)
    if start == ctypes.c_void_p(-1).value:
        raise OSError(code := ctypes.get_errno(), f"Cannot map {size} bytes: {os.strerror(code)}")
    return start


class _Mapping:
    """A whole file. It stays mapped for as long as any array is a view of it."""

    def __init__(self, descriptor: int, flags: int) -> None:
        self.size = size = os.fstat(descriptor).st_size
        # Huge pages need an aligned address, so the file goes inside a larger stretch.
        stretch = _map(-1, size + _HUGE_PAGE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        weakref.finalize(self, _libc().munmap, stretch, size + _HUGE_PAGE).atexit = False
        self._start = start = _map(descriptor, size, flags | _MAP_FIXED, _up(stretch, _HUGE_PAGE))
        self.__array_interface__ = {"shape": (size,), "typestr": "u1", "data": (start, False)}

    def advise(self, advice: int, offset: int = 0) -> None:
        """Only for speed, so a kernel may refuse."""
        _libc().madvise(self._start + offset, self.size - offset, advice)


def _up(number: int, multiple: int) -> int:
    return number + -number % multiple


class Block:
    """A file in memory that holds one message at a time. It owns its descriptor."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        weakref.finalize(self, os.close, descriptor).atexit = False
        self.retired = False
        """Whether it must never be written again."""

        self._mapping: _Mapping | None = None
        self._used = 0
        self._placed: dict[int, tuple[int, Bytes]] = {}

    @classmethod
    def new(cls) -> Self | None:
        create = getattr(_libc(), "memfd_create", None)  # Conda's `os` lacks it.
        descriptor = create(b"headrace", _CLOSE_ON_EXEC) if create else -1
        return cls(descriptor) if descriptor >= 0 else None

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
        """An array that the next `write` will not have to copy."""
        size = math.prod(shape) * dtype.itemsize
        try:
            (offset,) = self._reserve([size])
            room = self.view(offset + size)[offset : offset + size]
        except OSError:
            return np.empty(shape, dtype)
        self._placed[room.ctypes.data] = offset, room
        return room.view(dtype).reshape(shape)

    def write(self, buffers: Sequence[Bytes]) -> list[int] | None:
        """Ends a message. Returns where each buffer lies, or None if the block cannot grow."""
        placed = [self._placed.get(buffer.ctypes.data) for buffer in buffers]
        loose = [buffer for buffer, place in zip(buffers, placed, strict=True) if not place]
        try:
            offsets = self._reserve([buffer.size for buffer in loose])
            whole = self.view(self._used)
        except OSError:
            return None
        for offset, buffer in zip(offsets, loose, strict=True):
            whole[offset : offset + buffer.size] = buffer
        return [place[0] if place else offsets.pop(0) for place in placed]

    def clear(self) -> None:
        """Begins a message."""
        self._used, self._placed = 0, {}

    def view(self, size: int) -> Bytes:
        """The whole block, which is known to have at least this size."""
        if self._mapping is None or self._mapping.size < size:
            self._mapping = _Mapping(self.descriptor, mmap.MAP_SHARED)
            self._mapping.advise(_MADV_POPULATE_READ)
        return np.asarray(self._mapping)

    def private_view(self) -> Bytes:
        """The whole block, of which this process gets its own copy of each page that it changes."""
        return np.asarray(_Mapping(self.descriptor, mmap.MAP_PRIVATE))

    def lend(self) -> Bytes | None:
        """As `view`, for elements to keep. None if they keep too many blocks already."""
        assert self._mapping
        if self._mapping not in _pinned and len(_pinned) >= _MOST_PINNED:
            return None
        _pinned.add(self._mapping)
        loan = np.asarray(self._mapping)  # Every view of it will have it as its base.
        with _lending:
            _loans[self] = loan
        return loan

    @property
    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    @property
    def lent(self) -> bool:
        return self in _loans

    def retire(self) -> None:
        """Leaves the block to the elements in it, as memory of this process like any other."""
        with _lending:
            self.retired = True
            if (loan := _loans.pop(self, None)) is not None:
                _map(self.descriptor, loan.size, mmap.MAP_PRIVATE | _MAP_FIXED, loan.ctypes.data)

    def _reserve(self, sizes: Sequence[int]) -> list[int]:
        offsets, end = [], self._used
        for size in sizes:
            offsets.append(end)
            end += _up(size, _ALIGNMENT)
        if (size := self.size) < end:
            try:
                self._grow(size, _up(end, _HUGE_PAGE) if end > _HUGE_PAGE else end)
            except OSError:
                os.ftruncate(self.descriptor, size)
                raise
        self._used = end
        return offsets

    def _grow(self, old: int, new: int) -> None:
        """Huge pages are ten times quicker to get. Linux makes one of a range that has a page."""
        if new > _HUGE_PAGE:
            first = old - old % _HUGE_PAGE
            for end in range(new, first, -_HUGE_PAGE):
                os.posix_fallocate(self.descriptor, end - 1, 1)
            _Mapping(self.descriptor, mmap.MAP_SHARED).advise(_MADV_COLLAPSE, first)
        # Mapped pages that turn out not to exist would be a crash, so all are allocated now.
        os.posix_fallocate(self.descriptor, old, new - old)


def _before_fork() -> None:
    """Otherwise parent and child would see each other's changes to an element, or its successor."""
    _lending.acquire()
    for block in list(_loans):
        block.retire()


def _after_fork_in_child() -> None:
    global _lending
    _lending = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _lending.release(),
        after_in_child=_after_fork_in_child,
    )
