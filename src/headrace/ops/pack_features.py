"""What `pack` asks of the features of its elements, and the features that it gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks import Chunk, Sequences
from headrace.core.components import (
    as_ragged,
    has_axes,
    is_exact,
    items_of,
    split,
)
from headrace.core.errors import InvalidArgumentError
from headrace.core.padding import padding_value
from headrace.core.spec import Spec
from headrace.core.structure import describe

_SUFFIXES = ("", "_segment_ids", "_positions")


@dataclass(frozen=True)
class Features:
    """The arguments that are one value for all features, or a dict with one for each."""

    length: int | dict[str, int]
    padding_values: Any

    def split(self, whole: Any) -> dict[str, Any]:
        """Splits specs, or a chunk, by feature. It refuses any that the arguments do not suit."""
        layout, parts = split(whole, "element")
        if layout is None or not issubclass(layout.kind, Mapping) or not parts:
            element = items_of(whole)[0] if isinstance(whole, Chunk) else whole
            raise InvalidArgumentError(f"`pack` needs dicts of sequences, not {describe(element)}.")
        for name in "length", "padding_values":
            option = getattr(self, name)
            if isinstance(option, dict) and set(option) != set(layout.keys):
                raise InvalidArgumentError(
                    f"`{name}` must have an entry for each of the features {list(layout.keys)}, "
                    f"not for {list(option)}."
                )
        names = [f"{key}{suffix}" for key in layout.keys for suffix in _SUFFIXES]
        if len(set(names)) < len(names):
            raise InvalidArgumentError(
                f"`pack` would overwrite the feature {max(names, key=names.count)!r}. Rename it."
            )
        return dict(zip(layout.keys, parts, strict=True))

    def width(self, key: str) -> int:
        return self.length[key] if isinstance(self.length, dict) else self.length

    def padding(self, key: str, like: NDArray[Any]) -> Any:
        """The padding of a feature with such values, which must be able to hold it."""
        given = self.padding_values
        return padding_value(like, given[key] if isinstance(given, dict) else given, path_of(key))

    def packed_specs(self, specs: Any) -> dict[str, Spec]:
        packed: dict[str, Spec] = {}
        for key, spec in self.split(specs).items():
            if not isinstance(spec, Spec):
                raise _not_a_sequence(key)
            if is_exact(spec):
                if not spec.shape or isinstance(spec.dtype, type):
                    raise _not_a_sequence(key)
                self.padding(key, np.empty(0, spec.dtype))
            numbers = Spec([self.width(key)], np.int32)
            values = spec.with_shape((self.width(key), *spec.shape[1:]))
            packed |= outputs(key, values, numbers, numbers)
        return packed


def path_of(key: str) -> str:
    return f"element[{key!r}]"


def outputs(key: str, *parts: Any) -> dict[str, Any]:
    return dict(zip([key, *(f"{key}{suffix}" for suffix in _SUFFIXES[1:])], parts, strict=True))


def _not_a_sequence(key: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{path_of(key)} must be a sequence of numbers, with a length to pack by. "
        "Drop it, or repeat it for each token."
    )


def as_sequences(column: Chunk, key: str) -> Sequences:
    if not isinstance(column, Sequences):
        if not has_axes(column, path_of(key)):
            raise _not_a_sequence(key)
        ragged = as_ragged(column, path_of(key))
        if not isinstance(ragged.values, np.ndarray):
            raise InvalidArgumentError(f"{path_of(key)} may vary in its first axis only.")
        column = Sequences.from_splits(ragged.values, ragged.row_splits)
    if column.values.dtype.kind not in "biuf":
        raise _not_a_sequence(key)
    return column


def empty_like(column: Chunk, key: str) -> NDArray[Any]:
    """No values, in the dtype and inner shape of one sequence. An empty list is taken for ids."""
    (first,) = column.rows()
    if isinstance(first, list) and not first:
        return np.empty(0, np.int64)
    return as_sequences(column, key).values[:0].copy()


def converted(sequences: Sequences, like: NDArray[Any], key: str) -> Sequences:
    if sequences.values.dtype == like.dtype and sequences.values.shape[1:] == like.shape[1:]:
        return sequences
    values, splits = sequences.packed([sequences])
    if not len(values):
        return Sequences.from_splits(like, splits)
    with np.errstate(all="ignore"):
        cast = values.astype(like.dtype)
        unchanged = ((cast == values) & (cast.astype(values.dtype) == values)) | (
            np.isnan(cast) & np.isnan(values)
        )
    if values.shape[1:] != like.shape[1:] or not unchanged.all():
        wanted, found = (Spec((None, *array.shape[1:]), array.dtype) for array in (like, values))
        raise InvalidArgumentError(
            f"{path_of(key)} is {wanted} in the first element, which cannot hold this {found}."
        )
    return Sequences.from_splits(cast, splits)
