"""Memory maps that hold no file descriptor, so that thousands of files can be mapped at once."""

import ctypes
import mmap
import os
import weakref
from functools import cache
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_ssize_t
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
    libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    return libc


def mapped(file: BinaryIO, size: int) -> NDArray[np.uint8]:
    """The first `size` bytes of a local file, read-only. The map ends with its last view."""
    if os.name != "posix":  # Python's own maps keep a descriptor open until version 3.13.
        return np.frombuffer(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ), np.uint8)
    address = _libc().mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    memory = (ctypes.c_uint8 * size).from_address(address)
    weakref.finalize(memory, _libc().munmap, address, size).atexit = False
    return np.frombuffer(memoryview(memory).toreadonly(), np.uint8)
