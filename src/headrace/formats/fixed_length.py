"""Reads files of records that all have one length."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from headrace.core.chunks import Blobs, Chunk, Traced
from headrace.core.errors import DataLossError
from headrace.core.ragged import splits_from
from headrace.core.spec import Spec
from headrace.formats.compression import recognize
from headrace.formats.files import size_of
from headrace.formats.reader import BLOCK_BYTES, Block, Bookmark, Numbers, Report, Table
from headrace.formats.scanner import Scanner
from headrace.formats.spans import Locate, Places, SpanFormat, SpanTable, leading
from headrace.formats.streams import Stream

_TRIAL_BYTES = 4096


@dataclass(frozen=True)
class FixedLengthFormat(SpanFormat):
    kind = "FixedLengthRecordDataset"
    counts = cuts = True

    record_bytes: int
    header_bytes: int = 0
    footer_bytes: int = 0
    compression: str | None = None
    block_bytes: int = BLOCK_BYTES

    def specs(self) -> Spec:
        return Spec((), bytes)

    def arguments(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("record_bytes", "header_bytes", "footer_bytes")}

    def blocks(self, file: BinaryIO, name: str, start: Bookmark) -> Iterator[Block]:
        return _Scanner(self, self._stream(file), name, start).blocks(self.block_bytes)

    def count(self, file: BinaryIO, name: str) -> int | None:
        size = self._stream(file).remaining
        return None if size is None else self._records_in(size)

    def table(self, file: BinaryIO, name: str, report: Report) -> SpanTable:
        self._stream(file).refuse_compression()
        if (count := self._records_in(size := size_of(file))) is None:
            raise DataLossError(f"Cannot index {name}: {self.misfit(size)}.")
        return _Table(self, count)

    def span(self, number: Any) -> tuple[Any, Any]:
        """Also for an array of numbers."""
        start = number * self.record_bytes + self.header_bytes
        return start, start + self.record_bytes

    def locator(self, tables: Sequence[Table]) -> Locate:
        return lambda owners, numbers: self.span(numbers)

    def cut(self, files: Blobs) -> tuple[int, Numbers]:
        width = self.record_bytes
        counts, rests = divmod(files.lengths() - self.header_bytes - self.footer_bytes, width)
        sound = leading((counts >= 0) & (rests == 0))
        splits = splits_from(counts := counts[:sound])
        shifts = files.starts[:sound] + self.header_bytes - splits[:-1] * width
        return sound, shifts.repeat(counts) + np.arange(1, splits[-1] + 1) * width

    def decode_one(self, span: bytes) -> bytes:
        return span

    def decode(self, spans: Blobs, places: Places) -> Chunk:
        return places.trace(spans)

    def misfit(self, size: int) -> str:
        return (
            f"its {size} bytes are not a header of {self.header_bytes}, whole records of "
            f"{self.record_bytes} and a footer of {self.footer_bytes}"
        )

    def _records_in(self, size: int) -> int | None:
        count, rest = divmod(size - self.header_bytes - self.footer_bytes, self.record_bytes)
        return None if rest or count < 0 else count

    def _stream(self, file: BinaryIO) -> Stream:
        def is_plain(head: bytes) -> bool:
            """One file of raw bytes in a thousand starts as zlib data does, so try reading it."""
            if recognize(head) != "ZLIB" or self._records_in(size := size_of(file)) is None:
                return False
            trial = zlib.decompressobj()
            try:
                trial.decompress(file.read(_TRIAL_BYTES))
            except zlib.error:
                return True
            return size <= _TRIAL_BYTES and not trial.eof

        return Stream(file, self.compression, is_plain)


class _Table(SpanTable):
    def __init__(self, form: FixedLengthFormat, size: int) -> None:
        self._format = form
        self.size = size

    def span(self, number: int) -> tuple[int, int]:
        return self._format.span(number)


class _Scanner(Scanner):
    """Always holds back as many bytes as the footer has."""

    def __init__(self, form: FixedLengthFormat, stream: Stream, name: str, start: Bookmark) -> None:
        super().__init__(stream, name, start or {"offset": form.header_bytes})
        self._format = form

    def scan(self) -> Iterator[Block]:
        width = self._format.record_bytes
        if (count := (len(self.data) - self._format.footer_bytes) // width) > 0:
            records = Blobs.from_splits(self.data, np.arange(count + 1) * width)
            yield self.advance(Traced.of(records, self.name, self.number), count * width)

    def finish(self) -> Iterator[Block]:
        if self.stream.offset != self.offset + self._format.footer_bytes:
            raise DataLossError(self._format.misfit(self.stream.offset))
        return iter(())
