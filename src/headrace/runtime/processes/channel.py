"""Carries messages between two processes that take turns: by pipe, or through shared memory.

The memory has no name, so it is gone with the two processes however they end, and the size of
/dev/shm does not limit it. The receiver copies out of it, so no element ever pins it.
"""

import io
import mmap
import os
import pickle
import struct
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.recycling import Recycler
from headrace.runtime.processes.protocol import Load, Reply, Run

_PIPE_BYTES = 60_000
"""A message of this size fits in a pipe, so that neither side waits for the other."""

_RECYCLED_BYTES = 64 * 1024 * 1024
_LENGTH = struct.Struct("I")


def shared_memory() -> int | None:
    """A descriptor for a `Channel`, or None where the system has none to give."""
    try:
        return os.memfd_create("headrace")
    except (AttributeError, OSError):
        return None


class _Memory:
    """A file in memory that both ends map. The sender makes it large enough."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._mapped: NDArray[np.uint8] = np.empty(0, np.uint8)
        self._recycler = Recycler(_RECYCLED_BYTES)

    def write(self, buffers: list[memoryview]) -> bool:
        sizes = [buffer.nbytes for buffer in buffers]
        try:
            # Mapped pages that turn out not to exist would be a crash, so they are reserved first.
            if os.fstat(self._descriptor).st_size < sum(sizes):
                os.posix_fallocate(self._descriptor, 0, sum(sizes))
            for place, buffer in zip(self._places(sizes), buffers, strict=True):
                place[:] = np.frombuffer(buffer, np.uint8)
        except OSError:
            return False
        return True

    def read(self, sizes: list[int]) -> list[Any]:
        pickled, *buffers = self._places(sizes)
        return [pickled.copy(), *map(self._recycler.copy, buffers)]

    def release(self) -> None:
        self._mapped = np.empty(0, np.uint8)
        self._recycler = Recycler(_RECYCLED_BYTES)
        os.ftruncate(self._descriptor, 0)

    def _places(self, sizes: list[int]) -> list[NDArray[np.uint8]]:
        bounds = list(accumulate(sizes, initial=0))
        if len(self._mapped) < bounds[-1]:
            self._mapped = np.frombuffer(mmap.mmap(self._descriptor, 0), np.uint8)
        return [self._mapped[start:stop] for start, stop in pairwise(bounds)]


class Channel:
    """One end. Its descriptors stay the caller's to close."""

    def __init__(self, incoming: int, outgoing: int, memory: int | None = None) -> None:
        self._incoming = io.BufferedReader(io.FileIO(incoming, closefd=False), 2 * _PIPE_BYTES)
        self._outgoing = outgoing
        self._memory = None if memory is None else _Memory(memory)

    def send(self, message: Load | Run | Reply) -> None:
        buffers = [memoryview(buffer) for buffer in message.parcel]
        sizes = [buffer.nbytes for buffer in buffers]
        small = sum(sizes) <= _PIPE_BYTES
        shared = not small and self._memory is not None and self._memory.write(buffers)
        head = pickle.dumps((message._replace(parcel=()), sizes, shared))
        parts: list[Any] = [_LENGTH.pack(len(head)) + head, *([] if shared else buffers)]
        for part in [b"".join(parts)] if small else parts:
            rest = memoryview(part)
            while rest.nbytes:
                rest = rest[os.write(self._outgoing, rest) :]

    def receive(self) -> Any:
        """Raises `EOFError` if the other end is gone."""
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        message, sizes, shared = pickle.loads(self._read(length))
        memory = self._memory if shared else None
        return message._replace(parcel=memory.read(sizes) if memory else [*map(self._read, sizes)])

    def release_memory(self) -> None:
        """Only between a reply and the next request."""
        if self._memory:
            self._memory.release()

    def _read(self, size: int) -> Any:
        buffer = np.empty(size, np.uint8)  # Aligned for any dtype, and not cleared first.
        rest = buffer.data
        while rest.nbytes:
            if not (count := self._incoming.readinto(rest)):
                raise EOFError
            rest = rest[count:]
        return buffer
