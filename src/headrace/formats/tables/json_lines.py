"""Reads files with one JSON object on each line."""

import json
import sys
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import json as arrow_json

from headrace.core.chunks import EMPTY, Blobs, Chunk, Failure, Rows, with_failures
from headrace.core.chunks.arrow import ANY
from headrace.core.errors import InvalidArgumentError
from headrace.formats.lines import is_text, line_boundaries, line_ends
from headrace.formats.reader import Block, Bookmark, Numbers
from headrace.formats.scanner import within_limit
from headrace.formats.spans import Places, SpanFormat, leading
from headrace.formats.streams import Stream
from headrace.formats.tables import json_values, text
from headrace.formats.tables.base import Convert, TableFormat, require_columns

_GLANCES = (32, 1024)
_FEW_LINES = 8
"""Up to so many are read sooner without Arrow."""

_BYTES_PER_LOAD = 32 * 2**20
_flat_bytes = 0

_ByKey = dict[str, Callable[[Any], Any]]

# Not an attribute, since a format is pickled, and is part of what names a cache.
_converters: WeakKeyDictionary[TableFormat, tuple[pa.Schema, _ByKey, _ByKey | None]]
_converters = WeakKeyDictionary()

_Refuse = Callable[[int, str], Failure]
"""Makes the failure for a slot, from its problem."""


def _object(line: bytes) -> dict[str, Any]:
    """Raises a `ValueError` that says what is wrong."""
    try:
        value = json.loads(line.decode())
    except UnicodeError:
        raise ValueError("it is not UTF-8, which JSON Lines must be.") from None
    except RecursionError:
        raise ValueError("it is nested too deeply.") from None
    except json.JSONDecodeError as error:
        problem = f"{error.msg.removesuffix(' at')} at character {error.pos + 1}"
        raise ValueError(f"it is not one whole JSON object ({problem}).") from None
    if not isinstance(value, dict):
        raise ValueError(f"it must be one JSON object, not {json.dumps(value):.60}.")
    return value


def _solid_lines(data: NDArray[np.uint8], start: int, ends: Numbers) -> tuple[Blobs, Numbers]:
    """The lines that are not blank, and their numbers."""
    starts = np.append(start, ends[:-1])
    solid = data.take(starts, mode="clip") == ord("{")
    for line in np.flatnonzero(~solid).tolist():
        solid[line] = (data[starts[line] : ends[line]] > ord(" ")).any()
    numbers = np.flatnonzero(solid)
    return Blobs(data, starts[numbers], ends[numbers]), numbers


def _each(lines: Blobs) -> Iterator[bytes]:
    """Unlike `rows`, this needs no Numba."""
    return map(bytes, map(lines.values.data.__getitem__, map(slice, lines.starts, lines.ends)))


def _is_flat(schema: pa.Schema) -> bool:
    return bool(schema) and not any(kind.num_fields or kind == ANY for kind in schema.types)


def _kernels_pay(lines: Blobs) -> bool:
    """They wait until Arrow has spent about as long as loading Numba would take."""
    global _flat_bytes
    _flat_bytes += int(lines.ends[-1] - lines.starts[0])
    return _flat_bytes > _BYTES_PER_LOAD or "numba" in sys.modules


