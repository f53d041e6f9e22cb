"""Descriptions of the features to parse."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from headrace.core import arguments
from headrace.core.errors import InvalidArgumentError
from headrace.core.extras import require
from headrace.core.spec import DType, Spec, as_dtype, conform
from headrace.core.stacking import as_array

# The field numbers of a Feature's three kinds of list.
BYTES, FLOAT, INT64 = 1, 2, 3
KIND_NAMES = {BYTES: "bytes", FLOAT: "float32", INT64: "int64"}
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
        spec = _known_spec(shape, dtype)
        default = None if default_value is None else _default_array(default_value, spec)
        vars(self).update(
            shape=spec.shape, dtype=spec.dtype, default_value=default, _default_key=_key(default)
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


@dataclass(frozen=True, init=False, repr=False)
class FixedLenSequenceFeature:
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
    dtype: DType
    allow_missing: bool
    default_value: Any = field(compare=False)
    _default_key: tuple[Any, ...] | bytes | None

    def __init__(
        self,
        shape: Iterable[int],
        dtype: Any,
        allow_missing: bool = False,
        default_value: Any = None,
    ) -> None:
        spec = _known_spec(shape, dtype)
        if 0 in spec.shape:
            raise InvalidArgumentError(f"A step needs values, but its shape is {spec.shape}.")
        default = None
        if default_value is not None:
            default = _default_array(default_value, spec.with_shape(()))
        vars(self).update(
            shape=spec.shape,
            dtype=spec.dtype,
            allow_missing=arguments.flag("allow_missing", allow_missing),
            default_value=None if default is None else default.item(),
            _default_key=_key(default),
        )

    @property
    def spec(self) -> Spec:
        return Spec((None, *self.shape), self.dtype)

    def __repr__(self) -> str:
        return (
            f"FixedLenSequenceFeature({list(self.shape)}, {_source(self.dtype)}, "
            f"{self.allow_missing}, {self.default_value!r})"
        )


@dataclass(frozen=True)
class Partition:
    """Divides values into rows, as the int64 feature `key` says."""

    key: str

    def __post_init__(self) -> None:
        _checked_key("key", self.key)


@dataclass(frozen=True, init=False, repr=False)
class RaggedFeature:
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

    dtype: DType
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
        vars(self).update(
            dtype=feature_dtype(dtype),
            value_key=None if value_key is None else _checked_key("value_key", value_key),
            partitions=tuple(partitions),
        )

    @property
    def spec(self) -> Spec:
        # Uniform rows are plain axes only while nothing inside them is ragged.
        sizes: list[int | None] = []
        for partition in reversed(self.partitions):
            uniform = not isinstance(partition, Partition) and None not in sizes
            sizes.insert(0, partition.length if uniform else None)  # type: ignore[union-attr]
        return Spec((None, *sizes), self.dtype)

    def __repr__(self) -> str:
        return f"RaggedFeature({_source(self.dtype)}, {self.value_key!r}, {list(self.partitions)})"


@dataclass(frozen=True, init=False, repr=False)
class SparseFeature:
    """A `scipy.sparse.coo_array` of shape `size`, with one `index_key` for each axis.

    Entries are sorted by index, unless `already_sorted` says that there is no need.

    >>> record = hr.io.encode_example({"at": [3, 0], "weight": [0.5, 2.0]})
    >>> features = {"x": SparseFeature("at", "weight", np.float32, size=4)}
    >>> hr.io.parse_single_example(record, features)["x"].toarray().tolist()
    [2.0, 0.0, 0.0, 0.5]
    """

    index_key: tuple[str, ...]
    value_key: str
    dtype: DType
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
        vars(self).update(
            index_key=tuple(_checked_key("index_key", key) for key in keys),
            value_key=_checked_key("value_key", value_key),
            dtype=feature_dtype(dtype),
            size=tuple(arguments.integer("size", each, 1, 2**63 - 1) for each in sizes),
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

    @property
    def spec(self) -> Spec:
        return Spec(self.size, self.dtype)

    def __repr__(self) -> str:
        return (
            f"SparseFeature({list(self.index_key)}, {self.value_key!r}, {_source(self.dtype)}, "
            f"{list(self.size)}, {self.already_sorted})"
        )


Stored: TypeAlias = FixedLenFeature | VarLenFeature
"""The features that are one stored list each. The others are assembled from such lists."""

Feature: TypeAlias = Stored | FixedLenSequenceFeature | RaggedFeature | SparseFeature


def checked_mapping(name: str, features: Any) -> dict[str, Feature]:
    if not isinstance(features, Mapping) or not features:
        raise InvalidArgumentError(
            f"`{name}` must map one or more keys to features, not {features!r:.80}."
        )
    for key, feature in features.items():
        if not isinstance(key, str) or not isinstance(feature, Feature):
            raise InvalidArgumentError(
                f"`{name}` must map strings to features such as hr.io.FixedLenFeature, "
                f"not {key!r} to {feature!r:.80}."
            )
    return dict(features)


def stored_lists(features: Mapping[str, Feature]) -> dict[str, Stored]:
    """What must be read from each record to give these features."""
    lists: dict[str, Stored] = {}
    for name, feature in features.items():
        for key, stored in _lists_of(name, feature):
            if lists.setdefault(key, stored) != stored:
                raise InvalidArgumentError(
                    f"Feature {key!r} cannot be read both as {lists[key]} and as {stored}."
                )
    return lists


def _lists_of(name: str, feature: Feature) -> list[tuple[str, Stored]]:
    if isinstance(feature, Stored):
        return [(name, feature)]
    index_keys: Iterable[str] = ()
    if isinstance(feature, RaggedFeature):
        name = feature.value_key or name
        index_keys = [part.key for part in feature.partitions if isinstance(part, Partition)]
    elif isinstance(feature, SparseFeature):
        name, index_keys = feature.value_key, feature.index_key
    indices = VarLenFeature(np.int64)
    return [(name, VarLenFeature(feature.dtype)), *((key, indices) for key in index_keys)]


def _checked_key(name: str, key: Any) -> str:
    if not isinstance(key, str) or not key:
        raise InvalidArgumentError(f"`{name}` must be the key of a feature, not {key!r}.")
    return key


def _known_spec(shape: Iterable[int], dtype: Any) -> Spec:
    spec = Spec(shape, feature_dtype(dtype))
    if None in spec.shape:
        raise InvalidArgumentError(
            f"A fixed feature needs a known shape, not {spec.shape}. Use VarLenFeature."
        )
    return spec


def _key(default: NDArray[Any] | None) -> tuple[Any, ...] | bytes | None:
    """Compares defaults by their bits, so that NaN equals itself and -0.0 is not 0.0."""
    if default is None:
        return None
    return tuple(default.flat) if default.dtype == object else default.tobytes()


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
