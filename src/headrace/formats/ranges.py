"""Reads scattered parts of files."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from io import FileIO
from itertools import groupby
from operator import itemgetter
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks import Blobs
from headrace.core.errors import FailedPreconditionError
from headrace.core.ragged import splits_from
from headrace.formats import files, mapping
from headrace.formats.catalog import Catalog
from headrace.formats.local import local_stamp, read_span
from headrace.formats.reader import Numbers
from headrace.formats.remote.store import Store
from headrace.runtime.fanout import map_at_once

_MAPPED_BELOW_BYTES = 16 * 1024
"""For smaller spans a system call each costs more than the copy. Larger ones read better cold."""

_MAPPED_FROM_SPANS = 16
"""Files with fewer elements are read sooner than they are mapped."""

_GAP_BYTES = 64 * 1024
"""Remote spans that are this close are fetched in one request."""

_REQUEST_BYTES = 4 * 1024 * 1024


def by_file(owners: Numbers) -> list[tuple[int, Numbers]]:
    """Each file that occurs in `owners`, with the indices at which it does."""
    order = owners.argsort(kind="stable")
    found, firsts = np.unique(owners[order], return_index=True)
    return list(zip(found.tolist(), np.split(order, firsts[1:]), strict=True))


class RangeReader:
    """Reads the files of a catalog, which must still have their stamps. Threads may share it."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._stores: dict[int, Store] = {}
        self._maps: dict[int, NDArray[np.uint8]] = {}
        self._addresses = np.zeros(len(catalog.names), np.int64)
        self._may_map = (
            catalog.local
            and len(catalog.names) <= min(mapping.MOST_MAPS, catalog.size // _MAPPED_FROM_SPANS)
            and mapping.can_guard()
        )

    @contextmanager
    def opened(self, file: int) -> Iterator[BinaryIO]:
        with files.open_file(self._catalog.names[file]) as opened:
            if files.stamp_of(opened) != self._catalog.stamps[file]:
                raise self._changed(file)
            yield opened

    def read(self, owners: Numbers, starts: Numbers, ends: Numbers) -> Blobs:
        """One span of each of the files numbered in `owners`, back to back."""
        splits = splits_from(lengths := ends - starts)
        if self._may_map and splits[-1] < _MAPPED_BELOW_BYTES * len(owners):
            touched = np.flatnonzero(np.bincount(owners))
            if all(map(self._map, touched[self._addresses[touched] == 0].tolist())):
                try:
                    data = mapping.copy_out(self._addresses[owners] + starts, lengths)
                finally:  # Afterwards, since a writer changes the stamp before the bytes.
                    paths, stamps = self._catalog.paths, self._catalog.stamps
                    for file in touched.tolist():
                        now = os.stat(paths[file])
                        if (now.st_size, now.st_mtime_ns) != stamps[file]:
                            raise self._changed(file)
                return Blobs.from_splits(data, splits)
        data = np.empty(splits[-1], np.uint8)

        order, remote = owners.argsort(kind="stable"), []
        spans = np.stack([owners, starts, ends, splits[:-1]], 1)[order].tolist()
        for file, group in groupby(spans, itemgetter(0)):
            if self._catalog.paths[file] is None:
                remote.append(np.array(list(group)))
            else:
                self._read_local(file, group, data.data)
        map_at_once(partial(self._read_remote, data), remote)
        return Blobs.from_splits(data, splits)

    def read_one(self, file: int, start: int, stop: int) -> bytes | None:
        """A shortcut for one span of a local file. None leaves any trouble to `read`."""
        data, stamp = read_span(self._catalog.paths[file], start, stop)
        return data if stamp == self._catalog.stamps[file] and len(data) == stop - start else None

    def _map(self, file: int) -> bool:
        if room := mapping.has_room():
            with self.opened(file) as opened:
                memory = mapping.mapped(opened, self._catalog.stamps[file][0])
            self._addresses[file] = self._maps.setdefault(file, memory).ctypes.data
        return room

    def _read_local(self, file: int, spans: Iterable[list[int]], target: memoryview) -> None:
        """Each span is its file, its start and end there, and its offset in `target`."""
        path, stamp = self._catalog.paths[file], self._catalog.stamps[file]
        lacking = 0
        with suppress(FileNotFoundError), FileIO(path) as opened:
            for _, start, end, at in spans:
                stop = at + end - opened.seek(start)
                while at < stop and (count := opened.readinto(target[at:stop])):
                    at += count
                lacking += stop - at
            if not lacking and local_stamp(opened.fileno()) == stamp:
                return
        with self.opened(file):  # It reports a file that is gone.
            raise self._changed(file)

    def _read_remote(self, target: NDArray[np.uint8], spans: Numbers) -> None:
        owners, starts, ends, at = spans.T
        fetch = partial(_fetch, self._store(owners.item(0)), starts, ends, target, at)
        map_at_once(fetch, _neighbours(starts, ends))

    def _store(self, file: int) -> Store:
        if file not in self._stores:
            store = files.store_of(self._catalog.names[file])
            store.size, store.version = self._catalog.stamps[file]
            self._stores.setdefault(file, store)
        return self._stores[file]

    def _changed(self, file: int) -> Exception:
        name = self._catalog.names[file]
        return FailedPreconditionError(
            f"{name} has changed since it was indexed. Build the dataset again."
        )

    def cancel(self) -> None:
        """Ends the reads that wait for the network."""
        for store in list(self._stores.values()):
            store.close()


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
    Blobs(data, starts[group] - first, ends[group] - first).copy_into(target, at[group])
