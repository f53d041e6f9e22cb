"""Tells whether a file still has the content that it had. A copy passes, whatever its time."""

import os
import struct
from typing import BinaryIO

from headrace.core.errors import FailedPreconditionError
from headrace.formats.remote.file import RemoteFile

PLAN_BYTES = 256 * 2**20
"""How much of a plan's local files is read for a checkpoint, shared evenly among them."""

_SAMPLE_BYTES = 32 * 1024
_WIDEST_BYTES = 2**20

LEAST_BYTES = 3 * _SAMPLE_BYTES
ABSENT = b"no file."


def digest_of(file: BinaryIO, budget: int = LEAST_BYTES) -> bytes:
    """8 bytes that cover the size, and all of the file or `budget` bytes of samples across it.

    It leaves the file at its start.
    """
    from isal.isal_zlib import crc32

    size = file.seek(0, os.SEEK_END)
    if isinstance(file, RemoteFile):  # Each sample is a request.
        budget = LEAST_BYTES if file.ranged else _SAMPLE_BYTES
    if size <= budget:
        width, starts = _WIDEST_BYTES, list(range(0, size, _WIDEST_BYTES))
    else:
        count = min(budget // _SAMPLE_BYTES, PLAN_BYTES // _WIDEST_BYTES)
        width = budget // count
        starts = [(size - width) * n // max(count - 1, 1) for n in range(count)]
    checksum = 0
    for start in starts:
        file.seek(start)
        checksum = crc32(file.read(min(width, size - start)), checksum)
    file.seek(0)
    return struct.pack("<II", size % (2**32 - 1), checksum)


def refuse_change(name: str, saved: bytes, found: bytes) -> None:
    if found != saved:
        problem = "does not exist" if found == ABSENT else "has changed"
        raise FailedPreconditionError(f"The checkpoint was saved from {name}, which {problem}.")
