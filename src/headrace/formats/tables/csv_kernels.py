"""Finds the rows of CSV text, by Arrow's rules of quoting, and reads rows of plain numbers."""

import numpy as np
from numpy.typing import NDArray

from headrace.core.jit import inline, kernel

Bytes = NDArray[np.uint8]

_TAB, _LF, _CR, _SPACE, _QUOTE, _PLUS, _MINUS, _ZERO, _NINE, _X = b'\t\n\r "+-09x'
_E = ord("e")

SKIPPED, INTEGER, FLOAT = range(3)

# These are exact, so one division or product with an exact integer is correctly rounded.
_POWERS = np.array([float(10**power) for power in range(23)])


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


@inline
def _digits(data: Bytes, at: int, number: int) -> tuple[int, int]:
    """Appends the digits from `at` on to a number, and says where they end."""
    while True:
        digit = data[np.uint64(at)] - _ZERO
        if (digit < 0) | (digit > 9):
            return number, at
        number = number * 10 + digit
        at += 1


@kernel
def read_numbers(
    data: Bytes,
    delimiter: int,
    point: int,
    kinds: NDArray[np.int64],
    integers: NDArray[np.int64],
    floats: NDArray[np.float64],
    missing: NDArray[np.bool_],
) -> bool:
    """Fills a row of `integers` or `floats` for each column whose kind is not `SKIPPED`.

    `data` must be whole rows with a field for each kind, so that a line break ends every loop.
    Gives up at a quote, and at any field that is neither empty nor a short, plain number.
    """
    at = 0
    for row in range(integers.shape[1]):
        slot = 0
        for kind in kinds:
            first, negative = at, data[at] == _MINUS
            if kind == SKIPPED:
                if data[at] == _QUOTE:
                    return False
                while (data[at] != delimiter) & (data[at] != _LF) & (data[at] != _CR):
                    at += 1
            else:
                number, at = _digits(data, at + negative, 0)
                count, scale = at - first - negative, 0
                if kind == FLOAT and data[at] == point:
                    number, end = _digits(data, at + 1, number)
                    scale, at = at + 1 - end, end
                    count -= scale
                if kind == FLOAT and data[at] | 32 == _E:
                    below = data[at + 1] == _MINUS
                    begin = at + 1 + (below | (data[at + 1] == _PLUS))
                    power, at = _digits(data, begin, 0)
                    if not 0 < at - begin < 3:
                        return False
                    scale += -power if below else power
                if at == first:
                    missing[slot, row] = True
                elif not 0 < count <= 18 or abs(scale) >= len(_POWERS):
                    return False
                if kind == INTEGER:
                    integers[slot, row] = -number if negative else number
                elif number < 2**53:
                    value = number / _POWERS[-scale] if scale <= 0 else number * _POWERS[scale]
                    floats[slot, row] = -value if negative else value
                else:
                    return False
                slot += 1
            byte = data[at]
            if (byte != delimiter) & (byte != _LF) & (byte != _CR):
                return False
            at += 1 + (byte == _CR and at + 1 < len(data) and data[at + 1] == _LF)
    return True
