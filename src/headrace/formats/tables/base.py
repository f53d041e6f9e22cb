"""What the formats of tables share: one schema for all files, and the columns to give."""

import os
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from headrace.core.chunks import Chunk, Failure, Rows, arrow, failed
from headrace.core.errors import Error, InvalidArgumentError
from headrace.core.lazy import cached_property
from headrace.core.spec import as_dtype
from headrace.formats.reader import Block, Bookmark, Format

EXACT_IN_FLOAT = 2**53
"""From here on, float64 no longer tells whole numbers apart."""

Convert = Callable[[pa.Table | pa.RecordBatch], Chunk]

_inferring = threading.Lock()


def _renew_lock() -> None:
    """A forked child lacks the thread that may hold it."""
    global _inferring
    _inferring = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def arrow_type(argument: str, dtype: Any) -> pa.DataType:
    """Checks a column's declared type."""
    with suppress(InvalidArgumentError):
        checked = as_dtype(dtype)
        if isinstance(checked, type):
            return pa.string() if checked is str else pa.binary()
        if checked.kind in "biu" or checked in (np.float32, np.float64):
            return pa.from_numpy_dtype(checked)
    raise InvalidArgumentError(
        f"`{argument}` must be bool, str, bytes, an integer type, float32 or float64, "
        f"not {dtype!r}."
    )


def type_name(kind: pa.DataType) -> str:
    """As users spell it."""
    names = {"double": "float64", "float": "float32", "string": "text", "binary": "bytes"}
    return names.get(str(kind), "a list" if arrow.is_list(kind) else str(kind))


def require_columns(wanted: Iterable[Any], present: Collection[str], where: str) -> None:
    for column in wanted:
        if column not in present:
            listed = f"{list(present)!r:.600}"
            raise InvalidArgumentError(f"{where} has no column {column!r}. It has {listed}.")


@cache
def integer_range(kind: pa.DataType) -> range:
    limits = np.iinfo(str(kind))
    return range(limits.min, limits.max + 1)


class TableFormat(Format):
    """A subclass reads Arrow tables, and hands each to `convert`."""

    samples: Sequence[str] = ()
    """The files that decide the schema. If none are known in advance, each has its own."""

    row_kind: type = dict

    def __init__(self, defaults: Mapping[str, Any]) -> None:
        self.defaults = defaults

    def infer(self, names: Sequence[str]) -> pa.Schema:
        raise NotImplementedError

    def read(self, file: BinaryIO, name: str, start: Bookmark, convert: Convert) -> Iterator[Block]:
        """As `blocks`, but raises the error that ends a file."""
        raise NotImplementedError

    def schema(self, name: str) -> pa.Schema:
        if not self.samples:
            return self.infer([name])
        with _inferring:
            return self._shared_schema

    @cached_property
    def _shared_schema(self) -> pa.Schema:
        return self.infer(self.samples)

    def blocks(self, file: BinaryIO, name: str, start: Bookmark) -> Iterator[Block]:
        try:
            yield from self.read(file, name, start, self.chunk)
        except Error as error:
            yield Block(failed(Failure(error, from_reader=True)), {}, last=True)

    def checked(self, file: BinaryIO, name: str, start: Bookmark) -> Iterator[Block]:
        """As `read`, with rows that have no columns, since making Python's objects cannot fail."""
        return self.read(file, name, start, lambda table: arrow.to_chunk(table.select([])))

    def specs(self) -> Any:
        with suppress(Error, OSError):  # Reading reports it, in its place.
            if self.samples:
                return arrow.to_specs(self.arrow_schema(self.samples[0]), self.row_kind)
        return None

    def given(self, schema: pa.Schema) -> pa.Schema:
        """The columns that rows hold."""
        return schema

    def arrow_schema(self, name: str) -> pa.Schema:
        return self.given(self.schema(name))

    def arrow_tables(self, file: BinaryIO, name: str) -> Iterator[pa.Table]:
        """A file's rows as Arrow has them, without defaults. It raises the first failure."""
        for block in self.read(file, name, {}, lambda table: Rows([pa.table(table)])):
            for failure in block.elements.failures.values():
                raise failure.error
            yield from block.elements.rows()

    def filled(self, table: pa.Table | pa.RecordBatch) -> pa.Table | pa.RecordBatch:
        """With the defaults in place of missing values."""
        for column, value in self.defaults.items():
            index = table.schema.get_field_index(column)
            filler = _scalar(column, value, table.schema.field(index).type)
            table = table.set_column(index, column, table.column(index).fill_null(filler))
        return table

    def chunk(self, table: pa.Table | pa.RecordBatch) -> Chunk:
        return arrow.to_chunk(self.filled(table), self.row_kind)

    def arguments(self) -> dict[str, Any]:
        return {"defaults": repr(self.defaults)}


def _scalar(column: str, value: Any, kind: pa.DataType) -> pa.Scalar:
    with suppress(pa.ArrowException, TypeError, OverflowError):
        scalar = pa.scalar(value, kind)
        if not pa.types.is_integer(kind) or scalar.as_py() == value:
            return scalar
    raise InvalidArgumentError(
        f"The default of column {column!r} is {value!r}, which {type_name(kind)} cannot hold."
    )
