"""The bytes of an archive, on this machine or in a store."""

import os
from contextlib import suppress

import numpy as np

from headrace.formats import files
from headrace.formats.local import changed
from headrace.formats.mapping import copy_out, mapped
from headrace.formats.reader import Numbers
from headrace.formats.stored.columns import Bytes

_LONG_SPAN_BYTES = 32 * 1024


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
        data = self._by_name([start], [stop - start])
        return self.gather(np.array([start]), np.array([stop - start])) if data is None else data

    def gather(self, starts: Numbers, lengths: Numbers) -> Bytes:
        """The spans, which lie inside the file, back to back."""
        if lengths.sum() > _LONG_SPAN_BYTES * len(lengths):
            data = self._by_name(starts.tolist(), lengths.tolist())
            if data is not None:
                return data
        return copy_out(starts + self._address, lengths)

    def _by_name(self, starts: list[int], lengths: list[int]) -> Bytes | None:
        """Twice as quick as faulting in the map, while the name is right."""
        with suppress(OSError), open(self._path, "rb") as file:
            if os.path.samestat(self._status, os.fstat(file.fileno())):
                data, filled = np.empty(sum(lengths), np.uint8), 0
                for start, length in zip(starts, lengths, strict=True):
                    file.seek(start)
                    if file.readinto(data.data[filled : filled + length]) != length:
                        raise changed("the file", cut=True)
                    filled += length
                return data
        return None

    def was_written_to(self) -> bool:
        """Since it was mapped. A file that has lost its name can no longer be."""
        with suppress(FileNotFoundError):
            then, now = self._status, os.stat(self._path)
            changed = (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns)
            return changed and os.path.samestat(then, now)
        return False
