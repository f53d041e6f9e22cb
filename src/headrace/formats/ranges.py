"""Reads scattered parts of files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from headrace.core.errors import DataLossError, FailedPreconditionError
from headrace.formats import files
from headrace.formats.mapping import mapped
from headrace.formats.reader import Numbers
from headrace.formats.remote.store import Store
from headrace.runtime.fanout import map_at_once

_MAPPED_BELOW_BYTES = 16 * 1024
"""For smaller spans a system call each costs more than the copy. Larger ones read better cold."""

_GAP_BYTES = 64 * 1024
"""Remote spans that are this close are fetched in one request."""

_REQUEST_BYTES = 4 * 1024 * 1024


@cache
def _copy_spans() -> Callable[..., None]:
    """Called for every file of every request, so even an `import` statement would show."""
    from headrace.core.chunks.kernels import copy_spans

    return copy_spans


class RangeReader:
    """One file, which must still have the given `files.stamp`. Threads may share it."""

    def __init__(self, name: str, stamp: tuple[Any, ...]) -> None:
        self._name = name
        self._stamp = stamp
        self._map: NDArray[np.uint8] | None = None
        self._store = None if files.is_local(name) else files.store_of(name)
        if self._store:
            self._store.size, self._store.version = stamp

    @contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        self._refuse_change()
        with files.open_file(self._name) as file:
            yield file

    def read(self, starts: Numbers, ends: Numbers, target: NDArray[np.uint8], at: Numbers) -> None:
        """Copies each span of the file to its offset in `target`."""
        if self._store:
            fetch = partial(_fetch, self._store, starts, ends, target, at)
            map_at_once(fetch, _neighbours(starts, ends))
        elif ends.item(0) - starts.item(0) < _MAPPED_BELOW_BYTES:
            _copy_spans()(self._mapped(), starts, ends, target, at, 1)
        else:
            with self.opened() as file:
                for start, end, offset in np.transpose([starts, ends, at]).tolist():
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


def _neighbours(starts: Numbers, ends: Numbers) -> list[Numbers]:
    """The indices of the spans, in groups that are worth one request each."""
    order = starts.argsort()
    starts, ends = starts[order], ends[order]
    apart = (starts[1:] - ends[:-1] > _GAP_BYTES) | (np.diff(starts // _REQUEST_BYTES) > 0)
    return np.split(order, np.flatnonzero(apart) + 1)


def _fetch(
    store: Store,
    starts: Numbers,
    ends: Numbers,
    target: NDArray[np.uint8],
    at: Numbers,
    group: Numbers,
) -> None:
    first = starts.item(group[0])
    data = np.frombuffer(store.read(first, ends.item(group[-1])), np.uint8)
    _copy_spans()(data, starts[group] - first, ends[group] - first, target, at[group], 1)
