"""Rows that are held as a column, which is far quicker to stack and to pickle."""

from collections.abc import Sequence
from typing import Any, Self

from headrace.core.chunks.base import Chunk, Indices, Ownership, Rows, concat


class Wrapped(Rows):
    """The rows are made only if they are looked at."""

    __slots__ = ("column",)
    ownership = Ownership.OWNED

    def __init__(self, column: Chunk) -> None:
        self.column = column
        self.length = column.length

    def __reduce__(self) -> Any:
        return type(self), (self.column,)

    @property
    def items(self) -> list[Any]:  # type: ignore[override]
        return self.column.rows()

    def slice(self, start: int, stop: int) -> Chunk:
        return type(self)(self.column.slice(start, stop))

    def take(self, indices: Indices) -> Chunk:
        return type(self)(self.column.take(indices))

    @classmethod
    def join(cls, chunks: Sequence[Self]) -> Chunk:
        return cls(concat(chunk.column for chunk in chunks))

    def nbytes(self) -> int:
        return self.column.nbytes()

    def lend(self) -> Chunk:
        return type(self)(self.column.lend())


class Uneven(Wrapped):
    """Arrays of varying length. Their column is `Sequences`, but they do not batch as `Ragged`."""

    __slots__ = ()

    @property
    def form(self) -> Any:
        return Uneven, self.column.form

    def batches(self, size: int) -> list[Any]:
        return Rows(self.items).batches(size)
