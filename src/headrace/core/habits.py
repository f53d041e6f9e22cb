"""Finds out whether a function's results must be claimed as they are returned.

Usually that waits until they are handed out, and never happens if they are only stacked. But a
result may have a file still to read, or lie in a buffer that the next call fills again.
"""

from collections import UserDict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from headrace.core.ownership import IMMUTABLE, claim_each, clone, is_instance_of, shared_parts


class Habits:
    """They are judged by the first two results."""

    __slots__ = ("_first", "_known", "harmless")

    def __init__(self) -> None:
        self.harmless = self._known = False
        self._first: list[Any] = []

    def guarded(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The function, claiming each result unless that is known to be needless."""
        return function if self.harmless else partial(self._call, function)

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        results = [function(*arguments)]
        if not self._known:
            self._learn(results)
        return (results if self.harmless else claim_each(results))[0]

    def _learn(self, results: list[Any]) -> None:
        first, lazy = self._first, _is_lazy(results)
        if first or lazy:
            self.harmless = not (lazy or _overlap(first, results))
            self._known, self._first = True, []
        else:
            self._first = shared_parts(results)  # Kept, so that nothing new takes an address.


def _is_lazy(value: Any) -> bool:
    """As after `PIL.Image.open`, or `np.load` of an .npz."""
    if isinstance(value, dict | UserDict):
        return any(map(_is_lazy, value.values()))
    if isinstance(value, tuple | list):
        return not IMMUTABLE.issuperset(map(type, value)) and any(map(_is_lazy, value))
    return isinstance(value, Mapping) or is_instance_of(value, "PIL.ImageFile", "ImageFile")


def _overlap(one: Any, other: Any) -> bool:
    """Whether some part of the two is the same object, or starts in the same memory."""
    if type(one) in IMMUTABLE or type(one) is not type(other):
        return False
    if isinstance(one, np.ndarray):
        return bool(one.size and one.ctypes.data == other.ctypes.data)
    if is_instance_of(one, "torch", "Tensor") and str(one.layout) == "torch.strided":
        return bool(one.data_ptr() and one.data_ptr() == other.data_ptr())
    if one is other and not isinstance(one, tuple):
        return clone(one) is not one  # An object that is never copied gains nothing by a claim.
    if isinstance(one, dict | UserDict):
        return any(map(_overlap, one.values(), other.values()))
    return isinstance(one, tuple | list) and any(map(_overlap, one, other))
