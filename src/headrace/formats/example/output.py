"""The arrays that the parsing kernel fills, and the columns that are made of them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks import Array, Blobs, Chunk, Rows, Sequences
from headrace.core.stacking import object_array
from headrace.formats.example.features import (
    BYTES,
    FLOAT,
    INT64,
    KIND_NAMES,
    Feature,
    FixedLenFeature,
)
from headrace.formats.example.table import KIND, OFFSET, WIDTH, FeatureTable

Problems = dict[int, str]
"""Why each record that could not be parsed is invalid, by its index."""


class Output:
    """The arrays that the kernel fills: one of values for each kind, shared by all features."""

    def __init__(self, blobs: Blobs, table: FeatureTable) -> None:
        self._data = blobs.values
        self._paired: NDArray[np.int64] | None = None
        self._rows = rows = blobs.length
        # A stride that is a power of two would put every column in the same cache set.
        self.stride = rows + 16 if rows % 64 == 0 else rows
        self.used = np.array(
            [0, *(table.widths[kind] * self.stride for kind in sorted(KIND_NAMES))]
        )
        sizes = self.used.tolist()
        if table.variable_kinds:
            # A guess, from the fewest bytes in which a value is usually stored.
            size = min(blobs.nbytes(), 1 << 21)
            for kind in set(table.variable_kinds):
                sizes[kind] += size // {BYTES: 8, FLOAT: 4, INT64: 2}[kind]
        self.values: dict[int, NDArray[Any]] = {
            BYTES: np.empty((2, sizes[BYTES]), np.int64),
            FLOAT: np.empty(sizes[FLOAT], np.float32),
            INT64: np.empty(sizes[INT64], np.int64),
        }
        self.bounds = np.empty((len(table.variable_kinds), 2, rows), np.int64)

    def grow(self) -> None:
        for kind, old in self.values.items():
            size = old.shape[-1]
            if (needed := int(self.used[kind])) > size:
                self.values[kind] = np.empty((*old.shape[:-1], 2 * needed), old.dtype)
                self.values[kind][..., :size] = old
                self.used[kind] = size

    def blank(self, rows: list[int], table: FeatureTable) -> None:
        """Empties the spans of rows that were left unfinished, so that nothing follows them."""
        if not rows:
            return
        self.bounds[:, :, rows] = 0
        for kind, offset, width in table.rows[:, [KIND, OFFSET, WIDTH]].tolist():
            if kind == BYTES and width > 0:
                places = offset * self.stride + np.array(rows)[:, None] * width + np.arange(width)
                self.values[BYTES][:, places] = 0

    def column(
        self, key: str, feature: Feature, kind: int, offset: int, width: int, problems: Problems
    ) -> Chunk:
        values = self.values[kind]
        if not isinstance(feature, FixedLenFeature):
            starts, ends = self.bounds[offset]
            if kind != BYTES:
                return Sequences(values, starts, ends)
            pairs, splits = Sequences.packed([Sequences(self._pairs(), starts, ends)])
            items = Blobs(self._data, *pairs.T).rows()
            if feature.dtype is str:
                items = _decoded(items, key, splits, problems)
            return Sequences.from_splits(object_array(items), splits)
        start = offset * self.stride
        if kind != BYTES:
            flat = values[start : start + self._rows * width]
            return Array(flat.reshape(self._rows, *feature.shape) if feature.shape else flat)
        spans = Blobs(self._data, *values[:, start : start + self._rows * width])
        default = feature.default_value
        missing = [] if default is None else np.flatnonzero(spans.starts < 0).tolist()
        if not feature.shape and feature.dtype is bytes and not missing:
            return spans
        items = spans.rows()
        if feature.dtype is str:
            items = _decoded(items, key, np.arange(self._rows + 1) * width, problems)
        if default is not None:
            for index in missing:
                items[index] = default.flat[index % width]
        if not feature.shape:
            return Rows(items)
        return Array(object_array(items).reshape(self._rows, *feature.shape))

    def _pairs(self) -> NDArray[np.int64]:
        """The start and end of each bytes value, side by side."""
        if self._paired is None:
            self._paired = np.ascontiguousarray(self.values[BYTES][:, : self.used[BYTES]].T)
        return self._paired


def _decoded(items: list[bytes], key: str, splits: NDArray[Any], problems: Problems) -> list[str]:
    texts = []
    for index, item in enumerate(items):
        try:
            texts.append(item.decode())
        except UnicodeDecodeError as error:
            row = int(splits.searchsorted(index, side="right")) - 1
            problems.setdefault(row, f"feature {key!r} is not UTF-8 ({error}). Parse it as bytes")
            texts.append("")
    return texts
