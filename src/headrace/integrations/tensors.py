"""Turns the arrays of an element into PyTorch tensors that share their memory."""

from typing import Any

import numpy as np

from headrace.core.ownership import is_instance_of
from headrace.core.ragged import Ragged
from headrace.core.structure import is_container, map_leaves

_PLAIN = frozenset({bool, int, float, str, bytes, list})


def to_tensors(torch: Any, value: Any) -> Any:
    """Whatever a tensor cannot hold exactly stays as it is: text, dates, masked arrays."""
    kind: type = type(value)
    if kind is np.ndarray:
        return _dense(torch, value)
    if kind is tuple:
        return tuple([to_tensors(torch, item) for item in value])
    if kind is dict:
        return {key: to_tensors(torch, item) for key, item in value.items()}
    if kind in _PLAIN or kind is torch.Tensor:
        return value
    if is_container(kind):
        return map_leaves(lambda leaf: to_tensors(torch, leaf), value)
    if isinstance(value, np.generic):
        tensor = _dense(torch, np.array(value))
        return value if type(tensor) is np.ndarray else tensor
    if kind is Ragged and torch.is_tensor(values := to_tensors(torch, value.values)):
        if not values.is_nested:
            return torch.nested.nested_tensor_from_jagged(values, _dense(torch, value.row_splits))
    elif is_instance_of(value, "scipy.sparse", "coo_array") and torch.is_tensor(
        values := _dense(torch, value.data)
    ):
        indices = np.array(value.coords, np.int64)
        return torch.sparse_coo_tensor(indices, values, value.shape, check_invariants=False)
    return value


def _dense(torch: Any, array: np.ndarray[Any, Any]) -> Any:
    dtype = array.dtype
    if dtype.kind in "biufc" and array.flags.behaved:
        try:
            return torch.from_numpy(array)
        except (TypeError, ValueError):  # A negative stride, foreign byte order or a rare dtype.
            pass
    if dtype.type.__module__ == "ml_dtypes":
        if not (dtype.name.startswith(("bfloat", "float8")) and hasattr(torch, dtype.name)):
            return array
        return _dense(torch, array.view(f"i{dtype.itemsize}")).view(getattr(torch, dtype.name))
    if dtype.kind not in "biufc" or dtype.char in "gG":  # Long doubles would lose digits.
        return array
    plain = np.dtype(f"{dtype.kind}{dtype.itemsize}")
    return torch.from_numpy(np.array(array, plain, order="C").view(plain))
