"""Tells whether a file still has the content that it had. A copy passes, whatever its time."""

import os
from typing import BinaryIO

from headrace.core.errors import FailedPreconditionError
from headrace.core.fingerprint import digest
from headrace.formats.remote.file import RemoteFile

PLAN_BYTES = 256 * 2**20
"""How much of a plan's local files is read for a checkpoint, shared evenly among them."""

_SAMPLE_BYTES = 32 * 1024
_WIDEST_BYTES = 2**20

LEAST_BYTES = 3 * _SAMPLE_BYTES
OPEN_FILE_BYTES = 4 * 2**20
"""How much is read of each file that a checkpoint has a place in."""

ABSENT = b"no file."


def digest_of(file: BinaryIO, budget: int = LEAST_BYTES) -> bytes:
    """8 bytes that cover the size, and all of the file or `budget` bytes of samples across it.

    The last 4 stand for the store's own checksum: its method, and then its value. It leaves the
    file at its start.
    """
    from isal.isal_zlib import crc32

    size = file.seek(0, os.SEEK_END)
    stores_own = None
    if isinstance(file, RemoteFile):  # Each sample is a request.
        budget = LEAST_BYTES if file.store.ranged else _SAMPLE_BYTES
        stores_own = file.store.checksum() if size > budget else None
    if size <= budget:
        width, starts = _WIDEST_BYTES, list(range(0, size, _WIDEST_BYTES))
    else:
        count = min(budget // _SAMPLE_BYTES, PLAN_BYTES // _WIDEST_BYTES)
        width = budget // count
        starts = [(size - width) * n // max(count - 1, 1) for n in range(count)]
    checksum = crc32(size.to_bytes(8))
    for start in starts:
        file.seek(start)
        checksum = crc32(file.read(min(width, size - start)), checksum)
    file.seek(0)
    return checksum.to_bytes(4) + b"".join(map(digest, stores_own or (), (2, 2))).ljust(4, b"\0")


def refuse_change(name: str, saved: bytes, found: bytes) -> None:
    """A store's checksums count only if they come from the same method."""
    if found[:4] != saved[:4] or (found[4:6] == saved[4:6] and found != saved):
        problem = "does not exist" if found == ABSENT else "has changed"
        raise FailedPreconditionError(f"The checkpoint was saved from {name}, which {problem}.")
