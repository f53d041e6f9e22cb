"""Reads runs of small local files at once. Alone, each would cost more to set up than to read."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from headrace.core.chunks import Blobs
from headrace.core.ragged import splits_from
from headrace.core.stacking import object_array
from headrace.formats.compression import inflated, recognize
from headrace.formats.files import with_files
from headrace.formats.local import Stamp, read_small
from headrace.formats.reader import BLOCK_BYTES, Count, Format, Numbers, Table
from headrace.formats.spans import IndexedTable, Places, SpanFormat

SMALL_BYTES = 128 * 1024

_FEWEST, _MOST = 16, 1024
_LONGEST_REST = 64

_T = TypeVar("_T")


class Run(NamedTuple):
    """Consecutive files that are whole, and the spans of their elements in one buffer."""

    stored: list[tuple[bytes, Stamp]]
    splits: Numbers
    """The elements of file `i` lie between entries `i` and `i + 1`."""

    spans: Blobs
    places: Places

    def counts(self) -> list[Count]:
        sizes = np.diff(self.splits).tolist()
        return [(stamp, size) for (_, stamp), size in zip(self.stored, sizes, strict=True)]

    def tables(self) -> list[tuple[Stamp, Table]]:
        starts, firsts = self.places.offsets, self.splits[:-1]
        ends = starts + self.spans.lengths()
        boundaries = np.insert(ends, firsts, np.append(starts, 0)[firsts])
        bounds = pairwise((self.splits + np.arange(len(self.splits))).tolist())
        tables = (IndexedTable(boundaries[start:stop]) for start, stop in bounds)
        return [(stamp, table) for (_, stamp), table in zip(self.stored, tables, strict=True)]


class SmallFiles:
    """It leaves whatever is large, remote, damaged or unusual to `Format.blocks`."""

    def __init__(self, form: Format, decompress: bool) -> None:
        self._format = form
        self._decompress = decompress
        self.wanted = _FEWEST if isinstance(form, SpanFormat) and form.cuts else 0
        """How many names to offer next."""

        self._rest = self._resting = 0

    def rests(self) -> bool:
        """Whether to leave the next file alone, since the last ones were tried in vain."""
        self._resting -= 1
        return self._resting >= 0 or not self.wanted

    def give_up(self) -> None:
        """Notes that a run has come to nothing."""
        self.wanted = _FEWEST
        self._rest = self._resting = min(2 * self._rest + 1, _LONGEST_REST)

    def read(self, names: Sequence[str]) -> Run | None:
        """As many of the first files as can be read in this way. A lone one would gain nothing."""
        form = self._format
        assert isinstance(form, SpanFormat)
        stored, contents = self._contents(form, names) if len(names) > 1 else ([], [])
        data = np.frombuffer(bytearray().join(contents), np.uint8)  # As the kernels have it.
        files = Blobs.from_splits(data, splits_from(np.fromiter(map(len, contents), np.int64)))
        count, ends = form.cut(files) if contents else (0, files.ends)
        if not count:
            self.give_up()
            return None
        self.wanted, self._rest = max(min(4 * count, _MOST), _FEWEST), 0
        splits = np.append(0, ends.searchsorted(files.ends[:count], "right"))
        ends, counts = ends[: splits[-1]], np.diff(splits)
        origins = files.starts[:count].repeat(counts)
        starts = np.maximum(np.append(0, ends)[:-1], origins + form.header_bytes)
        numbers = np.arange(len(ends)) - splits[:-1].repeat(counts)
        owners = object_array(names[:count]).repeat(counts)
        places = Places(owners, numbers, starts - origins, from_cut=True)
        spans = Blobs(files.values[: files.ends[count - 1]], starts, ends)
        return Run(stored[:count], splits, spans, places)

    def _contents(
        self, form: SpanFormat, names: Sequence[str]
    ) -> tuple[list[tuple[bytes, Stamp]], list[bytes]]:
        stored, contents, room = [], [], BLOCK_BYTES
        limit, given = min(SMALL_BYTES, form.block_bytes), form.compression
        for file in with_files(partial(read_small, limit), names):
            if file is None:
                break
            content: bytes | None = file[0]
            if method := recognize(file[0]) if given is None else given:
                content = inflated(file[0], method, limit) if self._decompress else None
            if content is None:
                break
            stored.append(file)
            contents.append(content)
            if (room := room - len(content)) < 0:
                break
        return stored, contents


def survey(
    form: Format, names: Iterable[str], describe: Callable[[Run], Iterable[_T]]
) -> tuple[dict[str, _T], list[str]]:
    """What `describe` says of each small uncompressed file, and the names of the other files."""
    small, distinct = SmallFiles(form, decompress=False), list(dict.fromkeys(names))
    described: dict[str, _T] = {}
    others: list[str] = []
    while (done := len(described) + len(others)) < len(distinct):
        offered = distinct[done : done + small.wanted]
        if not small.rests() and (run := small.read(offered)):
            described.update(zip(offered, describe(run), strict=False))
        else:
            others.append(distinct[done])
    return described, others
