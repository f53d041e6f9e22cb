"""What kind of values an Arrow column holds, and the error for those that a format cannot."""

from collections.abc import Callable
from typing import TypeVar

import pyarrow as pa
from pyarrow import types

from headrace.core.chunks.arrow import is_text
from headrace.core.errors import InvalidArgumentError

LEAVE_OUT = "Choose the other columns with --column, or write Parquet."

_T = TypeVar("_T")


class UnfitError(Exception):
    """Says what a column holds, and what to do about it."""


def is_simple(kind: pa.DataType) -> bool:
    tests = is_text, types.is_integer, types.is_floating, types.is_boolean, types.is_null
    return any(test(kind) for test in tests)


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """In one piece, and with no dictionary."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    return column.dictionary_decode() if types.is_dictionary(column.type) else column


def each_column(table: pa.Table, convert: Callable[[pa.Array], _T]) -> list[_T]:
    converted = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        try:
            converted.append(convert(whole(column)))
        except UnfitError as unfit:
            raise InvalidArgumentError(f"Column {name!r} holds {unfit}") from None
    return converted
