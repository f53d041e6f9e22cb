"""Arrow's columns as the values that JSON has."""

import json
from collections.abc import Callable
from itertools import islice
from typing import Any

import pyarrow as pa
from pyarrow import types

from headrace.formats.arrow import ANY, is_list

Fallback = Callable[[pa.Array], list[Any]]
"""Deals with a column of a type that JSON has nothing for."""


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_bytes(kind: pa.DataType) -> bool:
    variable = (pa.binary(), pa.large_binary(), pa.binary_view())
    return kind in variable or types.is_fixed_size_binary(kind)


def is_simple(kind: pa.DataType) -> bool:
    tests = is_text, types.is_integer, types.is_floating, types.is_boolean, types.is_null
    return any(test(kind) for test in tests)


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """In one piece, and with no dictionary."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    return column.dictionary_decode() if types.is_dictionary(column.type) else column


def plain(column: pa.Array | pa.ChunkedArray, fallback: Fallback) -> list[Any]:
    """Times and decimals become text, with all their digits."""
    column = whole(column)
    kind = column.type
    if is_simple(kind):
        return list(column.to_pylist())
    if kind == ANY:
        return [text and json.loads(text) for text in column.storage.to_pylist()]
    if types.is_decimal(kind) or (types.is_temporal(kind) and not types.is_duration(kind)):
        return list(column.cast(pa.string()).to_pylist())
    if types.is_map(kind):
        return plain(column.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))), fallback)
    values: list[Any]
    if types.is_struct(kind):
        fields = [plain(field, fallback) for field in column.flatten()]
        values = [dict(zip(kind.names, row, strict=True)) for row in zip(*fields, strict=True)]
    elif is_list(kind):
        items = iter(plain(column.flatten(), fallback))
        values = [list(islice(items, size or 0)) for size in column.value_lengths().to_pylist()]
    else:
        return fallback(column)
    present = column.is_valid().to_pylist()
    return [value if valid else None for value, valid in zip(values, present, strict=True)]
