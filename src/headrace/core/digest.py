"""A running checksum of elements, which tells whether a replay gave the same ones."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from isal.isal_zlib import crc32

from headrace.core.ownership import is_instance_of
from headrace.core.ragged import Ragged

_BY_REPR = frozenset({int, float, complex, bool, type(None)})


def fold(value: Any, checksum: int) -> int:
    """Extends a checksum by a value. Objects that have no known content count by type alone."""
    kind = type(value)
    if kind in _BY_REPR:
        return crc32(b"%a," % value, checksum)
    if isinstance(value, str):
        value = value.encode(errors="surrogatepass")
    if isinstance(value, bytes | bytearray):
        return crc32(value, crc32(b"%d:" % len(value), checksum))
    if isinstance(value, np.ndarray | np.generic):
        if not value.dtype.hasobject:
            return crc32(value.tobytes(), crc32(b"%a" % (value.shape,), checksum))
        value = np.asarray(value).ravel().tolist()
    elif isinstance(value, Mapping):
        # Summed, since the order of keys may come from a set, and so differ between processes.
        total = sum(fold(item, fold(key, checksum)) for key, item in value.items())
        return crc32(b"%d" % total, checksum)
    elif isinstance(value, set | frozenset):
        return fold(dict.fromkeys(value), checksum)
    elif isinstance(value, Ragged):
        value = value.values, value.row_splits
    elif is_instance_of(value, "torch", "Tensor"):
        value = value.detach().cpu()
        return fold((value.double() if value.is_floating_point() else value).numpy(), checksum)
    elif is_instance_of(value, "PIL.Image", "Image"):
        return fold(value.tobytes(), checksum)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    if not isinstance(value, list | tuple):
        return crc32(kind.__qualname__.encode(), checksum)
    for item in value:
        checksum = fold(item, checksum)
    return crc32(b"]", checksum)
