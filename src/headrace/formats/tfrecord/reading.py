"""Reads TFRecord files a block at a time, verifying every checksum."""

from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from typing import BinaryIO

import numpy as np

from headrace.core.chunks import Blobs, Chunk, Failure, Rows, Traced, failed, with_failures
from headrace.core.errors import DataLossError
from headrace.core.spec import Spec
from headrace.formats.publishing import PLACEHOLDER
from headrace.formats.reader import BLOCK_BYTES, Block, Bookmark, Numbers
from headrace.formats.scanner import CUT, Scanner, within_limit
from headrace.formats.spans import Places, SpanFormat, among, leading
from headrace.formats.streams import Stream
from headrace.formats.tfrecord import load_kernels

LARGE_BYTES = 16 * BLOCK_BYTES

_BAD_PAYLOAD = "the checksum of its data is wrong"
_RECORDS_PER_SCAN = 16384


@dataclass(frozen=True)
class TFRecordFormat(SpanFormat):
    kind = "TFRecordDataset"
    cuts = True

    compression: str | None = None
    block_bytes: int = BLOCK_BYTES

    def specs(self) -> Spec:
        return Spec((), bytes)

    def blocks(self, file: BinaryIO, name: str, start: Bookmark) -> Iterator[Block]:
        stream = Stream(file, self.compression, _starts_with_a_frame)
        return _Scanner(stream, name, start).blocks(self.block_bytes)

    def boundaries(self, file: BinaryIO, name: str) -> Iterator[Numbers | Failure]:
        kernels = load_kernels()
        stream = Stream(file, self.compression, _starts_with_a_frame)
        stream.refuse_compression()
        yield np.zeros(1, np.int64)
        for elements, end, _ in _Scanner(stream, name, {}).all_blocks():
            if isinstance(elements, Traced) and isinstance(records := elements.records, Blobs):
                ends = np.cumsum(records.lengths() + kernels.HEADER + kernels.FOOTER)
                yield ends + (end["offset"] - ends[-1])
            else:
                yield from elements.failures.values()
                yield np.array([end["offset"]])

    def cut(self, files: Blobs) -> tuple[int, Numbers]:
        kernels = load_kernels()
        starts, ends = np.empty((2, len(files.values) // 16), np.int64)
        ends = ends[: kernels.scan(files.values, 0, starts, ends)[0]] + kernels.FOOTER
        return leading(among(files.ends, np.append(0, ends))), ends

    def decode_one(self, span: bytes) -> bytes | None:
        kernels = load_kernels()
        bounds = np.empty((2, 1), np.int64)
        count, size, _ = kernels.scan(np.frombuffer(bytearray(span), np.uint8), 0, *bounds)
        return span[kernels.HEADER : -kernels.FOOTER] if count and size == len(span) else None

    def decode(self, spans: Blobs, places: Places) -> Chunk:
        kernels = load_kernels()
        intact = np.empty(spans.length, bool)
        kernels.check(spans.values, spans.starts, spans.ends, intact)
        payloads = Blobs(spans.values, spans.starts + kernels.HEADER, spans.ends - kernels.FOOTER)
        records = places.trace(payloads)
        if intact.all():
            return records
        failures = {
            slot: places.damage(slot, _BAD_PAYLOAD) for slot in np.flatnonzero(~intact).tolist()
        }
        return with_failures(records.take(np.flatnonzero(intact)), failures)


def _starts_with_a_frame(head: bytes) -> bool:
    kernels = load_kernels()
    no_room = np.empty(0, np.int64)
    data = np.frombuffer(bytearray(head), np.uint8)
    reason = kernels.scan(data, 0, no_room, no_room)[2]
    return bool(len(head) >= kernels.HEADER and reason != kernels.BAD_HEADER)


class _Scanner(Scanner):
    def needed(self) -> int:
        """`scan` has verified the header, if it is whole."""
        kernels = load_kernels()
        if len(self.data) < kernels.HEADER:
            return 0
        length = int.from_bytes(self.data[:8].tobytes(), "little")
        return int(kernels.HEADER + within_limit(length) + kernels.FOOTER)

    def scan(self) -> Iterator[Block]:
        kernels = load_kernels()
        while True:
            data = self.data
            starts, ends = np.empty((2, min(len(data) // 16 + 1, _RECORDS_PER_SCAN)), np.int64)
            count, size, reason = kernels.scan(data, 0, starts, ends)
            if count:
                records = Blobs(data, starts[:count], ends[:count])
                yield self.advance(Traced.of(records, self.name, self.number), size)
            if reason == kernels.NEEDS_MORE:
                if (size := self.needed()) - len(self.data) > LARGE_BYTES:
                    yield self._large(size)
                return
            if reason == kernels.BAD_HEADER:
                raise DataLossError("the checksum of its length is wrong")
            if reason == kernels.BAD_PAYLOAD:
                yield self.advance(failed(self.damage(_BAD_PAYLOAD)), self.needed())

    def _large(self, size: int) -> Block:
        """Reads one record into the `bytes` that it will be, which spares a copy of its size."""
        kernels, stream = load_kernels(), self.stream
        payload, piece, footer = BytesIO(), memoryview(bytearray(BLOCK_BYTES)), bytearray(4)
        payload.write(self.data.data[kernels.HEADER :])
        lacking = size - len(self.data) - len(footer)
        if stream.remaining is None or stream.remaining > lacking:
            while lacking and (count := stream.read_into(piece[:lacking])):
                lacking -= payload.write(piece[:count])
        if lacking or stream.read_into(memoryview(footer)) < len(footer):
            raise DataLossError(CUT)
        found = kernels.checksum(np.frombuffer(payload.getbuffer(), np.uint8))
        if found != int.from_bytes(footer, "little"):
            return self.advance(failed(self.damage(_BAD_PAYLOAD)), size)
        return self.advance(Traced.of(Rows([payload.getvalue()]), self.name, self.number), size)

    def hint(self) -> str:
        if self.offset or _starts_with_a_frame(self.data[:16].tobytes()):
            return ""
        if self.data[: len(PLACEHOLDER)].tobytes() == PLACEHOLDER:
            return " Its set of files is being written, or the writer was stopped."
        return " It may not be a TFRecord file, or have another compression."
