"""Reads the cells of a table's text that are plain numbers or truths, once their places are known.

A row's cells lie between its `marks`: a cell starts just after one, and ends at the next.
The text must be at least one `WINDOW` long.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from headrace.core.jit import inline, kernel
from headrace.formats.intrinsics import load64, trailing_zeros

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]
Marks = NDArray[np.int32]

Notation = tuple[int, int, int, int]
"""The quote, the decimal mark, a bit for each length of a number that stands for a missing value,
and whether to be as strict as JSON."""

Results = tuple[Bytes, Ints]
"""Of each cell: its state, and its integer, its float's bits, or else `start << 32 | end`."""

SPACE, QUOTE, _MINUS, _PLUS, _ZERO, _E = b' "-+0e'
WINDOW = 64

# How to read a column.
RAW, TRUTH, INTEGER, FLOAT = range(4)

# What a cell is. The first two have been read. A `LONG` one is a valid float that needs more care.
WHOLE, FRACTION, LONG, EMPTY, TEXT = range(5)

_word = np.uint64  # Only unsigned numbers may overflow.
_ALL, _ONES, _BYTE = _word(2**64 - 1), _word(0x0101010101010101), _word(8)
_POWERS = np.array([float(10**power) for power in range(23)])  # These are exact.
_TRUE, _FALSE = (np.frombuffer(word, np.uint8) for word in (b"true", b"false"))

# The last bits of a float64 that lies just between two float32, and might be rounded twice.
_LAST_BITS, _HALFWAY = 2**29 - 1, 2**28

TILE = 128
"""So many rows are read a column at a time, which the processor's nearest cache can hold."""

# What is noted of each cell in a tile: its span and its state if it is not read, the length and the
# first byte of its digits, their sign, twice their power of ten and one more if it is written out,
# and the three words that end with them.
_SPAN, _STATE, _COUNT, _LEAD, _SIGN, _SCALE, _HIGH, _MIDDLE, _LOW, NOTES = range(0, 10 * TILE, TILE)
_MOST_BYTES = 24


def padded(data: Bytes) -> Bytes:
    """Long enough for the kernels."""
    return data if len(data) >= WINDOW else np.append(data, np.zeros(WINDOW, np.uint8))


