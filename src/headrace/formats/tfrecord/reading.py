"""Reads TFRecord files a block at a time, verifying every checksum."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks import Blobs, Chunk, Failure, Traced, failed, with_failures
from headrace.core.errors import DataLossError
from headrace.core.spec import Spec
from headrace.formats.reader import BLOCK_BYTES, FIRST_BLOCK_BYTES, Block, Bookmark, Numbers
from headrace.formats.spans import Places, SpanFormat
from headrace.formats.streams import Stream

MAX_RECORD_BYTES = 2**31 - 1
"""Also the most that a protobuf message may have."""

_RECORDS_PER_SCAN = 16384


@dataclass(frozen=True)
class TFRecordFormat(SpanFormat):
    kind = "TFRecordDataset"

    compression: str | None = None
    block_bytes: int = BLOCK_BYTES

    def specs(self) -> Spec:
        return Spec((), bytes)

    def blocks(self, file: BinaryIO, name: str, start: Bookmark) -> Iterator[Block]:
        stream = Stream(file, self.compression, _starts_with_a_frame)
        return _Scanner(stream, name, start).blocks(self.block_bytes)

    def boundaries(self, file: BinaryIO, name: str) -> Iterator[Numbers | Failure]:
        from headrace.formats.tfrecord.kernels import FOOTER, HEADER

        stream = Stream(file, self.compression, _starts_with_a_frame)
        stream.refuse_compression()
        yield np.zeros(1, np.int64)
        for elements, end, _ in _Scanner(stream, name, {}).blocks(BLOCK_BYTES):
            if not end:
                raise elements.failures[0].error
            if isinstance(elements, Traced) and isinstance(records := elements.records, Blobs):
                ends = np.cumsum(records.lengths() + HEADER + FOOTER)
                yield ends + (end["offset"] - ends[-1])
            else:
                yield elements.failures[0]
                yield np.array([end["offset"]])

    def decode(self, spans: Blobs, places: Places) -> Chunk:
        from headrace.formats.tfrecord import kernels

        intact = np.empty(spans.length, bool)
        kernels.check(spans.values, spans.starts, spans.ends, intact)
        payloads = Blobs(spans.values, spans.starts + kernels.HEADER, spans.ends - kernels.FOOTER)
        records = places.trace(payloads)
        if intact.all():
            return records
        failures = {
            slot: places.damage(slot, "the checksum of its data is wrong")
            for slot in np.flatnonzero(~intact).tolist()
        }
        return with_failures(records.take(np.flatnonzero(intact)), failures)


def _starts_with_a_frame(head: bytes) -> bool:
    from headrace.formats.tfrecord import kernels

    no_room = np.empty(0, np.int64)
    data = np.frombuffer(bytearray(head), np.uint8)
    reason = kernels.scan(data, 0, no_room, no_room)[2]
    return len(head) >= kernels.HEADER and reason != kernels.BAD_HEADER


class _Scanner:
    def __init__(self, stream: Stream, name: str, start: Bookmark) -> None:
        self._stream = stream
        self._name = name
        # The next frame: its offset in the stream, its number, and the bytes read from it on.
        self._offset: int = start.get("offset", 0)
        self._number: int = start.get("record", 0)
        self._data: NDArray[np.uint8] = np.empty(0, np.uint8)

    def blocks(self, block_bytes: int) -> Iterator[Block]:
        try:
            self._stream.skip_to(self._offset)
            wanted = min(FIRST_BLOCK_BYTES, block_bytes)
            while self._read(wanted):
                yield from self._scan()
                wanted = block_bytes
        except DataLossError as damage:
            yield Block(self._failure(str(damage)), {}, last=True)

    def _read(self, wanted: int) -> bool:
        """Reads on into a new buffer, since earlier chunks still use the old one."""
        held, remaining = len(self._data), self._stream.remaining
        lacking = self._frame_size() - held
        if remaining is None:
            # A length is believed only as far as data arrives, so the buffer at most doubles.
            wanted = max(wanted, min(lacking, held))
        elif lacking > remaining and held:
            raise DataLossError("the file ends inside this record")
        else:
            wanted = max(min(wanted, remaining), lacking, 1)
        data = np.empty(held + wanted, np.uint8)
        data[:held] = self._data
        count = self._stream.read_into(data.data[held:])
        if held and not count:
            raise DataLossError("the file ends inside this record")
        self._data = data[: held + count]
        return count > 0

    def _frame_size(self) -> int:
        """The size of the next frame, if `scan` has verified its header, or else 0."""
        from headrace.formats.tfrecord.kernels import FOOTER, HEADER

        if len(self._data) < HEADER:
            return 0
        length = int.from_bytes(self._data[:8].tobytes(), "little")
        if length > MAX_RECORD_BYTES:
            raise DataLossError(f"its length of {length} is past the limit of {MAX_RECORD_BYTES}")
        return HEADER + length + FOOTER

    def _scan(self) -> Iterator[Block]:
        from headrace.formats.tfrecord import kernels

        while True:
            data = self._data
            starts, ends = np.empty((2, min(len(data) // 16 + 1, _RECORDS_PER_SCAN)), np.int64)
            count, size, reason = kernels.scan(data, 0, starts, ends)
            if count:
                records = Blobs(data, starts[:count], ends[:count])
                yield self._advance(Traced.of(records, self._name, self._number), size)
            if reason == kernels.NEEDS_MORE:
                return
            if reason == kernels.BAD_HEADER:
                raise DataLossError("the checksum of its length is wrong")
            if reason == kernels.BAD_PAYLOAD:
                failure = self._failure("the checksum of its data is wrong")
                yield self._advance(failure, self._frame_size())

    def _advance(self, elements: Chunk, size: int) -> Block:
        self._data = self._data[size:]
        self._offset += size
        self._number += elements.length
        last = not len(self._data) and self._stream.remaining == 0
        return Block(elements, {"offset": self._offset, "record": self._number}, last)

    def _failure(self, problem: str) -> Chunk:
        place = f"byte {self._offset}"
        if self._stream.remaining is None:
            place += " of the decompressed data"
        message = f"Cannot read record {self._number} of {self._name}, at {place}: {problem}."
        if not self._offset and not _starts_with_a_frame(self._data[:16].tobytes()):
            message += " It may not be a TFRecord file, or have another compression."
        return failed(Failure(DataLossError(message), from_reader=True))
