"""Which JSON values are of which type. Arrow's own parser is quicker, but takes more than this."""

import json
from collections.abc import Sequence
from itertools import chain
from typing import Any

import pyarrow as pa
from pyarrow import types

from headrace.core.chunks.arrow import ANY, dtype_of, numbers_of
from headrace.formats.tables.base import EXACT_IN_FLOAT, arrow_type, integer_range, type_name

MAX_KEYS = 256
"""Inner objects with more keys between them are mappings, rather than records."""

_MAX_DEPTH = 16
_SCALARS = {bool: pa.bool_(), str: pa.string(), float: pa.float64()}


class MisfitError(Exception):
    """Its arguments are the problem, and then the keys that lead to it, innermost first."""


def declared_type(argument: str, dtype: Any) -> pa.DataType:
    """Checks a column's declared type."""
    if isinstance(dtype, list) and len(dtype) == 1:
        item = declared_type(argument, dtype[0])
        return ANY if item == ANY else pa.list_(item)
    return ANY if dtype is object else arrow_type(argument, dtype)


def keys_of(objects: Sequence[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(dict.fromkeys(map(tuple, objects)))))


def infer(values: Sequence[Any], depth: int = 0) -> pa.DataType:
    """The narrowest type that holds all the values unchanged."""
    values = [value for value in values if value is not None]
    kinds = set(map(type, values))
    if kinds == {int}:
        return pa.int64() if min(values) >= -(2**63) and max(values) < 2**63 else ANY
    if kinds == {int, float}:
        exact = all(abs(value) < EXACT_IN_FLOAT for value in values if type(value) is int)
        return pa.float64() if exact else ANY
    if len(kinds) != 1 or depth == _MAX_DEPTH:
        return ANY
    if kinds == {list}:
        item = infer(list(chain.from_iterable(values)), depth + 1)
        return ANY if item == ANY else pa.list_(item)
    if kinds == {dict}:
        keys = keys_of(values)
        if not 0 < len(keys) <= MAX_KEYS:
            return ANY
        return pa.struct([(key, infer([v.get(key) for v in values], depth + 1)) for key in keys])
    return _SCALARS[kinds.pop()]


def with_any_as(stand_in: pa.DataType, kind: pa.DataType) -> pa.DataType:
    if types.is_struct(kind):
        return pa.struct([(field.name, with_any_as(stand_in, field.type)) for field in kind])
    if types.is_list(kind):
        return pa.list_(with_any_as(stand_in, kind.value_type))
    return stand_in if kind == ANY else kind


def has_huge_floats(column: pa.Array) -> bool:
    """Whether a float64 in the column, however nested, may be a whole number that was rounded."""
    if types.is_struct(column.type):
        return any(map(has_huge_floats, column.flatten()))
    if types.is_list(column.type):
        return has_huge_floats(column.values)
    return column.type == pa.float64() and bool((abs(numbers_of(column)) >= EXACT_IN_FLOAT).any())


def converter(kind: pa.DataType, declared: bool) -> Any:
    """A function that readies a value for `pa.array`, or raises a `MisfitError`."""
    name = "an object" if types.is_struct(kind) else type_name(kind)
    convert = _converter(kind, declared)

    def checked(value: Any) -> Any:
        if value is None:
            return None
        if (converted := convert(value)) is None:
            raise MisfitError(f"holds {json.dumps(value):.80}, which is not {name}")
        return converted

    return checked


def _converter(kind: pa.DataType, declared: bool) -> Any:
    """The function gives None for a value of another type."""
    if kind == ANY:
        return json.dumps
    if types.is_struct(kind):
        fields = {field.name: converter(field.type, declared) for field in kind}
        return lambda value: members(value, fields) if type(value) is dict else None
    if types.is_list(kind):
        item = converter(kind.value_type, declared)
        return lambda value: list(map(item, value)) if type(value) is list else None
    if types.is_integer(kind):
        limits = integer_range(kind)
        return lambda value: value if type(value) is int and value in limits else None
    if types.is_floating(kind):
        limit = 1e308 if declared else EXACT_IN_FLOAT
        return lambda value: (
            float(value)
            if type(value) is float or (type(value) is int and abs(value) < limit)
            else None
        )
    if types.is_boolean(kind):
        return lambda value: value if type(value) is bool else None
    return _utf8


def scalar(kind: pa.DataType, missing: Any) -> Any:
    """A function from what `converter` gives to the value in a row."""
    dtype = dtype_of(kind)
    make: Any = bytes.decode if kind == pa.string() else bytes if dtype is None else dtype.type
    return lambda value: missing if value is None else make(value)


def _utf8(value: Any) -> bytes | None:
    try:
        return value.encode() if type(value) is str else None
    except UnicodeError:  # JSON can spell half of a surrogate pair.
        return None


def members(value: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """Converts an object by the converter of each of its keys."""
    converted = {}
    for key, item in value.items():
        try:
            if key not in fields:
                raise MisfitError("is present, but was absent")
            converted[key] = fields[key](item)
        except MisfitError as misfit:
            raise MisfitError(*misfit.args, key) from None
    return converted
