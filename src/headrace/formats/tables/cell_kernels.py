"""Reads the cells of a table's text that are plain numbers or truths, once their places are known.

A row's cells lie between its `marks`: a cell starts just after one, and ends at the next.
"""

import numpy as np
from numpy.typing import NDArray

from headrace.core.jit import inline, kernel
from headrace.formats.tables.number_kernels import (
    EMPTY,
    TEXT,
    TILE,
    WHOLE,
    note_number,
    read_numbers,
)
from headrace.formats.tables.search_kernels import QUOTE, Bytes, Ints, byte_at, holds, next_of

Marks = NDArray[np.int32]

Notation = tuple[int, int, int, int]
"""The quote, the decimal mark, a bit for each length of a number that stands for a missing value,
and whether to be as strict as JSON."""

Results = tuple[Bytes, Ints]
"""Of each cell: its state, and its integer, its float's bits, or else `start << 32 | end`."""

# How to read a column.
RAW, TRUTH, INTEGER, FLOAT = range(4)

_TRUE, _FALSE = (np.frombuffer(word, np.uint8) for word in (b"true", b"false"))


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
        data[np.uint64(stop)] = byte
        stop += 1
    return stop


@inline
def _read_tile(
    data: Bytes,
    marks: Marks,
    kind: int,
    column: Ints,
    notation: Notation,
    notes: Ints,
    tile: Results,
) -> None:
    place, (quote, point, suspect, strict), (states, values) = column[1], notation, tile
    for row in range(len(states)):
        first = marks[np.uint64(row), np.uint64(place)] + 1
        end = marks[np.uint64(row), np.uint64(place + 1)]
        state = TEXT if first < end else EMPTY
        if byte_at(data, first) == quote:
            first, end = first + 1, _unquote(data, first + 1, end)
            state = TEXT if first < end or strict else EMPTY
        if kind >= INTEGER:
            note_number(data, first, end, kind == FLOAT, suspect, notes, row)
            continue
        states[row], values[row] = state, first << 32 | end
        word = _TRUE if end - first == len(_TRUE) else _FALSE
        if kind == TRUTH and end - first == len(word) and holds(data, first, word, 0, len(word)):
            states[row], values[row] = WHOLE, len(word) == len(_TRUE)
    if kind >= INTEGER:
        read_numbers(notes, kind == FLOAT, column[2:], point, strict, states, values)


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
