"""Spells Arrow's columns as JSON and as CSV, a whole column at a time and outside the GIL."""

import json
from base64 import b64encode
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from headrace.cli.columns import LEAVE_OUT, UnfitError, each_column, is_simple, whole
from headrace.core.chunks.arrow import ANY, is_list, is_text

Fallback = Callable[[pa.Array], pa.Array]
"""Makes text of a column whose type has no spelling of its own, such as bytes."""

_TEXT = pa.large_string()
_JSON_ESCAPES = {c: json.dumps(c)[1:-1] for c in ["\\", '"', *map(chr, range(32))]}


def json_lines(table: pa.Table, fallback: Fallback) -> pa.Buffer:
    values = each_column(table, lambda column: json_values(column, fallback))
    return _characters(_objects(table.column_names, values, "}\n"))


def json_values(column: pa.Array, fallback: Fallback) -> pa.Array:
    """Times and decimals become text, with all their digits."""
    column = whole(column)
    kind = column.type
    if types.is_map(kind):
        pairs = pa.list_(pa.struct([kind.key_field, kind.item_field]))
        return json_values(column.cast(pairs), fallback)
    if kind == ANY:  # As white space, line breaks are all that could split the line.
        spelled = _replaced(column.storage.cast(_TEXT), {"\n": " ", "\r": " "})
    elif types.is_struct(kind):
        members = [json_values(member, fallback) for member in column.flatten()]
        spelled = pc.if_else(column.is_valid(), _objects(kind.names, members, "}"), None)
    elif is_list(kind):
        offsets = np.append(0, np.cumsum(column.value_lengths().fill_null(0)))
        items = json_values(column.flatten(), fallback)
        lists = pa.LargeListArray.from_arrays(offsets, items, mask=column.is_null())
        spelled = _joined("[", pc.binary_join(lists, pa.scalar(", ", _TEXT)), "]")
    elif types.is_floating(kind):
        spelled = _replaced(_floats(column), {"nan": "NaN", "inf": "Infinity"})
    else:
        spelled = _scalars(column, _JSON_ESCAPES, fallback)
    return _filled(spelled, "null")


def csv_lines(table: pa.Table, delimiter: str, fallback: Fallback) -> pa.Buffer:
    """Text is always quoted, which tells it from a number and from a missing value."""
    fields = each_column(table, lambda column: _filled(_csv_fields(column, fallback), ""))
    rows = pc.binary_join_element_wise(*fields, pa.scalar(delimiter, _TEXT))
    blank = pc.less(pc.binary_length(rows), len(fields))  # A reader would skip such a line.
    if blank.true_count:
        rows = pc.if_else(blank, _joined('""', rows), rows)
    return _characters(_joined(rows, "\n"))


def base64_of(column: pa.Array) -> pa.Array:
    return pa.array([data and b64encode(data) for data in column.to_pylist()], _TEXT)


def _csv_fields(column: pa.Array, fallback: Fallback) -> pa.Array:
    if column.type == ANY:  # Each value has a type of its own.
        values = [text and json.loads(text) for text in column.storage.to_pylist()]
        return pa.array(map(_csv_field, values), _TEXT)
    if types.is_nested(column.type):
        raise UnfitError(f"{column.type}, which is more than one CSV field. {LEAVE_OUT}")
    if types.is_floating(column.type):
        return _floats(column)
    return _scalars(column, {'"': '""'}, fallback)


def _csv_field(value: object) -> str | None:
    if isinstance(value, list | dict):
        raise UnfitError(f"{value!r:.40}, which is more than one CSV field. {LEAVE_OUT}")
    if isinstance(value, str):
        return '"' + value.encode(errors="backslashreplace").decode().replace('"', '""') + '"'
    return None if value is None else str(value).lower()


def _scalars(column: pa.Array, escapes: dict[str, str], fallback: Fallback) -> pa.Array:
    kind = column.type
    if is_simple(kind) and not is_text(kind):
        return column.cast(_TEXT)
    is_time = types.is_temporal(kind) and not types.is_duration(kind)
    if not (is_text(kind) or is_time or types.is_decimal(kind)):
        column = fallback(column)
    return _joined('"', _replaced(column.cast(_TEXT), escapes), '"')


def _floats(column: pa.Array) -> pa.Array:
    """Each reads back as the same float64, and never as an integer."""
    spelled = column.cast(pa.float64()).cast(_TEXT)
    integral = pc.ascii_is_decimal(pc.ascii_ltrim(spelled, "-"))
    return pc.if_else(integral, _joined(spelled, ".0"), spelled) if integral.true_count else spelled


def _objects(keys: Sequence[str], values: Sequence[pa.Array], end: str) -> pa.Array:
    parts: list[str | pa.Array] = []
    for key, value in zip(keys, values, strict=True):
        parts += [(", " if parts else "{") + json.dumps(key, ensure_ascii=False) + ": ", value]
    return _joined(*parts, end)


def _joined(*parts: str | pa.Array) -> pa.Array:
    """Row by row, with null wherever a part is null."""
    typed = (pa.scalar(part, _TEXT) if isinstance(part, str) else part for part in (*parts, ""))
    return pc.binary_join_element_wise(*typed)


def _filled(texts: pa.Array, word: str) -> pa.Array:
    return texts.fill_null(word) if texts.null_count else texts


def _replaced(texts: pa.Array, replacements: dict[str, str]) -> pa.Array:
    characters = _characters(texts).to_pybytes()
    for old, new in replacements.items():
        if old.encode() in characters:  # Far quicker than a pass that replaces nothing.
            texts = pc.replace_substring(texts, old, new)
    return texts


def _characters(texts: pa.Array) -> pa.Buffer:
    """All the texts, one after another."""
    if not len(texts):
        return pa.py_buffer(b"")
    _, offsets, characters = texts.buffers()
    start, end = np.frombuffer(offsets, np.int64)[[texts.offset, texts.offset + len(texts)]]
    return characters[start:end]
