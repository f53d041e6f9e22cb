"""Local files that notice being changed while they are read."""

import io
import os
import stat
from typing import Any

from headrace.core.errors import DataLossError

Stamp = tuple[Any, ...]
"""A file's size, and whatever its store changes with each write."""

_READING = os.O_RDONLY | getattr(os, "O_BINARY", 0)


def changed(name: str, cut: bool = False) -> DataLossError:
    what = "was cut short" if cut else "changed"
    return DataLossError(f"{name} {what} while it was being read")


def local_stamp(file: str | int) -> Stamp:
    status = os.stat(file)
    # The time of a pipe or a device tells nothing about what was read from it.
    return status.st_size, status.st_mtime_ns if stat.S_ISREG(status.st_mode) else None


def read_small(limit: int, path: str) -> tuple[bytes, Stamp] | None:
    """A file of up to `limit` bytes as one read finds it, and its stamp from before that read.

    None leaves the file, or its error, to `LocalFile`.
    """
    try:
        status = os.stat(path)  # Not by its descriptor, since a pipe may be opened only once.
        if (size := status.st_size) > limit or not stat.S_ISREG(status.st_mode):
            return None
        descriptor = os.open(path, _READING)
        try:
            data = os.read(descriptor, size + 1)
        finally:
            os.close(descriptor)
    except (OSError, ValueError):
        return None
    return (data, (size, status.st_mtime_ns)) if len(data) == size else None


def read_span(path: str, start: int, stop: int) -> tuple[bytes, Stamp]:
    """A shortcut for `LocalFile`: one read, which may come short, and the stamp after it."""
    descriptor = os.open(path, _READING)
    try:
        if start:
            os.lseek(descriptor, start, os.SEEK_SET)
        return os.read(descriptor, stop - start), local_stamp(descriptor)
    finally:
        os.close(descriptor)


class _Watched(io.FileIO):
    """Looks after each read, since a writer changes the stamp before it changes the bytes."""

    stamp: Stamp

    def readinto(self, buffer: Any) -> int:
        count = super().readinto(buffer)
        self._refuse_change()
        if not count and self.stamp[0] and self.tell() < self.stamp[0]:
            # A network file system may report an old stamp for a while.
            raise changed(self.name, cut=True)
        return count or 0

    def readall(self) -> bytes:
        data = super().readall()
        self._refuse_change()
        return data

    def _refuse_change(self) -> None:
        if (now := local_stamp(self.fileno())) != self.stamp:
            raise changed(self.name, cut=now[0] < self.stamp[0])


class LocalFile(io.BufferedReader):
    """Gives the bytes that the file had when it was opened, or raises a `DataLossError`.

    A file that is deleted, or replaced by renaming another, stays as it was for this reader.
    """

    def __init__(self, path: str) -> None:
        raw = _Watched(path)
        self.stamp = raw.stamp = local_stamp(raw.fileno())
        super().__init__(raw)
