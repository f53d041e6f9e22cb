"""Rows of unequal length in one array."""

import operator
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from headrace.core.errors import InvalidArgumentError, OutOfRangeError


def splits_from(lengths: ArrayLike) -> NDArray[np.int64]:
    """Turns row lengths into row splits: 0 and then their running sum."""
    lengths = np.asarray(lengths, np.int64)
    splits = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=splits[1:])
    return splits


def filler(values: NDArray[Any], given: Any, subject: str) -> Any:
    """What pads `values`: `given` if their dtype holds it, and by default zero or empty text."""
    dtype = values.dtype
    if dtype.kind == "O":
        first = values.flat[0] if values.size else b"" if given is None else given
        if not isinstance(first, str | bytes):
            return given
        if given is None:
            return first[:0]
        if isinstance(first, bytes) and isinstance(given, str):
            return given.encode()
        if isinstance(given, str if isinstance(first, str) else bytes):
            return given
        raise InvalidArgumentError(f"{subject} is {given!r}, but must be {type(first).__name__}.")
    if given is None:
        return np.zeros((), dtype)[()]
    with suppress(TypeError, ValueError, ArithmeticError), np.errstate(all="raise"):
        value = np.array(given, dtype)[()]
        # A float may be rounded to the values' precision, but text is never parsed.
        if not isinstance(given, str | bytes | tuple) and (dtype.kind in "fcmM" or value == given):
            return value
    raise InvalidArgumentError(f"{subject} is {given!r}, which {dtype} cannot hold.")


def filled(shape: Sequence[int], dtype: np.dtype[Any], value: Any) -> NDArray[Any]:
    array = np.empty(shape, dtype)
    array.fill(value)
    return array


class Ragged:
    """A batch of variable-length rows: row `i` is `values[row_splits[i]:row_splits[i + 1]]`.

    `values` is an array, or another `Ragged` for rows of variable-length rows.

    >>> tokens = Ragged([7, 8, 9], row_splits=[0, 2, 2, 3])
    >>> tokens.to_list()
    [[7, 8], [], [9]]
    >>> tokens.to_dense().tolist()
    [[7, 8], [0, 0], [9, 0]]
    >>> tokens[0]
    array([7, 8])
    >>> tokens.shape, tokens.dtype, tokens.row_lengths()
    ((3, None), dtype('int64'), array([2, 0, 1]))
    >>> Ragged.from_rows([tokens[2], tokens[0]]).copy()
    Ragged(values=array([9, 7, 8]), row_splits=array([0, 1, 3]))
    """

    __slots__ = ("row_splits", "values")
    values: Any
    row_splits: NDArray[Any]
    """Of int64, unless they were given as int32."""

    def __init__(self, values: "ArrayLike | Ragged", row_splits: ArrayLike) -> None:
        array = values if isinstance(values, Ragged) else np.asarray(values)
        if array.dtype.kind in "SU":
            array = np.array(values, object)
        splits = np.asarray(row_splits)
        if (
            not array.shape
            or splits.ndim != 1
            or splits.dtype.kind not in "iu"
            or splits[:1].tolist() != [0]
            or splits[-1] != len(array)
            or (splits[1:] < splits[:-1]).any()
        ):
            raise InvalidArgumentError(
                "`row_splits` must be integers that start at 0, never fall, and end at the number "
                f"of values. Got {splits!r} for values of shape {array.shape}."
            )
        self.values = array
        self.row_splits = (
            splits if splits.dtype == np.int32 else splits.astype(np.int64, copy=False)
        )

    @classmethod
    def _unchecked(cls, values: Any, row_splits: NDArray[np.int64]) -> "Ragged":
        """For the engine, whose splits are right by construction."""
        ragged = cls.__new__(cls)
        ragged.values = values
        ragged.row_splits = row_splits
        return ragged

    @classmethod
    def from_rows(cls, rows: "Sequence[NDArray[Any]] | Sequence[Ragged]") -> "Ragged":
        """Joins one or more arrays, or one or more `Ragged`s, each as a row."""
        nested = [row for row in rows if isinstance(row, Ragged)]
        if nested:
            inner = cls.from_rows([row.values for row in nested]).values
            lengths = np.concatenate([row.row_lengths() for row in nested])
            values: Any = cls._unchecked(inner, splits_from(lengths))
        else:
            values = np.concatenate(rows)  # type: ignore[arg-type]
        return cls(values, splits_from([len(row) for row in rows]))

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of the values."""
        return self.values.dtype  # type: ignore[no-any-return]

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The number of rows, then None for each ragged axis, then the values' own axes."""
        return (len(self), None, *self.values.shape[1:])

    def row_lengths(self) -> NDArray[np.int64]:
        """The number of values in each row."""
        splits = self.row_splits.astype(np.int64, copy=False)
        return splits[1:] - splits[:-1]

    def copy(self) -> "Ragged":
        """The same rows, in arrays of their own."""
        return self._unchecked(self.values.copy(), self.row_splits.copy())

    def to_list(self) -> list[Any]:
        """Nested lists of Python values."""
        flat = self.values.to_list() if isinstance(self.values, Ragged) else self.values.tolist()
        return [flat[start:end] for start, end in pairwise(self.row_splits.tolist())]

    def to_dense(self, default_value: Any = None) -> NDArray[Any]:
        """Pads every row to the longest, by default with zero or the empty string."""
        values = self.values
        if isinstance(values, Ragged):
            values = values.to_dense(default_value)
        lengths = self.row_lengths()
        width = int(lengths.max(initial=0))
        padding = filler(values, default_value, "`default_value`")
        dense = filled((len(self), width, *values.shape[1:]), values.dtype, padding)
        dense[np.arange(width) < lengths[:, None]] = values
        return dense

    def __len__(self) -> int:
        return len(self.row_splits) - 1

    def __iter__(self) -> Iterator[Any]:
        return (self.values[start:end] for start, end in pairwise(self.row_splits.tolist()))

    def __getitem__(self, index: int | slice) -> Any:
        """A row, or a `Ragged` of a slice of rows."""
        if isinstance(index, slice):
            rows = range(len(self))[index]
            if rows and rows.step != 1:
                return self.from_rows([self[row] for row in rows])
            first = rows.start if rows else 0
            splits = self.row_splits[first : first + len(rows) + 1]
            return self._unchecked(self.values[splits[0] : splits[-1]], splits - splits[0])
        if not -len(self) <= operator.index(index) < len(self):
            raise OutOfRangeError(f"Row {index} is out of range for {len(self)} rows.")
        row = index % len(self)
        return self.values[self.row_splits[row] : self.row_splits[row + 1]]

    def __repr__(self) -> str:
        return f"Ragged(values={self.values!r}, row_splits={self.row_splits!r})"
