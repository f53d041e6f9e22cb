"""The compiled loop that reads SequenceExamples. As for Examples, it refuses unusual layouts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.jit import inline, kernel
from headrace.formats.example.features import BYTES, FLOAT
from headrace.formats.example.table import KIND
from headrace.formats.example.wire import (
    FIELD_1,
    FIELD_2,
    Int64s,
    delimited,
    find_feature,
    key_and_value,
    list_in,
    read_blobs,
    read_floats,
    read_int64s,
)
from headrace.formats.intrinsics import Bytes, load8


@inline
def _locate(data: Bytes, position: int, end: int, keys: Any, spans: Int64s) -> bool:
    """Notes the bounds of a record's FeatureLists, and last those of its context, with its tag."""
    table, slots, words = keys
    spans[:-1] = -1
    spans[-1] = 0
    while position < end:
        field, tag = position, load8(data, position)
        at, position = delimited(data, position + 1, end)
        if at >= 0 and tag == FIELD_1 and not spans[-1, 1]:
            spans[-1, 0], spans[-1, 1] = field, position
            continue
        if at < 0 or tag != FIELD_2:
            return False
        while at < position:
            tag = load8(data, at)
            entry, at = delimited(data, at + 1, position)
            if entry < 0 or tag != FIELD_1:
                return False
            usual, key, key_end, value, value_end = key_and_value(data, entry, at)
            if not usual:
                return False
            feature = find_feature(data, key, key_end, table, slots, words)
            if feature >= 0:
                spans[feature, 0], spans[feature, 1] = value, value_end
    return True


@inline
def _read_step(
    data: Bytes, position: int, end: int, kind: int, values: Any, first: int
) -> tuple[int, int]:
    """Returns the position after a step, and its number of values, which is -1 if unusual."""
    blobs, floats, int64s = values
    tag = load8(data, position)
    start, position = delimited(data, position + 1, end)
    if start < 0 or tag != FIELD_1:
        return end, -1
    found, start, stop = list_in(data, start, position)
    if found and found != kind:
        return end, -1
    if kind == FLOAT:
        return position, read_floats(data, start, stop, floats, first, len(floats) - first)
    if kind == BYTES:
        return position, read_blobs(data, start, stop, blobs, first, blobs.shape[1] - first)
    return position, read_int64s(data, start, stop, int64s, first, len(int64s) - first)


@kernel
def parse(
    data: Bytes,
    starts: Int64s,
    ends: Int64s,
    table: Int64s,
    slots: Int64s,
    words: Int64s,
    rules: Int64s,
    blobs: Int64s,
    floats: NDArray[np.uint32],
    int64s: Int64s,
    step_splits: Int64s,
    spans: Int64s,
    marks: Int64s,
    refused: NDArray[np.bool_],
) -> tuple[int, int, bool]:
    """Reads one feature list of all the records, and then the next.

    `rules` has each list's values in a step, or -1 for any number, and whether it is required.
    Values go to the output of their kind, but are numbered across kinds, and `step_splits` divides
    them into steps. `marks[list]` divides the steps among the records.

    Returns the numbers of values and of steps, which may be more than the outputs had room for,
    and whether any record was refused.
    """
    rows = len(starts)
    for row in range(rows):
        start, end = starts[row], ends[row]
        inside = 0 <= start <= end <= len(data)
        refused[row] = not (inside and _locate(data, start, end, (table, slots, words), spans[row]))
    step = used = step_splits[0] = 0
    for index in range(len(table)):
        kind, width, required = table[index, KIND], rules[index, 0], rules[index, 1]
        for row in range(rows):
            marks[index, row] = step
            position, end = spans[row, index, 0], spans[row, index, 1]
            refused[row] |= required and position < 0
            while position < end and not refused[row]:
                values = blobs, floats, int64s
                position, count = _read_step(data, position, end, kind, values, used)
                refused[row] = count < 0 or 0 <= width != count
                step, used = step + 1, used + max(count, 0)
                if step < len(step_splits):
                    step_splits[step] = used
        marks[index, rows] = step
    return used, step, bool(refused.any())
