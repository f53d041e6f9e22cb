"""Assembles padded, ragged and sparse features from stored lists, a whole column at a time."""

import copy
import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks import Chunk, Sequences
from headrace.core.ragged import Ragged, filled, splits_from
from headrace.formats.example.features import (
    Feature,
    FixedLenSequenceFeature,
    Partition,
    RaggedFeature,
    SparseFeature,
    Stored,
)
from headrace.formats.example.output import row_of

Int64s = NDArray[np.int64]

MAX_EMPTY_ROWS = 1 << 20
"""How far a row id may pass the number of values. A damaged id must not allocate without limit."""


class MisfitError(Exception):
    """The lists of some rows do not make the feature that was asked for."""

    def __init__(self, at: NDArray[np.intp], problem: str, splits: Int64s | None = None) -> None:
        """`at` are the rows or, with `splits`, places among the items that those divide."""
        self.rows = at if splits is None else row_of(splits, at)
        self.problem = problem


def refuse(wrong: NDArray[np.bool_], problem: str, splits: Int64s | None = None) -> None:
    if np.count_nonzero(wrong):
        raise MisfitError(np.flatnonzero(wrong), problem, splits)


class Assembled(Chunk):
    """A column that only gives its rows or its batches. It never travels between stages."""

    __slots__ = ("_batch", "_row", "ragged")

    def __init__(
        self, ragged: Ragged, row: Callable[[Any], Any], batch: Callable[[Ragged], Any]
    ) -> None:
        self.ragged = ragged
        self._row = row
        self._batch = batch
        self.length = len(ragged)

    def rows(self) -> list[Any]:
        return list(map(self._row, self.ragged))

    def batches(self, size: int) -> list[Any]:
        if size >= self.length:
            return [self._batch(self.ragged)]
        return [self._batch(self.ragged[at : at + size]) for at in range(0, self.length, size)]


