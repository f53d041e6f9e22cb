"""A remote file that reads ahead, several ranges at a time."""

import io
import os
from collections import deque
from functools import partial
from typing import Any, NamedTuple

from headrace.core.errors import DataLossError
from headrace.formats.local import Stamp
from headrace.formats.remote.store import DEFAULT_RETRIES, Pieces, Store
from headrace.runtime.threads import Task

_FIRST_BYTES = 256 * 1024
_LEAST_BYTES = 64 * 1024
_PART_BYTES = 2 * 1024 * 1024
_PARTS = 8
_GROWTH = 32
"""How many bytes are fetched ahead for each that was read in a row, so that a glance is cheap."""

_TO_THE_END = 2**62


class _Part(NamedTuple):
    start: int
    stop: int
    data: Task[bytes]


class RemoteFile(io.RawIOBase):
    """It sends no request before it is used. Another thread may close it to end a read."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._position = 0
        self._held, self._held_from = b"", 0
        self._coming: deque[_Part] = deque()
        self._download: Pieces | None = None
        self._run = range(0)  # The bytes that were last read in a row.

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    @property
    def size(self) -> int:
        store = self.store
        if store.version is None:
            self._held, self._held_from = store.read(0, _FIRST_BYTES), 0
        counts: list[int] = []
        while store.size is None:  # The server does not say, so the only way is to count.
            counts.append(sum(map(len, store.pieces(0, _TO_THE_END))))
            if store.marks_end or counts.count(max(counts)) > 1:
                store.size = max(counts)
            elif len(counts) > DEFAULT_RETRIES:
                raise DataLossError("the server sends the file with another length each time")
        return store.size

    @property
    def stamp(self) -> Stamp:
        return self.size, self.store.version

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence != os.SEEK_SET:
            offset += self._position if whence == os.SEEK_CUR else self.size
        if offset < 0:
            raise OSError(f"Cannot seek to before the start of {self.store.name}.")
        self._position = offset
        return offset

    def readall(self) -> bytes:
        return self.read(max(self.size - self._position, 0)) or b""

    def readinto(self, buffer: Any) -> int:
        """Fills the buffer, unless the end comes first."""
        room = memoryview(buffer).cast("B")
        start = self._position
        stop = min(start + len(room), self.size)
        if start >= stop:
            return 0
        in_a_row = start == self._run.stop or not start
        self._run = range(self._run.start if start and in_a_row else start, stop)
        ahead = _GROWTH * len(self._run) if in_a_row and len(self._run) >= _FIRST_BYTES else 0
        while self._position < stop:
            if self.store.ranged:
                self._request(stop + ahead)
            if not 0 <= (skipped := self._position - self._held_from) < len(self._held):
                self._receive()
                continue
            piece = memoryview(self._held)[skipped : skipped + stop - self._position]
            room[self._position - start :][: len(piece)] = piece
            self._position += len(piece)
        return stop - start

    def _request(self, horizon: int) -> None:
        """Has parts on their way for the bytes from the position up to `horizon`."""
        coming, start = self._coming, self._position
        while coming and coming[0].stop <= start:
            coming.popleft()
        if self._held_from <= start < self._held_from + len(self._held):
            start = self._held_from + len(self._held)
        if coming and coming[0].start > start:
            coming.clear()
        start = coming[-1].stop if coming else start
        while start < min(horizon, self.size) and len(coming) < _PARTS:
            stop = min(start + min(max(horizon - start, _LEAST_BYTES), _PART_BYTES), self.size)
            coming.append(_Part(start, stop, Task(partial(self.store.read, start, stop))))
            start = stop

    def _receive(self) -> None:
        if self._coming:
            part = self._coming.popleft()
            self._held, self._held_from = part.data.result(), part.start
            return
        if self._download is None or self._position != self._held_from + len(self._held):
            self._download = self.store.pieces(self._position, self.size)
        download, self._download = self._download, None  # One that fails is not used again.
        self._held, self._held_from = next(download), self._position
        self._download = download

    def close(self) -> None:
        self.store.close()
        self._download = None
        super().close()
