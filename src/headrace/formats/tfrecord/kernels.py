"""The compiled loops that check and write record frames.

A frame is the payload's length as 8 bytes, a checksum of those, the payload, and a checksum of it.
"""

import numpy as np
from numpy.typing import NDArray

from headrace.core.jit import inline, kernel
from headrace.formats.intrinsics import Bytes, crc32c, load32, load64

HEADER = 12
FOOTER = 4

# Why `scan` stopped.
NEEDS_MORE, FULL, BAD_HEADER, BAD_PAYLOAD = range(4)


@inline
def _checksum(data: Bytes, start: int, end: int) -> int:
    crc = crc32c(data, start, end)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


@kernel
def scan(
    data: Bytes, position: int, starts: NDArray[np.int64], ends: NDArray[np.int64]
) -> tuple[int, int, int]:
    """Notes the payload of each whole, intact frame from `position` on.

    Returns their count, the position of the next frame, and why that one was not taken.
    """
    count = 0
    while position + HEADER <= len(data):
        if _checksum(data, position, position + 8) != load32(data, position + 8):
            return count, position, BAD_HEADER
        start, length = position + HEADER, load64(data, position)
        if length < 0 or length > len(data) - start - FOOTER:
            break
        if count == len(starts):
            return count, position, FULL
        if _checksum(data, start, start + length) != load32(data, start + length):
            return count, position, BAD_PAYLOAD
        starts[count], ends[count] = start, start + length
        count += 1
        position = start + length + FOOTER
    return count, position, NEEDS_MORE


@kernel
def check(
    data: Bytes, starts: NDArray[np.int64], ends: NDArray[np.int64], intact: NDArray[np.bool_]
) -> None:
    """Notes for each span of `data` whether it is exactly one frame, with the right checksums."""
    for index in range(len(starts)):
        start, end = starts[index], ends[index] - FOOTER
        intact[index] = (
            0 <= start <= end - HEADER
            and end + FOOTER <= len(data)
            and load64(data, start) == end - start - HEADER
            and _checksum(data, start, start + 8) == load32(data, start + 8)
            and _checksum(data, start + HEADER, end) == load32(data, end)
        )


@kernel
def checksum(payload: Bytes) -> int:
    return _checksum(payload, 0, len(payload))


@inline
def _store(data: Bytes, position: int, value: int, size: int) -> None:
    for index in range(size):
        data[position + index] = (value >> (8 * index)) & 0xFF


@kernel
def seal(data: Bytes, lengths: NDArray[np.int64]) -> None:
    """Fills in the headers and footers of frames whose payloads are in place already."""
    position = 0
    for length in lengths:
        start = position + HEADER
        if length < 0 or length > len(data) - start - FOOTER:
            raise IndexError("A frame lies outside its buffer.")
        _store(data, position, length, 8)
        _store(data, position + 8, _checksum(data, position, position + 8), 4)
        _store(data, start + length, _checksum(data, start, start + length), 4)
        position = start + length + FOOTER
