"""Reads the entropy-coded blocks of a sequential JPEG, or steps over them.

A table maps the next `_BITS` bits to a code: four bytes that hold the bits it uses up, the
coefficients it advances by, its own length, and the length of the value after it. A second table
does the first two for all the codes that start in those bits, so stepping over is twice as fast.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.jit import inline, kernel
from headrace.formats.images.vectors import byte_swap
from headrace.formats.intrinsics import Bytes, load64, trailing_zeros

Table = NDArray[np.uint32]

Reader = tuple[Any, int, int]
"""A word whose top bits come next, the number of them, and the offset of the bytes after those."""

SLACK = 512
"""How far past the data a reader may load within one block."""

_BITS = 11
_GROUPS, _LIMITS, _CODES = 1 << _BITS, 2 << _BITS, (2 << _BITS) + 34  # The parts of a table.
_TOP_BITS = np.uint64(0x8080808080808080)
_END_OF_BLOCK = 128
_INVALID = 1 | 64 << 8 | 1 << 16  # It overruns the block, which the caller notices.

ZIGZAG = np.array(
    sorted(range(64), key=lambda n: (n // 8 + n % 8, n if (n // 8 + n % 8) % 2 else -n))
)
# By the count of coefficients read so far. An end of block, or an overrun, writes a spare slot.
_SLOTS = np.array([64, *ZIGZAG, *[64] * 191], np.uint8)


@inline
def _signed(number: Any) -> int:
    """Numba would make a float of a signed and an unsigned integer."""
    return np.int64(number)  # type: ignore[return-value]


@lru_cache(64)
def table_of(definition: bytes, alternating: bool) -> Table:
    """`definition` has 16 counts of codes by length, and then that many symbols."""
    counts = definition[:16]
    if sum(counts) > 256 or sum(n << 15 - at for at, n in enumerate(counts)) >= 1 << 16:
        raise ValueError("too many codes")
    if not alternating and max(definition[16:]) > 15:
        raise ValueError("a level cannot have so many bits")
    table = np.zeros(_CODES + 256, np.uint32)
    _fill(np.frombuffer(definition, np.uint8), alternating, table)
    return table


@kernel
def _fill(definition: Bytes, alternating: bool, table: Table) -> None:
    code = number = 0  # Codes are compared as 16 bits, with zeros after them.
    for length in range(1, 17):
        table[_LIMITS + 17 + length] = number
        for _ in range(definition[length - 1]):
            symbol = _signed(definition[16 + number])
            run, size = divmod(symbol, 16) if alternating else (0, symbol)
            advance = _END_OF_BLOCK if alternating and not size and run < 15 else run + 1
            entry = length + size | advance << 8 | length << 16 | size << 24
            table[_CODES + number] = entry if size <= 11 else _INVALID
            following = code + (1 << 16 - length)
            if length <= _BITS:
                table[code >> 16 - _BITS : following >> 16 - _BITS] = table[_CODES + number]
            code, number = following, number + 1
        table[_LIMITS + length] = code
    for bits in range(_GROUPS if alternating else 0):
        used = advance = before_last = 0
        while used < _BITS and advance < 64:
            entry = _signed(table[bits << used & _GROUPS - 1])
            if not entry or used + (entry >> 16 & 255) > _BITS:
                break
            used, before_last, advance = used + (entry & 255), advance, advance + (entry >> 8 & 255)
        table[_GROUPS + bits] = used | advance << 8 | (before_last if used else 64) << 16


@inline
def _next_ff(data: Bytes, at: int) -> int:
    """Its offset, or the end of the data."""
    for start in range(at, len(data) - 7, 8):
        word = np.uint64(load64(data, start))
        found = (word & ~_TOP_BITS) + (_TOP_BITS >> np.uint64(7)) & word & _TOP_BITS
        if found:
            return start + (_signed(trailing_zeros(found)) >> 3)
    for start in range(max(at, len(data) - 7), len(data)):
        if data[start] == 0xFF:
            return start
    return len(data)


@inline
def unstuff(scan: Bytes, target: Bytes, ends: NDArray[np.int64]) -> bool:
    """Copies a scan without its markers and the zero after each FF, and notes where intervals end.

    Says whether the markers were those of exactly so many restart intervals.
    """
    at = length = interval = 0
    while interval < len(ends):
        stop = _next_ff(scan, at)
        marker = scan[stop + 1] if stop + 1 < len(scan) else 0xFF
        run, copy = scan[at : stop + (0 if marker else 1)], target[length:]
        for index in range(len(run)):
            copy[index] = run[index]
        length, at = length + len(run), stop + 2
        if marker:
            if marker != (0xD9 if interval == len(ends) - 1 else 0xD0 + interval % 8):
                return False
            ends[interval] = length
            interval += 1
    return True


@inline
def reader_at(data: Bytes, offset: int) -> Reader:
    return _refilled(data, (np.uint64(0), 0, offset))


@inline
def offset_of(reader: Reader) -> int:
    """Of the first byte that is wholly unread."""
    return reader[2] - (reader[1] >> 3)


@inline
def _refilled(data: Bytes, reader: Reader) -> Reader:
    word, count, offset = reader
    word |= byte_swap(load64(data, offset)) >> np.uint64(count)
    return word, count | 56, offset + (63 - count >> 3)


@inline
def _after(reader: Reader, entry: int) -> Reader:
    return reader[0] << np.uint64(entry & 63), reader[1] - (entry & 63), reader[2]


@inline
def _code(table: Table, word: Any) -> int:
    entry = _signed(table[word >> np.uint64(64 - _BITS)])
    if entry:
        return entry
    code = _signed(word >> np.uint64(48))
    for length in range(_BITS + 1, 17):
        if code < table[_LIMITS + length]:
            rank = code - table[_LIMITS + length - 1] >> 16 - length
            return _signed(table[_CODES + table[_LIMITS + 17 + length] + rank])
    return _INVALID


@inline
def _value(word: Any, entry: int) -> int:
    """The number after a code. It is negative if its first bit is zero."""
    rest, size = word << np.uint64(entry >> 16 & 63), entry >> 24
    digits = _signed(rest >> np.uint64(1) >> np.uint64(63 - size))
    return digits - ((1 << size) - 1 & ~(_signed(rest) >> 63))


@inline
def read_level(data: Bytes, reader: Reader, table: Table) -> tuple[Reader, int, int]:
    """Starts a block: gives the change in its mean level, and the count of coefficients read."""
    # A code has at most 27 bits, so the next can be looked up while the word is being refilled.
    entry = _code(table, reader[0])
    reader = _refilled(data, reader)
    return _after(reader, entry), _value(reader[0], entry), entry >> 8 & 255


@inline
def read_rest(
    data: Bytes, reader: Reader, table: Table, count: int, steps: Any, block: Any
) -> tuple[Reader, int]:
    """Writes the other coefficients, each times its quantization step, into a block of zeros."""
    while count < 64:
        reader, value, advance = read_level(data, reader, table)
        count += advance
        slot = _SLOTS[np.uint64(count)]
        block[slot] = np.float32(value) * steps[slot]
    return reader, count


@inline
def skip_rest(data: Bytes, reader: Reader, table: Table, count: int) -> tuple[Reader, int]:
    groups = table[_GROUPS:]
    while count < 64:
        entry = _signed(groups[reader[0] >> np.uint64(64 - _BITS)])
        if count + (entry >> 16) >= 64:  # The code is long, or the block is full within the group.
            entry = _code(table, reader[0])
        reader = _after(_refilled(data, reader), entry)
        count += entry >> 8 & 255
    return reader, count


@inline
def overran(count: int) -> bool:
    return 64 < count < _END_OF_BLOCK
