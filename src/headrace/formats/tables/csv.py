"""Reads CSV files."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv

from headrace.core.chunks import EMPTY, Blobs, Chunk, Failure, with_failures
from headrace.core.errors import DataLossError, InvalidArgumentError
from headrace.core.spec import Spec
from headrace.formats.arrow import nulls_of
from headrace.formats.reader import Block, Bookmark, Numbers
from headrace.formats.scanner import within_limit
from headrace.formats.streams import Stream
from headrace.formats.tables import text
from headrace.formats.tables.base import (
    TableFormat,
    arrow_type,
    has_huge_floats,
    require_columns,
    type_name,
)
from headrace.formats.tables.csv_head import Dialect, Head, unnamed
from headrace.formats.tables.csv_kernels import FLOAT, INTEGER, SKIPPED, find_rows, read_numbers
from headrace.formats.tables.csv_values import FALSE, TRUE, Notation, is_textual
from headrace.runtime.fanout import map_at_once

_HEAD_BYTES = 128 * 1024
_MAX_ROWS = 2**17
_PLAIN_KINDS = {pa.int64(): INTEGER, pa.float64(): FLOAT}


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
            require_columns(found, names, file)
            return found

        if self.selected is not None:
            return list(dict.fromkeys(named(self.selected)))
        excluded = named(self.excluded)
        return [name for name in names if name not in excluded]


class _Rows(NamedTuple):
    """The whole rows at the front of some text."""

    spans: Blobs
    lines: Numbers
    """How many come before each row."""

    widths: Numbers
    size: int
    line_count: int
    padded: bool

    def text_of(self, slots: Numbers) -> pa.Buffer:
        spans = self.spans.take(slots)
        if (spans.starts[1:] == spans.ends[:-1]).all():
            return pa.py_buffer(spans.values[spans.starts[0] : spans.ends[-1]])
        return pa.py_buffer(Blobs.packed([spans])[0])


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

    def read(self, file: BinaryIO, name: str, start: Bookmark) -> Iterator[Block]:
        head = self._head(text.head_of(self._open(file, name), _HEAD_BYTES), name)
        parser = _Parser(self, name, head, self.schema(name) if head.names else pa.schema([]))
        start = start or {"offset": head.size, "record": head.lines}
        yield from _Scanner(parser, self._open(file, name), name, start).blocks(self.block_bytes)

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
        found: dict[str, list[pa.Array]] = {}
        for name, prefix in text.prefixes(names, self.compression, self.encoding):
            with suppress(InvalidArgumentError):  # Reading that file reports it.
                head = self._head(prefix, name)
                chosen = self.columns.among(head.names, name)
                found = found or {column: [] for column in chosen}
                parser = _Parser(self, name, head, pa.schema([(c, pa.binary()) for c in chosen]))
                for table in parser.all_fields(prefix[head.size :]):
                    for column in found.keys() & chosen:
                        found[column] += table[column].chunks
        require_columns([*self.columns.types, *self.defaults], found, names[0])
        kinds = map_at_once(lambda column: self._type(column, found[column], names[0]), list(found))
        return pa.schema(zip(found, kinds, strict=True))

    def _type(self, column: str, parts: list[pa.Array], name: str) -> pa.DataType:
        if column in self.columns.types:
            return self.columns.types[column]
        fields = pa.chunked_array(parts, pa.binary()).combine_chunks()
        kind = self.notation.infer(fields)
        if kind is None and (rivals := self.notation.rivals(fields)):
            example = next(v for v in fields.to_pylist() if b"," in v or b"." in v).decode()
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
        self._types = dict(zip(self._sources, schema.types, strict=True))
        self._numeric = np.array(
            [not is_textual(self._types.get(column, pa.binary())) for column in head.names], bool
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
        found = np.empty((min(len(data) // 2 + 1, _MAX_ROWS), 4), np.int64)
        form, delimiter = self._format, ord(self._head.delimiter)
        count, size, lines, padded = find_rows(
            data, delimiter, form.dialect.quoted, form.row_kind is tuple, self._numeric, found
        )
        starts, ends, before, widths = found[:count].T.copy()
        return _Rows(Blobs(data, starts, ends), before, widths, size, lines, padded)

    def all_fields(self, data: bytes) -> Iterator[pa.Table]:
        """The raw fields of the rows that have the right number of them."""
        rest = np.frombuffer(bytearray(data + b"\n"), np.uint8)
        while (rows := self.rows_in(rest)).size:
            if len(slots := np.flatnonzero(rows.widths == len(self._head.names))):
                yield self._fields(rows.text_of(slots))
            rest = rest[rows.size :]

    def elements(self, rows: _Rows, first_line: int) -> Chunk:
        width = len(self._head.names)
        problems = {
            slot: f"it has {rows.widths[slot]} fields, but the table has {width}."
            for slot in np.flatnonzero(rows.widths != width).tolist()
        }
        good = EMPTY
        if len(slots := np.flatnonzero(rows.widths == width)):
            table, misfits = self._table(rows.text_of(slots), len(slots), rows.padded)
            if misfits:
                problems |= {int(slots[index]): problem for index, problem in misfits.items()}
                table = table.take(np.delete(np.arange(len(slots)), list(misfits)))
            good = self._format.chunk(table.select(self._format.given(self._schema).names))
        failures: dict[int, Failure] = {
            slot: text.bad_row(self._name, first_line + int(rows.lines[slot]), problem)
            for slot, problem in problems.items()
        }
        return with_failures(good, failures)

    def _table(self, data: pa.Buffer, count: int, padded: bool) -> tuple[pa.Table, dict[int, str]]:
        """The rows, and what is wrong with some of them."""
        columns = None if padded else self._plain_numbers(data, count) or self._at_once(data)
        misfits: dict[int, str] = {}
        if columns is None:
            columns = []
            for source, fields in zip(self._sources, self._fields(data).columns, strict=True):
                declared = self._format.row_kind is tuple or source in self._format.columns.types
                values, unfit = self._format.notation.read(
                    fields.combine_chunks(), self._types[source], declared
                )
                columns.append(values)
                for index in np.flatnonzero(unfit).tolist():
                    misfits.setdefault(index, self._misfit(source, fields[index].as_py(), declared))
        if self._format.row_kind is tuple:
            for key, source, values in zip(self._schema.names, self._sources, columns, strict=True):
                if values.null_count and key not in self._format.defaults:
                    for index in np.flatnonzero(nulls_of(values)).tolist():
                        misfits.setdefault(
                            index, f"{self._label(source)} is required, but missing."
                        )
        return pa.table(columns, schema=self._schema), misfits

    def _plain_numbers(self, data: pa.Buffer, count: int) -> list[pa.Array] | None:
        """Twice as quick as Arrow, for tables of nothing but int64 and short float64 values."""
        notation, delimiter = self._format.notation, self._head.delimiter
        kinds = {column: _PLAIN_KINDS.get(kind) for column, kind in self._types.items()}
        if None in kinds.values() or not notation.is_plain(delimiter):
            return None
        integers = np.empty((len(kinds), count), np.int64)
        floats, missing = integers.view(np.float64), np.zeros(integers.shape, bool)
        by_field = np.array([kinds.get(column, SKIPPED) for column in self._head.names])
        marks = ord(delimiter), ord(notation.decimal)
        if not read_numbers(
            np.frombuffer(data, np.uint8), *marks, by_field, integers, floats, missing
        ):
            return None
        stored = [column for column in self._head.names if column in kinds]
        found = {
            column: pa.array(
                (integers if kinds[column] == INTEGER else floats)[slot],
                mask=missing[slot] if missing[slot].any() else None,
            )
            for slot, column in enumerate(stored)
        }
        return [found[column] for column in self._sources]

    def _at_once(self, data: pa.Buffer) -> list[pa.ChunkedArray] | None:
        """Lets Arrow convert the fields, unless one of them needs a closer look."""
        notation = self._format.notation
        if notation.thousands:
            return None
        options = csv.ConvertOptions(
            column_types=self._types,
            include_columns=self._sources,
            null_values=notation.missing_numbers,
            true_values=TRUE,
            false_values=FALSE,
            decimal_point=notation.decimal,
        )
        try:
            columns = self._parse(data, options, text.THREAD_BYTES).columns
        except pa.ArrowInvalid:
            return None
        if any(map(has_huge_floats, columns)):
            return None
        return [notation.text(column) if is_textual(column.type) else column for column in columns]

    def _fields(self, data: pa.Buffer) -> pa.Table:
        types = dict.fromkeys(self._sources, pa.binary())
        options = csv.ConvertOptions(column_types=types, include_columns=self._sources)
        return self._parse(data, options, len(data))

    def _parse(self, data: pa.Buffer, options: csv.ConvertOptions, piece: int) -> pa.Table:
        quoted = self._format.dialect.quoted and (np.frombuffer(data, np.uint8) == ord('"')).any()
        reading = csv.ReadOptions(
            use_threads=len(data) > piece, block_size=piece + 1, column_names=self._head.names
        )
        parsing = csv.ParseOptions(
            delimiter=self._head.delimiter,
            quote_char='"' if quoted else False,
            newlines_in_values=quoted,
        )
        return csv.read_csv(pa.BufferReader(data), reading, parsing, options)

    def _label(self, source: str) -> str:
        by_index = self._format.row_kind is tuple
        return f"column {self._head.names.index(source) if by_index else repr(source)}"

    def _misfit(self, source: str, field: bytes, declared: bool) -> str:
        kind, start = self._types[source], f"{self._label(source)} holds"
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
    def __init__(self, parser: _Parser, stream: Stream, name: str, start: Bookmark) -> None:
        super().__init__(stream, name, start)
        self._parser = parser

    def scan(self) -> Iterator[Block]:
        while (rows := self._parser.rows_in(self.data)).size:
            parse = partial(self._parser.elements, rows, self.number + 1)
            yield self.cut(parse, rows.size, rows.line_count)
        within_limit(len(self.data), text.MAX_ROW_BYTES)

    def finish(self) -> Iterator[Block]:
        if len(self.data):
            self.data = np.append(self.data, np.uint8(ord("\n")))
            yield from self.scan()
        if len(self.data):
            raise DataLossError("a quote in this row is never closed")