class JsonLinesFormat(TableFormat, SpanFormat):
    kind = "JsonLinesDataset"

    def __init__(
        self,
        columns: Sequence[str] | None,
        types: Mapping[str, pa.DataType],
        defaults: Mapping[str, Any],
        compression: str | None,
    ) -> None:
        super().__init__(defaults)
        self.columns, self.types, self.compression = columns, types, compression

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"columns": self.columns, "column_types": repr(self.types)}

    def infer(self, names: Sequence[str]) -> pa.Schema:
        prefixes = text.prefixes(names, self.compression, None)
        joined = b"".join(prefix.removeprefix(BOM_UTF8) + b"\n" for _, prefix in prefixes)
        data = np.frombuffer(joined, np.uint8)
        lines, _ = _solid_lines(data, 0, np.flatnonzero(data == ord("\n")) + 1)
        for count in filter(lines.length.__gt__, _GLANCES):
            # If Arrow finds that the other lines fit, they have nothing to add.
            with suppress(InvalidArgumentError):
                guess = self._schema_of(lines.slice(0, count), names)
                if (table := self._at_once(lines, guess)) is not None and table.schema == guess:
                    return guess
        return self._schema_of(lines, names)

    def _schema_of(self, lines: Blobs, names: Sequence[str]) -> pa.Schema:
        objects = []
        for line in _each(lines):
            with suppress(ValueError):  # Reading reports it, in its place.
                objects.append(_object(line))
        keys = list(dict.fromkeys([*json_values.keys_of(objects), *self.types, *self.defaults]))
        if objects:
            require_columns(self.columns or (), keys, f"The start of {names[0]}")
        require_columns([*self.types, *self.defaults], self.columns or keys, "`columns`")
        return pa.schema((key, self._type(key, objects)) for key in self.columns or keys)

    def _type(self, key: str, objects: list[dict[str, Any]]) -> pa.DataType:
        values = [found.get(key) for found in objects]
        return self.types.get(key) or json_values.infer([*values, self.defaults.get(key)])

    def read(self, file: BinaryIO, name: str, start: Bookmark, convert: Convert) -> Iterator[Block]:
        stream = Stream(file, self.compression, is_text)
        return _Scanner(self, convert, stream, name, start).blocks(text.PARSE_BYTES)

    def arrow_tables(self, file: BinaryIO, name: str) -> Iterator[pa.Table]:
        schema = self.schema(name)
        # A column of any values has no type while it is all null.
        as_text = pa.schema(json_values.with_any_as(pa.string(), pa.struct(schema)))
        for table in super().arrow_tables(file, name):
            yield table if table.schema == schema else table.cast(as_text).cast(schema)

    def boundaries(self, file: BinaryIO, name: str) -> Iterator[Numbers]:
        return line_boundaries(file, self.compression, skip_blank=True)

    @property
    def cuts(self) -> bool:  # type: ignore[override]
        return bool(self.samples)  # Otherwise each file has a schema of its own.

    def cut(self, files: Blobs) -> tuple[int, Numbers]:
        starts = np.append(0, ends := line_ends(files))[:-1]
        odd = starts[files.values[starts] != ord("{")]  # Such as a blank line, or a mark.
        return leading(files.ends <= odd.min(initial=len(files.values))), ends

    def decode(self, spans: Blobs, places: Places) -> Chunk:
        def refuse(slot: int, problem: str) -> Failure:
            if places.from_cut:  # No line is blank, so its number is known.
                return text.bad_row(places.files[slot], places.numbers[slot] + 1, problem)
            return Failure(InvalidArgumentError(f"Cannot read {places.describe(slot)}: {problem}"))

        schema = self.schema(places.files[0])
        fields, scalars = self._converters(schema)
        if spans.length > _FEW_LINES or scalars is None:
            return self.elements(spans, schema, refuse, self.chunk)
        objects, failures = self._objects(spans, fields, refuse)
        rows = [{key: make(found.get(key)) for key, make in scalars.items()} for found in objects]
        return with_failures(Rows(rows), failures)

    def elements(self, lines: Blobs, schema: pa.Schema, refuse: _Refuse, convert: Convert) -> Chunk:
        """`lines` are not blank, and only white space lies between them."""
        if not lines.length:
            return EMPTY
        if (table := self._at_once(lines, schema)) is not None:
            return convert(table)
        objects, failures = self._objects(lines, self._converters(schema)[0], refuse)
        kind = pa.struct(schema)
        rows = pa.array(objects, json_values.with_any_as(pa.string(), kind)).cast(kind)
        return with_failures(convert(pa.RecordBatch.from_struct_array(rows)), failures)

    def _converters(self, schema: pa.Schema) -> tuple[_ByKey, _ByKey | None]:
        """What checks each column's values, and if all are scalars, what makes them a row's."""
        known = _converters.get(self)
        if known is None or known[0] is not schema:
            fields = {f.name: json_values.converter(f.type, f.name in self.types) for f in schema}
            scalars = None
            if _is_flat(schema):
                (missing,) = self.chunk(pa.RecordBatch.from_pylist([{}], schema)).rows()
                scalars = {f.name: json_values.scalar(f.type, missing[f.name]) for f in schema}
            known = _converters[self] = schema, fields, scalars
        return known[1:]

    def _objects(
        self, lines: Blobs, fields: _ByKey, refuse: _Refuse
    ) -> tuple[list[dict[str, Any]], dict[int, Failure]]:
        objects, failures = [], {}
        for slot, line in enumerate(_each(lines)):
            try:
                found = _object(line)
                if self.columns is not None:
                    found = {key: found.get(key) for key in fields}
                objects.append(json_values.members(found, fields))
            except ValueError as error:
                failures[slot] = refuse(slot, str(error))
            except json_values.MisfitError as misfit:
                failures[slot] = refuse(slot, self._explain(*misfit.args))
        return objects, failures

    def _explain(self, problem: str, *keys: str) -> str:
        column, *inner = reversed(keys)
        subject = f"column {column!r}" + "".join(f"[{key!r}]" for key in inner)
        if column in self.types:
            return f"{subject} {problem}."
        return (
            f"{subject} {problem} in the first rows. Declare the column, as in "
            f"`column_types={{{column!r}: object}}`, or leave it out of `columns`."
        )

    def _at_once(self, lines: Blobs, schema: pa.Schema) -> pa.Table | None:
        """Parses all the lines together, unless one of them needs a closer look."""
        if _is_flat(schema) and _kernels_pay(lines):
            from headrace.formats.tables import json_cells

            if (table := json_cells.table_of(lines, schema)) is not None:
                return table
        data = lines.values
        last = lines.ends - 1
        for mark in b"\n\r":
            last = last - (data[last] == mark)
        # Arrow would also take objects that span lines, and nulls.
        if (
            not len(schema)
            or (data[lines.starts] != ord("{")).any()
            or (data[last] != ord("}")).any()
        ):
            return None
        expected = pa.schema(json_values.with_any_as(pa.null(), pa.struct(schema)))
        # Keys are ignored at every depth or at none.
        flat = "struct<" not in str(schema.types)
        others = "error" if self.columns is None else "ignore" if flat else "infer"
        source = pa.py_buffer(data[lines.starts[0] : lines.ends[-1]])
        try:
            table = arrow_json.read_json(
                pa.BufferReader(source),
                arrow_json.ReadOptions(use_threads=False, block_size=len(source) + 1),
                arrow_json.ParseOptions(expected, unexpected_field_behavior=others),
            ).select(schema.names)
            table.validate(full=True)
        except pa.ArrowException:
            return None
        if table.num_rows != lines.length or table.schema != expected:
            return None
        parts = (part for column in table.columns for part in column.chunks)
        return None if any(map(json_values.has_huge_floats, parts)) else table


class _Scanner(text.RowScanner):
    def __init__(
        self, form: JsonLinesFormat, convert: Convert, stream: Stream, name: str, start: Bookmark
    ) -> None:
        super().__init__(stream, name, start)
        self._format, self._convert = form, convert
        self._schema = form.schema(name)

    def scan(self) -> Iterator[Block]:
        if len(ends := np.flatnonzero(self.data == ord("\n")) + 1):
            yield self._take(ends)
        within_limit(len(self.data), text.MAX_ROW_BYTES)

    def finish(self) -> Iterator[Block]:
        if len(self.data):
            yield self._take(np.array([len(self.data)]))

    def _take(self, ends: Numbers) -> Block:
        data, first = self.data, self.number + 1
        bom = len(BOM_UTF8) if not self.offset and data[:3].tobytes() == BOM_UTF8 else 0
        lines, numbers = _solid_lines(data, bom, ends)
        parse = partial(
            self._format.elements,
            lines,
            self._schema,
            lambda slot, problem: text.bad_row(self.name, first + int(numbers[slot]), problem),
            self._convert,
        )
        return self.cut(parse, int(ends[-1]), len(ends))
