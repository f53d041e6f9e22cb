"""Finds the rows of CSV text, by the same rules of quoting as Arrow's parser."""

import numpy as np
from numpy.typing import NDArray

from headrace.core.jit import inline, kernel

Bytes = NDArray[np.uint8]

_TAB, _LF, _CR, _SPACE, _QUOTE, _PLUS, _MINUS, _ZERO, _NINE, _X = b'\t\n\r "+-09x'


@inline
def _is_blank(data: Bytes, start: int, stop: int, delimiter: int) -> bool:
    fields = quotes = False
    for byte in data[start:stop]:
        if byte == delimiter:
            fields = True
        elif byte == _QUOTE:
            quotes = True
        elif byte != _SPACE and byte != _TAB:
            return False
    return fields or not quotes


@inline
def _is_padded(data: Bytes, at: int) -> bool:
    """Whether a field starts as 007 and 0x7 do, which Arrow would take for numbers."""
    byte = data[at]
    while (byte == _SPACE) | (byte == _QUOTE) | (byte == _MINUS) | (byte == _PLUS) | (byte == _TAB):
        at += 1
        if at == len(data):
            return False
        byte = data[at]
    if byte != _ZERO or at + 1 == len(data):
        return False
    return bool(_ZERO <= data[at + 1] <= _NINE or data[at + 1] | 32 == _X)


@kernel
def find_rows(
    data: Bytes,
    delimiter: int,
    quoted: bool,
    keep_unfilled: bool,
    numeric: NDArray[np.bool_],
    rows: NDArray[np.int64],
) -> tuple[int, int, int, bool]:
    """Writes the start, end, lines before and number of fields of each whole row that has text.

    Stops when `rows` is full. Returns the number of rows, the bytes and lines that they and the
    blank rows take, and whether a `numeric` column has a field that `_is_padded`.
    """
    size = len(data)
    count = start = lines = lines_before = at = fields = 0
    padded = False
    while at < size and count < len(rows):
        if fields < len(numeric) and numeric[fields]:
            padded |= _is_padded(data, at)
        inside = quoted and data[at] == _QUOTE
        while inside and at + 1 < size:
            at += 1
            if data[at] == _QUOTE:
                inside = at + 1 < size and data[at + 1] == _QUOTE
                at += inside
            elif data[at] == _CR or (data[at] == _LF and data[at - 1] != _CR):
                lines += 1
        if inside:
            break
        byte = 0
        while at < size:
            byte = data[np.uint64(at)]
            if (byte == delimiter) | (byte == _LF) | (byte == _CR):
                break
            at += 1
        if at == size or (byte == _CR and at + 1 == size):
            break
        fields += 1
        stop, at = at, at + 1
        if byte != delimiter:
            at += byte == _CR and data[at] == _LF
            if stop > start and (keep_unfilled or not _is_blank(data, start, stop, delimiter)):
                rows[count, 0], rows[count, 1] = start, at
                rows[count, 2], rows[count, 3] = lines_before, fields
                count += 1
            lines += 1
            start, lines_before, fields = at, lines, 0
    return count, start, lines_before, padded
