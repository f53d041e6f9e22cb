"""Random access for the formats in which each element is a run of the file's bytes."""

from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from numpy.typing import NDArray

from headrace.core.chunks import Array, Blobs, Chunk, Failure, Traced
from headrace.core.errors import DataLossError
from headrace.formats.index import Index, index_of
from headrace.formats.reader import Format, Numbers, Report, Table


class Places(NamedTuple):
    """Where some elements lie: for each, its file's name, its number there, and its first byte."""

    files: NDArray[Any]
    numbers: Numbers
    offsets: Numbers

    def describe(self, slot: int) -> str:
        return f"record {self.numbers[slot]} of {self.files[slot]}, at byte {self.offsets[slot]}"

    def damage(self, slot: int, problem: str) -> Failure:
        error = DataLossError(f"Cannot read {self.describe(slot)}: {problem}.")
        return Failure(error, from_reader=True)

    def trace(self, records: Chunk) -> Traced:
        columns = [records, Array(self.files), Array(self.numbers)]
        return Traced(Traced._LAYOUT, columns, records.length)


class SpanTable(Table):
    """The engine reads the spans itself, of many files in one go, so there is no `gather`."""

    intact = True
    """False if some element is known to be damaged."""

    def spans(self, numbers: Numbers) -> tuple[Numbers, Numbers]:
        """The offsets at which these elements start and end."""
        raise NotImplementedError


class _IndexedTable(SpanTable):
    def __init__(self, index: Index) -> None:
        self._boundaries = index.boundaries
        self.size = len(index.boundaries) - 1
        self.intact = not index.damaged

    def spans(self, numbers: Numbers) -> tuple[Numbers, Numbers]:
        return self._boundaries[numbers], self._boundaries[1:][numbers]


class SpanFormat(Format):
    """A subclass finds and decodes the spans. Storing the index and reading are done for it."""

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

    def table(self, file: BinaryIO, name: str, report: Report) -> SpanTable:
        def scan() -> Iterator[Numbers | Failure]:
            for found in self.boundaries(file, name):
                report(file.tell())
                yield found

        return _IndexedTable(index_of(name, self.index_key, scan()))
