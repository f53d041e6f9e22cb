"""Reads a JPEG's header, and decodes the whole of it with libjpeg-turbo."""

import re
import struct
from contextlib import suppress
from typing import NamedTuple, cast

import simplejpeg  # type: ignore[import-untyped]

from headrace.core.errors import DataLossError
from headrace.formats.images.geometry import Orientation, Pixels, Size

SEQUENTIAL_FRAMES, _PROGRESSIVE_FRAME = (0xC0, 0xC1), 0xC2
_SCAN, _EXIF = 0xDA, 0xE1
_ORIENTATION_TAG = 0x0112

PADDING_BYTES = 8
"""Some cameras leave a few bytes unused. More than this mean that decoding went out of step."""

_LEFTOVER = re.compile(r"(\d+) extraneous bytes")
_DAMAGE = re.compile(r"[Pp]remature end|bad Huffman|instead of RST")


class Header(NamedTuple):
    size: Size
    orientation: Orientation
    segments: list[tuple[int, bytes]]
    """Each marker with its payload, up to and including the first scan's."""

    length: int


def read_header(data: bytes) -> Header | None:
    """None unless this is an ordinary 8-bit JPEG."""
    if not data.startswith(b"\xff\xd8"):
        return None
    at, marker, frame, orientation, segments = 2, 0, b"", 1, []
    with suppress(struct.error):
        while marker != _SCAN:
            prefix, marker, length = struct.unpack_from(">BBH", data, at)
            if prefix != 0xFF or length < 2:
                return None
            payload, at = data[at + 4 : at + 2 + length], at + 2 + length
            segments.append((marker, payload))
            if marker in SEQUENTIAL_FRAMES or marker == _PROGRESSIVE_FRAME:
                frame = payload
            elif marker == _EXIF and payload.startswith(b"Exif\0\0"):
                orientation = _exif_orientation(payload[6:])
        bits, height, width = struct.unpack_from(">BHH", frame)
        if bits == 8 and height and width:
            return Header((height, width), Orientation.of_exif(orientation), segments, at)
    return None


def _exif_orientation(tiff: bytes) -> int:
    order = "<" if tiff.startswith(b"II") else ">"
    with suppress(struct.error):  # Broken metadata does not spoil the pixels.
        (directory,) = struct.unpack_from(order + "I", tiff, 4)
        for entry in range(*struct.unpack_from(order + "H", tiff, directory)):
            at = directory + 2 + 12 * entry
            tag, kind = struct.unpack_from(order + "HH", tiff, at)
            if tag == _ORIENTATION_TAG:
                return int(*struct.unpack_from(order + ("H" if kind == 3 else "I"), tiff, at + 8))
    return 1


def decode(data: bytes, header: Header, reduction: int = 1) -> Pixels | None:
    """The stored pixels, with the sides divided by 1, 2, 4 or 8.

    None if the file has an oddity that only a more lenient decoder gets past.
    """
    if data.rfind(b"\xff\xd9", header.length) < 0:
        raise DataLossError(f"The JPEG image is cut short, after {len(data):,} bytes.")
    height, width = (-(-side // reduction) for side in header.size)
    try:
        return cast(Pixels, simplejpeg.decode_jpeg(data, min_height=height, min_width=width))
    except ValueError as error:
        leftover = _LEFTOVER.search(str(error))
        if _DAMAGE.search(str(error)) or (leftover and int(leftover[1]) > PADDING_BYTES):
            raise DataLossError(f"The JPEG image is damaged: {error}.") from None
        return None
