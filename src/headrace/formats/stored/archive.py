"""An archive is a folder of shards, which hold blocks of elements, and a manifest of those."""

import os
import re
import struct
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from isal.isal_zlib import crc32
from numpy.typing import NDArray

from headrace.core.chunks import Chunk
from headrace.core.codec import Encoder, decode
from headrace.core.errors import DataLossError, FailedPreconditionError
from headrace.formats import compression as codecs
from headrace.formats.files import size_of
from headrace.formats.mapping import mapped
from headrace.formats.staging import Staging
from headrace.formats.stored.columns import ALIGNMENT, BlockEncoder, Column, decode_block

VERSION = 1
SHARD_BYTES = 256 * 1024 * 1024

_DECOMPRESSED_BLOCKS = 8
_MAGIC = b"HRSTORE\0"
_HEADER = struct.Struct("<8sII")  # Magic, version, and the checksum of the rest.
_MANIFEST = "manifest"
_SHARD = "{:05}.shard"
_OWN_FILE = re.compile(rf"\d{{5,}}\.shard|{_MANIFEST}")


class Block(NamedTuple):
    shard: int
    offset: int
    size: int
    checksum: int
    elements: int
    description: int
    """Its offset in the block, once that is decompressed."""


class ArchiveWriter:
    """Writes into `staging`, which the caller publishes after `finish`, and closes."""

    def __init__(self, parent: Path, compression: str, allow_pickle: bool, owner: object) -> None:
        self.staging = Staging(parent)
        self._compression = compression
        self._encoder = Encoder(allow_pickle, owner)
        self._blocks: list[Block] = []
        self._sizes: list[int] = []

    def add(self, chunk: Chunk) -> None:
        """Writes one block, of one or more elements and no failures."""
        buffers, description = BlockEncoder(self._encoder).encode(chunk)
        if self._compression:
            compressor = codecs.Compressor(self._compression)
            buffers = [compressor.compress(b"".join(buffers)), compressor.finish()]
        buffers.append(bytes(-(size := sum(map(len, buffers))) % ALIGNMENT))
        if not self._sizes or self._sizes[-1] >= SHARD_BYTES:
            self._sizes.append(0)
        shard, checksum = len(self._sizes) - 1, 0
        for buffer in buffers[:-1]:
            checksum = crc32(buffer, checksum)
        with open(self.staging.folder / _SHARD.format(shard), "ab") as file:
            file.writelines(buffers)
        block = Block(shard, self._sizes[shard], size, checksum, chunk.length, description)
        self._blocks.append(block)
        self._sizes[shard] += size + len(buffers[-1])

    def finish(self, **notes: Any) -> None:
        import msgpack

        content = {
            "notes": self._encoder.encode(notes),
            "pickled": self._encoder.has_pickled,
            "compression": self._compression,
            "shards": self._sizes,
            "blocks": self._blocks,
        }
        payload = msgpack.packb(content)
        header = _HEADER.pack(_MAGIC, VERSION, crc32(payload))
        (self.staging.folder / _MANIFEST).write_bytes(header + payload)


class Archive:
    """It maps every shard at once, and so stays readable if its files are removed or replaced."""

    def __init__(self, folder: Path, allow_pickle: bool) -> None:
        self.folder = folder
        self._allow_pickle = allow_pickle
        try:
            self.checksum, content = _manifest(folder / _MANIFEST)
            self._shards = [self._map(*shard) for shard in enumerate(content["shards"])]
        except FileNotFoundError as error:
            raise DataLossError(f"{error.filename} is missing.") from None
        if content["pickled"] and not allow_pickle:
            raise FailedPreconditionError(
                f"{folder} holds pickled objects, and loading them can run any code. "
                "Pass `allow_pickle=True` if you trust it."
            )
        self.notes: dict[str, Any] = decode(content["notes"], allow_pickle)
        self.compression: str = content["compression"]
        self._blocks = list(map(Block._make, content["blocks"]))
        self.starts = np.array([0, *accumulate(block.elements for block in self._blocks)])
        """The position at which each block starts, and then the number of elements."""

        self._opened: dict[int, Column] = {}

    def __reduce__(self) -> Any:
        return Archive, (self.folder, self._allow_pickle)

    def _map(self, number: int, expected: int) -> NDArray[np.uint8]:
        with open(self.folder / _SHARD.format(number), "rb") as file:
            if (size := size_of(file)) != expected:
                raise DataLossError(f"{file.name} has {size} bytes, but should have {expected}.")
            return mapped(file, size)

    def read(self, number: int) -> Column:
        """Verifies a block, and opens it."""
        block = self._blocks[number]
        data = self._shards[block.shard][block.offset : block.offset + block.size]
        if crc32(data.data) != block.checksum:
            raise DataLossError(
                f"{self.folder / _SHARD.format(block.shard)} is damaged: the block at byte "
                f"{block.offset}, of {block.elements} elements, has a wrong checksum."
            )
        if self.compression:
            whole = codecs.codec(self.compression).decompressor().decompress(data.data)
            data = np.frombuffer(whole, np.uint8)
        return decode_block(data, block.description, block.elements, self._allow_pickle)

    def revisit(self, number: int) -> Column:
        """As `read`, for random access. Blocks stay open, but few of those that take memory."""
        if (column := self._opened.get(number)) is None:
            if self.compression and len(self._opened) >= _DECOMPRESSED_BLOCKS:
                self._opened = {}
            column = self._opened[number] = self.read(number)
        return column


def _manifest(path: Path) -> tuple[int, Any]:
    import msgpack

    data = path.read_bytes()
    magic, version, checksum = _HEADER.unpack_from(data.ljust(_HEADER.size, b"\xff"))
    payload = data[_HEADER.size :]
    if magic != _MAGIC or not payload or crc32(payload) != checksum:
        raise DataLossError(f"{path} is damaged, or is not the manifest of a dataset.")
    if version != VERSION:
        raise FailedPreconditionError(
            f"{path} has format version {version}, but this Headrace reads up to version "
            f"{VERSION}. Upgrade Headrace."
        )
    return checksum, msgpack.unpackb(payload)


def remove(folder: Path) -> None:
    """Removes an archive, but no other file that someone has put in its folder."""
    with suppress(OSError):
        for name in filter(_OWN_FILE.fullmatch, os.listdir(folder)):
            (folder / name).unlink(missing_ok=True)
        folder.rmdir()
