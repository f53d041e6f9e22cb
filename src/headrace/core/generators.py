"""Makes a NumPy generator from a ready state, several times faster than from a seed.

This is apart from `seeds` because importing `numpy.random` would slow every program's start.
"""

from typing import Any, Self, cast

import numpy as np
from numpy.random import PCG64, Generator, SeedSequence
from numpy.random.bit_generator import ISpawnableSeedSequence
from numpy.typing import NDArray


class _ReadyState(ISpawnableSeedSequence):
    """Four words that are already well mixed, so PCG64 can take them as they are."""

    _full: SeedSequence | None = None

    def __init__(self, words: NDArray[np.uint64]) -> None:
        self._words = words

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> NDArray[Any]:
        if n_words == 4 and dtype is np.uint64:
            return self._words
        return SeedSequence(self._words).generate_state(n_words, dtype)

    def spawn(self, n_children: int) -> list[Self]:
        self._full = self._full or SeedSequence(self._words)
        return cast(list[Self], self._full.spawn(n_children))


def keyed_generator(words: NDArray[np.uint64]) -> Generator:
    return Generator(PCG64(cast(SeedSequence, _ReadyState(words))))
