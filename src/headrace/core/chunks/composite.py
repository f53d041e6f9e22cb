"""The forms that are made of other chunks, and the way from a batch back to a chunk."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks.base import Chunk, Indices, Ownership, Rows, concat
from headrace.core.chunks.columns import Array, Blobs, Sequences
from headrace.core.errors import InvalidArgumentError
from headrace.core.frames import arrow_rows
from headrace.core.ownership import is_instance_of
from headrace.core.ragged import Ragged
from headrace.core.stacking import as_array
from headrace.core.structure import Layout, describe


class Struct(Chunk):
    """Containers of one layout, held as one chunk per key."""

    __slots__ = ("children", "layout")

    def __init__(self, layout: Layout, children: Sequence[Chunk], length: int) -> None:
        self.layout = layout
        self.children = children
        self.length = length

    @property
    def form(self) -> Any:
        return type(self), self.layout

    @property
    def columnar(self) -> bool:
        return all(child.columnar for child in self.children)

    def with_children(self, children: Sequence[Chunk], length: int) -> Self:
        return type(self)(self.layout, children, length)

    def slice(self, start: int, stop: int) -> Self:
        return self.with_children([c.slice(start, stop) for c in self.children], stop - start)

    def take(self, indices: Indices) -> Self:
        return self.with_children([child.take(indices) for child in self.children], len(indices))

    @classmethod
    def join(cls, chunks: Sequence[Self]) -> Self:
        columns = zip(*[chunk.children for chunk in chunks], strict=True)
        return chunks[0].with_children(list(map(concat, columns)), sum(map(len, chunks)))

    def rows(self) -> list[Any]:
        return list(self.iter_rows())

    def iter_rows(self) -> Iterable[Any]:
        return self.layout.build_each([child.iter_rows() for child in self.children], self.length)

    def arguments(self) -> Iterable[Any]:
        return self.layout.build_each([child.arguments() for child in self.children], self.length)

    def batches(self, size: int) -> list[Any]:
        try:
            columns = [child.batches(size) for child in self.children]
        except InvalidArgumentError:
            # A child does not know its key. Whole rows give an error that names the component.
            super().batches(size)
            raise
        return list(self.layout.build_each(columns, -(-self.length // size)))

    def nbytes(self) -> int:
        return sum([child.nbytes() for child in self.children])

    def lend(self) -> Self:
        return self.with_children([child.lend() for child in self.children], self.length)


class Traced(Struct):
    """Records that remember their file and their number in it, for error messages.

    A number of -1 stands for a whole file.
    """

    __slots__ = ()
    _LAYOUT = Layout(tuple, (0, 1, 2))

    @classmethod
    def of(cls, records: Chunk, file: str, first_number: int) -> Traced:
        files = np.empty(records.length, object)
        files.fill(file)
        numbers = np.arange(first_number, first_number + records.length)
        return cls.at(records, files, numbers)

    @classmethod
    def at(cls, records: Chunk, files: NDArray[np.object_], numbers: NDArray[np.int64]) -> Traced:
        return cls(cls._LAYOUT, [records, Array(files), Array(numbers)], records.length)

    @property
    def records(self) -> Chunk:
        return self.children[0]

    def iter_rows(self) -> Iterable[Any]:
        return self.records.iter_rows()

    def arguments(self) -> Iterable[Any]:
        return self.records.arguments()

    def batches(self, size: int) -> list[Any]:
        return self.records.batches(size)

    def nbytes(self) -> int:
        return self.records.nbytes()

    def origin(self, index: int, record: bytes | None = None) -> str | None:
        file, number = (child.slice(index, index + 1).rows()[0] for child in self.children[1:])
        return f"record {number} of {file}" if number >= 0 else f"the file {file}"


class Batches(Chunk):
    """Batches of `size` that are not stacked yet, so that the next stage can use their columns."""

    __slots__ = ("elements", "size")

    def __init__(self, elements: Chunk, size: int) -> None:
        self.elements = elements
        self.size = size
        self.length = elements.length // size

    @property
    def form(self) -> Any:
        return RecordBatches if isinstance(self.elements, Traced) else (Batches, self.size)

    def slice(self, start: int, stop: int) -> Chunk:
        return Batches(self.elements.slice(start * self.size, stop * self.size), self.size)

    def take(self, indices: Indices) -> Chunk:
        members = indices.astype(np.intp)[:, None] * self.size + np.arange(self.size)
        return Batches(self.elements.take(members.ravel()), self.size)

    @classmethod
    def join(cls, chunks: Sequence[Self]) -> Chunk:
        if chunks[0].form is RecordBatches:
            return RecordBatches.join(chunks)
        # Joining the columns could mix dtypes, or copy data that is about to be stacked anyway.
        return Rows([batch for chunk in chunks for batch in chunk.rows()])

    def rows(self) -> list[Any]:
        return self.elements.batches(self.size) if self.length else []

    def nbytes(self) -> int:
        return self.elements.nbytes()

    def lend(self) -> Chunk:
        return Batches(self.elements.lend(), self.size)

    def settled(self) -> Chunk:
        return self if isinstance(self.elements, Traced) else Rows(self.rows())

    def origin(self, index: int, record: bytes | None = None) -> str | None:
        members = self.elements.slice(index * self.size, (index + 1) * self.size)
        if record is None or not isinstance(members, Traced):
            return None
        records = members.rows()
        return members.origin(records.index(record)) if record in records else None


class RecordBatches(Chunk):
    """Batches of traced records, of any sizes, kept apart so that each still knows its origin."""

    __slots__ = ("parts",)

    def __init__(self, parts: list[Chunk]) -> None:
        """Each of `parts` is one batch."""
        self.parts = parts
        self.length = len(parts)

    def slice(self, start: int, stop: int) -> Chunk:
        return self.parts[start] if stop - start == 1 else RecordBatches(self.parts[start:stop])

    def take(self, indices: Indices) -> Chunk:
        return RecordBatches([self.parts[index] for index in indices.tolist()])

    @classmethod
    def join(cls, chunks: Sequence[Chunk]) -> Chunk:
        return cls([chunk.slice(at, at + 1) for chunk in chunks for at in range(chunk.length)])

    def rows(self) -> list[Any]:
        return [part.rows()[0] for part in self.parts]

    def nbytes(self) -> int:
        return sum([part.nbytes() for part in self.parts])

    def lend(self) -> Chunk:
        return self  # Records cannot be changed.

    def origin(self, index: int, record: bytes | None = None) -> str | None:
        return self.parts[index].origin(0, record)


def packed_batches(chunk: Chunk) -> list[Chunk] | None:
    """The records of each batch, if the chunk holds batches that came straight from files."""
    if chunk.form is not RecordBatches:
        return None
    batches: list[Any] = [chunk.slice(at, at + 1) for at in range(chunk.length)]
    packed = all(isinstance(batch.elements.records, Blobs) for batch in batches)
    return [batch.elements for batch in batches] if packed else None


def from_batch(batch: Any, path: str = "element") -> Chunk:
    """Slices every leaf along its leading axis, without copying. The chunk is borrowed."""
    layout = Layout.of(batch)
    if layout is None:
        return _from_leaf(batch, path)
    paths = [path + layout.step(key) for key in layout.keys]
    children = list(map(from_batch, layout.values(batch), paths))
    if not children:
        raise InvalidArgumentError(f"{path} is {describe(batch)}, so it has nothing to slice.")
    for child_path, child in zip(paths, children, strict=True):
        if child.length != children[0].length:
            raise InvalidArgumentError(
                f"All components need the same leading size, but {paths[0]} has "
                f"{children[0].length} and {child_path} has {child.length}."
            )
    return Struct(layout, children, children[0].length)


def _from_leaf(leaf: Any, path: str) -> Chunk:
    if type(leaf) is np.ndarray and leaf.ndim and leaf.dtype.kind in "biufc":
        return Array(leaf, borrowed=True)
    if (rows := arrow_rows(leaf)) is not None:
        return rows  # type: ignore[no-any-return]
    if isinstance(leaf, Ragged) and isinstance(leaf.values, np.ndarray):
        return Sequences.from_splits(leaf.values, leaf.row_splits)
    if isinstance(leaf, Ragged):
        return Rows([leaf[index] for index in range(len(leaf))], Ownership.BORROWED)
    if any(is_instance_of(leaf, "scipy.sparse", name) for name in ("sparray", "spmatrix")):
        return _from_sparse(leaf)
    if isinstance(leaf, Sequence) and not isinstance(leaf, str | bytes | bytearray):
        leaf = list(leaf)
    try:
        array = as_array(leaf, path)
    except InvalidArgumentError as error:
        error.add_note("Only what makes one array can be sliced. `from_list` takes any rows.")
        raise
    if not array.ndim:
        raise InvalidArgumentError(f"{path} is {describe(leaf)}, which has no leading axis.")
    if isinstance(array, np.ma.MaskedArray):
        return Rows([None if row is np.ma.masked else row for row in array], Ownership.BORROWED)
    if array.dtype == object and array.ndim == 1:
        return Rows(array.tolist(), Ownership.BORROWED)
    return Array(np.asarray(array), borrowed=True)


def _from_sparse(sparse: Any) -> Chunk:
    """SciPy's own indexing would go through all the entries for each row."""
    from scipy.sparse import coo_array

    if sparse.ndim == 1:
        return Array(sparse.toarray(), borrowed=True)
    whole = coo_array(sparse)
    order = np.argsort(whole.coords[0], kind="stable")
    data, first, *others = (array[order] for array in (whole.data, *whole.coords))
    bounds = first.searchsorted(np.arange(whole.shape[0] + 1)).tolist()
    rows = [
        coo_array((data[start:end], [axis[start:end] for axis in others]), whole.shape[1:])
        for start, end in pairwise(bounds)
    ]
    return Rows(rows, Ownership.BORROWED)
