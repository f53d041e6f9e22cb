"""The pieces of protobuf's wire format that the parsing kernels share.

No read goes past a length that has been checked against its parent's.
"""

import numpy as np
from numpy.typing import NDArray

from headrace.core.jit import inline
from headrace.formats.example.table import KEY_HEAD, KEY_LENGTH, KEY_REST, MULTIPLIER
from headrace.formats.intrinsics import Bytes, load8, load32, load64, trailing_zeros

Int64s = NDArray[np.int64]

FIELD_1, FIELD_2 = 0x0A, 0x12  # The tags of length-delimited fields.
HIGH_BITS = -0x7F7F7F7F7F7F7F80  # The top bit of each byte.
_ONE_VARINT, _ONE_FLOAT = 0x08, 0x0D


@inline
def delimited(data: Bytes, position: int, end: int) -> tuple[int, int]:
    """Reads a length prefix, and returns the bounds of what follows. The start is -1 if invalid."""
    if position >= end:
        return -1, 0
    length = load8(data, position)
    position += 1
    if length >= 0x80:
        length &= 0x7F
        shift = 7
        while True:
            if position >= end or shift > 28:
                return -1, 0
            byte = load8(data, position)
            position += 1
            length |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                break
    if length > end - position:
        return -1, 0
    return position, position + length


@inline
def leading_varint(word: int, stops: int) -> int:
    """Decodes without a branch for each byte, which values of mixed sizes would mispredict."""
    word &= (stops ^ (stops - 1)) & 0x7F7F7F7F7F7F7F7F
    word = (word & 0x007F007F007F007F) | ((word & 0x7F007F007F007F00) >> 1)
    word = (word & 0x00003FFF00003FFF) | ((word & 0x3FFF00003FFF0000) >> 2)
    return (word & 0x000000000FFFFFFF) | ((word & 0x0FFFFFFF00000000) >> 4)


@inline
def _varint(data: Bytes, position: int, end: int) -> tuple[int, int]:
    """Returns a value and the position after it, which is -1 if invalid."""
    if position + 8 <= len(data):
        word = load64(data, position)
        stops = ~word & HIGH_BITS
        if stops:
            after = position + (trailing_zeros(stops) >> 3) + 1
            return leading_varint(word, stops), after if after <= end else -1
    value = 0
    for shift in range(0, 70, 7):
        if position >= end:
            break
        byte = load8(data, position)
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position if shift < 63 or byte < 2 else -1
    return 0, -1


@inline
def _key_word(data: Bytes, position: int, end: int) -> int:
    """Up to 8 bytes of a key, padded with zeros."""
    if position + 8 <= len(data):
        half = 4 * min(end - position, 8)  # A shift by all 64 bits is undefined, so it takes two.
        return load64(data, position) & ~(-1 << half << half)
    word = 0
    for index in range(end - position):
        word |= load8(data, position + index) << (8 * index)
    return word


@inline
def find_feature(
    data: Bytes, start: int, end: int, table: Int64s, slots: Int64s, words: Int64s
) -> int:
    """The feature with this key, or -1. Hashing makes the order of keys irrelevant."""
    head = _key_word(data, start, end)
    mixed = (head + end - start) * MULTIPLIER
    position = start + 8
    while position < end:
        mixed = (mixed + (mixed >> 32 & 0xFFFFFFFF) + _key_word(data, position, end)) * MULTIPLIER
        position += 8
    slot = (mixed >> 32 & 0xFFFFFFFF) ^ (
        mixed >> 51 & 0x1FFF
    )  # A key's last byte moves only these.
    while True:
        slot &= len(slots) - 1
        feature = slots[np.uint64(slot)]
        if feature < 0:
            return -1
        row = table[np.uint64(feature)]
        if (row[KEY_HEAD] == head) & (row[KEY_LENGTH] == end - start):
            word, position = row[KEY_REST], start + 8
            while position < end and words[np.uint64(word)] == _key_word(data, position, end):
                word += 1
                position += 8
            if position >= end:
                return feature  # type: ignore[no-any-return]
        slot += 1


@inline
def read_floats(
    data: Bytes, position: int, end: int, out: NDArray[np.uint32], first: int, room: int
) -> int:
    """Stores up to `room` values of a list, and returns how many it has, or -1 if unusual."""
    count = 0
    while position < end:
        tag = load8(data, position)
        if tag == FIELD_1:
            start, position = delimited(data, position + 1, end)
            if start < 0 or (position - start) & 3:
                return -1
        elif tag == _ONE_FLOAT and position + 5 <= end:
            start, position = position + 1, position + 5
        else:
            return -1
        size = (position - start) >> 2
        if size == 1:
            if count < room:
                out[np.uint64(first + count)] = load32(data, start)
        else:
            for index in range(min(size, room - count)):
                out[np.uint64(first + count + index)] = load32(data, start + 4 * index)
        count += size
    return count


@inline
def read_int64s(data: Bytes, position: int, end: int, out: Int64s, first: int, room: int) -> int:
    """As `read_floats`."""
    count = 0
    while position < end:
        tag = load8(data, position)
        if tag == FIELD_1:
            position, stop = delimited(data, position + 1, end)
        elif tag == _ONE_VARINT:
            position += 1
            stop = _varint(data, position, end)[1]
        else:
            return -1
        if position < 0 or stop < 0:
            return -1
        while position < stop:
            value, position = _varint(data, position, stop)
            if position < 0:
                return -1
            if count < room:
                out[np.uint64(first + count)] = value
            count += 1
    return count


@inline
def read_blobs(data: Bytes, position: int, end: int, out: Int64s, first: int, room: int) -> int:
    """As `read_floats`, storing the start and the end of each value."""
    count = 0
    while position < end:
        if load8(data, position) != FIELD_1:
            return -1
        start, position = delimited(data, position + 1, end)
        if start < 0:
            return -1
        if count < room:
            out[0, np.uint64(first + count)] = start
            out[1, np.uint64(first + count)] = position
        count += 1
    return count


@inline
def key_and_value(data: Bytes, position: int, end: int) -> tuple[bool, int, int, int, int]:
    """Whether a map's entry is usual, and the bounds of its key and of its value."""
    key = key_end = value = value_end = 0  # What is absent is empty, and inside the buffer.
    while position < end:
        tag = load8(data, position)
        start, position = delimited(data, position + 1, end)
        if start >= 0 and tag == FIELD_1 and not key:
            key, key_end = start, position
        elif start >= 0 and tag == FIELD_2 and not value:
            value, value_end = start, position
        else:
            return False, 0, 0, 0, 0
    return True, key, key_end, value, value_end


@inline
def list_in(data: Bytes, position: int, end: int) -> tuple[int, int, int]:
    """A Feature's kind (0 for none, -1 if unusual), and the bounds of its list."""
    if position == end:
        return 0, 0, 0
    tag = load8(data, position)
    start, stop = delimited(data, position + 1, end)
    if start < 0 or stop != end or tag & 0xE7 != 2 or tag == 2:
        return -1, 0, 0
    return tag >> 3, start, stop
