"""Reads scattered parts of files."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks import Blobs
from headrace.core.errors import DataLossError, FailedPreconditionError
from headrace.formats import files
from headrace.formats.mapping import mapped
from headrace.formats.reader import Numbers

_MAPPED_BELOW_BYTES = 16 * 1024
"""For smaller spans a system call each costs more than the copy. Larger ones read better cold."""


class RangeReader:
    """One file, which must still have the given `files.stamp`. Threads may share it."""

    def __init__(self, name: str, stamp: tuple[Any, ...]) -> None:
        self._name = name
        self._stamp = stamp
        self._local = files.is_local(name)
        self._map: NDArray[np.uint8] | None = None

    @contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        self._refuse_change()
        with files.open_file(self._name) as file:
            yield file

    def read(self, starts: Numbers, ends: Numbers, target: NDArray[np.uint8], at: Numbers) -> None:
        """Copies each span of the file to its offset in `target`."""
        if self._local and (ends - starts).sum() < _MAPPED_BELOW_BYTES * len(starts):
            Blobs(self._mapped(), starts, ends).copy_into(target, at)
            return
        with self.opened() as file:
            for start, end, offset in zip(starts.tolist(), ends.tolist(), at.tolist(), strict=True):
                file.seek(start)
                room = target.data[offset : offset + end - start]
                if file.readinto(room) < len(room):  # type: ignore[attr-defined]
                    raise DataLossError(f"{self._name} was cut short while it was being read.")

    def _mapped(self) -> NDArray[np.uint8]:
        # Checked every time, since touching the map of a file that was cut would end the process.
        self._refuse_change()
        if self._map is None:
            with files.open_file(self._name) as file:
                self._map = mapped(file, self._stamp[0])
        return self._map

    def _refuse_change(self) -> None:
        if files.stamp(self._name) != self._stamp:
            raise FailedPreconditionError(
                f"{self._name} has changed since it was indexed. Build the dataset again."
            )
