"""The chunk interface, and the two forms that can hold anything: rows, and rows with failures."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from itertools import chain
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from headrace.core.ownership import IMMUTABLE, claim_each, clone
from headrace.core.sizing import nbytes
from headrace.core.stacking import stack

Indices: TypeAlias = NDArray[np.integer[Any]]


class Marker:
    """What stands where an element could: a `Failure`, or `END`."""

    __slots__ = ()


END = Marker()


class Failure(Marker):
    """An exception in an element's place. It travels like one, and only a consumer raises it.

    A failure `from_reader` may stand for any number of lost elements, so no stage skips it.
    """

    __slots__ = ("error", "from_reader")

    def __init__(self, error: Exception, *, from_reader: bool = False) -> None:
        self.error = error
        self.from_reader = from_reader


class Chunk:
    """A run of elements. Operators use this interface, and need not know which form they hold.

    Every form gives the same rows, of the same types, as the elements that went in. A chunk is
    never changed, but its rows and batches belong to whoever asks for them, so each element of a
    chunk is handed out once. To hand it out again, keep the chunk and use `lend`.
    """

    __slots__ = ("length",)
    length: int

    def __len__(self) -> int:
        return self.length

    @property
    def form(self) -> Any:
        """Chunks of equal form can be joined without being taken apart."""
        return type(self)

    @property
    def columnar(self) -> bool:
        """Whether the elements are known to be alike, so that batching them cannot fail."""
        return False

    @property
    def good(self) -> Chunk:
        """The elements without the failures."""
        return self

    @property
    def failures(self) -> Mapping[int, Failure]:
        """The failures by index, in ascending order."""
        return {}

    def slice(self, start: int, stop: int) -> Chunk:
        """Requires `0 <= start <= stop <= len(self)`."""
        raise NotImplementedError

    def take(self, indices: Indices) -> Chunk:
        """The elements at `indices`. Lend the chunk first if an index may repeat."""
        raise NotImplementedError

    @classmethod
    def join(cls, chunks: Sequence[Self]) -> Chunk:
        """Concatenates chunks of one form. Operators call `concat`."""
        raise NotImplementedError

    def rows(self) -> list[Any]:
        """The elements, safe to change and pinning no block, with a `Failure` for each failure."""
        raise NotImplementedError

    def iter_rows(self) -> Iterable[Any]:
        """As `rows`, for a caller that looks at each element once."""
        return self.rows()

    def arguments(self) -> Iterable[Any]:
        """As `iter_rows`, but they may pin a block: for a function whose results are claimed."""
        return self.iter_rows()

    def batches(self, size: int) -> list[Any]:
        """Stacks each run of `size` elements, of which the last may be short."""
        return Rows(self.rows()).batches(size)

    def stack(self) -> Any:
        """One batch of all the elements, of which there must be at least one."""
        return self.batches(self.length)[0]

    def nbytes(self) -> int:
        raise NotImplementedError

    def lend(self) -> Chunk:
        """The same elements, borrowed: they will be copied before user code sees them."""
        raise NotImplementedError

    def settled(self) -> Chunk:
        """Does now any copying or stacking that `rows` would do, to spare the consumer's thread."""
        return self

    def origin(self, index: int, record: bytes | None = None) -> str | None:
        """The file and record that an element came from. In a batch, `record` picks one."""
        return None

    def refill(self, results: Chunk) -> Chunk:
        """Puts one result for each good element back among this chunk's failures."""
        return results


class Ownership(IntEnum):
    """Who else may refer to the elements of a `Rows`, from the safest case to the least safe."""

    OWNED = 0
    RETURNED = 1  # By a user's function, so each may or may not be shared.
    BORROWED = 2


