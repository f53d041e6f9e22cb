"""What the formats of tables share: one schema for all files, and the columns to give."""

import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.core.chunks import Chunk, Failure, failed
from headrace.core.errors import Error, InvalidArgumentError
from headrace.core.lazy import cached_property
from headrace.core.spec import as_dtype
from headrace.formats import arrow
from headrace.formats.reader import Block, Bookmark, Format

EXACT_IN_FLOAT = 2**53
"""From here on, float64 no longer tells whole numbers apart."""

_INFERRING = threading.Lock()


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


def has_huge_floats(column: pa.Array | pa.ChunkedArray) -> bool:
    """Whether a float64 in the column, however nested, may be a whole number that was rounded."""
    if pa.types.is_struct(column.type):
        return any(map(has_huge_floats, column.flatten()))
    if arrow.is_list(column.type):
        return has_huge_floats(pc.list_flatten(column))
    if column.type != pa.float64():
        return False
    values = column.to_numpy(zero_copy_only=False)
    return bool((np.abs(values) >= EXACT_IN_FLOAT).any())


class TableFormat(Format):
    """A subclass reads Arrow tables, and hands each to `chunk`."""

    samples: Sequence[str] = ()
    """The files that decide the schema. If none are known in advance, each has its own."""

    row_kind: type = dict

    def __init__(self, defaults: Mapping[str, Any]) -> None:
        self.defaults = defaults

    def infer(self, names: Sequence[str]) -> pa.Schema:
        raise NotImplementedError

    def read(self, file: BinaryIO, name: str, start: Bookmark) -> Iterator[Block]:
        """As `blocks`, but raises the error that ends a file."""
        raise NotImplementedError

    def schema(self, name: str) -> pa.Schema:
        if not self.samples:
            return self.infer([name])
        with _INFERRING:
            return self._shared_schema

    @cached_property
    def _shared_schema(self) -> pa.Schema:
        return self.infer(self.samples)

    def blocks(self, file: BinaryIO, name: str, start: Bookmark) -> Iterator[Block]:
        try:
            yield from self.read(file, name, start)
        except Error as error:
            yield Block(failed(Failure(error, from_reader=True)), {}, last=True)

    def specs(self) -> Any:
        with suppress(Error, OSError):  # Reading reports it, in its place.
            if self.samples:
                return arrow.to_specs(self.given(self.schema(self.samples[0])), self.row_kind)
        return None

    def given(self, schema: pa.Schema) -> pa.Schema:
        """The columns that rows hold."""
        return schema

    def chunk(self, table: pa.Table | pa.RecordBatch) -> Chunk:
        for column, value in self.defaults.items():
            index = table.schema.get_field_index(column)
            filler = _scalar(column, value, table.schema.field(index).type)
            table = table.set_column(index, column, table.column(index).fill_null(filler))
        return arrow.to_chunk(table, self.row_kind)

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
