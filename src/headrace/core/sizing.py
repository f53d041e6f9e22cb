"""How many bytes of data an element holds."""

import dataclasses
from typing import Any

import numpy as np

from headrace.core.ownership import is_instance_of
from headrace.core.ragged import Ragged
from headrace.core.structure import Layout

_PYTHON_SCALARS = {bool: 1, int: 8, float: 8, complex: 16, type(None): 0}


def nbytes(value: Any) -> int:
    """Counts payload, not Python's overhead: 8 for an int, and text as UTF-8."""
    kind = type(value)
    if (size := _PYTHON_SCALARS.get(kind)) is not None:
        return size
    if kind is dict:
        return sum(map(nbytes, value.values()))
    if isinstance(value, (np.ndarray, np.generic)):
        if value.dtype.kind != "O":
            return value.nbytes
        items = np.asarray(value).ravel().tolist()
        kinds = set(map(type, items))
        if kinds == {str}:
            return nbytes("".join(items))
        return sum(map(len if kinds == {bytes} else nbytes, items))
    if kind.__name__ == "Tensor":
        return _object_bytes(value)
    if isinstance(value, (bytes, bytearray)):
        return len(value)
    if isinstance(value, str):
        return len(value) if value.isascii() else len(value.encode(errors="replace"))
    if isinstance(value, Ragged):
        return nbytes(value.values)
    if isinstance(value, (list, tuple)):
        return sum(map(nbytes, value))
    if layout := Layout.of(value):
        return sum(map(nbytes, layout.values(value)))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return sum(nbytes(getattr(value, field.name, None)) for field in dataclasses.fields(value))
    return _object_bytes(value)


def _object_bytes(value: Any) -> int:
    try:
        if is_instance_of(value, "torch", "Tensor") and value.is_sparse:  # Its `nbytes` raises.
            return nbytes(value._values())
        if isinstance(size := getattr(value, "nbytes", None), int):
            return size
        if is_instance_of(value, "PIL.Image", "Image"):
            return int(value.width * value.height * len(value.getbands()))
        if is_instance_of(value, "pandas", "DataFrame"):
            return int(value.memory_usage(index=False).sum())
        attributes = getattr(value, "__dict__", {}).values()
        return sum(item.nbytes for item in attributes if hasattr(type(item), "nbytes"))
    except Exception:  # Such as a closed file's. That is for the user's code to meet.
        return 0
