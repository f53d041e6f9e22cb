"""Checks that make a wrong argument fail when the pipeline is built."""

import operator
from collections.abc import Callable, Collection
from typing import Any, Final, TypeVar

import numpy as np

from headrace.core.errors import InvalidArgumentError

AUTOTUNE: Final = -1
"""Lets Headrace choose a degree of parallelism or a buffer size."""

_T = TypeVar("_T")


def integer(name: str, value: Any, minimum: int | None = None, maximum: int | None = None) -> int:
    """Returns `value` as a Python int. Floats and booleans are refused rather than rounded."""
    try:
        number = operator.index(value)
    except TypeError:
        number = None
    if number is None or isinstance(value, bool):
        raise InvalidArgumentError(f"`{name}` must be an integer, not {value!r}.")
    if minimum is not None and number < minimum:
        raise InvalidArgumentError(f"`{name}` must be at least {minimum}, not {number}.")
    if maximum is not None and number > maximum:
        raise InvalidArgumentError(f"`{name}` must be at most {maximum}, not {number}.")
    return number


def tunable(name: str, value: Any, minimum: int = 1) -> int:
    """Returns an integer of at least `minimum`, or `AUTOTUNE`."""
    number = integer(name, value)
    if number != AUTOTUNE and number < minimum:
        raise InvalidArgumentError(
            f"`{name}` must be at least {minimum}, or hr.AUTOTUNE, not {number}."
        )
    return number


def parallelism(value: Any, name: str = "num_parallel_calls") -> int | None:
    """Returns a number of workers, `AUTOTUNE`, or None for a serial stage."""
    return None if value is None else tunable(name, value)


def seed(value: Any) -> int | None:
    return None if value is None else integer("seed", value)


def flag(name: str, value: Any, default: bool | None = None) -> bool:
    """Returns a boolean. None stands for `default`, where there is one."""
    if value is None and default is not None:
        return default
    if not isinstance(value, bool | np.bool_):
        raise InvalidArgumentError(f"`{name}` must be True or False, not {value!r}.")
    return bool(value)


def function(name: str, value: Any) -> Callable[..., Any]:
    if not callable(value):
        raise InvalidArgumentError(f"`{name}` must be callable, not {type(value).__name__}.")
    return value  # type: ignore[no-any-return]


def choice(name: str, value: _T, choices: Collection[_T]) -> _T:
    if value not in tuple(choices):
        listed = ", ".join(map(repr, choices))
        raise InvalidArgumentError(f"`{name}` must be one of {listed}, not {value!r}.")
    return value
