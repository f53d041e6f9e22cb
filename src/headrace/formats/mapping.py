"""Memory maps that hold no file descriptor, and that a cut file cannot turn into a crash."""

import ctypes
import errno
import mmap
import os
import weakref
from functools import cache, partial
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from headrace.formats.local import changed
from headrace.runtime.threads import Task

MOST_MAPS = 32768
"""Half of what Linux allows a process by default. The allocator needs some too."""

_SPANS_PER_CALL = 1024  # IOV_MAX
_BYTES_PER_CALL = 2**30
_SHARED_FROM_BYTES = 2**20
"""A copy mostly waits for memory, so from this size on a second thread does some of it."""

_Numbers = NDArray[np.int64]

_addresses: set[int] = set()


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    libc.mmap.restype = ctypes.c_ssize_t
    libc.mmap.argtypes = [pointer, size, *[ctypes.c_int] * 3, ctypes.c_int64]
    libc.munmap.argtypes = [pointer, size]
    if hasattr(libc, "process_vm_writev"):
        libc.process_vm_writev.restype = ctypes.c_ssize_t
        libc.process_vm_writev.argtypes = [ctypes.c_int, pointer, size, pointer, size, size]
    return libc


def has_room() -> bool:
    """Whether there are few enough maps for one that is merely quicker than reading."""
    return len(_addresses) < MOST_MAPS


def mapped(file: BinaryIO, size: int) -> NDArray[np.uint8]:
    """The first `size` bytes of a local file, read-only. The map ends with its last view.

    Touching it past the end of a file that was cut since ends the process, unless `copy_out` does.
    """
    if os.name != "posix":  # Python's own maps keep a descriptor open until version 3.13.
        return np.frombuffer(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ), np.uint8)
    address = _libc().mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
    if address == -1:
        raise _os_error()
    _addresses.add(address)
    memory = (ctypes.c_uint8 * size).from_address(address)
    weakref.finalize(memory, _unmap, address, size).atexit = False
    return np.frombuffer(memoryview(memory).toreadonly(), np.uint8)


def _unmap(address: int, size: int) -> None:
    _addresses.remove(address)
    _libc().munmap(address, size)


def _os_error() -> OSError:
    return OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@cache
def can_guard() -> bool:
    """Whether the system copies for `copy_out`. Linux does, unless a sandbox forbids it."""
    if os.name != "posix" or not hasattr(_libc(), "process_vm_writev"):
        return False
    byte = np.zeros(2, np.uint8)
    return _system_copy(np.array([[byte.ctypes.data + 1, 1]], np.uintp), byte[:1]) == 1


def copy_out(addresses: _Numbers, lengths: _Numbers) -> NDArray[np.uint8]:
    """Spans of maps, back to back. If `can_guard`, a page that its file has lost is an error.

    The rest of the page in which a file was cut reads as zeros, so check the file afterwards.
    """
    if not can_guard():
        parts = map(ctypes.string_at, addresses.tolist(), lengths.tolist())
        return np.frombuffer(bytearray().join(parts), np.uint8)
    ends = lengths.cumsum()
    target = np.empty(ends[-1] if len(ends) else 0, np.uint8)
    if len(target) < _SHARED_FROM_BYTES or not (own := len(ends) * 5 // 8):
        _copy(addresses, lengths, target)
        return target
    middle = ends[own - 1]  # The helper gets less, since it has to wake up first.
    helper = Task(partial(_copy, addresses[own:], lengths[own:], target[middle:]))
    _copy(addresses[:own], lengths[:own], target[:middle])
    helper.result()
    return target


def _copy(addresses: _Numbers, lengths: _Numbers, target: NDArray[np.uint8]) -> None:
    spans = np.empty((len(lengths), 2), np.uintp)
    spans[:, 0], spans[:, 1] = addresses, lengths
    ends, done = lengths.cumsum(), 0
    while done < len(target):
        first = ends.searchsorted(done, "right")
        left = int(ends[first]) - done
        spans[first] = addresses[first] + lengths[first] - left, left
        group = spans[first : first + _SPANS_PER_CALL]
        stop = min(ends[first + len(group) - 1], done + _BYTES_PER_CALL)
        if (count := _system_copy(group, target[done:stop])) <= 0:
            if count and ctypes.get_errno() != errno.EFAULT:
                raise _os_error()
            raise changed("the file", cut=True)
        done += count


def _system_copy(spans: NDArray[np.uintp], target: NDArray[np.uint8]) -> int:
    """The process writes to itself. That way round, the system pins only the target's pages."""
    room = (ctypes.c_size_t * 2)(target.ctypes.data, len(target))
    return int(_libc().process_vm_writev(os.getpid(), spans.ctypes.data, len(spans), room, 1, 0))
