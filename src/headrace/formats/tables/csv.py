"""Reads CSV files."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from headrace.core.chunks import EMPTY, Chunk, with_failures
from headrace.core.chunks.arrow import nulls_of
from headrace.core.errors import DataLossError, InvalidArgumentError
from headrace.core.spec import Spec
from headrace.formats.reader import Block, Bookmark, Numbers
from headrace.formats.scanner import within_limit
from headrace.formats.streams import Stream
from headrace.formats.tables import text
from headrace.formats.tables.base import (
    Convert,
    TableFormat,
    arrow_type,
    require_columns,
    type_name,
)
from headrace.formats.tables.cells import CellReader, Cells
from headrace.formats.tables.csv_head import Dialect, Head, unnamed
from headrace.formats.tables.csv_values import Notation
from headrace.formats.tables.row_kernels import split_csv
from headrace.formats.tables.search_kernels import padded

_LF = np.uint8(ord("\n"))
_HEAD_BYTES = 128 * 1024
_MOST_ROWS = 2**17
_MOST_FIELDS = 2**22
_MOST_BYTES = 2**29
"""In one block, so that offsets fit in 32 bits."""


@dataclass(frozen=True)
class Columns:
    """The columns to give, by name or index, and the types that the caller has declared."""

    selected: tuple[str | int, ...] | None
    excluded: tuple[str | int, ...]
    types: Mapping[str, pa.DataType]
    record_types: tuple[pa.DataType, ...] | None
    """Set if rows are tuples."""

    def among(self, names: list[str], file: str) -> list[str]:
        def named(columns: Sequence[str | int]) -> list[Any]:
            found = [names[c] if c in range(len(names)) else c for c in columns]  # type: ignore[index]
            require_columns(found, dict.fromkeys(names), file)
            return found

        if self.selected is not None:
            return list(dict.fromkeys(named(self.selected)))
        excluded = named(self.excluded)
        return [name for name in names if name not in excluded]


class _Rows(NamedTuple):
    """The whole rows at the front of some text."""

    data: NDArray[np.uint8]
    marks: NDArray[np.int32]
    widths: Numbers
    lines: Numbers
    """How many come before each row."""

    line_count: int


class CsvFormat(TableFormat):
    kind = "CsvDataset"

    def __init__(
        self,
        dialect: Dialect,
        notation: Notation,
        columns: Columns,
        defaults: Mapping[str, Any],
        encoding: str | None,
        compression: str | None,
        block_bytes: int,
    ) -> None:
        super().__init__(defaults)
        self.dialect, self.notation, self.columns = dialect, notation, columns
        self.encoding, self.compression, self.block_bytes = encoding, compression, block_bytes
        self.row_kind = dict if columns.record_types is None else tuple

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {
            "dialect": astuple(self.dialect),
            "notation": astuple(self.notation),
            "columns": repr(self.columns),
            "encoding": self.encoding,
        }

    def given(self, schema: pa.Schema) -> pa.Schema:
        """A delimiter at the end of every line makes a column with no name and no values."""
        return pa.schema([field for field in schema if not pa.types.is_null(field.type)])

    def read(self, file: BinaryIO, name: str, start: Bookmark, convert: Convert) -> Iterator[Block]:
        head = self._head(text.head_of(self._open(file, name), _HEAD_BYTES), name)
        parser = _Parser(self, name, head, self.schema(name) if head.names else pa.schema([]))
        start = start or {"offset": head.size, "record": head.lines}
        scanner = _Scanner(parser, convert, self._open(file, name), name, start)
        yield from scanner.blocks(min(self.block_bytes, _MOST_BYTES))

    def _open(self, file: BinaryIO, name: str) -> Stream:
        return text.open_text(file, name, self.compression, self.encoding)

    def _head(self, top: bytes, name: str) -> Head:
        columns, types = self.columns, self.columns.record_types
        by_name = any(isinstance(c, str) for c in (*(columns.selected or ()), *columns.excluded))
        head = self.dialect.head(top, name, named=types is None or by_name)
        if types is not None and columns.selected is None and head.names and not by_name:
            return head._replace(
                names=list(map(unnamed, range(len(types) + len(columns.excluded))))
            )
        return head

    def infer(self, names: Sequence[str]) -> pa.Schema:
        if (types := self.columns.record_types) is not None:
            return pa.schema([(str(index), kind) for index, kind in enumerate(types)])
        found: dict[str, dict[bytes, None]] = {}
        for name, prefix in text.prefixes(names, self.compression, self.encoding):
            with suppress(InvalidArgumentError):  # Reading that file reports it.
                head = self._head(prefix, name)
                chosen = self.columns.among(head.names, name)
                found = found or {column: {} for column in chosen}
                parser = _Parser(self, name, head, pa.schema([(c, pa.float64()) for c in chosen]))
                for cells in parser.all_cells(prefix):
                    for slot, column in enumerate(chosen):
                        found.get(column, {}).update(dict.fromkeys(cells.samples(slot)))
        require_columns([*self.columns.types, *self.defaults], found, names[0])
        return pa.schema((column, self._type(column, found[column], names[0])) for column in found)

    def _type(self, column: str, fields: Collection[bytes], name: str) -> pa.DataType:
        if column in self.columns.types:
            return self.columns.types[column]
        kind = self.notation.infer(fields)
        marked = (f for f in fields if (b"," in f or b"." in f) and f != self.notation.fraction)
        if kind is None and (rivals := self.notation.rivals(fields)) and (odd := next(marked, b"")):
            example = odd.decode()
            raise InvalidArgumentError(
                f"Column {column!r} of {name} holds values such as {example!r}. If they are "
                f"numbers, pass `{'` or `'.join(rivals)}`. If they are text, pass "
                f"`column_types={{{column!r}: str}}`."
            )
        if kind == pa.null():
            if column in self.defaults:
                return arrow_type(f"defaults[{column!r}]", Spec.of(self.defaults[column]).dtype)
            if column.rstrip("0123456789") == "column_" and self.dialect.header is not False:
                return kind
        elif kind is not None:
            return kind
        return pa.string() if self.encoding else pa.binary()


class _Parser:
    """Turns one file's text into elements."""

    def __init__(self, form: CsvFormat, name: str, head: Head, schema: pa.Schema) -> None:
        self._format, self._name, self._head, self._schema = form, name, head, schema
        self._sources = self._sources_in(head.names) if head.names else []
        self._given = form.given(schema).names
        places = {column: place for place, column in enumerate(head.names)}
        self._reader = CellReader(
            [places[source] for source in self._sources],
            schema.types,
            form.notation,
            quoted=form.dialect.quoted,
        )

    def _sources_in(self, names: list[str]) -> list[str]:
        """The file's column for each of the schema's."""
        chosen, expected = self._format.columns.among(names, self._name), self._schema.names
        if self._format.row_kind is tuple:
            if len(chosen) == len(expected):
                return chosen
        elif set(chosen) == set(expected):
            return list(expected)
        raise InvalidArgumentError(
            f"{self._name} has the columns {chosen!r:.400}, but the dataset has "
            f"{expected!r:.400}. Pass `select_cols` to read the ones that all files share."
        )

    def rows_in(self, data: NDArray[np.uint8]) -> _Rows:
        form, width = self._format, max(len(self._head.names), 1)
        room = min(len(data) // max(width, 2), _MOST_ROWS, _MOST_FIELDS // width) + 1
        marks, (widths, before) = (
            np.empty((room, width + 1), np.int32),
            np.empty((2, room), np.int64),
        )
        options = ord(self._head.delimiter), form.dialect.quoted, form.row_kind is dict
        count, size, lines = split_csv(padded(data), len(data), *options, marks, widths, before)
        return _Rows(data[:size], marks[:count], widths[:count], before[:count], lines)

    def _cells(self, rows: _Rows) -> Cells:
        """Of the rows that have the right number of them."""
        whole = rows.widths == len(self._head.names)
        return Cells(self._reader, rows.data, rows.marks if whole.all() else rows.marks[whole])

    def all_cells(self, data: bytes) -> Iterator[Cells]:
        """`data` is the start of the file."""
        rest = np.append(np.frombuffer(data, np.uint8)[self._head.size :], _LF)
        while len((rows := self.rows_in(rest)).data):
            yield self._cells(rows)
            rest = rest[len(rows.data) :]

    def elements(self, rows: _Rows, first_line: int, convert: Convert) -> Chunk:
        width = len(self._head.names)
        problems = {
            slot: f"it has {rows.widths[slot]} fields, but the table has {width}."
            for slot in np.flatnonzero(rows.widths != width).tolist()
        }
        good = EMPTY
        if len(slots := np.flatnonzero(rows.widths == width)):
            table, misfits = self._table(self._cells(rows))
            if misfits:
                problems |= {int(slots[index]): problem for index, problem in misfits.items()}
                table = table.take(np.delete(np.arange(len(slots)), list(misfits)))
            good = convert(table.select(self._given))
        failures = {
            slot: text.bad_row(self._name, first_line + int(rows.lines[slot]), problem)
            for slot, problem in problems.items()
        }
        return with_failures(good, failures)

    def _table(self, cells: Cells) -> tuple[pa.RecordBatch, dict[int, str]]:
        """The rows, and what is wrong with some of them."""
        form, columns = self._format, []
        misfits: dict[int, str] = {}
        for slot, source in enumerate(self._sources):
            declared = form.row_kind is tuple or source in form.columns.types
            values, unfit = cells.column(slot, declared)
            columns.append(values)
            for index, field in unfit.items():
                misfits.setdefault(index, self._misfit(source, values.type, field, declared))
            if form.row_kind is tuple and values.null_count and str(slot) not in form.defaults:
                for index in np.flatnonzero(nulls_of(values)).tolist():
                    misfits.setdefault(index, f"{self._label(source)} is required, but missing.")
        return pa.RecordBatch.from_arrays(columns, schema=self._schema), misfits

    def _label(self, source: str) -> str:
        by_index = self._format.row_kind is tuple
        return f"column {self._head.names.index(source) if by_index else repr(source)}"

    def _misfit(self, source: str, kind: pa.DataType, field: bytes, declared: bool) -> str:
        start = f"{self._label(source)} holds"
        if kind == pa.string():
            return (
                f"{start} {field!r:.80}, which is not {self._format.encoding}. Pass the file's "
                '`encoding`, such as "cp1252", or None for bytes.'
            )
        problem = f"{start} {field.decode(errors='replace')!r:.80}, which is not {type_name(kind)}"
        if declared:
            return f"{problem}. If it marks a missing value, pass it as `na_value`."
        return (
            f"{problem} like the first rows. Declare a type that holds it, as in "
            f"`column_types={{{source!r}: str}}`, or pass it as `na_value` if it marks a missing "
            "value."
        )


class _Scanner(text.RowScanner):
    def __init__(
        self, parser: _Parser, convert: Convert, stream: Stream, name: str, start: Bookmark
    ) -> None:
        super().__init__(stream, name, start)
        self._parser, self._convert = parser, convert

    def scan(self) -> Iterator[Block]:
        while len((rows := self._parser.rows_in(self.data)).data):
            parse = partial(self._parser.elements, rows, self.number + 1, self._convert)
            yield self.cut(parse, len(rows.data), rows.line_count)
        within_limit(len(self.data), text.MAX_ROW_BYTES)

    def finish(self) -> Iterator[Block]:
        if len(self.data):
            self.data = np.append(self.data, _LF)
            yield from self.scan()
        if ord('"') in self.data:  # Anything else that is left is padding.
            raise DataLossError("a quote in this row is never closed")