class Rows(Chunk):
    """A plain list of elements."""

    __slots__ = ("items", "ownership")

    def __init__(self, items: list[Any], ownership: Ownership = Ownership.OWNED) -> None:
        self.items = items
        self.ownership = ownership
        self.length = len(items)

    def slice(self, start: int, stop: int) -> Chunk:
        return Rows(self.items[start:stop], self.ownership)

    def take(self, indices: Indices) -> Chunk:
        return Rows(list(map(self.items.__getitem__, indices.tolist())), self.ownership)

    @classmethod
    def join(cls, chunks: Sequence[Self]) -> Chunk:
        items = list(chain.from_iterable([chunk.items for chunk in chunks]))
        return Rows(items, max([chunk.ownership for chunk in chunks]))

    def rows(self) -> list[Any]:
        if not self.ownership or IMMUTABLE.issuperset(map(type, self.items)):
            return self.items.copy()
        if self.ownership is Ownership.RETURNED:
            return claim_each(self.items)
        return list(map(clone, self.items))

    def batches(self, size: int) -> list[Any]:
        return [stack(self.items[start : start + size]) for start in range(0, self.length, size)]

    def nbytes(self) -> int:
        return sum(map(nbytes, self.items))

    def lend(self) -> Chunk:
        return Rows(self.items, Ownership.BORROWED)

    def settled(self) -> Chunk:
        return Rows(self.rows()) if self.ownership else self


EMPTY: Chunk = Rows([])


class Flawed(Chunk):
    """Good elements, in whatever form, with failures in some slots between them."""

    __slots__ = ("_failures", "_good")

    def __init__(self, good: Chunk, failures: Mapping[int, Failure]) -> None:
        self._good = good
        self._failures = dict(sorted(failures.items()))
        self.length = good.length + len(failures)

    @property
    def good(self) -> Chunk:
        return self._good

    @property
    def failures(self) -> Mapping[int, Failure]:
        return self._failures

    def good_slots(self) -> NDArray[np.intp]:
        return np.delete(np.arange(self.length), list(self._failures))

    def slice(self, start: int, stop: int) -> Chunk:
        inside = {at - start: fail for at, fail in self._failures.items() if start <= at < stop}
        first = start - sum(at < start for at in self._failures)
        return with_failures(self._good.slice(first, first + stop - start - len(inside)), inside)

    def take(self, indices: Indices) -> Chunk:
        ranks = np.full(self.length, -1)
        ranks[self.good_slots()] = np.arange(self._good.length)
        picked = ranks[indices]
        slots = np.flatnonzero(picked < 0).tolist()
        failures = {slot: self._failures[int(indices[slot])] for slot in slots}
        return with_failures(self._good.take(picked[picked >= 0]), failures)

    def rows(self) -> list[Any]:
        good = iter(self._good.rows())
        return [self._failures.get(slot) or next(good) for slot in range(self.length)]

    def nbytes(self) -> int:
        return self._good.nbytes()

    def lend(self) -> Chunk:
        return Flawed(self._good.lend(), self._failures)

    def settled(self) -> Chunk:
        return Flawed(self._good.settled(), self._failures)

    def origin(self, index: int, record: bytes | None = None) -> str | None:
        if index in self._failures:
            return None
        return self._good.origin(index - sum(at < index for at in self._failures), record)

    def refill(self, results: Chunk) -> Chunk:
        slots = self.good_slots()
        fresh = {int(slots[index]): failure for index, failure in results.failures.items()}
        return Flawed(results.good, self._failures | fresh)


def with_failures(good: Chunk, failures: Mapping[int, Failure]) -> Chunk:
    """`failures` is keyed by index in the result, and `good` fills the other slots."""
    return Flawed(good, failures) if failures else good


def failed(failure: Failure) -> Chunk:
    """A chunk of one failure."""
    return Flawed(EMPTY, {0: failure})


def concat(chunks: Iterable[Chunk]) -> Chunk:
    """Concatenates chunks of any forms. Unlike forms are taken apart into rows."""
    parts = [chunk for chunk in chunks if chunk.length]
    if len(parts) < 2:
        return parts[0] if parts else EMPTY
    forms = {part.form for part in parts}
    if Flawed in forms:
        failures: dict[int, Failure] = {}
        offset = 0
        for part in parts:
            failures |= {offset + at: failure for at, failure in part.failures.items()}
            offset += part.length
        return Flawed(concat(part.good for part in parts), failures)
    if len(forms) == 1:
        return parts[0].join(parts)
    return Rows.join([part if isinstance(part, Rows) else Rows(part.rows()) for part in parts])
