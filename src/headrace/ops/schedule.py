"""The random order in which a mixture visits its datasets."""

from functools import lru_cache
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from headrace.core.seeds import Key, counters
from headrace.core.stage import Positions
from headrace.ops.draws import Floats
from headrace.ops.merging import slots_by_label

_LEAST_BLOCK = 1024
_LEAST_TURNS_EACH = 4  # Or counting the datasets' shares would cost more than a block's turns.
_BLOCKS_KEPT = 16


class Schedule:
    """Says which dataset has each turn, and how many turns that dataset has had before.

    Each block of turns gives every dataset its share, in a random order. So the turns before any
    block can be counted without being drawn, which gives a mixture random access.
    """

    def __init__(self, key: Key, weights: Floats) -> None:
        self._key = key
        (self._datasets,) = weights.nonzero()
        self._size = max(_LEAST_BLOCK, _LEAST_TURNS_EACH * len(self._datasets))
        # A dataset takes its share of the turns that those before it have left, in 64-bit fixed
        # point. A random offset makes the rounding fair even to a dataset that is seldom due.
        positive = (weights[self._datasets] / weights.max()).tolist()
        rests, rounding = list(accumulate(reversed(positive)))[::-1], key.child("rounding")
        self._shares = [
            (int(weight and weight / rests[at] * 2.0**64), rounding.words(at))
            for at, weight in enumerate(positive)
        ]
        self._apportion = lru_cache(2)(self._turns_of_each)  # Each block starts where one ended.
        self._block = lru_cache(1)(self._drawn_block)
        self._ranked = lru_cache(_BLOCKS_KEPT)(self._ranked_block)

    def between(self, start: int, stop: int) -> NDArray[np.intp]:
        """The dataset that has each of these turns."""
        first, within = divmod(start, self._size)
        blocks = [self._block(block)[1] for block in range(first, -(-stop // self._size))]
        return self._datasets[np.concatenate(blocks)[within : within + stop - start]]

    def ranks(self, positions: Positions) -> tuple[NDArray[np.intp], Positions]:
        """The dataset that has each of these turns, and how many it has had before."""
        choices, ranks = np.empty(len(positions), np.intp), np.empty_like(positions)
        blocks, within = np.divmod(positions, np.uint64(self._size))
        for block, slots in slots_by_label(blocks):
            choices[slots], ranks[slots] = (column[within[slots]] for column in self._ranked(block))
        return choices, ranks

    def rank(self, position: int) -> tuple[int, int]:
        """As `ranks`, for one position."""
        block, within = divmod(position, self._size)
        choices, ranks = self._ranked(block)
        return choices.item(within), ranks.item(within)

    def turns_before(self, position: int) -> list[int]:
        """How many turns each dataset with a positive weight has before `position`."""
        block, within = divmod(position, self._size)
        before, turns = self._block(block)
        counts = np.bincount(turns[:within], minlength=len(before))
        return list(map(int, before + counts.astype(np.uint64)))

    def _ranked_block(self, block: int) -> tuple[NDArray[np.intp], Positions]:
        before, turns = self._block(block)
        order = turns.astype(np.min_scalar_type(len(before))).argsort(kind="stable")
        ordered, ranks = turns[order], np.empty(self._size, np.uint64)
        ranks[order] = np.arange(self._size) - ordered.searchsorted(ordered)
        return self._datasets[turns], ranks + before[turns]

    def _drawn_block(self, block: int) -> tuple[Positions, NDArray[np.intp]]:
        """The turns of each dataset before a block, and the dataset of each turn in it."""
        start = block * self._size
        before, after = self._apportion(start), self._apportion(start + self._size)
        turns = np.arange(len(before)).repeat((after - before).astype(np.intp))
        order = self._key.words(counters(start, self._size)).argsort()
        return before, turns[order]

    def _turns_of_each(self, turns: int) -> Positions:
        counts = []
        for share, offset in self._shares:
            count = turns * share + offset >> 64
            counts.append(count % 2**64)
            turns -= count
        return np.array(counts, np.uint64)
