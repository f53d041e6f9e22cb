"""Makes elements safe to change in place, copying only what something else can still reach.

A user's function may return a fresh array, or a view of a table that it captured. Reference
counts tell the two apart, so the first costs nothing and the second is copied. A count that is
too high merely causes a copy.
"""

import copy
import dataclasses
import sys
from collections import deque
from collections.abc import Sequence
from mmap import mmap
from operator import attrgetter
from sys import getrefcount
from typing import Any

import numpy as np

from headrace.core.ragged import Ragged
from headrace.core.structure import Layout

IMMUTABLE: frozenset[Any] = frozenset(
    {bool, int, float, complex, str, bytes, type(None), *np.sctypeDict.values()} - {np.void}
)

# Counted from inside `map`, where the interpreter's own stack holds no reference.
_HELD_ONCE = next(map(getrefcount, [object()]))
_SMALL_ARRAY = 16 * 1024
"""Copying an array of up to this size is quicker than finding out who else holds it."""

_LARGE_FILE = 64 * 1024 * 1024

_HAVE_COPY = (
    ("PIL.Image", "Image"),
    ("pandas", "DataFrame"),
    ("pandas", "Series"),
    ("scipy.sparse", "sparray"),
    ("scipy.sparse", "spmatrix"),
)

_all_immutable = IMMUTABLE.issuperset
_base = attrgetter("base")


def is_instance_of(value: Any, module: str, name: str) -> bool:
    """`isinstance` for a class of an optional library, without importing that library."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _class(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), name, None)


def claim_each(values: Sequence[Any]) -> list[Any]:
    """Returns the values of a sequence that the caller alone holds, copied where shared."""
    return list(map(_claim, map(getrefcount, values), values))


def _claim(references: int, value: Any) -> Any:
    kind = type(value)
    if kind in IMMUTABLE:
        return value
    if references > _HELD_ONCE:
        return clone(value)
    if kind is dict:
        for key in value:
            if type(value[key]) not in IMMUTABLE:  # A variable for it would be one more reference.
                value[key] = _claim(getrefcount(value[key]), value[key])
        return value
    if kind is np.ndarray:
        if value.nbytes <= _SMALL_ARRAY and not value.dtype.hasobject:
            return value.copy()
        return value if _owns_its_memory(value) else clone(value)
    if kind is tuple or kind is list:
        return value if _all_immutable(map(type, value)) else kind(claim_each(value))
    if kind is _class("torch", "Tensor"):
        return value if _owns_its_storage(value) else value.clone()
    if kind is _class("PIL.Image", "Image"):
        shared = value.readonly or getrefcount(value.im) > _HELD_ONCE
        return value.copy() if shared else value
    if is_instance_of(value, "PIL.ImageFile", "ImageFile"):
        value.load()  # This closes its file. A copy would lose its format.
        return value
    return clone(value)


def shared_parts(values: Sequence[Any]) -> list[Any]:
    """As `claim_each` sees them, with None for each part that it would leave uncopied."""
    return list(map(_shared_part, map(getrefcount, values), values))


def _shared_part(references: int, value: Any) -> Any:
    kind = type(value)
    if references <= _HELD_ONCE:
        if kind is dict:
            return {key: _shared_part(getrefcount(value[key]), value[key]) for key in value}
        if kind is tuple or kind is list:
            return None if _all_immutable(map(type, value)) else kind(shared_parts(value))
        if kind is _class("PIL.Image", "Image") or (kind is np.ndarray and _owns_its_memory(value)):
            return None
        if kind is _class("torch", "Tensor") and _owns_its_storage(value):
            return None
    return value


def _maps_a_large_file(array: Any) -> bool:
    """Whoever maps all of one to read it means to pick from it later, and cannot change it."""
    return array.mode == "r" and isinstance(array.base, mmap) and bool(array.nbytes > _LARGE_FILE)


def _owns_its_memory(array: np.ndarray[Any, Any]) -> bool:
    flags = array.flags
    # A strided array is copied as well, since NumPy rounds some results by memory layout.
    if not flags.writeable or not flags.c_contiguous or array.dtype.hasobject:
        return False
    return bool(flags.owndata) or (
        type(array.base) is np.ndarray
        and array.base.flags.owndata
        and array.base.nbytes <= 2 * array.nbytes  # A small view would pin a large block.
        and next(map(getrefcount, map(_base, [array]))) <= _HELD_ONCE
    )


def _owns_its_storage(tensor: Any) -> bool:
    torch = sys.modules["torch"]
    if tensor.layout is not torch.strided or tensor.is_nested:
        return False
    storage = tensor.untyped_storage()
    return bool(
        storage.resizable()  # It is not if NumPy or a file has a part in it.
        # Each view and alias is a user, besides this tensor and `storage`.
        and torch._C._storage_Use_Count(storage._cdata) == 2
        and tensor._use_count() == 1
        and not storage.is_shared()
        and storage.nbytes() == tensor.nbytes
        and tensor.is_contiguous()
    )


def clone(value: Any) -> Any:
    """Copies a value's arrays and containers. Other objects are shared, and keep their identity."""
    kind = type(value)
    if kind in IMMUTABLE:
        return value
    if kind is dict:
        twin = value.copy()
        for key, item in value.items():
            if type(item) not in IMMUTABLE:
                twin[key] = clone(item)
        return twin
    if kind is list or kind is tuple:
        for item in value:
            if type(item) not in IMMUTABLE:
                return kind(map(clone, value))
        return value[:]
    if kind is np.memmap and _maps_a_large_file(value):
        return value
    if isinstance(value, np.ndarray):
        array = np.array(value, order="C") if kind is np.memmap else value.copy()
        if array.dtype.kind == "O" and not _all_immutable(map(type, array.flat)):
            for index in np.ndindex(array.shape):
                array[index] = clone(array[index])
        return array
    if kind is _class("torch", "Tensor"):
        return value.clone()
    if layout := Layout.of(value):
        twin = layout.build(map(clone, layout.values(value)))
        if type(twin) is kind:
            _carry_attributes(value, twin, layout)
        return twin
    return _clone_object(value)


def _carry_attributes(container: Any, twin: Any, layout: Layout) -> None:
    """Those beside the items, such as the offsets that a tokenizer's output keeps."""
    for name, attribute in getattr(container, "__dict__", {}).items():
        # Whatever the constructor has filled in may be where the twin keeps its items.
        if name not in layout.keys and vars(twin).get(name) is None:
            vars(twin)[name] = attribute


def _clone_object(value: Any) -> Any:
    if isinstance(value, (Ragged, set, bytearray, np.void)):
        return value.copy()
    if isinstance(value, deque):
        return deque(map(clone, value), value.maxlen)
    if is_instance_of(value, "torch", "Tensor"):
        return value.clone()
    if any(is_instance_of(value, module, name) for module, name in _HAVE_COPY):
        return value.copy()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        twin = copy.copy(value)
        for field in dataclasses.fields(value):
            if hasattr(value, field.name):
                object.__setattr__(twin, field.name, clone(getattr(value, field.name)))
        return twin
    return value
