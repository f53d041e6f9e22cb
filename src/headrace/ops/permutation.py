"""A random order of any size, in which any position can be looked up without the others.

Orders are part of the stored format: a checkpoint holds only a position in one.
"""

from math import isqrt

import numpy as np

from headrace.core.seeds import Key, Words, counters
from headrace.core.stage import Positions

_MOST_TABULATED = 4096
_ROUNDS = 6
_FEW = 12  # Up to here, Python's integers beat NumPy's cost per call.
_WORD = 2**64 - 1


class Permutation:
    """A keyed bijection of `range(size)`, for a size below 2**64.

    A small one is a table, in which every order is equally likely. A large one is a Feistel
    network over a grid that is just big enough. The few results that fall off the end go through
    the network again.
    """

    def __init__(self, key: Key, size: int) -> None:
        self._size = size
        self._table: Positions | None = None
        if size <= _MOST_TABULATED:
            # Distinct counters give distinct words, so the sort has no tie to break its own way.
            self._table = key.words(counters(0, size)).argsort().astype(np.uint64)
        else:
            self._rows = isqrt(size - 1) + 1
            self._columns = -(-size // self._rows)
            self._round_keys = key.words(counters(0, _ROUNDS)).tolist()

    def __call__(self, positions: Words) -> Words:
        if isinstance(positions, int):
            return self._walk(positions) if self._table is None else self._table.item(positions)
        if self._table is not None:
            return self._table.take(positions.view(np.int64))
        if len(positions) <= _FEW:
            return np.array(list(map(self._walk, positions.tolist())), np.uint64)
        results = self._network(positions)
        if len(outside := (results >= self._size).nonzero()[0]):
            results[outside] = self(results[outside])
        return results

    def _walk(self, position: int) -> int:
        while (position := self._network(position)) >= self._size:
            pass
        return position

    def _network(self, position: Words) -> Words:
        rows, columns = self._rows, self._columns
        row = position // columns
        column = position - row * columns
        for key in self._round_keys:
            noise = (column + key) * 0xBF58476D1CE4E5B9 & _WORD
            noise = (noise ^ noise >> 32) * 0x94D049BB133111EB & _WORD
            moved = row + (noise >> 16)
            # NumPy divides by a constant several times faster than it takes a remainder.
            row, column = column, moved - moved // rows * rows
            rows, columns = columns, rows
        return row * columns + column
