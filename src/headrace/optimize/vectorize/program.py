"""What a proof leaves behind: steps that compute a chunk, and guards that say when they apply."""

from bisect import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from headrace.core.chunks import Chunk

FUNCTION, LENGTH, FIRST_LEAF = range(3)
"""The slots that hold the user's function, the chunk's length and the first of its leaves."""

raising = np.errstate(divide="raise", over="raise", invalid="raise")
"""A decorator. A warning belongs to one element, so it has to come from a call of its own."""

_INTEGER_LIMITS = sorted(
    {limit for bits in (8, 16, 32, 64) for limit in (0, -(2**bits) // 2, 2**bits // 2, 2**bits)}
)


class Declined(Exception):
    """Says why a function must run per element, in words that follow "the function"."""


def reason_for(error: Exception) -> str:
    return str(error) if isinstance(error, Declined) else f"may raise {error!r}"


def signature(value: Any) -> Any:
    """All that a proof may assume of a captured value without pinning it."""
    kind = type(value)
    if kind is int:  # NumPy treats a Python int by the dtypes that it fits in.
        return kind, bisect(_INTEGER_LIMITS, value)
    if kind is np.ndarray:
        return kind, value.dtype, value.shape, value.strides
    if kind is tuple or kind is list:
        return kind, len(value)
    return value if kind is bool else kind


class Step(NamedTuple):
    target: int
    function: Callable[..., Any]
    sources: tuple[int, ...]


@dataclass(slots=True)
class Program:
    """It holds no captured value, so it serves every function that passes its guards."""

    slots: list[Any]
    """The constants, with None in the slots that a run fills."""

    guards: list[tuple[Step, Any]] = field(default_factory=list)
    """Steps that read or compute what all elements share, each with the signature it must have."""

    steps: list[Step] = field(default_factory=list)
    result: int = 0
    element_bytes: int = 1
    """The size of one element's largest value."""

    captures: bool = False
    """Whether the function reads anything but its element, its constants and known functions."""

    refusal: str | None = None
    """Why the proof failed. The guards then say for which functions that is so."""

    def bind(self, function: Callable[..., Any]) -> list[Any] | None:
        """The slots with what `function` captures right now, or None if a guard fails."""
        slots = self.slots.copy()
        slots[FUNCTION] = function
        read = slots.__getitem__
        for (target, step, sources), expected in self.guards:
            try:
                slots[target] = step(*map(read, sources))
            except Exception as error:
                if type(error) is not expected:
                    return None
            else:
                if signature(slots[target]) != expected:
                    return None
        return slots

    def run(self, slots: list[Any], leaves: Sequence[Chunk], length: int) -> Chunk:
        slots[LENGTH : FIRST_LEAF + len(leaves)] = length, *leaves
        read = slots.__getitem__
        for target, step, sources in self.steps:
            slots[target] = step(*map(read, sources))
        results: Chunk = slots[self.result]
        return results
