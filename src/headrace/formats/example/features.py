"""Descriptions of the features to parse."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.errors import InvalidArgumentError
from headrace.core.spec import DType, Spec, as_dtype, conform, dtype_name
from headrace.core.stacking import as_array

# The field numbers of a Feature's three kinds of list.
BYTES, FLOAT, INT64 = 1, 2, 3
KIND_NAMES = {BYTES: "bytes", FLOAT: "float32", INT64: "int64"}
_KINDS = {"bytes": BYTES, "str": BYTES, "float32": FLOAT, "int64": INT64}


def feature_dtype(dtype: Any) -> DType:
    parsed = as_dtype(dtype)
    if dtype_name(parsed) not in _KINDS:
        raise InvalidArgumentError(
            f"A feature's dtype must be np.float32, np.int64, bytes or str, not {dtype!r}. "
            "An Example holds no others: convert after parsing."
        )
    return parsed


def kind_of(dtype: DType) -> int:
    return _KINDS[dtype_name(dtype)]


@dataclass(frozen=True, init=False, repr=False)
class FixedLenFeature:
    """A feature with the same number of values in every example.

    `dtype` is `np.float32`, `np.int64`, `bytes`, or `str` to decode UTF-8. Without a
    `default_value`, an example that lacks the feature is an error.

    >>> FixedLenFeature([28, 28], np.float32)
    FixedLenFeature([28, 28], np.float32)
    """

    shape: tuple[int, ...]
    dtype: DType
    default_value: NDArray[Any] | None = field(compare=False)
    _default_key: tuple[Any, ...] | bytes | None

    def __init__(self, shape: Iterable[int], dtype: Any, default_value: Any = None) -> None:
        spec = Spec(shape, feature_dtype(dtype))
        if None in spec.shape:
            raise InvalidArgumentError(
                f"A FixedLenFeature needs a known shape, not {spec.shape}. Use VarLenFeature."
            )
        default = None if default_value is None else _default_array(default_value, spec)
        key: Any = None
        if default is not None:
            key = tuple(default.flat) if default.dtype == object else default.tobytes()
        vars(self).update(
            shape=spec.shape, dtype=spec.dtype, default_value=default, _default_key=key
        )

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype)

    def __repr__(self) -> str:
        default = "" if self.default_value is None else f", {self.default_value.tolist()!r}"
        return f"FixedLenFeature({list(self.shape)}, {_source(self.dtype)}{default})"


@dataclass(frozen=True, init=False, repr=False)
class VarLenFeature:
    """A feature with any number of values: a 1-D array per example, and a `Ragged` per batch.

    >>> VarLenFeature(np.int64)
    VarLenFeature(np.int64)
    """

    dtype: DType

    def __init__(self, dtype: Any) -> None:
        vars(self).update(dtype=feature_dtype(dtype))

    @property
    def spec(self) -> Spec:
        return Spec((None,), self.dtype)

    def __repr__(self) -> str:
        return f"VarLenFeature({_source(self.dtype)})"


Feature = FixedLenFeature | VarLenFeature


def _source(dtype: DType) -> str:
    return dtype.__name__ if isinstance(dtype, type) else f"np.{dtype}"


def _default_array(value: Any, spec: Spec) -> NDArray[Any]:
    array = as_array(value, "default_value")
    size = math.prod(size or 0 for size in spec.shape)
    if array.size != size:
        raise InvalidArgumentError(
            f"`default_value` must have {size} values for shape {spec.shape}, not {array.size}."
        )
    if spec.dtype is bytes and array.dtype == object:
        encoded = [item.encode() if isinstance(item, str) else item for item in array.flat]
        array = as_array(encoded)
    flat = conform(Spec([size], spec.dtype), array.ravel(), "`default_value`")
    return np.array(flat).reshape(spec.shape)  # type: ignore[arg-type]