@intrinsic  # type: ignore[untyped-decorator]
def _window_bits(typing_context: Any, data: Any, at: Any, low: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array, at = context.make_array(data)(context, builder, values[0]), values[1]
        if context.enable_boundscheck:
            for index in at, builder.add(at, at.type(WINDOW - 1)):
                cgutils.do_boundscheck(context, builder, index, array.nitems)
        kind, lanes = (ir.VectorType(ir.IntType(bits), WINDOW) for bits in (8, 32))
        firsts = (builder.insert_element(kind(None), byte, at.type(0)) for byte in values[2:])
        lows, counts = (builder.shuffle_vector(first, first, lanes(None)) for first in firsts)
        pointer = builder.bitcast(builder.gep(array.data, [at]), kind.as_pointer())
        found = builder.icmp_unsigned(
            "<", builder.sub(builder.load(pointer, align=1), lows), counts
        )
        return builder.bitcast(found, at.type)

    return types.uint64(data, types.int64, types.uint8, types.uint8), generate


@intrinsic  # type: ignore[untyped-decorator]
def _fused(typing_context: Any, factor: Any, other: Any, addend: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fma(*values)

    return types.float64(*[types.float64] * 3), generate


@inline
def byte_at(data: Bytes, at: int) -> int:
    # An unsigned index needs no test for being negative.
    return np.int64(data[_word(at)])  # type: ignore[return-value]


@inline
def bits(data: Bytes, at: int, low: int, count: int) -> np.uint64:
    """A bit for each byte of the window at `at` that has one of `count` values from `low` on."""
    start = min(at, len(data) - WINDOW)
    found = _window_bits(data, start, np.uint8(low), np.uint8(count))
    return found >> _word(at - start)  # type: ignore[no-any-return]


@inline
def lowest(found: np.uint64) -> int:
    """The index of the first bit that is set, or the size of a window."""
    return trailing_zeros(np.int64(found))  # type: ignore[no-any-return]


@inline
def next_of(data: Bytes, at: int, one: int, other: int, low: int, count: int) -> int:
    """Where either byte comes, or any of `count` from `low` on, or else the end."""
    while at < len(data):
        found = bits(data, at, one, 1) | bits(data, at, other, 1) | bits(data, at, low, count)
        if found:
            return at + lowest(found)
        at += WINDOW
    return len(data)


@inline
def holds(data: Bytes, at: int, other: Bytes, start: int, stop: int) -> bool:
    """Whether `other[start:stop]` comes at `at`."""
    if at + stop - start > len(data):
        return False
    differences, shift = 0, at - start
    if stop - start >= 8:
        while start < stop - 8:
            differences |= load64(data, start + shift) ^ load64(other, start)
            start += 8
        return not differences | load64(data, stop - 8 + shift) ^ load64(other, stop - 8)
    for index in range(start, stop):
        differences |= byte_at(data, index + shift) ^ byte_at(other, index)
    return not differences


@inline
def _word_before(data: Bytes, end: int) -> int:
    return load64(data, end - 8) if end >= 8 else load64(data, 0) << (-8 * end & 63)


@inline
def _last_bytes(count: int) -> np.uint64:
    """A mask of a word's last bytes, of which there may be none or all."""
    half = _word(4 * min(max(count, 0), 8))
    return ~(_ALL >> half >> half)


@inline
def _exponent(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Where the digits before a number's exponent end, and its value."""
    letters = _word(_word_before(data, end)) & _ONES * _word(64) & _last_bytes(end - at)
    if not letters:
        return end, 0
    mark = end - 8 + (lowest(letters) >> 3)
    below = byte_at(data, mark + 1) == _MINUS
    first = mark + 1 + (below | (byte_at(data, mark + 1) == _PLUS))
    if byte_at(data, mark) | 32 != _E or not 0 < end - first < 4:
        return end, 0
    power = 0
    while first < end and 0 <= byte_at(data, first) - _ZERO < 10:
        power, first = 10 * power + byte_at(data, first) - _ZERO, first + 1
    return mark if first == end else end, -power if below else power


@inline
def _eight_digits(word: np.uint64) -> np.uint64:
    word = (word * _word(10 << 8 | 1) >> _word(8)) & _word(0x00FF00FF00FF00FF)
    word = (word * _word(100 << 16 | 1) >> _word(16)) & _word(0x0000FFFF0000FFFF)
    return word * _word(10_000 << 32 | 1) >> _word(32)


@inline
def _sorted_out(text: int, count: int, point: int) -> tuple[np.uint64, np.uint64, np.uint64]:
    """Of a word's last bytes: the digits, a 1 for each other one, and those that are no point."""
    word = (_word(text) ^ _ONES * _word(_ZERO)) & _last_bytes(count)
    others = ((word + _ONES * _word(128 - 10) | word) >> _word(7)) & _ONES
    mask = (others << _BYTE) - others
    return word & ~mask, others, (word ^ _ONES * _word(point ^ _ZERO)) & mask


@inline
def _note(notes: Ints, kind: int, row: int) -> int:
    return notes[_word(kind + row)]  # type: ignore[no-any-return]


@inline
def _sum_of_bytes(word: np.uint64) -> int:
    return np.int64(word * _ONES >> _word(56))  # type: ignore[return-value]


@inline
def _mantissa(notes: Ints, row: int, point: int, real: bool) -> tuple[bool, int, int, int]:
    """Whether the bytes are digits and at most one point, their value or else a negative number,
    the number of points, and that of the digits before one.
    """
    count = _note(notes, _COUNT, row)
    high, in_high, odd_high = _sorted_out(_note(notes, _HIGH, row), count - 16, point)
    middle, in_middle, odd_middle = _sorted_out(_note(notes, _MIDDLE, row), count - 8, point)
    low, in_low, odd_low = _sorted_out(_note(notes, _LOW, row), count, point)
    points, whole = _sum_of_bytes(in_high + in_middle + in_low), count
    valid = (odd_high | odd_middle | odd_low == 0) & (points < 2) & (points < count)
    if real:  # The digits before the point move up by a byte, and so close its gap.
        in_high -= _word(points != 0)
        in_middle -= _word(in_low | in_middle != 0)
        in_low -= _word(in_low != 0)
        before = _sum_of_bytes((in_high & _ONES) + (in_middle & _ONES) + (in_low & _ONES))
        whole = before + count - _MOST_BYTES if points else count
        low += (low & in_low) * _word(255) + ((middle & in_middle) >> _word(56))
        middle += (middle & in_middle) * _word(255) + ((high & in_high) >> _word(56))
        high += (high & in_high) * _word(255)
    high, middle, low = _eight_digits(high), _eight_digits(middle), _eight_digits(low)
    number = int(np.int64((high * _word(10**8) + middle) * _word(10**8) + low))
    return valid & (count <= _MOST_BYTES), number if high < 1844 else -1, points, whole


@inline
def _scaled(number: int, scale: int) -> tuple[bool, float]:
    """Whether `number * 10**scale` is correctly rounded, and its value."""
    high, power = float(number), _POWERS[_word(min(abs(scale), len(_POWERS) - 1))]
    quotient = high / power
    # What the quotient lacks, to 50 bits. That settles it if its own error changes nothing.
    rest = (_fused(-quotient, power, high) + (number - int(high))) / power
    least, most = quotient + rest * (1 - 2.0**-40), quotient + rest * (1 + 2.0**-40)
    exact = number < 2**53 if scale > 0 else least == most
    return exact & (abs(scale) < len(_POWERS)), high * power if scale > 0 else least


@inline
def _unquote(data: Bytes, at: int, end: int) -> int:
    """Takes the quotes out of a cell in place, from after the first. Says where its text ends."""
    stop = at = next_of(data, at, QUOTE, QUOTE, 0, 0)
    inside = True
    while at < end:
        byte = byte_at(data, at)
        at += 1
        if inside & (byte == QUOTE):
            inside = at < end and byte_at(data, at) == QUOTE
            if not inside:
                continue
            at += 1
        data[_word(stop)] = byte
        stop += 1
    return stop


@inline
def _note_number(
    data: Bytes, at: int, end: int, real: bool, suspect: int, notes: Ints, row: int
) -> None:
    while byte_at(data, at) == SPACE and at < end:
        at += 1
    negative = byte_at(data, at) == _MINUS
    stop, scale = _exponent(data, at, end) if real else (end, 0)
    if suspect and suspect >> min(end - at, 62) & 1:
        stop = at
    notes[_word(_COUNT + row)] = stop - at - negative
    notes[_word(_LEAD + row)] = byte_at(data, min(at + negative, end))
    notes[_word(_SIGN + row)] = 1 - 2 * negative
    if real:
        notes[_word(_SCALE + row)] = 2 * scale + (stop < end)
    for word in range(3):
        at = stop - _MOST_BYTES + 8 * word
        notes[_word(_HIGH + word * TILE + row)] = (
            load64(data, at) if stop >= _MOST_BYTES else _word_before(data, at + 8)
        )


@inline
def _read_numbers(
    notes: Ints, real: bool, column: Ints, notation: Notation, results: Results
) -> None:
    """It has no branch, so that the compiler makes it read several numbers at once."""
    (_, _, least, most), (_, point, _, strict), (states, values) = column, notation, results
    for row in range(len(states)):
        valid, number, points, whole = _mantissa(notes, row, point, real)
        places, sign = _note(notes, _COUNT, row) - whole - points, _note(notes, _SIGN, row)
        valid &= (_note(notes, _LEAD, row) != _ZERO) | (whole < 2)
        if real:
            valid &= (strict == 0) | ((whole > 0) & (places >= points))
            fits, scale = (number >= 0) & (number < 2**62), _note(notes, _SCALE, row)
            exact, value = _scaled(number * fits, (scale >> 1) - places)
            number = int(np.float64(value * sign).view(np.int64))
            state = FRACTION if fits & exact & (number & _LAST_BITS != _HALFWAY) else LONG
            if points | scale == 0:
                state = WHOLE if whole < 16 else TEXT  # More digits must not be rounded unseen.
        else:
            valid &= (points == 0) & (number >= 0)
            number = max(number, 0) * sign
            state = WHOLE if (least <= number) & (number <= most) else TEXT
        span, unread = _note(notes, _SPAN, row), _note(notes, _STATE, row)
        state = state if valid else unread
        states[row], values[row] = state, number if state < LONG else span


@inline
def _read_tile(
    data: Bytes,
    marks: Marks,
    kind: int,
    column: Ints,
    notation: Notation,
    notes: Ints,
    results: Results,
) -> None:
    place, (quote, _, suspect, strict), (states, values) = column[1], notation, results
    for row in range(len(states)):
        first = marks[_word(row), _word(place)] + 1
        end = marks[_word(row), _word(place + 1)]
        state = TEXT if first < end else EMPTY
        if byte_at(data, first) == quote:
            first, end = first + 1, _unquote(data, first + 1, end)
            state = TEXT if first < end or strict else EMPTY
        value = first << 32 | end
        if kind >= INTEGER:
            _note_number(data, first, end, kind == FLOAT, suspect, notes, row)
            notes[_word(_SPAN + row)], notes[_word(_STATE + row)] = value, state
            continue
        if kind == TRUTH:
            word = _TRUE if end - first == len(_TRUE) else _FALSE
            if end - first == len(word) and holds(data, first, word, 0, len(word)):
                state, value = WHOLE, int(len(word) == len(_TRUE))
        states[row], values[row] = state, value
    if kind >= INTEGER:
        _read_numbers(notes, kind == FLOAT, column, notation, results)


@kernel
def read_cells(
    data: Bytes,
    marks: Marks,
    columns: Ints,
    notation: Notation,
    notes: Ints,
    results: Results,
    seen: Ints,
) -> None:
    """A byte must follow the last cell, and a quoted cell must have its end quote.

    `columns` has the kind, the first mark, and the least and greatest integer of each. `seen` gets
    a bit for each state in a column.
    """
    states, values = results
    for top in range(0, len(marks), TILE):
        stop = top + TILE
        rows = marks[top:stop]
        for at, column in enumerate(columns):
            tile = states[at, top:stop], values[at, top:stop]
            # A call with constant arguments gets loops of its own.
            if column[0] == FLOAT:
                _read_tile(data, rows, FLOAT, column, notation, notes, tile)
            elif column[0] == INTEGER:
                _read_tile(data, rows, INTEGER, column, notation, notes, tile)
            else:
                _read_tile(data, rows, min(column[0], TRUTH), column, notation, notes, tile)
            found = 0
            for row in range(len(tile[0])):
                found |= 1 << tile[0][row]
            seen[at] |= found
