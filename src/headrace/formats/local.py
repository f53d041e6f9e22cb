"""Local files that notice being changed while they are read."""

import io
import os
import stat
from typing import Any

from headrace.core.errors import DataLossError

Stamp = tuple[Any, ...]
"""A file's size, and whatever its store changes with each write."""

CHANGED = "the file changed while it was being read"


def local_stamp(file: str | int) -> Stamp:
    return _stamp(os.stat(file))


def _stamp(status: os.stat_result) -> Stamp:
    """The time of a pipe or a device tells nothing about what was read from it."""
    return status.st_size, status.st_mtime_ns if stat.S_ISREG(status.st_mode) else None


class _Watched(io.FileIO):
    """Looks after each read, since a writer changes the stamp before it changes the bytes."""

    stamp: Stamp

    def readinto(self, buffer: Any) -> int:
        count = super().readinto(buffer)
        self._refuse_change()
        return count or 0

    def readall(self) -> bytes:
        data = super().readall()
        self._refuse_change()
        return data

    def _refuse_change(self) -> None:
        if (now := local_stamp(self.fileno())) != self.stamp:
            cut = now[0] < self.stamp[0]
            raise DataLossError(CHANGED.replace("changed", "was cut short") if cut else CHANGED)


class LocalFile(io.BufferedReader):
    """Gives the bytes that the file had when it was opened, or raises a `DataLossError`.

    A file that is deleted, or replaced by renaming another, stays as it was for this reader.
    """

    def __init__(self, path: str) -> None:
        raw = _Watched(path)
        self.stamp = raw.stamp = local_stamp(raw.fileno())
        super().__init__(raw)
