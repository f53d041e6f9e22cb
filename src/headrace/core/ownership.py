"""Makes elements safe to change in place, copying only what something else can still reach.

A user's function may return a fresh array, or a view of a table that it captured. Reference
counts tell the two apart, so the first costs nothing and the second is copied. A count that is
too high merely causes a copy.
"""

import copy
import dataclasses
import sys
from collections import deque
from collections.abc import Iterable
from operator import attrgetter
from typing import Any

import numpy as np

from headrace.core.ragged import Ragged
from headrace.core.structure import Layout

IMMUTABLE: frozenset[Any] = frozenset(
    {bool, int, float, complex, str, bytes, type(None), *np.sctypeDict.values()} - {np.void}
)

# Counted from inside `map`, where the interpreter's own stack holds no reference.
_HELD_ONCE = next(map(sys.getrefcount, [object()]))
_SMALL_ARRAY = 16 * 1024
"""Copying an array of up to this size is quicker than finding out who else holds it."""

_base = attrgetter("base")


def is_instance_of(value: Any, module: str, name: str) -> bool:
    """`isinstance` for a class of an optional library, without importing that library."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def claim_each(values: Iterable[Any]) -> list[Any]:
    """Returns the values of a container that the caller alone holds, copied where shared."""
    counts = list(map(sys.getrefcount, values))
    return [
        value
        if type(value) in IMMUTABLE
        else _claim(value)
        if count <= _HELD_ONCE
        else clone(value)
        for value, count in zip(values, counts, strict=True)
    ]


def _claim(value: Any) -> Any:
    kind = type(value)
    if kind is np.ndarray:
        if value.nbytes <= _SMALL_ARRAY and not value.dtype.hasobject:
            return value.copy()
        return value if _owns_its_memory(value) else clone(value)
    if kind is tuple or kind is list:
        return kind(claim_each(value))
    if kind is dict:
        return dict(zip(value, claim_each(value.values()), strict=True))
    return clone(value)


def _owns_its_memory(array: np.ndarray[Any, Any]) -> bool:
    flags = array.flags
    # A strided array is copied as well, since NumPy rounds some results by memory layout.
    if not flags.writeable or not flags.c_contiguous or array.dtype.hasobject:
        return False
    return bool(flags.owndata) or (
        type(array.base) is np.ndarray
        and array.base.flags.owndata
        and array.base.nbytes <= 2 * array.nbytes  # A small view would pin a large block.
        and next(map(sys.getrefcount, map(_base, [array]))) <= _HELD_ONCE
    )


def clone(value: Any) -> Any:
    """Copies a value's arrays and containers. Other objects are shared, and keep their identity."""
    kind = type(value)
    if kind in IMMUTABLE:
        return value
    if isinstance(value, np.ndarray):
        array = np.array(value, order="C") if kind is np.memmap else value.copy()
        if array.dtype == object and not IMMUTABLE.issuperset(map(type, array.flat)):
            for index in np.ndindex(array.shape):
                array[index] = clone(array[index])
        return array
    if kind is list or kind is tuple:
        return kind(map(clone, value))
    if kind is dict:
        return dict(zip(value, map(clone, value.values()), strict=True))
    if layout := Layout.of(value):
        return layout.build(map(clone, layout.values(value)))
    return _clone_object(value)


def _clone_object(value: Any) -> Any:
    if isinstance(value, Ragged | set | bytearray | np.void):
        return value.copy()
    if isinstance(value, deque):
        return deque(map(clone, value), value.maxlen)
    if is_instance_of(value, "torch", "Tensor"):
        return value.clone()
    if is_instance_of(value, "PIL.Image", "Image") or is_instance_of(
        value, "scipy.sparse", "sparray"
    ):
        return value.copy()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        twin = copy.copy(value)
        for field in dataclasses.fields(value):
            if hasattr(value, field.name):
                object.__setattr__(twin, field.name, clone(getattr(value, field.name)))
        return twin
    return value
