"""Lays a chunk out as columns of plain arrays, and reads any of its elements back in place.

A column is a list of its kind and its parts. The kinds are part of the stored format.
"""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks import Array, Blobs, Chunk, Rows, Sequences, Struct, Traced
from headrace.core.codec import Encoder, decode
from headrace.core.ragged import splits_from
from headrace.core.structure import Layout

ALIGNMENT = 64

_NUMBERS = "biufcmM"
_PYTHON_NUMBERS = {bool: np.bool_, int: np.int64, float: np.float64}
_form = attrgetter("dtype", "shape")


class BlockEncoder:
    """Makes the bytes of one block: its arrays, and then the description of its columns."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._buffers: list[Any] = []
        self._size = 0

    def encode(self, chunk: Chunk) -> tuple[list[Any], int]:
        """Returns the buffers to write, and the offset of the description among them."""
        import msgpack

        description = msgpack.packb(self._column(chunk))
        return [*self._buffers, description], self._size

    def _column(self, chunk: Chunk) -> list[Any]:
        if isinstance(chunk, Traced):
            return self._column(chunk.records)
        if isinstance(chunk, Struct):
            return self._struct(chunk.layout, list(map(self._column, chunk.children)))
        if isinstance(chunk, Array) and chunk.array.dtype.kind in _NUMBERS:
            return ["array", self._array(chunk.array)]
        if isinstance(chunk, Blobs):
            return ["bytes", *map(self._array, chunk.packed([chunk]))]
        if isinstance(chunk, Sequences):
            # Unlike other arrays of varying length, these make a `Ragged` when they are batched.
            if chunk.values.dtype.kind in _NUMBERS:
                return ["ragged", *map(self._array, chunk.packed([chunk]))]
            return ["ragged values", *self._values(chunk.rows())]
        return self._rows(chunk.items if isinstance(chunk, Rows) else chunk.rows())

    def _struct(self, layout: Layout, columns: list[Any]) -> list[Any]:
        return ["struct", self._encoder.encode(layout.build([None] * len(columns))), *columns]

    def _rows(self, rows: list[Any]) -> list[Any]:
        first = rows[0]
        kind = type(first) if len(set(map(type, rows))) == 1 else None
        if kind and (layout := Layout.of(first)) and _all_have(layout, rows):
            return self._struct(layout, list(map(self._rows, layout.columns(rows))))
        if kind is bytes:
            return ["bytes", *self._blobs(rows)]
        if kind is str:
            return ["text", *self._blobs([row.encode(errors="surrogatepass") for row in rows])]
        if kind in _PYTHON_NUMBERS and (kind is not int or max(map(abs, rows)) < 2**63):
            return ["numbers", self._array(np.array(rows, _PYTHON_NUMBERS[kind]))]
        is_array = kind is np.ndarray and all(row.ndim for row in rows)
        if (is_array or (kind and isinstance(first, np.generic))) and first.dtype.kind in _NUMBERS:
            forms = set(map(_form, rows))
            if len(forms) == 1:
                return ["array", self._array(np.array(rows, first.dtype))]
            if len({(dtype, shape[1:]) for dtype, shape in forms}) == 1:
                values = np.concatenate(rows, dtype=first.dtype)
                return ["arrays", self._array(values), self._splits(rows)]
        return ["values", *self._values(rows)]

    def _values(self, rows: list[Any]) -> list[Any]:
        import msgpack

        return self._blobs(list(map(msgpack.Packer().pack, map(self._encoder.encode, rows))))

    def _blobs(self, blobs: list[bytes]) -> list[Any]:
        return [self._array(np.frombuffer(b"".join(blobs), np.uint8)), self._splits(blobs)]

    def _splits(self, rows: list[Any]) -> list[Any]:
        return self._array(splits_from(list(map(len, rows))))

    def _array(self, array: NDArray[Any]) -> list[Any]:
        offset, padding = self._size, -array.nbytes % ALIGNMENT
        self._buffers += np.ascontiguousarray(array).reshape(-1).view(np.uint8), bytes(padding)
        self._size += array.nbytes + padding
        return [array.dtype.str, array.shape, offset]


def _all_have(layout: Layout, rows: list[Any]) -> bool:
    if layout.kind is dict:
        return len(set(map(tuple, rows))) == 1
    if issubclass(layout.kind, tuple):
        return len(set(map(len, rows))) == 1
    return all(Layout.of(row) == layout for row in rows)


class Column(NamedTuple):
    raw: Chunk
    """Views of the stored bytes, with one element for each of the column's."""

    finish: Callable[[Any], Chunk] = lambda raw: raw
    """Makes the elements from any that were picked from `raw`, so no others are decoded."""


def decode_block(data: NDArray[np.uint8], start: int, count: int, allow_pickle: bool) -> Column:
    """`start` is the offset of the description, and `count` the number of elements."""
    import msgpack

    def view(dtype: str, shape: Sequence[int], offset: int) -> NDArray[Any]:
        return np.ndarray(shape, dtype, data, offset)

    def values(raw: Chunk) -> list[Any]:
        return [decode(msgpack.unpackb(blob), allow_pickle) for blob in raw.rows()]

    finishes: dict[str, Callable[[Any], Chunk]] = {
        "numbers": lambda raw: Rows(raw.array.tolist()),
        "arrays": lambda raw: Rows(raw.rows()),
        "text": lambda raw: Rows([blob.decode(errors="surrogatepass") for blob in raw.rows()]),
        "values": lambda raw: Rows(values(raw)),
        "ragged values": lambda raw: _ragged(values(raw)),
    }

    def column(kind: str, *parts: Any) -> Column:
        if kind == "struct":
            template = decode(parts[0], allow_pickle)
            return _struct(template, [column(*part) for part in parts[1:]], count)
        arrays = [view(*part) for part in parts]
        spans = Sequences if kind in ("ragged", "arrays") else Blobs
        raw = Array(arrays[0], borrowed=True) if len(arrays) == 1 else spans.from_splits(*arrays)
        return Column(raw, finishes[kind]) if kind in finishes else Column(raw)

    return column(*msgpack.unpackb(data[start:].data))


def _ragged(rows: list[Any]) -> Chunk:
    return Sequences.from_splits(np.concatenate(rows), splits_from(list(map(len, rows))))


def _struct(template: Any, columns: list[Column], count: int) -> Column:
    layout = Layout.of(template)
    assert layout is not None

    def finish(raw: Struct) -> Chunk:
        pairs = zip(columns, raw.children, strict=True)
        return raw.with_children([column.finish(child) for column, child in pairs], raw.length)

    return Column(Struct(layout, [column.raw for column in columns], count), finish)
