"""Decodes only a crop of the common kind of JPEG: sequential, in YCbCr or grey.

Most of a JPEG's cost is entropy decoding, and libjpeg-turbo pays it in full for every block down
to the crop's last. Here the blocks outside the crop are stepped over, which also checks them. This
decoder reports nothing: a file that is unusual or damaged in any way is left to libjpeg-turbo.
"""

import struct
from functools import lru_cache
from typing import Any

import numpy as np

from headrace.core.jit import inline, kernel
from headrace.formats.images import huffman
from headrace.formats.images.geometry import Box, Pixels
from headrace.formats.images.jpeg import PADDING_BYTES, SEQUENTIAL_FRAMES, Header
from headrace.formats.images.vectors import inverse_dct, sample
from headrace.formats.intrinsics import Bytes

_HUFFMAN, _QUANTIZATION, _RESTART_INTERVAL, _ADOBE = 0xC4, 0xDB, 0xDD, 0xEE
_REMARKS = {*range(0xE0, 0xF0), 0xFE}  # Applications' segments, and comments.
_SAMPLINGS = {0x11: (1, 1), 0x21: (1, 2), 0x22: (2, 2)}  # Blocks of brightness, down and across.
_SMALLEST_SIDE = 16  # In tiny images, libjpeg-turbo does not interpolate colours.


