"""The forms of a table's columns whose values may be missing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks.base import Chunk, Indices
from headrace.core.chunks.columns import Array
from headrace.core.sizing import nbytes


class Masked(Chunk):
    """Its rows are NumPy scalars, and None where `missing` is set. There `values` is zero."""

    __slots__ = ("missing", "values")

    def __init__(self, values: NDArray[Any], missing: NDArray[np.bool_]) -> None:
        self.values = values
        self.missing = missing
        self.length = len(values)

    @property
    def form(self) -> Any:
        return Masked, self.values.dtype

    @property
    def columnar(self) -> bool:
        return True

    def slice(self, start: int, stop: int) -> Chunk:
        return Masked(self.values[start:stop], self.missing[start:stop])

    def take(self, indices: Indices) -> Chunk:
        return Masked(self.values.take(indices), self.missing.take(indices))

    @classmethod
    def join(cls, chunks: Sequence[Self]) -> Chunk:
        values = np.concatenate([chunk.values for chunk in chunks])
        return Masked(values, np.concatenate([chunk.missing for chunk in chunks]))

    def rows(self) -> list[Any]:
        rows = list(self.values)
        for slot in self.missing.nonzero()[0].tolist():
            rows[slot] = None
        return rows

    def batches(self, size: int) -> list[Any]:
        return [self._batch(slice(start, start + size)) for start in range(0, self.length, size)]

    def _batch(self, part: Any) -> Any:
        values, missing = self.values[part].copy(), self.missing[part]
        if (count := np.count_nonzero(missing)) == len(values):
            return np.full(count, None)
        return np.ma.MaskedArray(values, missing.copy()) if count else values

    def nbytes(self) -> int:
        return self.values.nbytes

    def lend(self) -> Chunk:
        return self  # Its arrays are never handed out.

    def settled(self) -> Chunk:
        return Masked(self.values.copy(), self.missing.copy())


class Texts(Array):
    """An object array of `str` or of `bytes`, and None. Unlike other objects, none needs a copy."""

    __slots__ = ()

    @property
    def form(self) -> Any:
        return Texts

    def slice(self, start: int, stop: int) -> Chunk:
        return Texts(self.array[start:stop])

    def take(self, indices: Indices) -> Chunk:
        return Texts(self.array.take(indices))

    @classmethod
    def join(cls, chunks: Sequence[Self]) -> Chunk:
        return Texts(np.concatenate([chunk.array for chunk in chunks]))

    def iter_rows(self) -> Iterable[Any]:
        return self.array.tolist()  # type: ignore[no-any-return]

    def batches(self, size: int) -> list[Any]:
        # A view would keep the other batches' values alive.
        return [self.array[start : start + size].copy() for start in range(0, self.length, size)]

    def nbytes(self) -> int:
        present = list(filter(None, self.iter_rows()))
        with suppress(TypeError):  # Files may differ in which of the two a column holds.
            return nbytes(present[0][:0].join(present)) if present else 0
        return nbytes(present)
