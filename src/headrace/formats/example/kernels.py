"""The compiled loop that parses Examples straight into columns.

It reads the layouts that writers produce: any order of keys and of fields, packed or unpacked
lists, and concatenated messages. Anything else, valid or not, it reports as `UNUSUAL`, for the
protobuf library to judge. No read goes past a length that has been checked against its parent's.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.jit import inline, kernel
from headrace.formats.example.features import BYTES, FLOAT
from headrace.formats.example.table import (
    DEFAULT,
    HAS_DEFAULT,
    KEY_LENGTH,
    KEY_WORDS,
    KIND,
    MULTIPLIER,
    OFFSET,
    SINGLE_TAGS,
    WIDTH,
)
from headrace.formats.intrinsics import Bytes, load8, load32, load64, trailing_zeros

Int64s = NDArray[np.int64]

# Why `parse` stopped.
DONE, UNUSUAL, INVALID, OUT_OF_ROOM = range(4)

# The rows of `seen`: for each feature, the last record that had it, and what that held.
SEEN_IN, SEEN_KIND, SEEN_COUNT = range(3)

_FIELD_1, _FIELD_2 = 0x0A, 0x12  # The tags of length-delimited fields.
_ONE_VARINT, _ONE_FLOAT = 0x08, 0x0D
_HIGH_BITS = -0x7F7F7F7F7F7F7F80  # The top bit of each byte.


@inline
def _length(data: Bytes, position: int, end: int) -> tuple[int, int]:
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
def _leading_varint(word: int, stops: int) -> int:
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
        stops = ~word & _HIGH_BITS
        if stops:
            after = position + (trailing_zeros(stops) >> 3) + 1
            return _leading_varint(word, stops), after if after <= end else -1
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
    if end - position >= 8:
        return load64(data, position)
    if position + 8 <= len(data):
        return load64(data, position) & ((1 << (8 * (end - position))) - 1)
    word = 0
    for index in range(end - position):
        word |= load8(data, position + index) << (8 * index)
    return word


@inline
def _find(data: Bytes, start: int, end: int, table: Int64s, slots: Int64s, words: Int64s) -> int:
    """The feature with this key, or -1. Hashing makes the order of keys irrelevant."""
    mixed = end - start
    position = start
    while position < end:
        mixed = (mixed ^ _key_word(data, position, end)) * MULTIPLIER
        mixed ^= (mixed >> 32) & 0xFFFFFFFF
        position += 8
    slot = (mixed * MULTIPLIER) >> 40
    while True:
        slot &= len(slots) - 1
        feature = slots[np.uint64(slot)]
        if feature < 0:
            return -1
        if table[np.uint64(feature), KEY_LENGTH] == end - start:
            word, position = table[np.uint64(feature), KEY_WORDS], start
            while position < end and words[np.uint64(word)] == _key_word(data, position, end):
                word += 1
                position += 8
            if position >= end:
                return feature  # type: ignore[no-any-return]
        slot += 1


@inline
def _floats(
    data: Bytes, position: int, end: int, out: NDArray[np.uint32], first: int, room: int
) -> int:
    """Stores up to `room` values of a list, and returns how many it has, or -1 if unusual."""
    count = 0
    while position < end:
        tag = load8(data, position)
        if tag == _FIELD_1:
            start, position = _length(data, position + 1, end)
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
def _int64s(data: Bytes, position: int, end: int, out: Int64s, first: int, room: int) -> int:
    """As `_floats`."""
    count = 0
    while position < end:
        tag = load8(data, position)
        if tag == _FIELD_1:
            position, stop = _length(data, position + 1, end)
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
def _blobs(data: Bytes, position: int, end: int, out: Int64s, first: int, room: int) -> int:
    """As `_floats`, storing the start and the end of each value."""
    count = 0
    while position < end:
        if load8(data, position) != _FIELD_1:
            return -1
        start, position = _length(data, position + 1, end)
        if start < 0:
            return -1
        if count < room:
            out[0, np.uint64(first + count)] = start
            out[1, np.uint64(first + count)] = position
        count += 1
    return count


@inline
def _entry(data: Bytes, position: int, end: int) -> tuple[int, int, int, int, int]:
    """The bounds of an entry's key, its kind (0 for none, -1 if unusual) and its list's bounds."""
    key = key_end = value = value_end = -1
    while position < end:
        tag = load8(data, position)
        start, position = _length(data, position + 1, end)
        if start >= 0 and tag == _FIELD_1 and key < 0:
            key, key_end = start, position
        elif start >= 0 and tag == _FIELD_2 and value < 0:
            value, value_end = start, position
        else:
            return 0, 0, -1, 0, 0
    if value == value_end:
        return key, key_end, 0, 0, 0
    tag = load8(data, value)
    start, stop = _length(data, value + 1, value_end)
    if start < 0 or stop != value_end or tag & 0xE7 != 2 or tag == 2:
        return 0, 0, -1, 0, 0
    return key, key_end, tag >> 3, start, stop


@inline
def _store_if(mask: Any, out: NDArray[Any], place: int, value: int) -> None:
    """With a mask of zeros, this rewrites the first item unchanged, which needs no branch."""
    if len(out):
        index = np.uint64(place & mask)
        out[index] = (value & mask) | (out[index] & ~mask)


@inline
def _single_numbers(
    data: Bytes,
    position: int,
    end: int,
    row: int,
    table: Int64s,
    slots: Int64s,
    words: Int64s,
    stride: int,
    floats: NDArray[np.uint32],
    int64s: Int64s,
    seen: Int64s,
) -> tuple[int, int]:
    """Takes entries for as long as each holds one packed number for a feature that wants just that.

    Most entries do. All their tags and lengths are checked by two comparisons, and no branch
    depends on the kind. Returns the position reached, and the number of features newly seen.
    """
    found = 0
    while position + 4 <= end:
        head = load32(data, position)
        after, value = position + 2 + ((head >> 8) & 0xFF), position + 4 + (head >> 24)
        size = after - value - 6
        usual = (head & 0x80FF80FF == 0x000A000A) & (np.uint64(size - 1) < 8)
        if not (usual & (after <= end) & (after + 8 <= len(data))):
            break
        match = _find(data, position + 4, value, table, slots, words)
        if match < 0:
            break
        feature = np.uint64(match)
        kind, word = table[feature, KIND], load64(data, value + 6)
        stops = ~word & _HIGH_BITS
        is_float = -np.int64(kind == FLOAT)  # All ones or all zeros.
        one_value = (4 & is_float) | (((trailing_zeros(stops) >> 3) + 1) & ~is_float)
        tags = load64(data, value) & 0xFFFFFFFFFFFF
        if (tags != table[feature, SINGLE_TAGS] + size * 0x010001000100) | (size != one_value):
            break
        place = table[feature, OFFSET] * stride + row
        _store_if(is_float, floats, place, word)
        _store_if(~is_float, int64s, place, _leading_varint(word, stops))
        found += seen[SEEN_IN, feature] != row
        seen[SEEN_IN, feature], seen[SEEN_KIND, feature], seen[SEEN_COUNT, feature] = row, kind, 1
        position = after
    return position, found


@kernel
def parse(
    data: Bytes,
    starts: Int64s,
    ends: Int64s,
    first_row: int,
    strict: bool,
    table: Int64s,
    slots: Int64s,
    words: Int64s,
    defaults: Int64s,
    stride: int,
    floats: NDArray[np.uint32],
    int64s: Int64s,
    blobs: Int64s,
    bounds: Int64s,
    used: Int64s,
    seen: Int64s,
) -> tuple[int, int]:
    """Parses the records from `first_row` on, and returns the row at which it stopped, and why.

    There is one output for each kind. A fixed feature's values for a row start at `OFFSET * stride
    + row * WIDTH`. Variable ones are appended at `used[kind]`, and `bounds` notes where. A missing
    bytes feature gets a start of -1. With `strict`, an unknown key is invalid.
    """
    features = len(table)
    seen[SEEN_IN, :] = -1
    for row in range(first_row, len(starts)):
        position, end = starts[row], ends[row]
        if not 0 <= position <= end <= len(data):
            return row, UNUSUAL
        found, doubtful, unknown = 0, False, False
        features_end = position
        while position < end:
            if load8(data, position) != _FIELD_1:
                return row, UNUSUAL
            if position == features_end:
                position, features_end = _length(data, position + 1, end)
                if position < 0:
                    return row, UNUSUAL
                continue
            after, fresh = _single_numbers(
                data, position, features_end, row, table, slots, words, stride, floats, int64s, seen
            )
            position, found = after, found + fresh
            if position == features_end:
                continue
            if load8(data, position) != _FIELD_1:
                return row, UNUSUAL
            start, position = _length(data, position + 1, features_end)
            if start < 0:
                return row, UNUSUAL
            key, key_end, kind, start, stop = _entry(data, start, position)
            if kind < 0:
                return row, UNUSUAL
            match = _find(data, key, key_end, table, slots, words)
            if match < 0:
                unknown |= kind != 0
                continue
            feature = np.uint64(match)
            found += seen[SEEN_IN, feature] != row
            seen[SEEN_IN, feature], seen[SEEN_KIND, feature] = row, kind
            if kind != table[feature, KIND]:
                doubtful = True
                continue
            width = room = table[feature, WIDTH]
            first = table[feature, OFFSET] * stride + row * width
            if width < 0:
                first = used[kind]
                size = len(floats) if kind == FLOAT else len(int64s)
                room = (blobs.shape[1] if kind == BYTES else size) - first
            if kind == FLOAT:
                count = _floats(data, start, stop, floats, first, room)
            elif kind == BYTES:
                count = _blobs(data, start, stop, blobs, first, room)
            else:
                count = _int64s(data, start, stop, int64s, first, room)
            if count < 0:
                return row, UNUSUAL
            seen[SEEN_COUNT, feature] = count
            if width >= 0:
                doubtful |= count != width
            else:
                used[kind] += count
                if count > room:
                    return row, OUT_OF_ROOM
                bounds[table[feature, OFFSET], 0, row] = first
                bounds[table[feature, OFFSET], 1, row] = first + count
        if strict and unknown:
            return row, INVALID
        if found == features and not doubtful:
            continue
        # Only now is it known which entry of a repeated key came last.
        for index in range(features):
            kind, width = table[index, KIND], table[index, WIDTH]
            if seen[SEEN_IN, index] == row and seen[SEEN_KIND, index]:
                if seen[SEEN_KIND, index] != kind or 0 <= width != seen[SEEN_COUNT, index]:
                    return row, INVALID
            elif width < 0:
                bounds[table[index, OFFSET], 0, row] = bounds[table[index, OFFSET], 1, row] = 0
            elif not table[index, HAS_DEFAULT]:
                return row, INVALID
            else:
                first = table[index, OFFSET] * stride + row * width
                for item in range(width):
                    if kind == BYTES:
                        blobs[0, first + item] = blobs[1, first + item] = -1
                    elif kind == FLOAT:
                        floats[first + item] = defaults[table[index, DEFAULT] + item]
                    else:
                        int64s[first + item] = defaults[table[index, DEFAULT] + item]
    return len(starts), DONE
