"""Lays a chunk out as a block of plain arrays, and makes any of its elements from them again.

A block's form is a tree of columns, each a list of its kind and its parts. The kinds are part of
the stored format. The arrays of the leaves follow one another in the order of the tree.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter, index
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headrace.core import chunk_codec
from headrace.core.chunks import Array, Blobs, Chunk, Rows, Sequences, Spans, Struct, Traced
from headrace.core.codec import (
    MAX_NESTING,
    Encoder,
    decode,
    descr_of,
    dtype_from,
    is_narrow,
    unpacked,
)
from headrace.core.ragged import splits_from
from headrace.core.structure import Layout
from headrace.formats.reader import Numbers

ALIGNMENT = 64

_PYTHON_NUMBERS = {bool: np.bool_, int: np.int64, float: np.float64}
_SPLIT = np.dtype("<i8")
_SPANS: dict[str, type[Spans] | None] = {
    **dict.fromkeys(["array", "numbers"]),
    **dict.fromkeys(["arrays", "ragged"], Sequences),
    **dict.fromkeys(["bytes", "text", "values", "ragged values"], Blobs),
}
_dtype_and_shape = attrgetter("dtype", "shape")

Bytes = NDArray[np.uint8]


def _is_number(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufcmM" or is_narrow(dtype)


def _aligned(size: Any) -> Any:
    return size + -size % ALIGNMENT


class BlockEncoder:
    """Makes the `form` of a chunk of one or more elements, and the `buffers` of its block."""

    def __init__(self, chunk: Chunk, encoder: Encoder) -> None:
        import msgpack

        self._encoder = encoder
        self.buffers: list[Any] = []
        self.form: bytes = msgpack.packb(self._column(chunk, 0))

    def _column(self, chunk: Chunk, depth: int) -> list[Any]:
        if isinstance(chunk, Traced):
            return self._column(chunk.records, depth)
        if isinstance(chunk, Struct):
            return self._struct(chunk.layout, self._column, chunk.children, depth)
        if isinstance(chunk, Array) and _is_number(chunk.array.dtype):
            return self._leaf("array", chunk.array)
        if isinstance(chunk, Blobs):
            return self._leaf("bytes", *chunk.packed([chunk]))
        if isinstance(chunk, Sequences):
            # Unlike other arrays of varying length, these make a `Ragged` when they are batched.
            if _is_number(chunk.values.dtype):
                return self._leaf("ragged", *chunk.packed([chunk]))
            return self._values("ragged values", chunk.rows())
        return self._rows(chunk.items if isinstance(chunk, Rows) else chunk.rows(), depth)

    def _struct(self, layout: Layout, column: Any, members: Iterable[Any], depth: int) -> list[Any]:
        if depth >= MAX_NESTING:
            raise self._encoder.too_deep()
        template = self._encoder.encode(layout.build([None] * len(layout.keys)))
        return ["struct", template, *[column(member, depth + 1) for member in members]]

    def _rows(self, rows: list[Any], depth: int) -> list[Any]:
        first = rows[0]
        kind = type(first) if len(set(map(type, rows))) == 1 else None
        if kind and (layout := Layout.of(first)) and _all_have(layout, rows):
            return self._struct(layout, self._rows, layout.columns(rows), depth)
        if kind is bytes:
            return self._blobs("bytes", rows)
        if kind is str:
            return self._blobs("text", [row.encode(errors="surrogatepass") for row in rows])
        if kind in _PYTHON_NUMBERS and (kind is not int or max(map(abs, rows)) < 2**63):
            return self._leaf("numbers", np.array(rows, _PYTHON_NUMBERS[kind]))
        is_array = kind is np.ndarray and all(row.ndim for row in rows)
        if (is_array or (kind and isinstance(first, np.generic))) and _is_number(first.dtype):
            forms = set(map(_dtype_and_shape, rows))
            if len(forms) == 1:
                return self._leaf("array", np.array(rows, first.dtype))
            if len({(dtype, shape[1:]) for dtype, shape in forms}) == 1:
                return self._leaf("arrays", np.concatenate(rows, dtype=first.dtype), _splits(rows))
        return self._values("values", rows)

    def _values(self, kind: str, rows: list[Any]) -> list[Any]:
        import msgpack

        pack = msgpack.Packer().pack
        return self._blobs(kind, [pack(self._encoder.encode(row)) for row in rows])

    def _blobs(self, kind: str, blobs: list[bytes]) -> list[Any]:
        return self._leaf(kind, np.frombuffer(b"".join(blobs), np.uint8), _splits(blobs))

    def _leaf(self, kind: str, values: NDArray[Any], splits: Numbers | None = None) -> list[Any]:
        for array in [values] if splits is None else [splits.astype(_SPLIT, copy=False), values]:
            flat = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            self.buffers += flat, bytes(-len(flat) % ALIGNMENT)
        return [kind, descr_of(values.dtype), values.shape[1:]]


def _splits(rows: list[Any]) -> Numbers:
    return splits_from(list(map(len, rows)))


def _all_have(layout: Layout, rows: list[Any]) -> bool:
    if layout.kind is dict:
        return len(set(map(tuple, rows))) == 1
    if issubclass(layout.kind, tuple):
        return len(set(map(len, rows))) == 1
    return all(Layout.of(row) == layout for row in rows)


class _Leaf(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    """Of one row of its values."""

    spans: type[Spans] | None
    """None if each element is one row."""

    @property
    def width(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)

    def rows(self, data: Bytes, count: int, offset: int) -> NDArray[Any]:
        rows = chunk_codec.array_in(data, self.dtype, (count, *self.shape), offset)
        return rows if rows.flags.aligned else rows.copy()


_Build = Callable[[Iterator[Any], int], Chunk]
"""Makes so many elements of a column, from the next of the leaves' chunks."""


