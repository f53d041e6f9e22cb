"""Turns Arrow columns into chunks. Importing this module loads PyArrow, so do it on first use.

A value's type follows from its column's type alone. Nulls only decide the form of the chunk, and
every form gives the same rows and batches.
"""

import json
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import types

from headrace.core.chunks import Array, Chunk, Rows, Struct
from headrace.core.chunks.masked import Masked, Texts
from headrace.core.spec import Spec
from headrace.core.stacking import object_array
from headrace.core.structure import Layout

ANY = pa.json_()
"""The type of a column of any Python values that JSON can hold."""

_GLANCE = 256


def to_chunk(table: pa.Table | pa.RecordBatch, kind: type = dict) -> Chunk:
    """One dict or tuple for each row. It takes the table's memory over."""
    keys = table.column_names if kind is dict else range(table.num_columns)
    return Struct(Layout(kind, tuple(keys)), list(map(_column, table.columns)), table.num_rows)


class Picker:
    """Gives rows of a batch that is kept, as `to_chunk` would. It spares plain numbers Arrow."""

    def __init__(self, batch: pa.RecordBatch) -> None:
        self.length = len(batch)
        self._layout = Layout(dict, tuple(batch.column_names))
        self._columns = [
            column.to_numpy() if _is_plain(column) else column for column in batch.columns
        ]

    def row(self, index: int) -> dict[str, Any]:
        return {
            key: column[index]
            if type(column) is np.ndarray
            else _column(column.take(np.array([index]))).rows()[0]
            for key, column in zip(self._layout.keys, self._columns, strict=True)
        }

    def take(self, rows: NDArray[np.int64]) -> Chunk:
        picked = [
            Array(column.take(rows)) if type(column) is np.ndarray else _column(column.take(rows))
            for column in self._columns
        ]
        return Struct(self._layout, picked, len(rows))


def _is_plain(column: pa.Array) -> bool:
    dtype = dtype_of(column.type)
    return dtype is not None and dtype.kind in "iuf" and not column.null_count


def to_specs(schema: pa.Schema, kind: type = dict) -> Any:
    """The specs of the rows of `to_chunk`, where no value is missing."""
    specs = map(_spec, schema.types)
    return dict(zip(schema.names, specs, strict=True)) if kind is dict else tuple(specs)


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_bytes(kind: pa.DataType) -> bool:
    variable = (pa.binary(), pa.large_binary(), pa.binary_view())
    return kind in variable or types.is_fixed_size_binary(kind)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(
        kind,
        pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType,
    )


@lru_cache(256)
def dtype_of(kind: pa.DataType) -> np.dtype[Any] | None:
    """None for a type that NumPy lacks."""
    if types.is_timestamp(kind):
        return np.dtype(f"datetime64[{kind.unit}]")
    if types.is_duration(kind):
        return np.dtype(f"timedelta64[{kind.unit}]")
    if types.is_date(kind):
        return np.dtype("datetime64[D]" if types.is_date32(kind) else "datetime64[ms]")
    # Not `to_pandas_dtype`, which in some releases of PyArrow needs pandas.
    if types.is_floating(kind):
        return np.dtype(f"float{kind.bit_width}")
    return np.dtype(str(kind)) if types.is_boolean(kind) or types.is_integer(kind) else None


def _spec(kind: pa.DataType) -> Any:
    if types.is_dictionary(kind):
        return _spec(kind.value_type)
    if types.is_struct(kind):
        return {field.name: _spec(field.type) for field in kind}
    if isinstance(kind, pa.FixedShapeTensorType):
        return Spec(kind.shape, dtype_of(kind.value_type))
    if is_list(kind) and isinstance(item := _spec(kind.value_type), Spec):
        return item.with_shape((getattr(kind, "list_size", None), *item.shape))
    if is_bytes(kind):
        return Spec((), bytes)
    dtype = dtype_of(kind)
    return Spec((), str if is_text(kind) else object if dtype is None else dtype)


