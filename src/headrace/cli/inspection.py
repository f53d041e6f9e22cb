"""`headrace inspect`: what some files hold, and the code that reads them."""

import json
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import pyarrow as pa
from rich.console import RenderableType

import headrace as hr
from headrace.cli.conversion import schema_of, tables_of
from headrace.cli.examples import Column, Survey
from headrace.cli.reporting import Result, counted
from headrace.cli.sources import READERS, TABLES, Source
from headrace.cli.values import plain
from headrace.formats import files
from headrace.formats.arrow import ANY, is_list
from headrace.formats.example.features import BYTES, FLOAT
from headrace.formats.example.inference import SAMPLE_BYTES, SAMPLE_RECORDS
from headrace.formats.tables.base import type_name
from headrace.stats import cells
from headrace.stats.terminal import table, text

_CELL_CHARACTERS = 40


def inspect(source: Source, patterns: Sequence[str], rows: int, count: bool) -> Result:
    named = list(map(files.as_name, patterns))
    given = [repr(named[0] if len(named) == 1 else named)]
    given += [f"{name}={_spelled(value)}" for name, value in source.options.items()]
    reader = f"hr.{READERS[source.kind].__name__}({', '.join(given)})"
    schema, tables, code = _contents(source, rows, reader)
    first = list(islice((row for part in tables for row in _rows(part[:rows])), rows))
    del tables  # Ends that pass, and with it its bar.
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
        for number, row in enumerate(first):
            columns[f"Row {number}"] = [text(_brief(row[name])) for name in schema.names]
        view += [table(columns, tuple(columns)), ""]
    return Result(data, [*view, *code])


def _contents(
    source: Source, rows: int, reader: str
) -> tuple[pa.Schema, Iterable[pa.Table], list[str]]:
    """The schema, tables that begin with the first rows, and lines of code."""
    code = [f"dataset = {reader}"]
    if source.kind in TABLES:
        return schema_of(source), tables_of(source, "Reading"), code
    sample = list(_sample(source, rows))
    elements = [element for _, element in sample]
    if source.kind == "tfrecord":
        try:
            survey = Survey(sample)
        except hr.InvalidArgumentError as error:
            code.insert(0, f"# {error}")
        else:
            return survey.schema, survey.tables(sample), _parsing(survey, elements, reader) or code
    if source.kind != "tar":
        elements = [{"line" if source.kind == "text" else "record": item} for item in elements]
    keys = dict.fromkeys(key for element in elements for key in element)
    found = pa.table({key: [element.get(key) for element in elements] for key in keys})
    return found.schema, [found], code


def _sample(source: Source, rows: int) -> Iterator[tuple[str, Any]]:
    """What `infer_features` would look at, and at least `rows` elements."""
    size = 0
    for number, (place, element) in enumerate(source.records("Reading")):
        yield place, element
        size += sum(map(len, element.values())) if source.kind == "tar" else len(element)
        if number + 1 >= rows and (number + 1 >= SAMPLE_RECORDS or size >= SAMPLE_BYTES):
            return


def _count(source: Source) -> int:
    if (known := source.reader.cardinality()) >= 0:
        return known
    return sum(chunk.length for _, chunk in source.intact("Counting"))


def _parsing(survey: Survey, records: list[bytes], reader: str) -> list[str]:
    features: Mapping[str, Any] = {}
    if any(column.kind and not column.has_steps for column in survey.columns):
        features = hr.io.infer_features(records)
    steps = {c.key: _steps_feature(c) for c in survey.columns if c.kind and c.has_steps}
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


def _steps_feature(column: Column) -> Any:
    dtype = {BYTES: bytes, FLOAT: "float32"}.get(column.kind, "int64")
    if len(column.lengths) > 1 or 0 in column.lengths:
        return hr.io.VarLenFeature(dtype)
    return hr.io.FixedLenSequenceFeature(list(column.lengths - {1}), dtype, allow_missing=True)


def _assignment(name: str, features: Mapping[str, Any]) -> list[str]:
    return [f"{name} = {{", *(f"    {k!r}: hr.io.{v!r}," for k, v in features.items()), "}"]


def _spelled(value: Any) -> str:
    """As source code, which the `repr` of a type is not."""
    return re.sub(r"\bdtype\('", "np.dtype('", re.sub(r"<class '(\w+)'>", r"\1", repr(value)))


def _type_name(kind: pa.DataType) -> str:
    if is_list(kind):
        return f"list of {_type_name(kind.value_type)}"
    return "any JSON" if kind == ANY else type_name(kind)


def _rows(part: pa.Table) -> Iterator[dict[str, Any]]:
    columns = [plain(column, lambda other: list(other.to_pylist())) for column in part.columns]
    return (dict(zip(part.column_names, row, strict=True)) for row in zip(*columns, strict=True))


def _for_json(rows: list[dict[str, Any]]) -> Any:
    """Strict JSON, in which NaN and the infinities can only be text."""

    def other(value: Any) -> Any:
        return {"base64": b64encode(value).decode()} if isinstance(value, bytes) else str(value)

    return json.loads(json.dumps(rows, default=other), parse_constant=str)


def _brief(value: Any) -> str:
    shown = "" if value is None else f"{value:.7g}" if isinstance(value, float) else repr(value)
    if len(shown) <= _CELL_CHARACTERS:
        return shown
    with suppress(TypeError):
        return f"{shown[: _CELL_CHARACTERS // 2]}… ({len(value):,} long)"
    return shown