class Form:
    """Reads the blocks of one form. Malformed data may raise anything, as in `codec.decode`."""

    def __init__(self, description: bytes, allow_pickle: bool) -> None:
        self._allow_pickle = allow_pickle
        self._leaves: list[_Leaf] = []
        self._build = self._column(unpacked(description), 0)
        # An element's own part of a leaf's first array is one row, or two splits.
        self._steps, self._sizes = (
            np.array([split if leaf.spans else leaf.width for leaf in self._leaves], np.int64)
            for split in (_SPLIT.itemsize, 2 * _SPLIT.itemsize)
        )

    def _column(self, column: list[Any], depth: int) -> _Build:
        kind, *parts = column
        if kind != "struct":
            dtype, shape = dtype_from(str(parts[0])), tuple(map(index, parts[1]))
            if not _is_number(dtype):
                raise TypeError(f"{dtype} is no type of number")
            self._leaves.append(_Leaf(dtype, shape, _SPANS[kind]))
            return lambda leaves, _: self._finished(kind, next(leaves))
        if depth >= MAX_NESTING:
            raise ValueError(f"a column is nested past the limit of {MAX_NESTING} levels")
        layout = Layout.of(decode(parts[0], self._allow_pickle))
        if layout is None or len(layout.keys) != len(parts) - 1:
            raise ValueError("a container does not fit its columns")
        builds = [self._column(part, depth + 1) for part in parts[1:]]
        return lambda leaves, count: Struct(layout, [each(leaves, count) for each in builds], count)

    def _finished(self, kind: str, leaf: Any) -> Chunk:
        if kind == "numbers":
            return Rows(leaf.array.tolist())
        if kind == "arrays":
            return Rows(leaf.rows())
        if kind == "text":
            return Rows([blob.decode(errors="surrogatepass") for blob in leaf.rows()])
        if kind in ("values", "ragged values"):
            rows = [decode(unpacked(blob), self._allow_pickle) for blob in leaf.rows()]
            if kind == "values":
                return Rows(rows)
            return chunk_codec.spans(Sequences, np.concatenate(rows), _splits(rows))
        return leaf  # type: ignore[no-any-return]

    def elements(self, leaves: Iterable[Chunk], count: int) -> Chunk:
        """Takes any `count` elements of each leaf, so that no others have to be decoded."""
        return self._build(iter(leaves), count)

    def open(self, block: Bytes, count: int) -> tuple[list[Chunk], Numbers]:
        """The leaves of a whole block, as views, and the offset at which each starts."""
        leaves: list[Chunk] = []
        starts, at = [], 0
        for leaf in self._leaves:
            starts.append(at)
            if leaf.spans:
                splits = chunk_codec.array_in(block, _SPLIT, (count + 1,), at)
                at += _aligned(splits.nbytes)
                values = leaf.rows(block, int(splits[-1]), at)
                leaves.append(chunk_codec.spans(leaf.spans, values, splits))
            else:
                values = leaf.rows(block, count, at)
                leaves.append(Array(values, borrowed=not values.flags.writeable))
            at += _aligned(values.nbytes)
        if at != len(block):
            raise ValueError(f"its columns take {at} of its {len(block)} bytes")
        return leaves, np.array(starts, np.int64)

    def gather(
        self,
        copy: Callable[[Numbers, Numbers], Bytes],
        starts: Numbers,
        counts: Numbers,
        indices: Numbers,
    ) -> list[Chunk]:
        """The leaves of scattered elements. `copy` joins spans of a file, by offset and length.

        Each element has its block's row of `starts` and its count, and its index in that block.
        """
        count = len(indices)
        offsets = starts.T + self._steps[:, None] * indices
        data, at = copy(offsets.ravel(), self._sizes.repeat(count)), 0
        leaves: list[Chunk] = []
        for number, (leaf, size) in enumerate(zip(self._leaves, self._sizes.tolist(), strict=True)):
            if leaf.spans:
                first, end = np.ndarray((count, 2), _SPLIT, data, at).T
                origins = starts[:, number] + _aligned((counts + 1) * _SPLIT.itemsize)
                splits = splits_from(end - first)
                values = copy(origins + first * leaf.width, (end - first) * leaf.width)
                leaves.append(leaf.spans.from_splits(leaf.rows(values, splits[-1], 0), splits))
            else:
                leaves.append(Array(leaf.rows(data, count, at)))
            at += size * count
        return leaves
