"""Keeps the offsets of each file's elements in the cache folder, as docs/files.md describes."""

import os
import struct
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from headrace.core.chunks import Failure
from headrace.core.errors import Error
from headrace.core.fingerprint import digest
from headrace.formats import mapping
from headrace.formats.digests import digest_of
from headrace.formats.drafts import draft_of
from headrace.formats.files import size_of, stamp_of
from headrace.formats.reader import BLOCK_BYTES, Numbers

FOLDER_VARIABLE = "HEADRACE_CACHE_DIR"
VERSION = 1

STORED_FROM_BYTES = 256 * 1024
"""A smaller file is scanned sooner than its index is found and checked."""

Scan = Callable[[], Iterable[Numbers | Failure]]

_MAGIC = b"HRINDEX\0"
_OFFSET = np.dtype("<i8")
_FOOTER = struct.Struct("<8sI16sQ")  # Magic, version, the file's digest, damaged elements.
_CHECKSUM = struct.Struct("<I")
_MAPPED_FROM_BYTES = 64 * 1024


class Index(NamedTuple):
    boundaries: Numbers
    """Element `i` lies between entries `i` and `i + 1`."""

    damaged: int
    """How many of the elements were found damaged."""


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    override = os.environ.get(FOLDER_VARIABLE)
    return Path(override).expanduser() if override else user_cache_path("headrace", False)


def index_of(file: BinaryIO, name: str, key: str, scan: Scan) -> Index:
    """Loads the index of that `key` for an open file. Only if there is none is `scan` run."""
    stamp = stamp_of(file)
    if stamp[0] >= STORED_FROM_BYTES:
        path = cache_folder() / "indexes" / f"{digest(ascii((name, key)), 16).hex()}.index"
        version = digest(ascii((stamp, digest_of(file))), 16)
        with suppress(OSError), open(path, "rb") as stored:
            if index := _read(stored, version, stamp[0]):
                return index
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft_of(str(path), mode="wb+") as draft:
                _write(draft, version, scan)
                if index := _read(draft, version, stamp[0]):
                    return index
        except OSError as error:  # With no room for it, the index lasts as long as its dataset.
            if isinstance(error, Error):  # The scan's own.
                raise
    found = list(scan())
    arrays = [part for part in found if not isinstance(part, Failure)]
    return Index(np.concatenate(arrays, dtype=np.int64), len(found) - len(arrays))


def _write(file: BinaryIO, version: bytes, scan: Scan) -> None:
    checksum = damaged = 0
    for found in scan():
        if isinstance(found, Failure):
            damaged += 1
        else:
            data = found.astype(_OFFSET).tobytes()
            checksum = zlib.crc32(data, checksum)
            file.write(data)
    footer = _FOOTER.pack(_MAGIC, VERSION, version, damaged)
    file.write(footer + _CHECKSUM.pack(zlib.crc32(footer, checksum)))


def _read(file: BinaryIO, version: bytes, file_size: int) -> Index | None:
    """None unless the index is whole, of this format, and of the file as it is now."""
    size = size_of(file) - _FOOTER.size - _CHECKSUM.size
    if size <= 0 or size % _OFFSET.itemsize:
        return None
    file.seek(size)
    footer, stated = file.read(_FOOTER.size), file.read()
    if not stated or _FOOTER.unpack(footer)[:3] != (_MAGIC, VERSION, version):
        return None
    file.seek(0)
    checksum, last = 0, -1
    for start in range(0, size, BLOCK_BYTES):
        data = file.read(min(BLOCK_BYTES, size - start))
        offsets = np.frombuffer(data, _OFFSET, len(data) // _OFFSET.itemsize)
        if not len(offsets) or offsets[0] <= last or (offsets[1:] <= offsets[:-1]).any():
            return None
        checksum, last = zlib.crc32(data, checksum), offsets[-1]
    if last > file_size or stated != _CHECKSUM.pack(zlib.crc32(footer, checksum)):
        return None
    if size >= _MAPPED_FROM_BYTES and mapping.has_room():
        boundaries = mapping.mapped(file, size).view(_OFFSET)
    else:
        file.seek(0)
        boundaries = np.frombuffer(file.read(size), _OFFSET)
    return Index(boundaries, _FOOTER.unpack(footer)[3])
