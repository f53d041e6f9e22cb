"""Turns random words into choices, with arithmetic that gives the same bits on every machine."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.errors import InvalidArgumentError
from headrace.core.seeds import Key, Words, counters
from headrace.core.stage import Positions

Floats = NDArray[np.float64]

_LOG_2 = 0.6931471805599453


def checked_weights(name: str, value: Any, count: int | None) -> Floats:
    """Returns a copy of `count` weights, or of any number for None, of which one is positive."""
    try:
        given = np.asarray(value)
    except ValueError:
        given = np.empty((), object)
    if given.ndim != 1 or given.dtype.kind not in "biuf":
        raise InvalidArgumentError(f"`{name}` must be a list of numbers, not {value!r:.80}.")
    if count is not None and len(given) != count:
        raise InvalidArgumentError(f"`{name}` must have {count} entries, not {len(given)}.")
    weights = given.astype(np.float64)
    if len(bad := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        raise InvalidArgumentError(
            f"`{name}` must be finite and not negative, but entry {bad[0]} is {given[bad[0]]}."
        )
    if not weights.any():
        raise InvalidArgumentError(f"`{name}` must have an entry above 0.")
    return weights


def running_totals(weights: Floats) -> Floats:
    """The cumulative weights, scaled so that they cannot overflow."""
    return np.cumsum(weights / weights.max())


def fractions(key: Key, positions: Words) -> Any:
    """Uniform numbers, strictly between 0 and 1."""
    return ((key.words(positions) >> 12) + 0.5) * 2.0**-52


def weighted(totals: Floats, uniform: Any) -> Any:
    """The index that each of some `fractions` chooses, given the weights' `running_totals`."""
    return totals.searchsorted(uniform * totals[-1])


def below(key: Key, size: int, positions: Words) -> Words:
    """Uniform integers below `size`."""
    words = key.words(positions)
    # The lowest words would give some remainders one chance too many, so they are drawn again.
    unfair: Any = words < 2**64 % size
    if isinstance(words, int):
        return below(key.child("again"), size, positions) if unfair else words % size
    words %= size
    if unfair.any():
        words[unfair] = below(key.child("again"), size, positions[unfair])
    return words


def weighted_order(key: Key, weights: Floats) -> Positions:
    """The indices of the positive weights, as if drawn one by one without replacement.

    Each runs a race in an exponentially distributed time, at the speed of its weight.
    """
    runners = np.flatnonzero(weights)
    times = -_log(fractions(key, counters(0, len(runners))))
    return runners[(_log(times) - _log(weights[runners])).argsort(kind="stable")].astype(np.uint64)


def _log(values: Floats) -> Floats:
    """The last bit of `np.log` depends on the processor, and could swap two close runners."""
    mantissas, exponents = np.frexp(values)
    ratios = (mantissas - 1) / (mantissas + 1)
    squares, series = ratios * ratios, np.zeros_like(ratios)
    for odd in range(31, 0, -2):
        series = series * squares + 1 / odd
    logs: Floats = 2 * ratios * series + exponents * _LOG_2
    return logs
