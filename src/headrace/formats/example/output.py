"""The arrays that the parsing kernel fills, and the columns that are made of them."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks import Array, Blobs, Chunk, Sequences
from headrace.formats.example.features import (
    BYTES,
    FLOAT,
    INT64,
    KIND_NAMES,
    Feature,
    FixedLenFeature,
)
from headrace.formats.example.table import FeatureTable

MOST_GUESSED = 1 << 21
"""The first room for variable features is for at most this many bytes of records."""

Problems = dict[int, str]
"""Why each record that could not be parsed is invalid, by its index."""


def read_only(array: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Numba compiles anew for a read-only array, so kernels are given records in no other kind."""
    view = array.view()
    view.flags.writeable = False
    return view


class Output:
    """The arrays that the kernel fills: one of values for each kind, shared by all features."""

    def __init__(self, table: FeatureTable, strict: bool, rows: int, size: int) -> None:
        """`size` is about how many bytes the `rows` records have together."""
        from headrace.formats.example import kernels

        self._kernels = kernels
        self._table = table
        self._strict = strict
        self._rows = rows
        self._paired: NDArray[np.int64] | None = None
        # A stride that is a power of two would put every column in the same cache set.
        self._stride = rows + 16 if rows % 64 == 0 else rows
        sizes = [0, *(table.widths[kind] * self._stride for kind in sorted(KIND_NAMES))]
        self.used = np.array(sizes)
        for kind in set(table.variable_kinds):
            # A guess, from the fewest bytes in which a value is usually stored.
            sizes[kind] += min(size, MOST_GUESSED) // {BYTES: 8, FLOAT: 4, INT64: 2}[kind]
        self.values: dict[int, NDArray[Any]] = {
            BYTES: np.empty((2, sizes[BYTES]), np.int64),
            FLOAT: np.empty(sizes[FLOAT], np.float32),
            INT64: np.empty(sizes[INT64], np.int64),
        }
        self.bounds = np.empty((len(table.variable_kinds), 2, rows), np.int64)
        self.arguments = self._kernel_arguments()

    def _kernel_arguments(self) -> tuple[Any, ...]:
        table, values = self._table, self.values
        return (
            *(self._strict, table.rows, table.slots, table.words, table.defaults, self._stride),
            *(values[FLOAT].view(np.uint32), values[INT64], values[BYTES], self.bounds, self.used),
            np.empty((len(table.rows), 3), np.int64),
        )

    def fill(self, blobs: Blobs) -> list[int]:
        """Parses all the records, and returns the rows that the kernel refused."""
        data = read_only(blobs.values)
        refused: list[int] = []
        row = 0
        while True:
            row, reason = self._kernels.parse(data, blobs.starts, blobs.ends, row, *self.arguments)
            if reason == self._kernels.DONE:
                self._blank(refused)
                return refused
            if reason == self._kernels.OUT_OF_ROOM:
                self._grow()
            else:
                refused.append(row)
                row += 1

    def _grow(self) -> None:
        for kind, old in self.values.items():
            size = old.shape[-1]
            if (needed := int(self.used[kind])) > size:
                self.values[kind] = np.empty((*old.shape[:-1], 2 * needed), old.dtype)
                self.values[kind][..., :size] = old
                self.used[kind] = size
        self.arguments = self._kernel_arguments()

    def _blank(self, rows: list[int]) -> None:
        """Empties the spans of rows that were left unfinished, so that nothing follows them."""
        if not rows:
            return
        self.bounds[:, :, rows] = 0
        for kind, offset, width in self._table.places.values():
            if kind == BYTES and width > 0:
                at = offset * self._stride + np.array(rows)[:, None] * width + np.arange(width)
                self.values[BYTES][:, at] = 0

    def columns(self, data: NDArray[np.uint8], problems: Problems) -> dict[str, Chunk]:
        """One for each feature, in order. `data` is the buffer that was parsed."""
        table = self._table
        columns: dict[str, Any] = dict.fromkeys(table.features)
        for kind, offsets in table.scalars.items():
            if offsets:
                columns.update(zip(offsets, map(Array, self._scalars(kind)), strict=True))
        for key in [key for key, column in columns.items() if column is None]:
            feature = table.features[key]
            if isinstance(feature, FixedLenFeature):
                columns[key] = self._fixed(data, key, feature, problems)
            else:
                columns[key] = self._variable(data, key, feature, problems)
        return columns

    def _scalars(self, kind: int) -> NDArray[Any]:
        """A row for each feature that is one number of this kind."""
        values, offsets = self.values[kind], self._table.scalars[kind]
        width = self._table.widths[kind]
        block = values[: width * self._stride].reshape(width, self._stride)[:, : self._rows]
        # Whoever keeps only the labels must not keep the far longer lists beside them alive.
        alone = len(values) == len(offsets) * self._stride
        return block if alone else block.take(list(offsets.values()), axis=0)

    def _fixed(self, data: Any, key: str, feature: FixedLenFeature, problems: Problems) -> Chunk:
        kind, offset, width = self._table.places[key]
        start = offset * self._stride
        values = self.values[kind][..., start : start + self._rows * width]
        if kind == BYTES:
            spans = Blobs(data, values[0], values[1])
            default = feature.default_value
            if default is not None and spans.starts.min(initial=0) >= 0:  # No row lacks it.
                default = None
            if not feature.shape and feature.dtype is bytes and default is None:
                return spans
            values = objects_of(spans, key, feature, lambda at: at // width, problems)
            if default is not None:
                values.reshape(-1, width)[spans.starts[::width] < 0] = default.ravel()
        return Array(values.reshape(self._rows, *feature.shape))

    def _variable(self, data: Any, key: str, feature: Feature, problems: Problems) -> Chunk:
        kind, offset, _ = self._table.places[key]
        bounds = self.bounds[offset, 0], self.bounds[offset, 1]
        if kind != BYTES:
            return Sequences(self.values[kind], *bounds)
        pairs, splits = Sequences.packed([Sequences(self._pairs(), *bounds)])
        spans = Blobs(data, *np.ascontiguousarray(pairs.T))
        values = objects_of(spans, key, feature, partial(row_of, splits), problems)
        return Sequences.from_splits(values, splits)

    def _pairs(self) -> NDArray[np.int64]:
        """The start and end of each bytes value, side by side."""
        if self._paired is None:
            self._paired = np.ascontiguousarray(self.values[BYTES][:, : self.used[BYTES]].T)
        return self._paired


def row_of(splits: NDArray[np.int64], at: Any) -> Any:
    """The rows that hold some of the items which `splits` divides."""
    return splits.searchsorted(at, "right") - 1


def objects_of(
    spans: Blobs, key: str, feature: Feature, row_at: Callable[[int], int], problems: Problems
) -> NDArray[np.object_]:
    """The values of a bytes feature. `row_at` gives the record that one of them is in."""
    with suppress(UnicodeDecodeError):
        return spans.objects(text=feature.dtype is str)
    texts = spans.objects()
    for index, blob in enumerate(texts):
        try:
            texts[index] = blob.decode()
        except UnicodeDecodeError as error:
            problem = f"feature {key!r} is not UTF-8 ({error}). Parse it as bytes"
            problems.setdefault(int(row_at(index)), problem)
    return texts
