"""Takes chunks apart for the codec, and puts them together again only if their parts agree."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core import chunks, errors
from headrace.core.chunks import Chunk, Failure
from headrace.core.errors import Error
from headrace.core.structure import Layout

MAX_EMPTY_ELEMENTS = 2**24
"""In one array or chunk. No bytes back their number, so it could otherwise be anything."""


def parts_of(value: Chunk | Failure) -> tuple[Any, ...]:
    """A tag of `DECODERS` and its arguments."""
    if isinstance(value, Failure):
        error = value.error
        text = getattr(error, "saved_text", None) or f"{type(error).__name__}: {error}"
        return "failure", text, list(getattr(error, "__notes__", [])), value.from_reader
    if isinstance(value, chunks.Flawed):
        return "flawed", value.good, dict(value.failures)
    if isinstance(value, chunks.Array):
        return "array", value.array
    if isinstance(value, chunks.Spans):
        return "blobs" if isinstance(value, chunks.Blobs) else "sequences", *value.packed([value])
    if isinstance(value, chunks.Struct):
        tag = "traced" if isinstance(value, chunks.Traced) else "struct"
        template = value.layout.build([None] * len(value.children))
        return tag, template, list(value.children), value.length
    if isinstance(value, chunks.Batches):
        return "batches", value.elements, value.size
    if isinstance(value, chunks.RecordBatches):
        return "record batches", value.parts
    return "rows", value.items if isinstance(value, chunks.Rows) else value.lend().rows()


def _require(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"the parts of {what} do not agree")


def _refuse_too_many_empty(count: int) -> None:
    if count > MAX_EMPTY_ELEMENTS:
        raise ValueError(f"{count} empty elements are past the limit of {MAX_EMPTY_ELEMENTS}")


def array_in(data: Any, dtype: np.dtype[Any], shape: Any, offset: int = 0) -> NDArray[Any]:
    """A view of stored bytes."""
    # NumPy would take the bytes for pointers, and reach before them at a negative offset.
    _require(not dtype.hasobject and offset >= 0, "an array")
    array = np.ndarray(shape, dtype, data, offset)
    _require(offset + array.nbytes <= len(data), "an array")
    if not array.nbytes:
        _refuse_too_many_empty(max(array.size, *array.shape[:1], 0))
    return array


def spans(kind: type[chunks.Spans], values: NDArray[Any], splits: NDArray[Any]) -> Chunk:
    _require(splits.dtype == np.int64 and splits.ndim == 1, "some spans")
    _require(splits[0] == 0 and splits[-1] == len(values), "some spans")
    _require((splits[1:] >= splits[:-1]).all(), "some spans")
    if kind is chunks.Blobs:
        _require(values.dtype == np.uint8 and values.ndim == 1, "some bytes")
    return kind.from_splits(values, splits)


def struct(kind: type[chunks.Struct], template: Any, children: list[Chunk], length: int) -> Chunk:
    layout = Layout.of(template)
    _require(layout and len(layout.keys) == len(children), "a container")
    _require(type(length) is int and length >= 0, "a container")
    _require(all(child.length == length for child in children), "a container")
    _require(kind is chunks.Struct or len(children) == 3, "some records")
    if not children:
        _refuse_too_many_empty(length)
    assert layout
    return kind(layout, children, length)


def _array(array: NDArray[Any]) -> Chunk:
    _require(isinstance(array, np.ndarray), "a column")
    return chunks.Array(array)


def _rows(items: list[Any]) -> Chunk:
    _require(type(items) is list, "some rows")
    return chunks.Rows(items)


def _batches(elements: Chunk, size: int) -> Chunk:
    _require(type(size) is int and size > 0 and not elements.length % size, "some batches")
    return chunks.Batches(elements, size)


def _record_batches(parts: list[Chunk]) -> Chunk:
    _require(all(part.length == 1 for part in parts), "some batches")
    return chunks.RecordBatches(parts)


def _flawed(good: Chunk, failures: dict[int, Failure]) -> Chunk:
    chunk = chunks.Flawed(good, failures)
    for slot, failure in failures.items():
        _require(type(slot) is int and 0 <= slot < chunk.length, "some failures")
        _require(isinstance(failure, Failure), "some failures")
    return chunk


def _failure(text: str, notes: list[str], from_reader: bool) -> Failure:
    name, _, message = text.partition(": ")
    kind = vars(errors).get(name)
    error = kind(message) if isinstance(kind, type) and issubclass(kind, Error) else Error(text)
    vars(error)["saved_text"] = text
    for note in notes:
        error.add_note(note)
    return Failure(error, from_reader=from_reader)


DECODERS: dict[str, Callable[..., Any]] = {
    "array": _array,
    "batches": _batches,
    "blobs": partial(spans, chunks.Blobs),
    "failure": _failure,
    "flawed": _flawed,
    "record batches": _record_batches,
    "rows": _rows,
    "sequences": partial(spans, chunks.Sequences),
    "struct": partial(struct, chunks.Struct),
    "traced": partial(struct, chunks.Traced),
}
