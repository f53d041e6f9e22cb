"""Finds the rows and fields of CSV text, and reads the fields that are plain numbers.

A quote has a meaning only at the start of a field. Up to its closing one, two stand for one.
"""

import numpy as np
from numpy.typing import NDArray

from headrace.core.jit import inline, kernel
from headrace.formats.intrinsics import load64, trailing_zeros

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]

_TAB, _LF, _CR, _SPACE, _QUOTE, _MINUS, _PLUS, _ZERO, _E = b'\t\n\r "-+0e'

# Eight bytes are looked at as one word. It is unsigned, since only that may overflow.
_word = np.uint64
_ONES = _word(0x0101010101010101)
_TOPS = _word(0x8080808080808080)
_TENS = np.array([10**power for power in range(9)])

# How to read a column.
SKIPPED, RAW, INTEGER, FLOAT = range(4)

# What a field is. The first two have been read. A `LONG` one is a valid float that needs more care.
WHOLE, FRACTION, LONG, EMPTY, TEXT = range(5)

# These are exact, so one division or product with an exact integer is correctly rounded.
_POWERS = np.array([float(10**power) for power in range(23)])

# The last bits of a float64 that lies just between two float32, and might be rounded twice.
_LAST_BITS, _HALFWAY = 2**29 - 1, 2**28


@inline
def _byte(data: Bytes, at: int) -> int:
    # An unsigned index needs no test for being negative.
    return np.int64(data[np.uint64(at)])  # type: ignore[return-value]


@inline
def _ends_field(byte: int, delimiter: int) -> bool:
    return (byte == delimiter) | (byte == _LF) | (byte == _CR)


@inline
def _first_top(word: np.uint64) -> int:
    """The index of the first byte whose top bit is set, or 8."""
    return trailing_zeros(np.int64(word & _TOPS)) >> 3  # type: ignore[no-any-return]


@inline
def _equal(word: np.uint64, byte: int) -> np.uint64:
    """Sets the top bit of the first such byte, which as a zero is the first to borrow."""
    differences = word ^ _ONES * _word(byte)
    return (differences - _ONES) & ~differences


@inline
def _next_mark(data: Bytes, at: int, mark: int) -> int:
    """Skips what is no line break and no `mark`. It may stop early."""
    count = 8
    while count == 8 and at + 8 <= len(data):
        word = _word(load64(data, at))
        count = _first_top(_equal(word, _LF) | _equal(word, _CR) | _equal(word, mark))
        at += count
    return at


@inline
def _is_blank(data: Bytes, start: int, stop: int, delimiter: int) -> bool:
    for byte in data[start:stop]:
        if byte != delimiter and byte != _SPACE and byte != _TAB:
            return False
    return True


@kernel
def find_rows(
    data: Bytes, delimiter: int, quoted: bool, keep_unfilled: bool, starts: Ints, before: Ints
) -> tuple[int, int, int]:
    """Writes the start of each whole row that has text, and the number of lines `before` it.

    Stops when those are full. Returns the number of rows, and the bytes and lines that they and
    the blank rows take.
    """
    size = len(data)
    count = start = lines = lines_before = at = 0
    while count < len(starts):
        at = _next_mark(data, at, _QUOTE)
        if at == size:
            break
        byte = _byte(data, at)
        at += 1
        if not ((byte == _LF) | (byte == _CR) | (byte == _QUOTE)):
            continue
        if byte == _QUOTE:
            inside = quoted and (at - 1 == start or data[at - 2] == delimiter)
            while inside:
                at = _next_mark(data, at, _QUOTE)
                if at == size:
                    break
                byte = _byte(data, at)
                at += 1
                if byte == _QUOTE:
                    inside = at < size and data[at] == _QUOTE
                    at += inside
                elif byte == _CR or (byte == _LF and data[at - 2] != _CR):
                    lines += 1
        elif byte == _LF or at < size:
            stop = at - 1
            at += byte == _CR and data[at] == _LF
            if stop > start and (keep_unfilled or not _is_blank(data, start, stop, delimiter)):
                starts[count], before[count] = start, lines_before
                count += 1
            lines += 1
            start, lines_before = at, lines
    return count, start, lines_before


@inline
def _digits(data: Bytes, at: int, number: int) -> tuple[int, int]:
    """Appends the digits from `at` on to a number, and says where they end."""
    while at + 8 <= len(data):  # This has no branch on the number of digits to mispredict.
        word = _word(load64(data, at)) ^ _ONES * _word(_ZERO)
        count = _first_top((word + _ONES * _word(128 - 10)) | word)
        if not count:
            return number, at
        word <<= _word(64 - 8 * count)
        word = (word * _word(10) + (word >> _word(8))) & _word(0x00FF00FF00FF00FF)
        word = (word * _word(100) + (word >> _word(16))) & _word(0x0000FFFF0000FFFF)
        word = (word * _word(10_000) + (word >> _word(32))) & _word(0xFFFFFFFF)
        number, at = number * _TENS[count] + int(np.int64(word)), at + count
        if count < 8:
            return number, at
    while True:
        digit = _byte(data, at) - _ZERO
        if (digit < 0) | (digit > 9):
            return number, at
        number = number * 10 + digit
        at += 1


