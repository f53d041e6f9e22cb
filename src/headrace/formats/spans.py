"""Random access for the formats in which each element is a run of the file's bytes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks import Blobs, Chunk, Failure, Traced
from headrace.core.errors import DataLossError
from headrace.core.ragged import splits_from
from headrace.formats.index import index_of
from headrace.formats.mapping import copy_out
from headrace.formats.reader import BLOCK_BYTES, Format, Numbers, Report, Table

MOST_JOINED = 2**22
"""Up to so many elements, the indexes of a reader's files are copied into one array."""


class Places(NamedTuple):
    """Where some elements lie: for each, its file's name, its number there, and its first byte."""

    files: NDArray[Any]
    numbers: Numbers
    offsets: Numbers
    from_cut: bool = False
    """Whether the spans are those that `SpanFormat.cut` found."""

    def describe(self, slot: int) -> str:
        return f"record {self.numbers[slot]} of {self.files[slot]}, at byte {self.offsets[slot]}"

    def damage(self, slot: int, problem: str) -> Failure:
        error = DataLossError(f"Cannot read {self.describe(slot)}: {problem}.")
        return Failure(error, from_reader=True)

    def trace(self, records: Chunk) -> Traced:
        return Traced.at(records, self.files, self.numbers)


Locate = Callable[[Numbers, Numbers], tuple[Numbers, Numbers]]
"""From the numbers of files, and of elements in them, to where those elements start and end."""


def leading(sound: NDArray[np.bool_]) -> int:
    """How many are true before the first that is false."""
    return int(np.append(sound, False).argmin())


def among(numbers: Numbers, ascending: Numbers) -> NDArray[np.bool_]:
    """As `np.isin`, without its sorting."""
    return ascending.searchsorted(numbers, "right") > ascending.searchsorted(numbers)


class SpanTable(Table):
    """The engine reads the spans itself, of many files in one go, so there is no `gather`."""

    def span(self, number: int) -> tuple[int, int]:
        """Where one element starts and ends."""
        raise NotImplementedError


class IndexedTable(SpanTable):
    def __init__(self, boundaries: Numbers, damaged: int = 0) -> None:
        """As in an `Index`."""
        self.boundaries = boundaries
        self.size = len(boundaries) - 1
        self.intact = not damaged

    def span(self, number: int) -> tuple[int, int]:
        return self.boundaries.item(number), self.boundaries.item(number + 1)


def _joined_lookup(tables: Sequence[Any]) -> Locate:
    offsets = np.concatenate([table.boundaries for table in tables], dtype=np.int64)
    firsts = splits_from([table.size + 1 for table in tables])

    def locate(owners: Numbers, numbers: Numbers) -> tuple[Numbers, Numbers]:
        entries = firsts[owners] + numbers
        return offsets[entries], offsets[1:][entries]

    return locate


class _Lookup:
    """For indexes too large to be joined. It goes by address, so their number costs nothing."""

    def __init__(self, tables: Sequence[Any]) -> None:
        self._indexes = [np.ascontiguousarray(table.boundaries, np.int64) for table in tables]
        self._addresses = np.array([index.ctypes.data for index in self._indexes], np.int64)
        self._sizes = np.array([table.size for table in tables], np.int64)

    def __call__(self, owners: Numbers, numbers: Numbers) -> tuple[Numbers, Numbers]:
        if (numbers.view(np.uint64) >= self._sizes.view(np.uint64)[owners]).any():
            raise IndexError("An element lies outside its index.")
        pairs = copy_out(self._addresses[owners] + 8 * numbers, np.full(len(numbers), 16))
        return pairs.view(np.int64)[::2], pairs.view(np.int64)[1::2]


class SpanFormat(Format):
    """A subclass finds and decodes the spans. Storing the index and reading are done for it."""

    compression: str | None
    block_bytes: int = BLOCK_BYTES
    header_bytes: int = 0
    cuts: bool = False
    """Whether the format implements `cut`."""

    def cut(self, files: Blobs) -> tuple[int, Numbers]:
        """For small files that lie back to back: how many of the first are sound, and where in the
        buffer each element ends. Ends beyond those files are ignored.

        A file is sound if `decode` gives for its spans what `blocks` would, and no failure that is
        `from_reader`. A file's first element starts after its `header_bytes`.
        """
        raise NotImplementedError

    @property
    def index_key(self) -> str:
        """Formats share an index if this is equal. It must change when `boundaries` does."""
        return self.kind

    def boundaries(self, file: BinaryIO, name: str) -> Iterator[Numbers | Failure]:
        """Yields, an array at a time, where the first element starts and then where each ends.

        Damage that costs one element may be yielded as well, and any other is raised. A file that
        can only be read in order is refused as `table` does. `lines.line_boundaries` is an example.
        """
        raise NotImplementedError

    def decode(self, spans: Blobs, places: Places) -> Chunk:
        """One element or failure for each span. They lie back to back, and fill their buffer."""
        raise NotImplementedError

    def decode_one(self, span: bytes) -> Any:
        """A shortcut for one element. None leaves it to `decode`, which can report damage."""
        return None

    def table(self, file: BinaryIO, name: str, report: Report) -> SpanTable:
        def scan() -> Iterator[Numbers | Failure]:
            file.seek(0)
            for found in self.boundaries(file, name):
                report(file.tell())
                yield found

        return IndexedTable(*index_of(file, name, self.index_key, scan))

    def locator(self, tables: Sequence[Table]) -> Locate:
        """For the files of these tables. A format that overrides `table` overrides this too."""
        small = 0 < sum(table.size for table in tables) <= MOST_JOINED
        return _joined_lookup(tables) if small else _Lookup(tables)
