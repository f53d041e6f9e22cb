"""The columnar form of numbers of which some are missing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks.base import Chunk, Indices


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
