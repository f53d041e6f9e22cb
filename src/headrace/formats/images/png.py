"""Checks any PNG's checksums, and decodes the common kind: 8 bits a sample, without a palette.

ISA-L inflates much faster than the zlib in Pillow. As with JPEG crops, a file that is unusual or
damaged is left to Pillow.
"""

import re
import struct
from collections.abc import Callable

import numpy as np
from isal import isal_zlib

from headrace.core.errors import DataLossError
from headrace.core.jit import inline, kernel
from headrace.formats.images.geometry import Pixels, Size
from headrace.formats.intrinsics import Bytes

_SIGNATURE_BYTES = 8
_HEADER = struct.Struct(">II5s")
# By the header's last bytes: depth, colour type, compression, filtering and interlacing.
_CHANNELS = {bytes([8, kind, 0, 0, 0]): count for kind, count in [(0, 1), (2, 3), (4, 2), (6, 4)]}
_REMARKS = {b"bKGD", b"cHRM", b"gAMA", b"iCCP", b"pHYs", b"sBIT", b"sRGB", b"tEXt", b"tIME"}
_MAY_TURN = re.compile(b"exif|xmp", re.IGNORECASE)


def decode(data: bytes, refuse_large: Callable[[Size], None]) -> Pixels | None:
    """None to decline."""
    (first, header), *chunks = _chunks(data)
    if first != b"IHDR" or len(header) != _HEADER.size:
        return None
    width, height, form = _HEADER.unpack(header)
    refuse_large((height, width))
    if not (form in _CHANNELS and width and height and all(_is_plain(*c) for c in chunks[:-1])):
        return None
    channels, inflater = _CHANNELS[form], isal_zlib.decompressobj()
    size = height * (1 + width * channels)
    try:
        stream = b"".join([payload for kind, payload in chunks if kind == b"IDAT"])
        filtered = np.frombuffer(inflater.decompress(stream, size + 1), np.uint8)
    except isal_zlib.error:  # type: ignore[misc]
        return None
    if len(filtered) != size or not inflater.eof:
        return None
    pixels = np.empty((height, width, 3), np.uint8)
    lines = np.zeros((2, (1 + width) * channels), np.uint8)
    whole = _unfilter(filtered.reshape(height, -1), channels, lines, pixels.reshape(height, -1))
    return pixels if whole else None


def _chunks(data: bytes) -> list[tuple[bytes, memoryview]]:
    """The kind and the payload of each, up to the file's end mark."""
    view, at, kind, chunks = memoryview(data), _SIGNATURE_BYTES, b"", []
    while kind != b"IEND":
        end = at + 8 + int.from_bytes(view[at : at + 4])
        if end + 4 > len(data):
            raise DataLossError(f"The PNG image is cut short or damaged, at byte {at:,}.")
        if isal_zlib.crc32(view[at + 4 : end]) != int.from_bytes(view[end : end + 4]):
            raise DataLossError(f"The PNG image is damaged: the checksum at byte {end:,} is wrong.")
        kind = data[at + 4 : at + 8]
        chunks.append((kind, view[at + 8 : end]))
        at = end + 4
    return chunks


def _is_plain(kind: bytes, payload: memoryview) -> bool:
    return kind == b"IDAT" or (
        kind in _REMARKS and not (kind == b"tEXt" and _MAY_TURN.search(payload))
    )


@kernel
def _unfilter(rows: Pixels, channels: int, lines: Pixels, pixels: Pixels) -> bool:
    """`lines` holds this row and the one above, each after a pixel of zeros."""
    for y in range(len(rows)):
        line, above = lines[y % 2], lines[1 - y % 2]
        if rows[y, 0] > 4:
            return False
        _add_predictions(rows[y, 0], rows[y, 1:], line, above, channels)
        _to_rgb(line[channels:], channels, pixels[y])
    return True


@inline
def _add_predictions(method: int, stored: Bytes, left: Bytes, corner: Bytes, channels: int) -> None:
    line, above = left[channels:], corner[channels:]
    if method == 0:
        for x in range(len(stored)):
            line[x] = stored[x]
    elif method == 1:
        for x in range(len(stored)):
            line[x] = stored[x] + left[x]
    elif method == 2:
        for x in range(len(stored)):
            line[x] = stored[x] + above[x]
    elif method == 3:
        for x in range(len(stored)):
            line[x] = stored[x] + (np.int64(left[x]) + np.int64(above[x]) >> 1)
    else:
        for x in range(len(stored)):
            line[x] = stored[x] + _paeth(np.int64(left[x]), np.int64(above[x]), np.int64(corner[x]))


@inline
def _paeth(left: np.int64, above: np.int64, corner: np.int64) -> np.int64:
    """The one nearest to `left + above - corner`, chosen by masks, since branches would miss."""
    from_left, from_above = abs(above - corner), abs(left - corner)
    from_corner = abs(left + above - 2 * corner)
    other = above + ((corner - above) & (from_corner - from_above >> 63))
    return left + ((other - left) & (min(from_above, from_corner) - from_left >> 63))


@inline
def _to_rgb(line: Bytes, channels: int, row: Bytes) -> None:
    if channels == 3:
        for x in range(len(row)):
            row[x] = line[x]
        return
    step = 1 if channels == 4 else 0  # Grey gives all three.
    for x in range(len(row) // 3):
        for channel in range(3):
            row[3 * x + channel] = line[np.uint64(channels * x + step * channel)]
