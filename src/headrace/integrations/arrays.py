"""Finds the arrays of an element, and keeps a framework from changing their values in silence."""

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core.components import map_components
from headrace.core.errors import InvalidArgumentError
from headrace.core.ownership import is_instance_of
from headrace.core.stacking import as_array

_HALVES: dict[np.dtype[Any], np.dtype[Any]] = {
    np.dtype(wide): np.dtype(narrow)
    for wide, narrow in [("i8", "i4"), ("u8", "u4"), ("f8", "f4"), ("c16", "c8")]
}


def map_arrays(function: Callable[[Any, str], Any], value: Any, path: str = "element") -> Any:
    """Applies `function(leaf, path)`, inside lists too, since a `collate_fn` often gives those."""

    def visit(leaf: Any, path: str) -> Any:
        if type(leaf) is not list:
            return function(leaf, path)
        return [map_arrays(function, item, f"{path}[{index}]") for index, item in enumerate(leaf)]

    return map_components(visit, value, {}, path)


def is_numeric(dtype: np.dtype[Any]) -> bool:
    """Whether frameworks have this dtype. They have those of `ml_dtypes`, but no long double."""
    return dtype.isbuiltin == 2 or (dtype.kind in "biufc" and dtype.char not in "gG")


def numbers_of(leaf: Any) -> Any:
    """The leaf as a plain array of numbers, or None if that would lose something."""
    if is_instance_of(leaf, "torch", "Tensor") and leaf.is_cpu:
        return as_array(leaf)
    if type(leaf) is np.ndarray or isinstance(leaf, np.generic):
        return np.asarray(leaf, leaf.dtype.type) if is_numeric(leaf.dtype) else None
    return None


def in_32_bits(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return _HALVES.get(dtype, dtype)


def narrowed(array: Any, path: str, remedy: str) -> Any:
    """The array in 32 bits. Floats are rounded, and any other change of a value is refused."""
    dtype = in_32_bits(array.dtype)
    if dtype == array.dtype:
        return array
    with np.errstate(over="ignore"):
        cast = array.astype(dtype)
    changed = cast != array if dtype.kind in "iu" else np.isinf(cast) & ~np.isinf(array)
    if changed.any():
        raise InvalidArgumentError(
            f"{path} holds {array[changed].flat[0]}, which does not fit in {dtype}. "
            f"Bring it into range with `map`, or keep 64 bits with `{remedy}`."
        )
    return cast


def unmasked(leaf: Any, path: str, framework: str) -> Any:
    """For a framework that would drop a mask, and so take what is under it for data."""
    if np.ma.is_masked(leaf):
        raise InvalidArgumentError(
            f"{path} has missing values, which {framework} cannot hold. Fill them with `map`."
        )
    return leaf.data if np.ma.isMaskedArray(leaf) else leaf
