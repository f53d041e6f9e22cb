"""A buffer that takes elements in and gives them back in any order, without leaving columns."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks.base import EMPTY, Chunk, Failure, Rows, concat, with_failures
from headrace.core.chunks.columns import Array, Blobs, Sequences, Spans
from headrace.core.chunks.composite import Batches, RecordBatches, Struct
from headrace.core.chunks.masked import Masked
from headrace.core.ragged import splits_from
from headrace.core.stacking import object_array

Ids = NDArray[np.int64]

# Above this size, one object per element costs little time and spares a growing buffer's slack.
_LARGE_ELEMENT = 16 * 1024


class Pool:
    """Holds copies of elements under ids, so that none of them pins the block it came in."""

    def __init__(self) -> None:
        self._store: _Store | None = None
        self._failures: dict[int, Failure] = {}
        self._free: Ids = np.empty(0, np.int64)  # A stack, of which `_spare` entries count.
        self._spare = 0
        self._live = np.zeros(0, bool)

    @property
    def holds_objects(self) -> bool:
        """Whether the elements are kept one by one, and not as columns."""
        return type(self._store) is _Store

    def add(self, chunk: Chunk) -> Ids:
        """Stores the chunk's elements, and returns their ids."""
        if (lacking := chunk.length - self._spare) > 0:
            self._grow(max(lacking, len(self._live) // 4))
        self._spare -= chunk.length
        ids = self._free[self._spare : self._spare + chunk.length].copy()
        good_ids = ids
        if failures := chunk.failures:
            self._failures |= {int(ids[at]): failure for at, failure in failures.items()}
            good_ids = np.delete(ids, list(failures))
        if len(good_ids):
            self._store = _put(self._store, good_ids, chunk.good, self._live)
            self._live[good_ids] = True
        return ids

    def get(self, ids: Ids) -> Chunk:
        """Lends the elements with these ids, which stay in the pool."""
        return self._read(ids).lend()

    def pop(self, ids: Ids) -> Chunk:
        """Takes the elements with these distinct ids out of the pool."""
        chunk = self._read(ids)
        for at in chunk.failures:
            del self._failures[int(ids[at])]
        if self._store:
            self._store.forget(ids)
        self._live[ids] = False
        self._free[self._spare : self._spare + len(ids)] = ids
        self._spare += len(ids)
        return chunk

    def swap(self, id_: int, element: Any) -> Any:
        """Trades one element or failure for another, in a pool that `holds_objects`."""
        assert self._store
        slots = self._store.slots = _resized(self._store.slots, len(self._live))
        old = self._failures.pop(id_, None) or slots[id_]
        self._live[id_] = good = type(element) is not Failure
        slots[id_] = element if good else None
        if not good:
            self._failures[id_] = element
        return old

    def _grow(self, count: int) -> None:
        capacity = len(self._live)
        self._live = _resized(self._live, capacity + count)
        self._free = _resized(self._free, capacity + count)
        self._free[self._spare : self._spare + count] = np.arange(capacity, capacity + count)
        self._spare += count

    def _read(self, ids: Ids) -> Chunk:
        failures = {}
        if self._failures:
            slots = np.flatnonzero(~self._live[ids]).tolist()
            failures = {slot: self._failures[int(ids[slot])] for slot in slots}
            ids = np.delete(ids, slots)
        return with_failures(self._store.get(ids) if self._store and len(ids) else EMPTY, failures)


def _resized(array: NDArray[Any], length: int) -> NDArray[Any]:
    if len(array) >= length:
        return array
    larger = np.zeros((length, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


def _put(store: _Store | None, ids: Ids, chunk: Chunk, live: NDArray[np.bool_]) -> _Store:
    """Writes into `store`, or into the one that replaces it if the chunk is of another form."""
    if store is None:
        store = _store_for(chunk)
    elif store.form is not None and store.form != chunk.form:
        kept = np.flatnonzero(live)
        held = store.get(kept)
        store = _Store()
        store.put(kept, held, live)
    store.put(ids, chunk, live)
    return store


def _store_for(chunk: Chunk) -> _Store:
    if isinstance(chunk, Struct):
        return _StructStore(chunk)
    if isinstance(chunk, Masked):
        return _MaskedStore(chunk)
    if chunk.form is RecordBatches:
        return _BatchStore()
    if isinstance(chunk, Sequences):
        return _SpanStore(chunk)
    if isinstance(chunk, Array | Blobs) and chunk.nbytes() <= _LARGE_ELEMENT * chunk.length:
        return _ArrayStore(chunk) if isinstance(chunk, Array) else _SpanStore(chunk)
    return _Store()


class _Store:
    """Holds any elements as objects. Subclasses hold one form as columns."""

    form: Hashable = None

    def __init__(self) -> None:
        self.slots: NDArray[Any] = np.empty(0, object)

    def put(self, ids: Ids, chunk: Any, live: NDArray[np.bool_]) -> None:
        """`live` has an entry for every id, which is true for those already in use."""
        self.slots = _resized(self.slots, len(live))
        self.slots[ids] = object_array(chunk.rows())

    def get(self, ids: Ids) -> Chunk:
        return Rows(self.slots.take(ids).tolist())

    def forget(self, ids: Ids) -> None:
        # An id that only ever held a failure may lie beyond the slots.
        if self.form in (None, RecordBatches):
            self.slots[ids[ids < len(self.slots)]] = None


class _BatchStore(_Store):
    """Keeps each batch of records as a chunk, which knows the files that they came from."""

    form = RecordBatches

    def put(self, ids: Ids, chunk: Any, live: NDArray[np.bool_]) -> None:
        batches = []
        for at in range(chunk.length):
            records = chunk.slice(at, at + 1).elements
            every = np.arange(records.length)
            copies = [
                Blobs.from_splits(*part.packed([part]))
                if isinstance(part, Blobs)
                else part.take(every)
                for part in records.children
            ]
            batches.append(Batches(records.with_children(copies, len(every)), len(every)))
        super().put(ids, Rows(batches), live)

    def get(self, ids: Ids) -> Chunk:
        return concat(self.slots.take(ids).tolist())


class _ArrayStore(_Store):
    def __init__(self, like: Array) -> None:
        self.form = like.form
        self.slots = like.array[:0].copy()

    def put(self, ids: Ids, chunk: Array, live: NDArray[np.bool_]) -> None:
        self.slots = _resized(self.slots, len(live))
        self.slots[ids] = chunk.array

    def get(self, ids: Ids) -> Chunk:
        return Array(self.slots, borrowed=True).take(ids)


class _MaskedStore(_Store):
    def __init__(self, like: Masked) -> None:
        self.form = like.form
        self._held = Masked(like.values[:0].copy(), like.missing[:0].copy())

    def put(self, ids: Ids, chunk: Masked, live: NDArray[np.bool_]) -> None:
        held = self._held
        self._held = Masked(_resized(held.values, len(live)), _resized(held.missing, len(live)))
        self._held.values[ids], self._held.missing[ids] = chunk.values, chunk.missing

    def get(self, ids: Ids) -> Chunk:
        return self._held.take(ids)


class _SpanStore(_Store):
    """Only ever appends to its buffer, so the spans that it has given out stay valid."""

    def __init__(self, like: Spans) -> None:
        self.form = like.form
        self._spans = type(like)(
            like.values[:0].copy(), np.zeros(0, np.int64), np.zeros(0, np.int64)
        )
        self._used = 0

    def put(self, ids: Ids, chunk: Spans, live: NDArray[np.bool_]) -> None:
        spans = self._spans
        if spans.length < len(live):
            starts, ends = _resized(spans.starts, len(live)), _resized(spans.ends, len(live))
            spans = self._spans = type(spans)(spans.values, starts, ends)
        needed = int(chunk.lengths().sum())
        if self._used + needed > len(spans.values):
            kept = np.flatnonzero(live)
            held = spans.take(kept)
            room = 2 * (int(held.lengths().sum()) + needed)
            spans.values = np.empty((room, *spans.values.shape[1:]), spans.values.dtype)
            self._used = 0
            self._append(kept, held)
        self._append(ids, chunk)

    def _append(self, ids: Ids, chunk: Spans) -> None:
        splits = splits_from(chunk.lengths()) + self._used
        chunk.copy_into(self._spans.values, splits[:-1])
        self._spans.starts[ids] = splits[:-1]
        self._spans.ends[ids] = splits[1:]
        self._used = int(splits[-1])

    def get(self, ids: Ids) -> Chunk:
        return self._spans.take(ids)


class _StructStore(_Store):
    def __init__(self, like: Struct) -> None:
        self.form = like.form
        self._like = like.with_children([], 0)
        self._children = [_store_for(child) for child in like.children]

    def put(self, ids: Ids, chunk: Struct, live: NDArray[np.bool_]) -> None:
        pairs = zip(self._children, chunk.children, strict=True)
        self._children = [_put(store, ids, child, live) for store, child in pairs]

    def get(self, ids: Ids) -> Chunk:
        return self._like.with_children([store.get(ids) for store in self._children], len(ids))

    def forget(self, ids: Ids) -> None:
        for store in self._children:
            store.forget(ids)