def _column(column: pa.Array | pa.ChunkedArray) -> Chunk:
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    kind = column.type
    if (dtype := dtype_of(kind)) is not None:
        values = numbers_of(column)
        if dtype.kind in "biu" and column.null_count:
            return Masked(values, nulls_of(column))
        return Array(values) if dtype.kind == "f" else _with_nones(Array(values), column)
    if types.is_dictionary(kind):
        return _column(column.dictionary_decode())
    if types.is_struct(kind):
        layout = Layout(dict, tuple(field.name for field in kind))
        fields = list(map(_column, column.flatten()))
        return _with_nones(Struct(layout, fields, len(column)), column)
    if isinstance(kind, pa.FixedShapeTensorType):
        return _lists(column.storage, kind.shape, kind.permutation)
    if is_list(kind):
        return _lists(column)
    if kind == ANY:
        return Rows([text and json.loads(text) for text in column.storage.to_pylist()])
    if is_text(kind) or is_bytes(kind):
        return Texts(_objects(column))
    return Rows(column.to_pylist())


def _objects(column: pa.Array) -> Any:
    """Text or bytes. Where values come again and again, each is made only once."""
    if len(column) <= 4 * _GLANCE:
        return object_array(column.to_pylist())
    if len(column[:_GLANCE].unique()) < _GLANCE // 2:
        coded = column.dictionary_encode("encode")
        if len(coded.dictionary) < len(column):
            return _objects(coded.dictionary).take(numbers_of(coded.indices))
    return column.to_numpy(zero_copy_only=False)


def numbers_of(column: pa.Array) -> NDArray[Any]:
    """A null is NaN among floats, and otherwise zero.

    Unlike `to_numpy`, this loads no pandas, and can be written to, which spares each batch a copy.
    """
    dtype: Any = dtype_of(column.type)
    if not len(column):
        return np.empty(0, dtype)
    if dtype.kind == "b":
        values = _bits(column, 1)
    else:
        stored = np.dtype(np.int32) if types.is_date32(column.type) else dtype
        start = column.offset * stored.itemsize
        values = np.frombuffer(column.buffers()[1], stored, len(column), start)
    values = values.astype(dtype, copy=bool(column.null_count) or not values.flags.writeable)
    if column.null_count:
        np.putmask(values, nulls_of(column), np.array(np.nan if dtype.kind == "f" else 0, dtype))
    return values


def nulls_of(column: pa.Array) -> NDArray[np.bool_]:
    if 0 < column.null_count < len(column):
        return ~_bits(column, 0)
    return np.full(len(column), bool(column.null_count))


def _bits(column: pa.Array, buffer: int) -> NDArray[Any]:
    skipped, first = divmod(column.offset, 8)
    packed = np.frombuffer(column.buffers()[buffer], np.uint8, offset=skipped)
    return np.unpackbits(packed, count=first + len(column), bitorder="little")[first:].view(bool)


def _with_nones(chunk: Chunk, column: pa.Array) -> Chunk:
    if not column.null_count:
        return chunk
    rows = chunk.rows()
    for slot in np.flatnonzero(nulls_of(column)).tolist():
        rows[slot] = None
    return Rows(rows)


def _lists(
    column: pa.Array, shape: list[int] | None = None, axes: list[int] | None = None
) -> Chunk:
    """Arrays for lists of numbers, and Python lists for any others."""
    items = column.flatten()
    lengths = numbers_of(column.value_lengths())
    bounds = pairwise([0, *lengths.cumsum().tolist()])
    dtype = dtype_of(items.type)
    if dtype is None:
        found = _column(items).rows()
        return _with_nones(Rows([found[start:end] for start, end in bounds]), column)
    values = numbers_of(items)
    holes = nulls_of(items) if items.null_count and dtype.kind != "f" else None
    whole = holes is None and not column.null_count
    if whole and not shape and types.is_fixed_size_list(column.type):
        return Array(values.reshape(len(column), column.type.list_size))
    rows = [
        np.ma.array(values[start:end], mask=holes[start:end], copy=True)
        if holes is not None and holes[start:end].any()
        else values[start:end].copy()
        for start, end in bounds
    ]
    if shape:
        rows = [
            row.reshape(shape).transpose(axes or range(len(shape))) if len(row) else row
            for row in rows
        ]
    return _with_nones(Rows(rows), column)
