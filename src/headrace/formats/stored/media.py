"""The bytes of an archive, on this machine or in a store."""

import os
from contextlib import suppress

import numpy as np

from headrace.formats import files
from headrace.formats.mapping import copy_out, mapped
from headrace.formats.reader import Numbers
from headrace.formats.stored.columns import Bytes


class Remote:
    def __init__(self, name: str) -> None:
        self._store = files.store_of(name)
        self._store.read(0, 1)
        self.size = self._store.size or 0

    def read(self, start: int, stop: int) -> Bytes:
        return np.frombuffer(self._store.read(start, stop), np.uint8)


class Local:
    """A map holds no descriptor, and stays readable if its file is removed or replaced."""

    def __init__(self, path: str) -> None:
        with open(path, "rb") as file:
            self._path, self._status = path, os.fstat(file.fileno())
            self.size = self._status.st_size
            self._map = mapped(file, self.size) if self.size else np.empty(0, np.uint8)
        self._address = self._map.ctypes.data

    def read(self, start: int, stop: int) -> Bytes:
        """Reading by name is twice as quick as faulting in the map, while the name is right."""
        with suppress(OSError), open(self._path, "rb") as file:
            if os.path.samestat(self._status, os.fstat(file.fileno())):
                data = np.empty(stop - start, np.uint8)
                file.seek(start)
                return data[: file.readinto(data.data)]
        return self.gather(np.array([start]), np.array([stop - start]))

    def gather(self, starts: Numbers, lengths: Numbers) -> Bytes:
        """The spans, which lie inside the file, back to back."""
        return copy_out(starts + self._address, lengths)

    def was_written_to(self) -> bool:
        """Since it was mapped. A file that has lost its name can no longer be."""
        with suppress(FileNotFoundError):
            then, now = self._status, os.stat(self._path)
            changed = (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns)
            return changed and os.path.samestat(then, now)
        return False
