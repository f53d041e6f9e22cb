"""Keeps the offsets of each file's elements in the cache folder, as docs/files.md describes."""

import hashlib
import os
import struct
import zlib
from collections.abc import Iterable
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from headrace.core.chunks import Failure
from headrace.formats.files import content_digest, size_of, stamp
from headrace.formats.mapping import mapped
from headrace.formats.reader import BLOCK_BYTES, Numbers

FOLDER_VARIABLE = "HEADRACE_CACHE_DIR"
VERSION = 1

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


def _digest(*values: object) -> bytes:
    return hashlib.blake2b(ascii(values).encode(), digest_size=16).digest()


def index_of(name: str, key: str, scan: Iterable[Numbers | Failure]) -> Index:
    """Loads the index of that `key` for a file. Only if there is no valid one is `scan` run."""
    path = cache_folder() / "indexes" / f"{_digest(name, key).hex()}.index"
    version = _digest(stamp(name), content_digest(name))
    with suppress(OSError), open(path, "rb") as file:
        if index := _read(file, version):
            return index
    temporary = path.with_suffix(f".{os.urandom(6).hex()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        target: BinaryIO = open(temporary, "xb+")  # noqa: SIM115
    except OSError:  # With no folder to write to, the index lasts as long as its dataset.
        target = BytesIO()
    try:
        with target:
            _write(target, version, scan)
            index = _read(target, version)
        with suppress(OSError):
            os.replace(temporary, path)
    finally:
        with suppress(OSError):
            temporary.unlink()
    assert index
    return index


def _write(file: BinaryIO, version: bytes, scan: Iterable[Numbers | Failure]) -> None:
    checksum = damaged = 0
    for found in scan:
        if isinstance(found, Failure):
            damaged += 1
        else:
            data = found.astype(_OFFSET).tobytes()
            checksum = zlib.crc32(data, checksum)
            file.write(data)
    footer = _FOOTER.pack(_MAGIC, VERSION, version, damaged)
    file.write(footer + _CHECKSUM.pack(zlib.crc32(footer, checksum)))


def _read(file: BinaryIO, version: bytes) -> Index | None:
    """None unless the index is whole, of this format, and of the file as it is now."""
    size = size_of(file) - _FOOTER.size - _CHECKSUM.size
    if size < _OFFSET.itemsize:
        return None
    checksum = 0
    for start in range(0, size, BLOCK_BYTES):
        checksum = zlib.crc32(file.read(min(BLOCK_BYTES, size - start)), checksum)
    footer = file.read(_FOOTER.size)
    *identity, damaged = _FOOTER.unpack(footer)
    if identity != [_MAGIC, VERSION, version]:
        return None
    if file.read() != _CHECKSUM.pack(zlib.crc32(footer, checksum)):
        return None
    if size >= _MAPPED_FROM_BYTES and not isinstance(file, BytesIO):
        return Index(mapped(file, size).view(_OFFSET), damaged)
    file.seek(0)
    return Index(np.frombuffer(file.read(size), _OFFSET), damaged)