def decode_crop(data: bytes, header: Header, box: Box) -> tuple[Pixels, Box] | None:
    """Some stored pixels and the place of the box among them, or None to decline."""
    if min(header.size) < _SMALLEST_SIDE:
        return None
    try:
        (down, across), interval, tables, steps = _coding(header)
    except (LookupError, ValueError, struct.error):
        return None
    top, left, bottom, right = map(int, box)
    rows = _units(top, bottom, header.size[0], 8 * down)
    columns = _units(left, right, header.size[1], 8 * across)
    above, before = rows[0] * 8 * down, columns[0] * 8 * across
    height, width = 8 * (rows[1] - rows[0]), 8 * (columns[1] - columns[0])
    colours = np.empty((2, height, width), np.uint8)
    if len(steps) == 1:
        colours.fill(128)
    planes = np.empty((height * down, width * across), np.uint8), colours[0], colours[1]
    extent = (
        min(height * down, header.size[0] - above),
        min(width * across, header.size[1] - before),
    )
    pixels = np.empty((bottom - top, extent[1], 3), np.uint8)
    scan = np.frombuffer(data, np.uint8)[header.length :]
    intact = _decode(
        scan,
        np.empty(len(scan) + huffman.SLACK, np.uint8),
        np.empty(-(-rows[2] * columns[2] // interval) if interval else 1, np.int64),
        (down, across, interval, tables, steps),
        (rows, columns, top - above, extent),
        planes,
        np.zeros((3, max(width * across + 2, 65)), np.float32),
        pixels.reshape(len(pixels), -1),
    )
    return (pixels, Box(0, left - before, bottom - top, right - before)) if intact else None


def _units(start: int, stop: int, side: int, unit: int) -> tuple[int, int, int]:
    """The first unit to decode, the one after the last, and the number of them in the image.

    A pixel's colour is interpolated from its neighbours', so one more is needed on each side.
    """
    return max(start - 1, 0) // unit, min(stop, side - 1) // unit + 1, -(-side // unit)


def _coding(header: Header) -> tuple[tuple[int, int], int, Any, Any]:
    """The sampling, the restart interval, and each component's two tables and quantization."""
    *segments, (_, scan) = header.segments
    frame, interval = b"", 0
    definitions: dict[int, bytes] = {}
    quantizations: dict[int, bytes] = {}
    for marker, payload in segments:
        if marker in SEQUENTIAL_FRAMES and not frame:
            frame = payload
        elif marker == _RESTART_INTERVAL:
            (interval,) = struct.unpack(">H", payload)
        elif marker == _QUANTIZATION:
            quantizations.update(struct.iter_unpack("B64s", payload))
        elif marker == _HUFFMAN:
            while payload:
                length = 16 + sum(payload[1:17])
                definitions.update([struct.unpack_from(f"B{length}s", payload)])
                payload = payload[1 + length :]
        elif marker not in _REMARKS or (marker == _ADOBE and payload[11] != 1):
            raise ValueError("a segment is unusual, or says that the colours are not YCbCr")
    if max(quantizations) > 3 or any(number & 0xEC for number in definitions):
        raise ValueError("a table's number is out of range")
    count, names, samplings = frame[5], frame[6::3], frame[7::3]
    ordinary = samplings[1:] in (b"", b"\x11\x11") and len(set(names)) == count and names != b"RGB"
    whole = scan[0] == count and scan[1:-3:2] == names and scan[1 + 2 * count :] == b"\0\x3f\0"
    if not (ordinary and whole and len(frame) == 6 + 3 * count):
        raise ValueError("the components are not those of an ordinary photograph")
    tables = []
    for choice in scan[2:-3:2]:
        tables.append(huffman.table_of(definitions[choice >> 4], False))
        tables.append(huffman.table_of(definitions[16 | choice & 15], True))
    steps = _steps(*[quantizations[key] for key in frame[8::3]])
    sampling = _SAMPLINGS[samplings[0]]
    return sampling if count == 3 else (1, 1), interval, tuple(tables * (3 // count)), steps


@lru_cache(64)
def _steps(*quantizations: bytes) -> Any:
    steps = np.zeros((len(quantizations), 65), np.float32)
    steps[:, huffman.ZIGZAG] = list(map(list, quantizations))
    return steps


@kernel
def _decode(
    scan: Bytes,
    data: Bytes,
    ends: Any,
    coding: Any,
    place: Any,
    planes: Any,
    scratch: Any,
    rgb: Any,
) -> bool:
    if not huffman.unstuff(scan, data, ends):
        return False
    if not _read_planes(data, ends, coding, place, planes, scratch):
        return False
    _convert(planes, coding[0], coding[1], place[2], place[3], scratch, rgb)
    return True


@inline
def _read_planes(
    data: Bytes, ends: Any, coding: Any, place: Any, planes: Any, scratch: Any
) -> bool:
    """Goes through every unit of the image, and says whether all was as it should be."""
    down, across, interval, tables, all_steps = coding
    (top, bottom, height), (left, right, width), _, _ = place
    block, levels = scratch[0], scratch[1]
    reader, end = huffman.reader_at(data, 0), ends[0]
    for y in range(height):
        for x in range(width):
            number = y * width + x
            if interval and number and number % interval == 0:
                if huffman.offset_of(reader) != end:
                    return False
                reader, end, levels[:3] = huffman.reader_at(data, end), ends[number // interval], 0
            wanted = top <= y < bottom and left <= x < right
            for component in range(len(all_steps)):
                first, rest = tables[2 * component], tables[2 * component + 1]
                high, wide = (1, 1) if component else (down, across)
                for part in range(high * wide):
                    reader, change, count = huffman.read_level(data, reader, first)
                    levels[component] += change
                    if count > 1:
                        return False
                    if wanted:
                        steps = all_steps[component]
                        block[0] = levels[component] * steps[0]
                        reader, count = huffman.read_rest(data, reader, rest, 1, steps, block)
                        row, column = (y - top) * high + part // 2, (x - left) * wide + part % 2
                        inverse_dct(block, planes[component], 8 * row, 8 * column)
                    else:
                        reader, count = huffman.skip_rest(data, reader, rest, 1)
                    if huffman.overran(count) or huffman.offset_of(reader) > end:
                        return False
    return bool(end - huffman.offset_of(reader) <= PADDING_BYTES)


@inline
def _convert(
    planes: Any, down: int, across: int, top: int, extent: Any, scratch: Any, pixels: Pixels
) -> None:
    """Makes RGB of the planes' rows from `top` on. `extent` is how much of them is image."""
    last_row, width = (extent[0] - 1) // down, (extent[1] - 1) // across + 1
    blue, red = scratch[1], scratch[2]
    for y in range(len(pixels)):
        near = (top + y) // down
        far = near if down == 1 else min(max(near + (top + y) % 2 * 2 - 1, 0), last_row)
        for colour in range(1, 3):
            plane = planes[colour]
            _interpolate(plane[near], plane[far], width, across, scratch[0], scratch[colour])
        brightness, row = planes[0][top + y], pixels[y]
        for x in range(extent[1]):
            level = np.float32(brightness[x])
            row[3 * x] = sample(level + np.float32(1.402) * red[x])
            green = level - np.float32(0.344136) * blue[x] - np.float32(0.714136) * red[x]
            row[3 * x + 1] = sample(green)
            row[3 * x + 2] = sample(level + np.float32(1.772) * blue[x])


@inline
def _interpolate(near: Bytes, far: Bytes, width: int, across: int, mixed: Any, row: Any) -> None:
    """Weighs the nearer sample three times as much as the farther, down and then across."""
    most, least = np.float32(0.75), np.float32(0.25)
    middle = row if across == 1 else mixed[1:]
    for x in range(width):
        middle[x] = most * np.float32(near[x]) + least * np.float32(far[x]) - np.float32(128)
    if across == 2:
        mixed[0], mixed[width + 1] = mixed[1], mixed[width]
        for x in range(width):
            row[2 * x] = most * mixed[x + 1] + least * mixed[x]
            row[2 * x + 1] = most * mixed[x + 1] + least * mixed[x + 2]
