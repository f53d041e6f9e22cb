"""The random order in which a mixture visits its datasets."""

import numpy as np
from numpy.typing import NDArray

from headrace.core.seeds import Key, counters
from headrace.core.stage import Positions
from headrace.ops.draws import Floats
from headrace.ops.merging import slots_by_label

BLOCK = 1024


class Schedule:
    """Says which dataset has each turn, and how many turns that dataset has had before.

    Each block of turns gives every dataset its share, in a random order. So the turns before any
    block can be counted without being drawn, which gives a mixture random access.
    """

    def __init__(self, key: Key, weights: Floats) -> None:
        self._key = key
        self._datasets = np.flatnonzero(weights)
        # A dataset takes its share of the turns that those before it have left, in 64-bit fixed
        # point. A random offset makes the rounding fair even to a dataset that is seldom due.
        positive = weights[self._datasets] / weights.max()
        shares = np.divide(
            positive, np.cumsum(positive[::-1])[::-1], where=positive > 0, out=positive
        )
        offsets = key.child("rounding").words(counters(0, len(shares)))
        self._shares = list(zip(map(int, shares * 2.0**64), offsets.tolist(), strict=True))

    def choices(self, positions: Positions) -> NDArray[np.intp]:
        """The dataset that has each of these turns."""
        choices = np.empty(len(positions), np.intp)
        for block, slots in slots_by_label(positions // np.uint64(BLOCK)):
            choices[slots] = self._block(block)[1][positions[slots] % np.uint64(BLOCK)]
        return self._datasets[choices]

    def ranks(self, positions: Positions) -> tuple[NDArray[np.intp], Positions]:
        """As `choices`, with the number of turns that the same dataset has had before each."""
        choices, ranks = np.empty(len(positions), np.intp), np.empty_like(positions)
        for block, slots in slots_by_label(positions // np.uint64(BLOCK)):
            before, turns = self._block(block)
            within = np.empty(BLOCK, np.uint64)
            for _, own in slots_by_label(turns):
                within[own] = np.arange(len(own))
            wanted = positions[slots] % np.uint64(BLOCK)
            choices[slots] = turns[wanted]
            ranks[slots] = before[turns[wanted]] + within[wanted]
        return self._datasets[choices], ranks

    def turns_before(self, position: int) -> list[int]:
        """How many turns each dataset with a positive weight has before `position`."""
        block, within = divmod(position, BLOCK)
        before, turns = self._block(block)
        counts = np.bincount(turns[:within], minlength=len(before))
        return list(map(int, before + counts.astype(np.uint64)))

    def _block(self, block: int) -> tuple[Positions, NDArray[np.intp]]:
        """The turns of each dataset before a block, and the dataset of each turn in it."""
        before, after = self._apportion(block * BLOCK), self._apportion((block + 1) * BLOCK)
        turns = np.arange(len(before)).repeat([a - b for a, b in zip(after, before, strict=True)])
        order = self._key.words(counters(block * BLOCK, BLOCK)).argsort()
        return np.array(before, np.uint64), turns[order]

    def _apportion(self, turns: int) -> list[int]:
        counts = []
        for share, offset in self._shares:
            counts.append(count := turns * share + offset >> 64)
            turns -= count
        return counts
