"""Checks for the values on which NumPy treats an array unlike its elements one by one.

Each raises `Declined`, which sends that one chunk down the per-element path.
"""

from collections.abc import Callable
from functools import cache
from itertools import product, starmap
from typing import Any

import numpy as np

from headrace.optimize.vectorize.program import Declined


def _extremes(values: Any) -> tuple[Any, ...]:
    """The least and the greatest value as Python numbers, or NaN if there is one."""
    if type(values) is np.ndarray:
        # These take a fraction of the time that `min` and `max` need to get started.
        return values.item(values.argmin()), values.item(values.argmax())
    return (values.item() if isinstance(values, np.generic) else values,)


def _has_nan(values: Any) -> bool:
    return bool(np.isnan(values).any() if type(values) is np.ndarray else values != values)


def no_overflow(operation: Callable[..., int], least: int, greatest: int, *operands: Any) -> None:
    """Integer scalars warn when they overflow, where arrays wrap in silence."""
    for corner in starmap(operation, product(*map(_extremes, operands))):
        if not least <= corner <= greatest:
            raise Declined("may overflow an integer")


def in_range(least: int, greatest: int, values: Any) -> None:
    """What a float becomes as an integer that cannot hold it depends on the instruction used."""
    if not all(least - 1 < extreme < greatest + 1 for extreme in _extremes(values)):
        raise Declined("uses an integer type with a value that it cannot hold")


def no_two_nans(*operands: Any) -> None:
    """Which of two NaNs survives depends on the order in which a loop takes its operands."""
    if all(map(_has_nan, operands)):
        raise Declined("may combine two NaNs")


def no_ties(dtype: np.dtype[Any], *operands: Any) -> None:
    """Which of 0.0 and -0.0 is the greater, and which NaN is, differs between loops."""
    for operand in operands:
        values = np.asarray(operand, dtype)
        least_bits = _extremes(values.view(f"i{dtype.itemsize}"))[0]
        if least_bits == -(1 << 8 * dtype.itemsize - 1) or _has_nan(values):
            raise Declined("takes a minimum or maximum over NaN or -0.0")


@cache
def rounds_alike(
    function: Callable[..., Any], batched: Callable[..., Any], dtype: np.dtype[Any], scalar: bool
) -> bool:
    """Whether this build of NumPy runs one routine on contiguous data of every length.

    A vector routine and the C library's disagree in the last bit of many results, so a few
    hundred tell them apart.
    """
    values = np.linspace(0.01, 0.99, 768, dtype=dtype)
    constants = [1.7] * (getattr(function, "nin", 2) - 1)
    with np.errstate(all="ignore"):
        singly = [function(x, *constants) for x in (values if scalar else values.reshape(-1, 3))]
        return bool(np.array(singly).tobytes() == batched(values, *constants).tobytes())
