"""Finds the marks between which the cells of CSV and of flat JSON objects lie."""

import numpy as np

from headrace.core.jit import inline, kernel
from headrace.formats.tables.cell_kernels import RAW, Marks
from headrace.formats.tables.search_kernels import (
    QUOTE,
    SPACE,
    WINDOW,
    Bytes,
    Ints,
    bits,
    byte_at,
    holds,
    lowest,
    next_of,
)

_TAB, _LF, _CR, _BACKSLASH, _COMMA, _BRACE, _N = b"\t\n\r\\,}n"
_NULL = np.frombuffer(b"null", np.uint8)
_ONE = np.uint64(1)


@inline
def _stripped(data: Bytes, start: int, stop: int, also: int) -> int:
    """Where the text ends without white space, and `also`."""
    while stop > start and byte_at(data, stop - 1) in (also, SPACE, _TAB, _LF, _CR):
        stop -= 1
    return stop


@inline
def _past_quotes(data: Bytes, at: int) -> tuple[int, int]:
    """From inside a quoted cell to after its end quote, and the number of line breaks between."""
    lines = 0
    while True:
        at = next_of(data, at, _LF, _CR, QUOTE, 1) + 1
        if at >= len(data):
            return len(data), lines
        byte = byte_at(data, at - 1)
        if byte != QUOTE:
            lines += byte == _CR or byte_at(data, at - 2) != _CR
        elif byte_at(data, at) == QUOTE:
            at += 1
        else:
            return at, lines


@kernel
def split_csv(
    data: Bytes,
    size: int,
    delimiter: int,
    quoted: bool,
    padded: bool,
    marks: Marks,
    widths: Ints,
    before: Ints,
) -> tuple[int, int, int]:
    """Writes each whole row's marks, its number of cells, and the number of lines `before` it.

    Stops when those are full. Returns the number of rows, and the bytes and lines that they and
    the blank ones take. If the text may be `padded`, it stops at bare delimiters that no value
    follows. A quote has a meaning only at the start of a cell.
    """
    width = marks.shape[1] - 1
    last = _stripped(data, 0, size, delimiter) if padded else size
    count = start = lines = lines_before = at = cells = 0
    while count < len(marks) and start < last and at < size:
        found = bits(data, at, _LF, 1) | bits(data, at, _CR, 1) | bits(data, at, QUOTE, 1)
        delimiters = bits(data, at, delimiter, 1) & (found - _ONE) & ~found
        while delimiters:
            cells += 1
            marks[np.uint64(count), np.uint64(min(cells, width))] = at + lowest(delimiters)
            delimiters &= delimiters - _ONE
        if not found:
            at += WINDOW
            continue
        stop = at + lowest(found)
        byte, at = byte_at(data, stop), stop + 1
        if byte == QUOTE:
            if quoted and (stop == start or byte_at(data, stop - 1) == delimiter):
                at, inner = _past_quotes(data, at)
                lines += inner
        elif byte == _LF or at < size:
            at += byte == _CR and byte_at(data, at) == _LF
            bare = padded and _stripped(data, start, stop, delimiter) == start
            if stop > start and (not bare or 0 < cells == width - 1):
                marks[count, 0], marks[count, width] = start - 1, stop
                widths[count], before[count] = cells + 1, lines_before
                count += 1
            lines += 1
            start, lines_before, cells = at, lines, 0
    return count, start, lines_before


@kernel
def split_json(
    data: Bytes, starts: Ints, ends: Ints, between: Bytes, stops: Ints, columns: Ints, marks: Marks
) -> bool:
    """Writes two marks for each value, if each line has just these texts `between` its values.

    They end at `stops`. A null becomes an empty cell. Values must be text without escapes where
    their column is `RAW`, and elsewhere anything but text.
    """
    for row in range(np.uint64(len(starts))):
        at, stop = starts[row], 0
        for column in range(len(columns)):
            start, stop = stop, stops[np.uint64(column)]
            first = at + stop - start
            if first >= ends[row] or not holds(data, at, between, start, stop):
                return False
            byte = byte_at(data, first)
            if byte == _N and holds(data, first, _NULL, 0, len(_NULL)):
                first = at = first + len(_NULL)
            elif (byte == QUOTE) != (columns[np.uint64(column), 0] == RAW):
                return False
            elif byte == QUOTE:
                at = next_of(data, first + 1, QUOTE, _BACKSLASH, 0, SPACE) + 1
                if at > len(data) or byte_at(data, at - 1) != QUOTE:
                    return False
            else:
                at = next_of(data, first, _COMMA, _BRACE, 0, 0)
                if at == first:
                    return False
            marks[row, np.uint64(2 * column)] = first - 1
            marks[row, np.uint64(2 * column + 1)] = at
        if _stripped(data, at, ends[row], SPACE) != at + 1 or byte_at(data, at) != _BRACE:
            return False
    return True
