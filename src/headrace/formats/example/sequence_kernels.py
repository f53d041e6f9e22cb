"""The compiled loops that read SequenceExamples. As for Examples, they refuse unusual layouts."""

import numpy as np
from numpy.typing import NDArray

from headrace.core.jit import kernel
from headrace.formats.example.features import BYTES, FLOAT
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


@kernel
def locate(
    data: Bytes,
    starts: Int64s,
    ends: Int64s,
    table: Int64s,
    slots: Int64s,
    words: Int64s,
    spans: Int64s,
) -> bool:
    """Finds the parts of each record, and returns whether all the records are usual.

    `spans[feature, :, row]` gets the bounds of a FeatureList, or -1 if it is missing. The last
    feature stands for the context, with its tag, which makes it an Example.
    """
    context = len(table)
    spans[:context] = -1
    spans[context] = 0
    for row in range(len(starts)):
        position, end = starts[row], ends[row]
        if not 0 <= position <= end <= len(data):
            return False
        while position < end:
            field, tag = position, load8(data, position)
            at, position = delimited(data, position + 1, end)
            if at >= 0 and tag == FIELD_1 and not spans[context, 1, row]:
                spans[context, 0, row], spans[context, 1, row] = field, position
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
                    spans[feature, 0, row], spans[feature, 1, row] = value, value_end
    return True


@kernel
def read_steps(
    data: Bytes,
    starts: Int64s,
    ends: Int64s,
    kind: int,
    floats: NDArray[np.uint32],
    int64s: Int64s,
    blobs: Int64s,
    step_splits: Int64s,
    splits: Int64s,
) -> int:
    """Reads the FeatureLists that `locate` found, and returns their number of values, or -1.

    Values go to the output of `kind`, as far as they fit. `step_splits` divides the values among
    the steps, as far as it has room, and `splits` the steps among the lists.
    """
    steps = total = step_splits[0] = splits[0] = 0
    for row in range(len(starts)):
        position, end = starts[row], ends[row]
        while position < end:
            tag = load8(data, position)
            start, position = delimited(data, position + 1, end)
            if start < 0 or tag != FIELD_1:
                return -1
            found, start, stop = list_in(data, start, position)
            if found and found != kind:
                return -1
            if kind == FLOAT:
                count = read_floats(data, start, stop, floats, total, len(floats) - total)
            elif kind == BYTES:
                count = read_blobs(data, start, stop, blobs, total, blobs.shape[1] - total)
            else:
                count = read_int64s(data, start, stop, int64s, total, len(int64s) - total)
            if count < 0:
                return -1
            steps, total = steps + 1, total + count
            if steps < len(step_splits):
                step_splits[steps] = total
        splits[row + 1] = steps
    return total
