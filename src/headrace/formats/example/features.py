"""Descriptions of the features to parse."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from headrace.core import arguments
from headrace.core.errors import InvalidArgumentError
from headrace.core.extras import require
from headrace.core.ownership import IMMUTABLE
from headrace.core.spec import DType, Spec, as_dtype, conform
from headrace.core.stacking import as_array

# The field numbers of a Feature's three kinds of list.
BYTES, FLOAT, INT64 = 1, 2, 3
KIND_NAMES = {BYTES: "bytes", FLOAT: "float32", INT64: "int64"}
DTYPES = {BYTES: bytes, FLOAT: np.float32, INT64: np.int64}
_KINDS: dict[DType, int] = {bytes: BYTES, str: BYTES, np.dtype("f4"): FLOAT, np.dtype("i8"): INT64}


def feature_dtype(dtype: Any) -> DType:
    parsed = as_dtype(dtype)
    if parsed not in _KINDS:
        raise InvalidArgumentError(
            f"A feature's dtype must be np.float32, np.int64, bytes or str, not {dtype!r}. "
            "An Example holds no others: convert after parsing."
        )
    return parsed


def kind_of(dtype: DType) -> int:
    return _KINDS[dtype]


class _Feature:
    """A constant that is shown, and compared, as the call that makes it."""

    dtype: DType
    _sizes: tuple[int | None, ...]
    _arguments: tuple[Any, ...]

    def _define(self, sizes: tuple[int | None, ...], **arguments: Any) -> None:
        """`sizes` is the shape of one example's value, and `arguments` are in the call's order."""
        # As text, a default of NaN equals itself, and -0.0 is not 0.0.
        shown = arguments.copy()
        if (default := shown.pop("default_value", None)) is not None:
            shown["default_value"] = _Text(repr(np.asarray(default, object).tolist()))
        vars(self).update(arguments, _sizes=sizes, _arguments=tuple(shown.values()))

    @property
    def spec(self) -> Spec:
        return Spec(self._sizes, self.dtype)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A {type(self).__name__} cannot be changed.")

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and other._arguments == self._arguments

    def __hash__(self) -> int:
        return hash(self._arguments)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(_source, self._arguments))})"


class _Text(str):
    """Source code."""


class FixedLenFeature(_Feature):
    """A feature with the same number of values in every example.

    `dtype` is `np.float32`, `np.int64`, `bytes`, or `str` to decode UTF-8. Without a
    `default_value`, an example that lacks the feature is an error.

    >>> FixedLenFeature([28, 28], np.float32)
    FixedLenFeature([28, 28], np.float32)
    """

    shape: tuple[int, ...]
    default_value: NDArray[Any] | None

    def __init__(self, shape: Iterable[int], dtype: Any, default_value: Any = None) -> None:
        shape, dtype = _known_shape(shape), feature_dtype(dtype)
        default = _default(default_value, shape, dtype)
        self._define(shape, shape=shape, dtype=dtype, default_value=default)


class VarLenFeature(_Feature):
    """A feature with any number of values: a 1-D array per example, and a `Ragged` per batch.

    >>> VarLenFeature(np.int64)
    VarLenFeature(np.int64)
    """

    def __init__(self, dtype: Any) -> None:
        self._define((None,), dtype=feature_dtype(dtype))


class FixedLenSequenceFeature(_Feature):
    """A feature with any number of steps, each of `shape`.

    A batch that is parsed as one is padded to its longest example with `default_value`, a scalar.
    In an Example, `allow_missing` must be true. In a SequenceExample, it makes a missing feature
    list count as empty.

    >>> points = FixedLenSequenceFeature([2], np.int64, allow_missing=True, default_value=-1)
    >>> records = [hr.io.encode_example({"xy": xy}) for xy in ([1, 2, 3, 4], [5, 6])]
    >>> hr.io.parse_example(records, {"xy": points})["xy"].tolist()
    [[[1, 2], [3, 4]], [[5, 6], [-1, -1]]]
    """

    shape: tuple[int, ...]
    allow_missing: bool
    default_value: Any

    def __init__(
        self,
        shape: Iterable[int],
        dtype: Any,
        allow_missing: bool = False,
        default_value: Any = None,
    ) -> None:
        shape, dtype = _known_shape(shape), feature_dtype(dtype)
        if 0 in shape:
            raise InvalidArgumentError(f"A step needs values, but its shape is {shape}.")
        default = _default(default_value, (), dtype)
        self._define(
            (None, *shape),
            shape=shape,
            dtype=dtype,
            allow_missing=arguments.flag("allow_missing", allow_missing),
            default_value=None if default is None else default.item(),
        )


@dataclass(frozen=True)
class Partition:
    """Divides values into rows, as the int64 feature `key` says."""

    key: str

    def __post_init__(self) -> None:
        _checked_key("key", self.key)


class RaggedFeature(_Feature):
    """A feature whose values are divided into rows by `partitions`, from the outermost inward.

    The values are those of `value_key`, by default the feature's own key. Partitions are always
    checked and row splits are always int64, so `validate` and `row_splits_dtype` change nothing.

    >>> words = RaggedFeature(np.int64, "tokens", [RaggedFeature.RowLengths("lengths")])
    >>> record = hr.io.encode_example({"tokens": [7, 8, 9], "lengths": [2, 0, 1]})
    >>> hr.io.parse_single_example(record, {"words": words})["words"].to_list()
    [[7, 8], [], [9]]
    """

    class RowSplits(Partition):
        """0, and then where each row ends."""

    class RowLengths(Partition):
        """The length of each row."""

    class RowStarts(Partition):
        """Where each row starts."""

    class RowLimits(Partition):
        """Where each row ends."""

    class ValueRowIds(Partition):
        """The row of each value."""

    @dataclass(frozen=True)
    class UniformRowLength:
        """Rows that all have one length."""

        length: int

        def __post_init__(self) -> None:
            vars(self).update(length=arguments.integer("length", self.length, 1))

    value_key: str | None
    partitions: tuple[Partition | UniformRowLength, ...]

    def __init__(
        self,
        dtype: Any,
        value_key: str | None = None,
        partitions: Iterable[Partition | UniformRowLength] = (),
        row_splits_dtype: Any = np.int32,
        validate: bool = False,
    ) -> None:
        if not isinstance(partitions, list | tuple) or not all(
            isinstance(partition, Partition | self.UniformRowLength) for partition in partitions
        ):
            raise InvalidArgumentError(
                "`partitions` must be a list of partitions such as RaggedFeature.RowLengths, "
                f"not {partitions!r:.80}."
            )
        arguments.choice("row_splits_dtype", as_dtype(row_splits_dtype), ["int32", "int64"])
        arguments.flag("validate", validate)
        # Uniform rows are plain axes only while nothing inside them is ragged.
        sizes: list[int | None] = []
        for partition in reversed(partitions):
            uniform = not isinstance(partition, Partition) and None not in sizes
            sizes.insert(0, partition.length if uniform else None)
        self._define(
            (None, *sizes),
            dtype=feature_dtype(dtype),
            value_key=None if value_key is None else _checked_key("value_key", value_key),
            partitions=tuple(partitions),
        )


class SparseFeature(_Feature):
    """A `scipy.sparse.coo_array` of shape `size`, with one `index_key` for each axis.

    Entries are sorted by index, unless `already_sorted` says that there is no need.

    >>> record = hr.io.encode_example({"at": [3, 0], "weight": [0.5, 2.0]})
    >>> features = {"x": SparseFeature("at", "weight", np.float32, size=4)}
    >>> hr.io.parse_single_example(record, features)["x"].toarray().tolist()
    [2.0, 0.0, 0.0, 0.5]
    """

    index_key: tuple[str, ...]
    value_key: str
    size: tuple[int, ...]
    already_sorted: bool

    def __init__(
        self,
        index_key: str | Iterable[str],
        value_key: str,
        dtype: Any,
        size: int | Iterable[int],
        already_sorted: bool = False,
    ) -> None:
        keys = index_key if isinstance(index_key, list | tuple) else [index_key]
        sizes = size if isinstance(size, list | tuple) else [size]
        shape = tuple(arguments.integer("size", each, 1, 2**63 - 1) for each in sizes)
        self._define(
            shape,
            index_key=tuple(_checked_key("index_key", key) for key in keys),
            value_key=_checked_key("value_key", value_key),
            dtype=feature_dtype(dtype),
            size=shape,
            already_sorted=arguments.flag("already_sorted", already_sorted),
        )
        if not keys or len(keys) != len(sizes):
            raise InvalidArgumentError(
                f"`index_key` and `size` need one item for each axis, not {keys} and {sizes}."
            )
        if kind_of(self.dtype) == BYTES:
            raise InvalidArgumentError(
                "SciPy's sparse arrays hold only numbers. Parse bytes or text, and their "
                "indices, with VarLenFeature."
            )
        require("scipy.sparse", "sparse", "`SparseFeature`")


Stored: TypeAlias = FixedLenFeature | VarLenFeature
"""The features that are one stored list each. The others are assembled from such lists."""

Feature: TypeAlias = Stored | FixedLenSequenceFeature | RaggedFeature | SparseFeature


def _checked_key(name: str, key: Any) -> str:
    if not isinstance(key, str) or not key:
        raise InvalidArgumentError(f"`{name}` must be the key of a feature, not {key!r}.")
    return key


def _known_shape(shape: Any) -> tuple[int, ...]:
    sizes: Any = () if isinstance(shape, list | tuple) and not shape else Spec(shape, object).shape
    if None in sizes:
        raise InvalidArgumentError(
            f"A fixed feature needs a known shape, not {sizes}. Use VarLenFeature."
        )
    return sizes  # type: ignore[no-any-return]


def _source(argument: Any) -> str:
    if isinstance(argument, type | np.dtype):
        return argument.__name__ if isinstance(argument, type) else f"np.{argument}"
    if isinstance(argument, _Text):
        return argument
    return repr(list(argument) if isinstance(argument, tuple) else argument)


def _default(value: Any, shape: tuple[int, ...], dtype: DType) -> NDArray[Any] | None:
    if value is None:
        return None
    if type(value) in IMMUTABLE:  # A function may describe its features anew for each record.
        return _scalar_default(value, repr(value), shape, dtype)
    return _default_array(value, shape, dtype)


@lru_cache(1024)
def _scalar_default(value: Any, text: str, shape: tuple[int, ...], dtype: DType) -> NDArray[Any]:
    """`text` tells apart values that are equal, such as 0.0 and -0.0."""
    return _default_array(value, shape, dtype)


def _default_array(value: Any, shape: tuple[int, ...], dtype: DType) -> NDArray[Any]:
    array, size = as_array(value, "default_value"), math.prod(shape)
    if array.size != size:
        raise InvalidArgumentError(
            f"`default_value` must have {size} values for shape {shape}, not {array.size}."
        )
    if dtype is bytes and array.dtype == object:
        array = as_array([item.encode() if isinstance(item, str) else item for item in array.flat])
    default = np.array(conform(Spec([size], dtype), array.ravel(), "`default_value`"))
    default.flags.writeable = False
    return default.reshape(shape)
