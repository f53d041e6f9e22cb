"""Groups the members of tar archives into samples."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import ne, not_
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks import Array, Blobs, Chunk, Failure, Rows, with_failures
from headrace.core.errors import DataLossError
from headrace.formats.reader import BLOCK_BYTES, Block, Bookmark, Numbers
from headrace.formats.scanner import Scanner, within_limit
from headrace.formats.spans import Places, SpanFormat, among, leading
from headrace.formats.streams import Stream

KEY = "__key__"

_HEADER_BYTES = 512


class _Members:
    """The members whose headers lie in a buffer. An archive's end is one with an empty key."""

    def __init__(self, data: NDArray[np.uint8]) -> None:
        from headrace.formats.tar import kernels

        table = np.empty((3, len(data) // kernels.BLOCK), np.int64)
        names = np.empty(len(data), np.uint8)
        count, used, self.next_header, reason = kernels.scan(data, table, names)
        limit = kernels.MAX_EXTENSION
        self.problem = {
            kernels.BAD_HEADER: "a header's checksum is wrong",
            kernels.BAD_EXTENSION: "an extended header is malformed, or at odds with another",
            kernels.LONG_EXTENSION: f"an extended header is past the limit of {limit} bytes",
            kernels.SPARSE: "a member is a sparse file, so archive it again without `--sparse`",
        }.get(reason)
        self.headers, *bounds = table[:, :count]
        self._contents = Blobs(data, *bounds)
        text = str(names.data[:used], "utf-8", "surrogateescape")
        self.keys = text.split("\0")[:-1:2]
        self._extensions = text.lower().split("\0")[1::2]
        self.firsts = np.flatnonzero(np.fromiter(map(ne, self.keys, [None, *self.keys]), bool))
        """The members with which another key begins."""

    def samples(self, firsts: Numbers, stop: int, place: Callable[[int], str]) -> Chunk:
        """The samples that begin with the members `firsts`, and end before member `stop`."""
        begins = np.zeros(stop, bool)
        begins[firsts] = True
        samples: list[dict[str, Any]] = []
        repeated: dict[int, str] = {}
        contents = self._contents.slice(0, stop).rows()
        members = zip(contents, begins.tolist(), self.keys, self._extensions, strict=False)
        for content, begin, key, extension in members:
            if key:
                if begin:
                    samples.append(sample := {KEY: key})
                if extension in sample:
                    repeated[len(samples) - 1] = f"{key}.{extension}"
                sample[extension] = content
        failures = {
            slot: Failure(DataLossError(f"Cannot read {place(slot)}: it has {member!r} twice."))
            for slot, member in repeated.items()
        }
        good = [sample for slot, sample in enumerate(samples) if slot not in failures]
        return with_failures(Rows(good), failures)

    def ends(self, firsts: Numbers) -> Numbers:
        """For the samples that begin with these members, where the next key begins."""
        return np.take(self.headers, self.firsts[self.firsts.searchsorted(firsts) + 1])

    def without_ends(self, indices: Numbers) -> Numbers:
        if all(self.keys):
            return indices
        return indices[[bool(self.keys[index]) for index in indices.tolist()]]


@dataclass(frozen=True)
class TarFormat(SpanFormat):
    kind = "TarDataset"
    cuts = True

    compression: str | None = None
    block_bytes: int = BLOCK_BYTES

    def blocks(self, file: BinaryIO, name: str, start: Bookmark) -> Iterator[Block]:
        return _Scanner(self._stream(file), name, start).blocks(self.block_bytes)

    def boundaries(self, file: BinaryIO, name: str) -> Iterator[Numbers]:
        stream = self._stream(file)
        stream.refuse_compression()
        yield np.zeros(1, np.int64)
        for block in _EndScanner(stream, name, {}).all_blocks():
            yield block.elements.stack()

    def cut(self, files: Blobs) -> tuple[int, Numbers]:
        members = _Members(files.values)
        zeros = members.headers[np.fromiter(map(not_, members.keys), bool)]
        ended = among(files.ends - _HEADER_BYTES, zeros) & (files.lengths() > 0)
        return leading(ended), members.ends(members.without_ends(members.firsts[:-1]))

    def decode(self, spans: Blobs, places: Places) -> Chunk:
        members = _Members(spans.values)
        firsts = members.without_ends(np.arange(len(members.keys)))
        # A sample may come twice in a row, so the spans tell where each begins, not the keys.
        owners, leaders = np.unique(spans.ends.searchsorted(members.headers[firsts], "right"), True)
        if members.next_header != len(spans.values) or len(owners) != spans.length:
            raise DataLossError("An archive no longer matches its index: it has been damaged.")
        return members.samples(firsts[leaders], len(members.keys), places.describe)

    def _stream(self, file: BinaryIO) -> Stream:
        def is_plain(head: bytes) -> bool:
            header = np.frombuffer(bytearray(head + file.read(_HEADER_BYTES - len(head))), np.uint8)
            return len(header) == _HEADER_BYTES and not _Members(header).problem

        return Stream(file, self.compression, is_plain)


class _Scanner(Scanner):
    """Holds back the last key's members, since more may follow, or else the archive's end."""

    _needed = 0

    def needed(self) -> int:
        within_limit(max(self._needed, len(self.data)))
        return self._needed

    def scan(self) -> Iterator[Block]:
        members = _Members(self.data)
        size = 0
        if members.keys:
            held = members.firsts[-1] if members.keys[-1] else len(members.keys) - 1
            firsts = members.without_ends(members.firsts[:-1])
            size = int(members.headers[held])
            block = self.advance(self._elements(members, firsts, held), size)
            if block.elements.length:
                yield block
        if members.problem:
            raise DataLossError(members.problem)
        # Known only if a member goes on beyond the data. Another header must follow it.
        reach = members.next_header - size
        self._needed = reach + _HEADER_BYTES if reach > len(self.data) else 0

    def _elements(self, members: _Members, firsts: Numbers, stop: int) -> Chunk:
        first = self.number
        return members.samples(firsts, stop, lambda slot: f"record {first + slot} of {self.name}")

    def finish(self) -> Iterator[Block]:
        if len(self.data) < _HEADER_BYTES or self.data.any():
            raise DataLossError("the archive is cut short")
        return iter(())

    def hint(self) -> str:
        if self.offset or self.data[257:262].tobytes() == b"ustar":
            return ""
        return " It may not be a tar archive, or have another compression."


class _EndScanner(_Scanner):
    """Gives, in place of each sample, the offset at which the next key begins."""

    def _elements(self, members: _Members, firsts: Numbers, stop: int) -> Chunk:
        return Array(members.ends(firsts) + self.offset)
