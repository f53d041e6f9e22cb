"""`headrace inspect`: what some files hold, and the code that reads them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from rich.console import RenderableType

import headrace as hr
from headrace.cli.reporting import Result, counted
from headrace.cli.sources import READERS, TABLES, Part, Source
from headrace.cli.text import base64_of, json_lines, json_values
from headrace.core.chunks.arrow import ANY, is_bytes, is_list, nulls_of
from headrace.formats import files
from headrace.formats.example.inference import SAMPLE_BYTES, SAMPLE_RECORDS
from headrace.formats.tables.base import type_name
from headrace.stats import cells
from headrace.stats.terminal import table, text

if TYPE_CHECKING:
    from headrace.cli.examples import Survey

_CELL_CHARACTERS = 40


def inspect(source: Source, patterns: Sequence[str], rows: int, count: bool) -> Result:
    named = list(map(files.as_name, patterns))
    given = [repr(named[0] if len(named) == 1 else named)]
    given += [f"{name}={_spelled(value)}" for name, value in source.options.items()]
    reader = f"hr.{READERS[source.kind].__name__}({', '.join(given)})"
    first, code = _contents(source, rows, reader)
    schema = first.schema
    total = _count(source) if count else None
    size = sum(source.sizes)
    data = {
        "format": source.kind,
        "files": source.names,
        "bytes": size,
        "count": total,
        "schema": {field.name: _type_name(field.type) for field in schema},
        "rows": _for_json(first),
        "code": "\n".join(code),
    }
    facts = [counted(len(source.names), f"{source.kind} file"), cells.size(size)]
    facts += [] if total is None else [counted(total, "row")]
    view: list[RenderableType] = [text(", ".join(facts), "bold"), ""]
    if len(schema):
        # Rows run across, since a table has more columns than a terminal has room for.
        columns = {
            "Column": [text(field.name, "bold") for field in schema],
            "Type": [text(_type_name(field.type), "cyan") for field in schema],
        }
        for number, row in enumerate(zip(*map(_values, first.columns), strict=True)):
            columns[f"Row {number}"] = [text(_brief(value)) for value in row]
        view += [table(columns, tuple(columns)), ""]
    return Result(data, [*view, *code])


def _contents(source: Source, rows: int, reader: str) -> tuple[pa.Table, list[str]]:
    """The first rows, and lines of code."""
    code = [f"dataset = {reader}"]
    if source.kind in TABLES:
        return _head(source.schema(), source.tables("Reading"), rows), code
    sample = list(_sample(source, rows))
    if source.kind == "tfrecord":
        from headrace.cli.examples import Survey

        try:
            survey = Survey(sample)
        except hr.InvalidArgumentError as error:
            code.insert(0, f"# {error}")
        else:
            return _head(survey.schema, survey.tables(sample), rows), _parsing(
                survey, reader
            ) or code
    elements = [element for part in sample for element in part.elements.rows()]
    if source.kind != "tar":
        elements = [{"line" if source.kind == "text" else "record": item} for item in elements]
    keys = dict.fromkeys(key for element in elements for key in element)
    return pa.table({key: [element.get(key) for element in elements] for key in keys})[:rows], code


def _head(schema: pa.Schema, tables: Iterable[pa.Table], rows: int) -> pa.Table:
    found = pa.Table.from_batches([], schema)
    for part in tables if rows else ():
        if len(found := pa.concat_tables([found, part])[:rows]) == rows:
            break
    return found


def _sample(source: Source, rows: int) -> Iterator[Part]:
    """About what `infer_features` would look at, and at least `rows` elements."""
    count = size = 0
    for part in source.intact("Reading"):
        yield part
        count, size = count + part.elements.length, size + part.elements.nbytes()
        if count >= rows and (count >= SAMPLE_RECORDS or size >= SAMPLE_BYTES):
            return


def _count(source: Source) -> int:
    if (known := source.reader.cardinality()) >= 0:
        return known
    if source.kind in TABLES:
        return sum(map(len, source.tables("Counting")))
    return sum(part.elements.length for part in source.intact("Counting"))


def _parsing(survey: Survey, reader: str) -> list[str]:
    features = {c.key: c.feature for c in survey.columns if c.kind and not c.has_steps}
    steps = {c.key: c.feature for c in survey.columns if c.kind and c.has_steps}
    if not steps:
        parse = f"dataset = {reader}.parse_example(features)"
        return [*_assignment("features", features), parse] if features else []
    return [
        *_assignment("context", features),
        *_assignment("sequences", steps),
        f"dataset = {reader}.map(",
        "    lambda record: hr.io.parse_single_sequence_example(record, context, sequences)",
        ")",
    ]


def _assignment(name: str, features: Mapping[str, Any]) -> list[str]:
    return [f"{name} = {{", *(f"    {k!r}: hr.io.{v!r}," for k, v in features.items()), "}"]


def _spelled(value: Any) -> str:
    """As source code, which the `repr` of a type is not."""
    return re.sub(r"\bdtype\('", "np.dtype('", re.sub(r"<class '(\w+)'>", r"\1", repr(value)))


def _type_name(kind: pa.DataType) -> str:
    if is_list(kind):
        return f"list of {_type_name(kind.value_type)}"
    return "any JSON" if kind == ANY else type_name(kind)


def _values(column: pa.ChunkedArray) -> list[Any]:
    """As JSON has them, but for bytes."""
    if is_bytes(column.type.value_type if is_list(column.type) else column.type):
        return list(column.to_pylist())
    return list(map(json.loads, json_values(column, _as_text).to_pylist()))


def _for_json(rows: pa.Table) -> list[Any]:
    """Strict JSON, in which NaN and the infinities can only be text."""
    lines = json_lines(rows, _as_text).to_pybytes().splitlines() if rows.num_columns else []
    return [json.loads(line, parse_constant=str) for line in lines]


def _as_text(column: pa.Array) -> pa.Array:
    if is_bytes(column.type):
        return base64_of(column)
    if pa.types.is_duration(column.type):  # Python's own cannot hold nanoseconds.
        column = pa.array(column.to_numpy(zero_copy_only=False).astype(str), mask=nulls_of(column))
    return pa.array([None if v is None else str(v) for v in column.to_pylist()], pa.string())


def _brief(value: Any) -> str:
    shown = "" if value is None else f"{value:.7g}" if isinstance(value, float) else repr(value)
    if len(shown) <= _CELL_CHARACTERS:
        return shown
    with suppress(TypeError):
        return f"{shown[: _CELL_CHARACTERS // 2]}… ({len(value):,} long)"
    return shown
