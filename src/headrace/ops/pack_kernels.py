"""The compiled loops of `pack`.

`lengths` has a row for each element and a column for each feature. `room` has the free slots of
each open row, in the same columns. Rows are numbered from 0 as they open.
"""

import numpy as np
from numpy.typing import NDArray

from headrace.core.jit import kernel

Ints = NDArray[np.int64]


@kernel
def first_fit(lengths: Ints, widths: Ints, room: Ints, opened: int, rows: Ints) -> int:
    """Gives each element the oldest open row that it fits, and returns the new `opened`.

    Row `r` lies at `room[r % len(room)]`, so a new row takes the place of the oldest.
    """
    limit, features = room.shape
    for index in range(len(lengths)):
        row = max(opened - limit, 0)
        slot = row % limit
        while row < opened:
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
    starts: Ints, ends: Ints, widths: Ints, room: Ints, opened: int, pieces: Ints, rows: Ints
) -> int:
    """Cuts elements wherever a feature fills the one open row. Returns the number of pieces.

    Each gets its starts and its ends in `pieces`, and its row in `rows`. It uses up `starts`.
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
                start = starts[index, feature]
                end = min(ends[index, feature], start + free)
                pieces[0, count, feature] = start
                pieces[1, count, feature] = starts[index, feature] = end
                room[0, feature] = free - (end - start)
                unfinished |= end < ends[index, feature]
            rows[count] = opened - 1
            count += 1
    return count


@kernel
def lay_out(
    rows: Ints,
    lengths: Ints,
    tallies: Ints,
    offsets: Ints,
    segment_ids: NDArray[np.int32],
    positions: NDArray[np.int32],
) -> None:
    """Puts the sequences of one feature side by side in their rows, and numbers their slots.

    `tallies` counts each row's slots and sequences from zero. `offsets` run over all the rows.
    """
    count, width = segment_ids.shape
    for index in range(len(rows)):
        row, length = rows[index], lengths[index]
        if not (0 <= row < count and 0 <= length <= width - tallies[row, 0]):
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
def pad_numbers(
    tallies: Ints, segment_ids: NDArray[np.int32], positions: NDArray[np.int32]
) -> None:
    """Zeroes the slots that `lay_out` has left."""
    for row in range(len(segment_ids)):
        segment_ids[row, tallies[row, 0] :] = 0
        positions[row, tallies[row, 0] :] = 0
