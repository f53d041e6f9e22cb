"""`unique`: drops each element that equals an earlier one."""

import hashlib
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from headrace.core.errors import InvalidArgumentError
from headrace.core.node import Unary, frozen
from headrace.core.ragged import Ragged
from headrace.core.stacking import as_array
from headrace.core.stage import Context
from headrace.ops.sieve import SieveCursor

_DIGEST_BYTES = 32


@frozen
class Unique(Unary):
    kind = "unique"

    @property
    def silent(self) -> bool:
        """Running ahead could search an endless input for a new value that never comes."""
        return False

    def open(self, context: Context) -> "_UniqueCursor":
        return _UniqueCursor(self, context)


class _UniqueCursor(SieveCursor[Unique]):
    saved = ("input", "_seen")
    calls_user = False

    def __init__(self, node: Unique, context: Context) -> None:
        super().__init__(node, context)
        self._seen: set[Hashable] = set()

    def keeps(self, element: Any, position: int) -> bool:
        identity = _identity(element)
        if identity in self._seen:
            return False
        self._seen.add(identity)
        return True


def _identity(value: Any) -> Hashable:
    """A small value that is equal for equal elements. Every tuple in it starts with a tag."""
    if isinstance(value, np.number | np.bool_) and not isinstance(value, np.timedelta64):
        value = value.item()
    if isinstance(value, int):
        return value
    if isinstance(value, float):
        return value if value == value else ("nan",)
    if isinstance(value, str):
        short = len(value) <= _DIGEST_BYTES
        return value if short else ("text", _digest(value.encode(errors="surrogatepass")))
    if isinstance(value, bytes | bytearray):
        return bytes(value) if len(value) <= _DIGEST_BYTES else ("bytes", _digest(value))
    if isinstance(value, tuple | list):
        return "sequence", *map(_identity, value)
    if isinstance(value, Mapping):
        return "mapping", frozenset(zip(value, map(_identity, value.values()), strict=True))
    if isinstance(value, Ragged):
        return "ragged", _identity(value.values), _identity(value.row_splits)
    if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        return _array_identity(as_array(value))
    if isinstance(value, set):
        return frozenset(value)
    if not isinstance(value, Hashable):
        raise InvalidArgumentError(
            f"`unique` cannot compare a {type(value).__name__}, which is not hashable."
        )
    return value


def _array_identity(array: np.ndarray[Any, Any]) -> Hashable:
    if array.dtype.hasobject or isinstance(array, np.ma.MaskedArray):
        return "objects", array.shape, _identity(array.ravel().tolist())
    if not array.ndim and array.dtype.kind in "biufc":
        return _identity(array[()])
    return "array", array.dtype.str, array.shape, _digest(array.tobytes())


def _digest(data: bytes | bytearray) -> bytes:
    return hashlib.sha256(data).digest()
