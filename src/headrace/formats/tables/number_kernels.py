"""Reads numbers from text: it notes a tile of cells one by one, and then reads them together."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from headrace.core.jit import inline
from headrace.formats.intrinsics import load64
from headrace.formats.tables.search_kernels import SPACE, Bytes, Ints, byte_at, lowest

# What a cell is. The first two have been read. A `LONG` one is a valid float that needs more care.
WHOLE, FRACTION, LONG, EMPTY, TEXT = range(5)

TILE = 128

# What is noted of each cell: its span, the length and the first byte of its digits, their sign,
# twice their power of ten and one more if it is written out, and the three words that they end.
_SPAN, _COUNT, _LEAD, _SIGN, _SCALE, _HIGH, _MIDDLE, _LOW, NOTES = range(0, 9 * TILE, TILE)
_MOST_BYTES = 24

_MINUS, _PLUS, _ZERO, _E = b"-+0e"
_word = np.uint64  # Only unsigned numbers may overflow.
_ALL, _ONES, _BYTE = _word(2**64 - 1), _word(0x0101010101010101), _word(8)
_POWERS = np.array([float(10**power) for power in range(23)])  # These are exact.

# The last bits of a float64 that lies just between two float32, and might be rounded twice.
_LAST_BITS, _HALFWAY = 2**29 - 1, 2**28


@intrinsic  # type: ignore[untyped-decorator]
def _fused(typing_context: Any, factor: Any, other: Any, addend: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fma(*values)

    return types.float64(*[types.float64] * 3), generate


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
def note_number(
    data: Bytes, at: int, end: int, real: bool, suspect: int, notes: Ints, row: int
) -> None:
    """`suspect` has a bit for each length at which a number may stand for a missing value."""
    notes[_word(_SPAN + row)] = at << 32 | end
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
def _note(notes: Ints, kind: int, row: int) -> int:
    return notes[_word(kind + row)]  # type: ignore[no-any-return]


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
def read_numbers(
    notes: Ints, real: bool, limits: Ints, point: int, strict: int, states: Bytes, values: Ints
) -> None:
    """Gives each cell's state, and its integer, its float's bits or else its span.

    It has no branch, so that the compiler makes it read several numbers at once.
    """
    least, most = limits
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
        span = _note(notes, _SPAN, row)
        state = state if valid else TEXT if span >> 32 < span & 0xFFFFFFFF else EMPTY
        states[row], values[row] = state, number if state < LONG else span
