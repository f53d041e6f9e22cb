"""An archive is one file: blocks of elements, then a manifest of those, and then a footer."""

import struct
from itertools import accumulate
from operator import index
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from isal.isal_zlib import crc32

from headrace.core import codec
from headrace.core.chunks import Chunk
from headrace.core.errors import DataLossError, FailedPreconditionError
from headrace.formats import compression as methods
from headrace.formats import files
from headrace.formats.reader import Numbers
from headrace.formats.stored.columns import BlockEncoder, Bytes, Form
from headrace.formats.stored.media import Local, Remote

VERSION = 1
FILE_NAME = "dataset.headrace"
MAX_BLOCK_ELEMENTS = 2**20

_MOST_AHEAD = 8
_MAGIC = b"HRSTORE\0"
_FOOTER = struct.Struct("<QII8s")  # The manifest's size and checksum, the version, the magic.


class _Entry(NamedTuple):
    """What the manifest says of a block."""

    size: int
    decompressed_size: int
    checksum: int
    elements: int
    form: int


class ArchiveWriter:
    def __init__(self, file: BinaryIO, compression: str, encoder: codec.Encoder) -> None:
        self._file, self._compression, self._encoder = file, compression, encoder
        self._entries: list[_Entry] = []
        self._forms: dict[bytes, int] = {}

    def add(self, chunk: Chunk) -> None:
        """Writes one block, of one or more elements and no failures."""
        block = BlockEncoder(chunk, self._encoder)
        buffers, checksum = block.buffers, 0
        if self._compression:
            compressor = methods.Compressor(self._compression)
            buffers = [compressor.compress(b"".join(buffers)), compressor.finish()]
        for buffer in buffers:
            checksum = crc32(buffer, checksum)
        self._file.writelines(buffers)
        sizes = sum(map(len, buffers)), sum(map(len, block.buffers))
        form = self._forms.setdefault(block.form, len(self._forms))
        self._entries.append(_Entry(*sizes, checksum, chunk.length, form))

    def finish(self, **notes: Any) -> None:
        import msgpack

        manifest = msgpack.packb(
            {
                "notes": self._encoder.encode(notes),
                "pickled": self._encoder.has_pickled,
                "compression": self._compression,
                "forms": list(self._forms),
                "blocks": self._entries,
            }
        )
        self._file.write(manifest + _FOOTER.pack(len(manifest), crc32(manifest), VERSION, _MAGIC))


class Block(NamedTuple):
    """One that has been verified."""

    form: Form
    leaves: list[Chunk]