@inline
def _number(data: Bytes, at: int, kind: int, point: int) -> tuple[int, int, int, int]:
    """What a number without its sign is, its digits, their power of ten, and where it ends."""
    first = at
    number, at = _digits(data, at, 0)
    count, scale, state = at - first, 0, WHOLE
    if (count > 1) & (_byte(data, first) == _ZERO):
        return TEXT, 0, 0, at
    if kind == FLOAT and _byte(data, at) == point:
        number, end = _digits(data, at + 1, number)
        scale, at, state = at + 1 - end, end, FRACTION
        count -= scale
    if kind == FLOAT and _byte(data, at) | 32 == _E:
        below = data[at + 1] == _MINUS
        begin = at + 1 + (below | (data[at + 1] == _PLUS))
        power, at = _digits(data, begin, 0)
        if not 0 < at - begin < 4:
            return TEXT, 0, 0, at
        scale, state = scale + (-power if below else power), FRACTION
    if not count or (state == WHOLE and count > (18 if kind == INTEGER else 15)):
        state = TEXT
    elif state == FRACTION and (count > 18 or number >= 2**53 or abs(scale) >= len(_POWERS)):
        state = LONG
    return state, number, scale, at


@inline
def _text(data: Bytes, at: int, delimiter: int, inside: bool) -> tuple[int, int]:
    """Takes the quotes out of a field in place. Says where its text ends, and where it does."""
    end = at = _next_mark(data, at, _QUOTE if inside else delimiter)
    while inside:
        byte = _byte(data, at)
        at += 1
        if byte == _QUOTE:
            inside = data[at] == _QUOTE
            at += inside
        data[end] = byte
        end += inside
    while not _ends_field(_byte(data, at), delimiter):
        data[np.uint64(end)] = _byte(data, at)
        at += 1
        end += 1
    return end, at


@kernel
def read_fields(
    data: Bytes,
    starts: Ints,
    marks: tuple[int, int, int],
    quoted: bool,
    columns: Ints,
    states: Bytes,
    values: Ints,
    floats: NDArray[np.float64],
    ends: NDArray[np.int32],
    widths: Ints,
) -> None:
    """Reads rows that `find_rows` has found, so that a line break ends every loop.

    `marks` are the delimiter, the decimal mark, and a bit for each length that a number which
    stands for a missing value has. `columns` has the kind, the place in the results, and the least
    and greatest integer of each. `floats` is a view of `values`. Of a field that is not read,
    `values` and `ends` get the span.
    """
    delimiter, point, suspect = marks
    for row in range(len(starts)):
        at, field, byte = starts[row], 0, delimiter
        while byte == delimiter:
            kind = columns[field, 0] if field < len(columns) else SKIPPED
            slot = columns[field, 1] if kind != SKIPPED else 0
            inside = quoted & (_byte(data, at) == _QUOTE)
            first = end = at = at + inside
            state = TEXT
            if kind >= INTEGER:
                begin = first
                while (_byte(data, begin) == _SPACE) & (delimiter != _SPACE):
                    begin += 1
                negative = _byte(data, begin) == _MINUS
                state, number, scale, end = _number(data, begin + negative, kind, point)
                closed = not inside or _byte(data, end) == _QUOTE
                if (
                    not (closed and _ends_field(_byte(data, end + inside), delimiter))
                    or suspect >> min(end - begin, 62) & 1
                ):
                    state = TEXT
                elif kind == INTEGER:
                    values[slot, row] = number = number * (1 - 2 * negative)
                    if (number < columns[field, 2]) | (number > columns[field, 3]):
                        state = TEXT
                elif state < LONG:
                    value = number / _POWERS[-scale] if scale <= 0 else number * _POWERS[scale]
                    floats[slot, row] = value * (1 - 2 * negative)
                    if state == FRACTION and values[slot, row] & _LAST_BITS == _HALFWAY:
                        state = LONG
                if state != TEXT:
                    first, at = begin, end + inside
            if state == TEXT:
                end, at = _text(data, at, delimiter, inside)
                state = TEXT if end > first else EMPTY
            if kind != SKIPPED:
                states[slot, row] = state
                if state >= LONG:
                    values[slot, row], ends[slot, row] = first, end
            field, byte, at = field + 1, _byte(data, at), at + 1
        widths[row] = field
