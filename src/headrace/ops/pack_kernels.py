"""The compiled loops of `pack`.

`lengths` has a row for each element and a column for each feature. `room` has the free slots of
each open row, in the same columns. Rows are numbered from 0 as they open.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from headrace.core.chunks.kernels import _memcpy
from headrace.core.jit import inline, kernel

Ints = NDArray[np.int64]

# Where an array object keeps what NumPy's C API reads from it. They are part of NumPy's ABI.
_DATA = object.__basicsize__
_TYPE, _RANK, _SHAPE, _DTYPE, _FLAGS = (_DATA + 8 * words for words in (-1, 1, 2, 5, 6))
_CONTIGUOUS = 1


@intrinsic  # type: ignore[untyped-decorator]
def _word(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(builder.inttoptr(values[0], ir.IntType(64).as_pointer()))

    return types.int64(types.int64), generate


@inline
def _is_vector(array: int) -> bool:
    return bool(np.int32(_word(array + _RANK)) == 1 and _word(array + _FLAGS) & _CONTIGUOUS)


@kernel
def measure(objects: Ints, like: int, feature: int, lengths: Ints) -> bool:
    """Finds a feature's lengths, if all its objects are contiguous vectors of the dtype of `like`.

    `objects` is the memory of an array of objects with the shape of `lengths`, and `like` an `id`.
    """
    count, features = lengths.shape
    for index in range(count):
        array = objects[index * features + feature]
        if _word(array + _TYPE) != _word(like + _TYPE) or not _is_vector(array):
            return False
        if _word(array + _DTYPE) != _word(like + _DTYPE):
            return False
        lengths[index, feature] = _word(_word(array + _SHAPE))
    return _is_vector(like)


@kernel
def copy_pieces(
    arrays: Ints,
    starts: Ints,
    lengths: Ints,
    feature: int,
    target: NDArray[np.uint8],
    offsets: Ints,
    width: int,
) -> None:
    """Copies a feature's spans to their offsets in `target`, unless those are negative.

    `arrays` are as the objects of `measure`: contiguous, and with items of `width` bytes.
    """
    count, features = lengths.shape
    for index in range(count):
        array, offset = arrays[index * features + feature], offsets[index] * width
        start, length = starts[index, feature], lengths[index, feature]
        if offset < 0:
            continue
        inside = 0 <= start <= start + length <= _word(_word(array + _SHAPE))
        if not inside or offset + length * width > len(target):
            raise IndexError("A span lies outside its buffer.")
        source = _word(array + _DATA) + start * width
        _memcpy(np.int64(target.ctypes.data) + offset, source, length * width)


@kernel
def first_fit(lengths: Ints, widths: Ints, room: Ints, opened: int, rows: Ints) -> int:
    """Gives each element the oldest open row that it fits, and returns the new `opened`.

    Row `r` lies at `room[r % len(room)]`, so a new row takes the place of the oldest.
    """
    limit, features = room.shape
    for index in range(len(lengths)):
        row = max(opened - limit, 0)
        slot, need = row % limit, lengths[index, 0]
        while row < opened:
            # Most rows are too full, so this loop, which cannot wrap around, does most of the work.
            first, last = slot, min(limit, slot + opened - row) - 1
            while slot < last and room[np.uint64(slot), 0] < need:
                slot += 1
            row += slot - first
            feature = 0
            while feature < features and lengths[index, feature] <= room[slot, feature]:
                feature += 1
            if feature == features:
                break
            row += 1
            slot = slot + 1 if slot + 1 < limit else 0
        for feature in range(features):
            free = widths[feature] if row == opened else room[slot, feature]
            room[slot, feature] = free - lengths[index, feature]
        rows[index] = row
        opened = max(opened, row + 1)
    return opened


@kernel
def concat_split(
    starts: Ints,
    lengths: Ints,
    widths: Ints,
    room: Ints,
    opened: int,
    spans: Ints,
    owners: Ints,
    rows: Ints,
) -> int:
    """Cuts elements wherever a feature fills the one open row. Returns the number of pieces.

    Each gets its starts and lengths in `spans`, its element in `owners` and its row in `rows`.
    It uses up `starts` and `lengths`.
    """
    count = 0
    for index in range(len(starts)):
        unfinished = True
        while unfinished:
            if count == len(rows):
                raise IndexError("There is no room for another piece.")
            full = opened == 0
            for feature in range(len(widths)):
                full |= room[0, feature] == 0
            opened += full
            unfinished = False
            for feature in range(len(widths)):
                free = widths[feature] if full else room[0, feature]
                length = min(lengths[index, feature], free)
                spans[0, count, feature], spans[1, count, feature] = starts[index, feature], length
                starts[index, feature] += length
                lengths[index, feature] -= length
                room[0, feature] = free - length
                unfinished |= lengths[index, feature] > 0
            owners[count], rows[count] = index, opened - 1
            count += 1
    return count


@kernel
def lay_out(
    rows: Ints,
    first: int,
    lengths: Ints,
    feature: int,
    tallies: Ints,
    offsets: Ints,
    segment_ids: NDArray[np.int32],
    positions: NDArray[np.int32],
) -> None:
    """Puts the sequences of one feature side by side in their rows, and numbers their slots.

    It takes the rows from `first` on. `tallies` counts each one's slots and sequences from zero.
    `offsets` run over all of them, and are negative for the sequences of other rows.
    """
    count, width = segment_ids.shape
    for index in range(len(rows)):
        row, length, offsets[index] = rows[index] - first, lengths[index, feature], -1
        if not 0 <= row < count:
            continue
        if not 0 <= length <= width - tallies[row, 0]:
            raise IndexError("A sequence lies outside its row.")
        used, segment = tallies[row, 0], tallies[row, 1] + 1
        ids, places = segment_ids[row][used:], positions[row][used:]
        for position in range(length):
            ids[position] = segment
        for position in range(length):  # Apart, the two loops become vector instructions.
            places[position] = np.int32(position)
        offsets[index] = row * width + used
        tallies[row, 0], tallies[row, 1] = used + length, segment


@kernel
def pad_numbers(tallies: Ints, segment_ids: NDArray[np.int32], positions: NDArray[np.int32]) -> int:
    """Zeroes the slots that `lay_out` has left. Returns the first that any row has left."""
    least: int = segment_ids.shape[1]
    for row in range(len(segment_ids)):
        least = min(least, tallies[row, 0])
        segment_ids[row, tallies[row, 0] :] = 0
        positions[row, tallies[row, 0] :] = 0
    return least