def assemble(key: str, feature: Feature, lists: Mapping[str, Chunk]) -> Chunk:
    """Makes a feature's column from the columns that `stored_lists` asked for."""
    if isinstance(feature, Stored):
        return lists[key]
    if isinstance(feature, RaggedFeature):
        return _ragged(key, feature, lists)
    if isinstance(feature, SparseFeature):
        return _sparse(key, feature, lists)
    flat, size = lists[key].stack(), math.prod(feature.shape)
    problem = f"feature {key!r} does not hold whole steps of shape {list(feature.shape)}"
    refuse(flat.row_lengths() % size != 0, problem)
    return padded(feature, flat.values, flat.row_splits // size)


def padded(feature: FixedLenSequenceFeature, values: NDArray[Any], splits: Int64s) -> Assembled:
    """`splits` count steps."""
    padding = feature.default_value
    if padding is None:
        padding = feature.dtype() if isinstance(feature.dtype, type) else 0
    steps = Ragged._unchecked(values.reshape(-1, *feature.shape), splits)

    def batch(rows: Ragged) -> NDArray[Any]:
        width = int(rows.row_lengths().max(initial=0))
        dense = filled((len(rows) * width, *feature.shape), values.dtype, padding)
        spans = Sequences.from_splits(rows.values, rows.row_splits)
        spans.copy_into(dense, np.arange(len(rows)) * width)
        return dense.reshape(len(rows), width, *feature.shape)

    return Assembled(steps, np.ndarray.copy, batch)


def nested(ragged: Ragged) -> Assembled:
    """A column whose rows are `Ragged` themselves."""
    return Assembled(ragged, Ragged.copy, lambda batch: batch)


def _ragged(key: str, feature: RaggedFeature, lists: Mapping[str, Chunk]) -> Chunk:
    column = lists[feature.value_key or key]
    if not feature.partitions:
        return column
    ragged = column.stack()
    for partition in reversed(feature.partitions):
        problem = f"the values of feature {key!r} cannot be divided by {partition}"
        if isinstance(partition, Partition):
            lengths = _row_lengths(partition, lists[partition.key].stack(), ragged, problem)
            rows = Ragged._unchecked(ragged.values, splits_from(lengths.values))
            ragged = Ragged._unchecked(rows, lengths.row_splits)
        else:
            refuse(ragged.row_lengths() % partition.length != 0, problem)
            rows = _uniform_rows(ragged.values, partition.length)
            ragged = Ragged._unchecked(rows, ragged.row_splits // partition.length)
    if isinstance(ragged.values, Ragged):
        return nested(ragged)
    return Sequences.from_splits(ragged.values, ragged.row_splits)


def _uniform_rows(values: Any, length: int) -> Any:
    if isinstance(values, Ragged):
        return Ragged._unchecked(values, np.arange(0, len(values) + 1, length))
    return values.reshape(-1, length, *values.shape[1:])


def _row_lengths(partition: Partition, stored: Ragged, items: Ragged, problem: str) -> Ragged:
    """The lengths of each example's rows, checked to cover exactly that example's `items`."""
    lengths, splits, counts = stored.values, stored.row_splits, items.row_lengths()
    nonempty = stored.row_lengths() > 0
    firsts, lasts = splits[:-1][nonempty], splits[1:][nonempty] - 1
    if isinstance(partition, RaggedFeature.RowStarts):
        lengths = np.roll(stored.values, -1)
        lengths[lasts] = counts[nonempty]
        lengths -= stored.values
    elif not isinstance(partition, RaggedFeature.RowLengths):
        lengths = np.diff(stored.values, prepend=0)
        lengths[firsts] = stored.values[firsts]
    most = counts.repeat(stored.row_lengths())
    if isinstance(partition, RaggedFeature.ValueRowIds):
        ids = stored.values
        refuse(stored.row_lengths() != counts, problem)
        refuse((lengths < 0) | (ids < 0) | (ids > most + MAX_EMPTY_ROWS), problem, splits)
        row_counts = np.zeros_like(counts)
        row_counts[nonempty] = ids[lasts] + 1
        splits = splits_from(row_counts)
        lengths = np.bincount(ids + splits[:-1].repeat(counts), minlength=splits[-1])
        return Ragged._unchecked(lengths, splits)
    refuse((lengths < 0) | (lengths > most), problem, splits)
    refuse(np.diff(splits_from(lengths)[splits]) != counts, problem)
    if isinstance(partition, RaggedFeature.RowSplits):
        refuse(lengths[firsts] != 0, problem, splits_from(nonempty))
        lengths, splits = np.delete(lengths, firsts), splits - splits_from(nonempty)
    return Ragged._unchecked(lengths, splits)


def _sparse(key: str, feature: SparseFeature, lists: Mapping[str, Chunk]) -> Chunk:
    from scipy.sparse import coo_array

    stored = lists[feature.value_key].stack()
    values, splits = stored.values, stored.row_splits
    axes = []
    for index_key, size in zip(feature.index_key, feature.size, strict=True):
        indices = lists[index_key].stack()
        refuse(
            indices.row_lengths() != stored.row_lengths(),
            f"feature {key!r} needs as many indices in {index_key!r} "
            f"as values in {feature.value_key!r}",
        )
        refuse(
            (indices.values < 0) | (indices.values >= size),
            f"feature {key!r} has an index in {index_key!r} that is out of range for size {size}",
            splits,
        )
        axes.append(indices.values)
    order = np.arange(len(values))
    if not feature.already_sorted:
        order = _sorting_order([_row_ids(stored), *axes], (len(stored), *feature.size))

    def row(entries: NDArray[np.intp]) -> Any:
        # The constructor would check the indices again, at many times the cost of all the rest.
        array = copy.copy(_empty_sparse(feature))
        array.data, array.coords = values[entries], tuple([axis[entries] for axis in axes])
        array.has_canonical_format = False
        return array

    def batch(entries: Ragged) -> Any:
        coords = _row_ids(entries), *(axis[entries.values] for axis in axes)
        return coo_array((values[entries.values], coords), shape=(len(entries), *feature.size))

    return Assembled(Ragged._unchecked(order, splits), row, batch)


@lru_cache(64)
def _empty_sparse(feature: SparseFeature) -> Any:
    from scipy.sparse import coo_array

    return coo_array(feature.size, dtype=feature.dtype)


def _row_ids(ragged: Ragged) -> Int64s:
    return np.arange(len(ragged)).repeat(ragged.row_lengths())


def _sorting_order(coords: list[Int64s], shape: tuple[int, ...]) -> NDArray[np.intp]:
    if 0 < math.prod(shape) < 2**63:  # One key sorts several times faster than many.
        return np.ravel_multi_index(coords, shape).argsort(kind="stable")
    return np.lexsort(coords[::-1])
