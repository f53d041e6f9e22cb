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
    FixedLenFeature,
    Stored,
)
from headrace.formats.example.table import KIND, OFFSET, WIDTH, FeatureTable

Problems = dict[int, str]
"""Why each record that could not be parsed is invalid, by its index."""

Place = tuple[int, int, int]
"""A feature's kind, offset and width."""


def places(table: FeatureTable) -> list[Place]:
    return table.rows[:, [KIND, OFFSET, WIDTH]].tolist()  # type: ignore[no-any-return]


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
            sizes[kind] += min(size, 1 << 21) // {BYTES: 8, FLOAT: 4, INT64: 2}[kind]
        self.values: dict[int, NDArray[Any]] = {
            BYTES: np.empty((2, sizes[BYTES]), np.int64),
            FLOAT: np.empty(sizes[FLOAT], np.float32),
            INT64: np.empty(sizes[INT64], np.int64),
        }
        self.bounds = np.empty((len(table.variable_kinds), 2, rows), np.int64)
        self._arguments = self._kernel_arguments()

    def _kernel_arguments(self) -> tuple[Any, ...]:
        table, values = self._table, self.values
        return (
            *(self._strict, table.rows, table.slots, table.words, table.defaults, self._stride),
            *(values[FLOAT].view(np.uint32), values[INT64], values[BYTES], self.bounds, self.used),
            np.empty((len(table.rows), 3), np.int64),
        )

    def run(self, data: Any, starts: Any, ends: Any, first_row: int) -> tuple[int, int]:
        """Calls the kernel once. `data` is read-only."""
        return self._kernels.parse(data, starts, ends, first_row, *self._arguments)

    def fill(self, blobs: Blobs) -> list[int]:
        """Parses all the records, and returns the rows that the kernel refused."""
        data = read_only(blobs.values)
        refused: list[int] = []
        row = 0
        while True:
            row, reason = self.run(data, blobs.starts, blobs.ends, row)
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
        self._arguments = self._kernel_arguments()

    def _blank(self, rows: list[int]) -> None:
        """Empties the spans of rows that were left unfinished, so that nothing follows them."""
        if not rows:
            return
        self.bounds[:, :, rows] = 0
        for kind, offset, width in places(self._table):
            if kind == BYTES and width > 0:
                at = offset * self._stride + np.array(rows)[:, None] * width + np.arange(width)
                self.values[BYTES][:, at] = 0

    def column(
        self, blobs: Blobs, key: str, feature: Stored, place: Place, problems: Problems
    ) -> Chunk:
        kind, offset, width = place
        values = self.values[kind]
        if not isinstance(feature, FixedLenFeature):
            starts, ends = self.bounds[offset]
            if kind != BYTES:
                return Sequences(values, starts, ends)
            pairs, splits = Sequences.packed([Sequences(self._pairs(), starts, ends)])
            items = Blobs(blobs.values, *pairs.T).rows()
            if feature.dtype is str:
                items = decoded(items, key, splits, problems)
            return Sequences.from_splits(object_array(items), splits)
        start = offset * self._stride
        if kind != BYTES:
            flat = values[start : start + self._rows * width]
            return Array(flat.reshape(self._rows, *feature.shape) if feature.shape else flat)
        spans = Blobs(blobs.values, *values[:, start : start + self._rows * width])
        default = feature.default_value
        missing = [] if default is None else np.flatnonzero(spans.starts < 0).tolist()
        if not feature.shape and feature.dtype is bytes and not missing:
            return spans
        items = spans.rows()
        if feature.dtype is str:
            items = decoded(items, key, np.arange(self._rows + 1) * width, problems)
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


def decoded(items: list[bytes], key: str, splits: NDArray[Any], problems: Problems) -> list[str]:
    texts = []
    for index, item in enumerate(items):
        try:
            texts.append(item.decode())
        except UnicodeDecodeError as error:
            row = int(splits.searchsorted(index, side="right")) - 1
            problems.setdefault(row, f"feature {key!r} is not UTF-8 ({error}). Parse it as bytes")
            texts.append("")
    return texts
