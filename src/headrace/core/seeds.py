"""Seeds, epochs, and random bits that are the same on every machine and in every release."""

import hashlib
import os
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

_GOLDEN = 0x9E3779B97F4A7C15
_WORD = 2**64 - 1

Words = TypeVar("Words", int, NDArray[np.uint64])
"""An array, or a single int, which is spared NumPy's cost for each call."""

_counting = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_counting.acquire,
        after_in_parent=_counting.release,
        after_in_child=_counting.release,
    )


class Draw(NamedTuple):
    """What one iteration fixes for one random stage."""

    seed: int
    iteration: int


class Randomness:
    """The one mutable part of a plan: a random stage's seed, and its count of iterations."""

    def __init__(self, seed: int | None) -> None:
        self.given_seed = seed
        self.seed = int.from_bytes(os.urandom(8)) if seed is None else seed
        self.iterations = 0

    def draw(self, epoch: int | None) -> Draw:
        """Starts the next iteration, or pins `epoch` without counting."""
        if epoch is None:
            with _counting:
                epoch = self.iterations
                self.iterations += 1
        return Draw(self.seed, epoch)

    def resume(self, draw: Draw) -> None:
        """Goes on as the process that saved `draw` would have."""
        self.seed = draw.seed
        self.iterations = draw.iteration + 1


def _wrapped(words: Words) -> Words:
    """Arrays wrap around by themselves."""
    return words & _WORD if isinstance(words, int) else words


def _mix(words: Words) -> Words:
    """SplitMix64's finalizer, in place: a bijection in which every bit affects every other."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        words ^= words >> shift
        words *= factor
        words = _wrapped(words)
    words ^= words >> 31
    return words


class Key(NamedTuple):
    """Names one stream of random words, any of which can be computed from its counter alone."""

    low: int
    high: int

    @staticmethod
    def of(*parts: int | str | tuple[int, ...]) -> "Key":
        """Different parts give independent streams. They must be plain Python values."""
        digest = hashlib.blake2b(repr(parts).encode(), digest_size=16).digest()
        return Key(int.from_bytes(digest[:8]), int.from_bytes(digest[8:]))

    def child(self, *parts: int | str | tuple[int, ...]) -> "Key":
        return Key.of(self.low, self.high, *parts)

    def words(self, counters: Words) -> Words:
        mixed = _mix(_wrapped(counters * _GOLDEN + self.low))
        mixed ^= self.high
        return _mix(mixed)

    def generators(self, counters: NDArray[np.uint64]) -> Iterator["np.random.Generator"]:
        """One independent NumPy generator for each counter."""
        from headrace.core.generators import keyed_generator

        lanes = self.words(np.arange(4, dtype=np.uint64))
        states: Any = _mix(self.words(counters)[:, None] ^ lanes)
        return map(keyed_generator, states)


def counters(start: int, count: int) -> NDArray[np.uint64]:
    """`count` consecutive positions, exact up to 2**64 - 1."""
    numbers = np.arange(count, dtype=np.uint64)
    return numbers + np.uint64(start) if start else numbers