class Archive:
    """Threads may share it. Its methods raise a `DataLossError` for damage of any kind."""

    def __init__(self, name: str, allow_pickle: bool) -> None:
        self.name, self._allow_pickle = name, allow_pickle
        path = files.local_path(name)
        self._medium = Remote(name) if path is None else Local(path)
        with codec.reading(name):
            self._adopt(*self._manifest())
        self.plain = path is not None and not self._compression
        """Whether `gather` can read an element without the rest of its block."""

        self.changed = False
        """Whether the file was written to, after which only a checksum can vouch for a block."""

        self._leaf_starts: dict[int, Numbers] = {}  # Of the blocks that have been verified.

    def __reduce__(self) -> Any:
        return _reopened, (self.name, self._allow_pickle, self.checksum)

    def _manifest(self) -> tuple[Any, int]:
        """Also gives the number of bytes before it."""
        end = self._medium.size - _FOOTER.size
        footer = self._medium.read(end, end + _FOOTER.size).tobytes() if end >= 0 else b""
        if not footer.endswith(_MAGIC):
            raise DataLossError(f"{self.name} is cut short, or is not a saved dataset.")
        size, self.checksum, version, _ = _FOOTER.unpack(footer)
        if version != VERSION:
            raise codec.newer_version(self.name, version, VERSION)
        if size > end or crc32(data := self._medium.read(end - size, end).data) != self.checksum:
            raise DataLossError(f"{self.name} is damaged: its manifest has a wrong checksum.")
        return codec.unpacked(data), end - size

    def _adopt(self, manifest: Any, size: int) -> None:
        if manifest["pickled"] and not self._allow_pickle:
            raise codec.pickle_refusal(self.name)
        self.notes: dict[str, Any] = {**codec.decode(manifest["notes"], self._allow_pickle)}
        self._compression = methods.compression_type(manifest["compression"])
        self._forms = [Form(form, self._allow_pickle) for form in manifest["forms"]]
        entries = self._entries = [_Entry(*map(index, entry)) for entry in manifest["blocks"]]
        for entry in entries:
            if min(entry) < 0 or entry.form >= len(self._forms):
                raise ValueError(f"{entry} is no block")
            if not 0 < entry.elements <= MAX_BLOCK_ELEMENTS:
                raise ValueError(f"a block must have 1 to {MAX_BLOCK_ELEMENTS} elements")
        self._offsets = [0, *accumulate(entry.size for entry in entries)]
        if self._offsets[-1] != size:
            raise ValueError(f"its blocks should take {self._offsets[-1]} bytes, not {size}")
        self.starts = [0, *accumulate(entry.elements for entry in entries)]
        """The position at which each block starts, and then the number of elements."""

        self._starts = np.array(self.starts)
        self._counts = np.diff(self._starts)
        self.forms = np.array([entry.form for entry in entries])
        """The number of each block's form."""

    def places(self, positions: Numbers) -> tuple[Numbers, Numbers]:
        """The number of each position's block, and its index there."""
        numbers = self._starts.searchsorted(positions, side="right") - 1
        return numbers, positions - self._starts[numbers]

    def reach(self, number: int, size: int) -> int:
        """Where the blocks from this one on end, which fit in `size` bytes or else are two."""
        count = size // max(self._entries[number].decompressed_size, 1)
        return min(number + min(max(count, 2), _MOST_AHEAD), len(self._entries))

    def read(self, number: int) -> Block:
        """The elements of the block belong to the caller."""
        entry, (start, stop) = self._entries[number], self._offsets[number : number + 2]
        with codec.reading(subject := f"The block at byte {start} of {self.name}"):
            try:
                data = self._medium.read(start, stop)
            except DataLossError as error:
                raise DataLossError(f"{subject} is lost: {error}.") from None
            if crc32(data.data) != entry.checksum:
                raise ValueError("its checksum is wrong")
            if self._compression:
                data = _decompressed(data, self._compression, entry.decompressed_size)
            leaves, starts = self._forms[entry.form].open(data, entry.elements)
        self._leaf_starts[number] = starts + start
        return Block(self._forms[entry.form], leaves)

    def elements(self, form: Form, leaves: list[Chunk], count: int) -> Chunk:
        with codec.reading(self.name):
            return form.elements(leaves, count)

    def gather(self, numbers: Numbers, indices: Numbers) -> Chunk:
        """Reads just the elements at these indices in these blocks, which are of one form."""
        distinct = sorted(set(numbers.tolist()))
        starts = np.array(list(map(self._verified, distinct)))[np.searchsorted(distinct, numbers)]
        counts = self._counts[numbers]
        form = self._forms[self.forms[numbers[0]]]
        return self.elements(form, form.gather(self._copy, starts, counts, indices), len(indices))

    def _verified(self, number: int) -> Numbers:
        if number not in self._leaf_starts:
            self.read(number)
        return self._leaf_starts[number]

    def _copy(self, starts: Numbers, lengths: Numbers) -> Bytes:
        assert isinstance(self._medium, Local)
        data = self._medium.gather(starts, lengths)
        if self._medium.was_written_to():
            self.changed = True
            raise DataLossError(f"{self.name} has changed.")
        return data


def _decompressed(data: Bytes, compression: str, size: int) -> Bytes:
    method = methods.codec(compression)
    try:
        return np.frombuffer(method.decompressor().decompress(data.data, size), np.uint8)
    except method.error as error:
        raise ValueError(error) from None


def _reopened(name: str, allow_pickle: bool, checksum: int) -> Archive:
    if (archive := Archive(name, allow_pickle)).checksum != checksum:
        raise FailedPreconditionError(f"{name} has been replaced since it was loaded.")
    return archive
