"""The compiled loop that parses Examples straight into columns.

It reads the layouts that writers produce: any order of keys and of fields, packed or unpacked
lists, and concatenated messages. Anything else, valid or not, it reports as `REFUSED`, for the
protobuf library to judge.
"""

import numpy as np
from numpy.typing import NDArray

from headrace.core.jit import inline, kernel
from headrace.formats.example.features import BYTES, FLOAT
from headrace.formats.example.table import (
    DEFAULT,
    HAS_DEFAULT,
    KIND,
    OFFSET,
    SINGLE_TAGS,
    WIDTH,
)
from headrace.formats.example.wire import (
    FIELD_1,
    HIGH_BITS,
    Int64s,
    delimited,
    find_feature,
    key_and_value,
    leading_varint,
    list_in,
    read_blobs,
    read_floats,
    read_int64s,
)
from headrace.formats.intrinsics import (
    Bytes,
    load8,
    load32,
    load64,
    store_or_discard,
    trailing_zeros,
)

# Why `parse` stopped.
DONE, REFUSED, OUT_OF_ROOM = range(3)

# The columns of `seen`: for each feature, the last record that had it, and what that held.
SEEN_IN, SEEN_KIND, SEEN_COUNT = range(3)


@inline
def _entry(data: Bytes, position: int, end: int) -> tuple[int, int, int, int, int]:
    """The bounds of an entry's key, its kind (0 for none, -1 if unusual) and its list's bounds."""
    usual, key, key_end, value, value_end = key_and_value(data, position, end)
    if not usual:
        return 0, 0, -1, 0, 0
    kind, start, stop = list_in(data, value, value_end)
    return key, key_end, kind, start, stop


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
    used: Int64s,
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
        match = find_feature(data, position + 4, value, table, slots, words)
        if match < 0:
            break
        feature = np.uint64(match)
        kind, word = table[feature, KIND], load64(data, value + 6)
        stops = ~word & HIGH_BITS
        is_float = -np.int64(kind == FLOAT)  # All ones or all zeros.
        one_value = (4 & is_float) | (((trailing_zeros(stops) >> 3) + 1) & ~is_float)
        tags = load64(data, value) & 0xFFFFFFFFFFFF
        if (tags != table[feature, SINGLE_TAGS] + size * 0x010001000100) | (size != one_value):
            break
        place = table[feature, OFFSET] * stride + row
        store_or_discard(kind == FLOAT, floats, place, word, used)
        store_or_discard(kind != FLOAT, int64s, place, leading_varint(word, stops), used)
        found += seen[feature, SEEN_IN] != row
        seen[feature, SEEN_IN], seen[feature, SEEN_KIND], seen[feature, SEEN_COUNT] = row, kind, 1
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
    seen[:, SEEN_IN] = -1
    for row in range(first_row, len(starts)):
        position, end = starts[row], ends[row]
        if not 0 <= position <= end <= len(data):
            return row, REFUSED
        found, doubtful, unknown = 0, False, False
        features_end = position
        while position < end:
            if load8(data, position) != FIELD_1:
                return row, REFUSED
            if position == features_end:
                position, features_end = delimited(data, position + 1, end)
                if position < 0:
                    return row, REFUSED
                continue
            after, fresh = _single_numbers(
                data,
                position,
                features_end,
                row,
                table,
                slots,
                words,
                stride,
                floats,
                int64s,
                used,
                seen,
            )
            position, found = after, found + fresh
            if position == features_end:
                continue
            if load8(data, position) != FIELD_1:
                return row, REFUSED
            start, position = delimited(data, position + 1, features_end)
            if start < 0:
                return row, REFUSED
            key, key_end, kind, start, stop = _entry(data, start, position)
            if kind < 0:
                return row, REFUSED
            match = find_feature(data, key, key_end, table, slots, words)
            if match < 0:
                unknown |= kind != 0
                continue
            feature = np.uint64(match)
            found += seen[feature, SEEN_IN] != row
            seen[feature, SEEN_IN], seen[feature, SEEN_KIND] = row, kind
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
                count = read_floats(data, start, stop, floats, first, room)
            elif kind == BYTES:
                count = read_blobs(data, start, stop, blobs, first, room)
            else:
                count = read_int64s(data, start, stop, int64s, first, room)
            if count < 0:
                return row, REFUSED
            seen[feature, SEEN_COUNT] = count
            if width >= 0:
                doubtful |= count != width
            else:
                used[kind] += count
                if count > room:
                    return row, OUT_OF_ROOM
                bounds[table[feature, OFFSET], 0, row] = first
                bounds[table[feature, OFFSET], 1, row] = first + count
        if strict and unknown:
            return row, REFUSED
        if found == features and not doubtful:
            continue
        # Only now is it known which entry of a repeated key came last.
        for index in range(features):
            kind, width = table[index, KIND], table[index, WIDTH]
            if seen[index, SEEN_IN] == row and seen[index, SEEN_KIND]:
                if seen[index, SEEN_KIND] != kind or 0 <= width != seen[index, SEEN_COUNT]:
                    return row, REFUSED
            elif width < 0:
                bounds[table[index, OFFSET], 0, row] = bounds[table[index, OFFSET], 1, row] = 0
            elif not table[index, HAS_DEFAULT]:
                return row, REFUSED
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
