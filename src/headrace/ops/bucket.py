"""`bucket_by_sequence_length`: batches elements of similar length, to save padding."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from headrace.core import arguments
from headrace.core.chunks import Array, Chunk, Failure, Rows, concat, failed
from headrace.core.chunks.pool import Ids, Pool
from headrace.core.components import declared_specs, is_exact
from headrace.core.cursor import UnaryCursor
from headrace.core.errors import InvalidArgumentError
from headrace.core.lazy import cached_property
from headrace.core.node import INFINITE, Calling, Observe, Size, frozen
from headrace.core.padding import Padding
from headrace.core.spec import batched
from headrace.core.stage import Context, State
from headrace.core.structure import map_leaves
from headrace.ops.batch import collated, pull_some, stacked
from headrace.ops.calls import Shortcut, call_each
from headrace.ops.merging import slots_by_label

_REQUEST_SECONDS = 0.01


@frozen
class BucketByLength(Calling):
    kind = "bucket_by_sequence_length"

    length_of: Callable[..., Any]
    boundaries: tuple[int, ...]
    batch_sizes: tuple[int, ...]
    padding: Padding | None
    to_boundary: bool
    drop_remainder: bool
    shortcut: Shortcut | None = None

    @cached_property
    def size(self) -> Size:
        return INFINITE if self.input.size == INFINITE else None

    def spec(self, observe: Observe) -> Any:
        specs = self.input.spec(observe)
        fixed = self.drop_remainder and len(set(self.batch_sizes)) == 1
        members = self.padding.specs(specs) if self.padding else specs
        return batched(members, self.batch_sizes[0] if fixed else None)

    def arguments(self) -> dict[str, Any]:
        return {
            "bucket_boundaries": self.boundaries,
            "bucket_batch_sizes": self.batch_sizes,
            "pad_to_bucket_boundary": self.to_boundary,
            "drop_remainder": self.drop_remainder,
            **(self.padding.arguments if self.padding else {"no_padding": True}),
        }

    def remarks(self) -> list[str]:
        return [self.shortcut.remark()] if self.shortcut else []

    def collate(self, bucket: int, elements: Chunk) -> Chunk:
        if not self.padding:
            return stacked(elements)
        if not self.to_boundary:
            return self.padding.stack(elements)
        if bucket == len(self.boundaries):
            raise InvalidArgumentError(
                "With `pad_to_bucket_boundary=True`, every length must be below the last of "
                f"`bucket_boundaries`, {list(self.boundaries)}."
            )
        padding = Padding(self._shapes, self.padding.values, self.boundaries[bucket] - 1)
        return padding.stack(elements)

    @cached_property
    def _shapes(self) -> Any:
        """Tell the axes that are padded to a boundary from those of a fixed size."""
        if self.padding and self.padding.shapes is not None:
            return self.padding.shapes
        specs = declared_specs(self.input)
        return map_leaves(lambda spec: list(spec.shape) if is_exact(spec) else None, specs)

    def open(self, context: Context) -> "_BucketCursor":
        return _BucketCursor(self, context)


class _Group(NamedTuple):
    """The elements of one batch. `start` is the first one's position."""

    bucket: int
    start: int
    members: Any
    """Their ids in the pool while the group fills, and then a chunk."""


class _BucketCursor(UnaryCursor[BucketByLength]):
    def __init__(self, node: BucketByLength, context: Context) -> None:
        super().__init__(node, context)
        self._pool = Pool()
        self._filling: dict[int, _Group] = {}
        self._ready: deque[_Group | Failure] = deque()

    def pull(self, count: int) -> Chunk:
        while not self._ready:
            start = self.input.position
            chunk = pull_some(self.input, self._request_for(count))
            if chunk.length:
                self._sort(chunk, start)
            elif self._filling and not self.node.drop_remainder:
                self._ready += self._unpooled(list(map(self._filling.pop, sorted(self._filling))))
            elif self.node.to_boundary and len(self.node.boundaries) in self._filling:
                # Elements that are too long are an error, even in a remainder that is dropped.
                self._ready += self._unpooled([self._filling.pop(len(self.node.boundaries))])
            else:
                return chunk
        return concat(
            [self._batch(self._ready.popleft()) for _ in range(min(count, len(self._ready)))]
        )

    def _request_for(self, count: int) -> int:
        """A round of batches, or as the run goes on, as many elements as come within a moment."""
        sizes, meter = self.node.batch_sizes, self.input.meter
        quick = int(_REQUEST_SECONDS * meter.elements / (meter.time.seconds or 1))
        return max(count * min(sizes), sum(sizes), min(quick, self.input.position // 2))

    def _sort(self, chunk: Chunk, start: int) -> None:
        buckets, failures = self._buckets(chunk, start)
        slots = np.arange(chunk.length)
        if failures:
            slots = np.delete(slots, list(failures))
            chunk = chunk.take(slots)
        ids = self._pool.add(chunk)
        ends, full = [], []  # The slot that fills each group, and the group.
        for bucket, own in slots_by_label(buckets) if len(slots) else ():
            size, first = self.node.batch_sizes[bucket], start + slots.item(own[0])
            _, first, waiting = self._filling.pop(bucket, (bucket, first, ids[:0]))
            members, places = np.concatenate([waiting, ids[own]]), slots[own]
            for at in range(0, len(members), size):
                begins = start + places.item(at - len(waiting)) if at else first
                group = _Group(bucket, begins, members[at : at + size])
                if len(group.members) < size:
                    self._filling[bucket] = group
                else:
                    ends.append(places.item(at + size - 1 - len(waiting)))
                    full.append(group)
        due: dict[int, Any] = dict(zip(ends, self._unpooled(full), strict=True)) | failures
        self._ready += map(due.__getitem__, sorted(due))

    def _buckets(self, chunk: Chunk, start: int) -> tuple[Ids, dict[int, Failure]]:
        """The bucket of each element that has one, and by slot, the failures of the others."""
        node, good = self.node, chunk.good.lend()
        # The function gets copies, so what it does to them cannot change the elements.
        lengths = node.shortcut(good) if node.shortcut else None
        lengths = chunk.refill(
            lengths
            or call_each(self.context, node.length_of, chunk, start.__add__, good.iter_rows())
        )
        if (numbers := _as_integers(lengths)) is not None:
            with suppress(OverflowError):
                return np.array(node.boundaries, np.int64).searchsorted(numbers, "right"), {}
        buckets, failures = [], {}
        for slot, length in enumerate(lengths.rows()):
            if isinstance(length := self._checked(length, start + slot), Failure):
                failures[slot] = length
            else:
                buckets.append(bisect_right(node.boundaries, length))
        return np.array(buckets, np.int64), failures

    def _checked(self, length: Any, position: int) -> Any:
        """A length as a Python int, or a failure."""
        if isinstance(length, Failure):
            return length
        try:
            return arguments.integer("element_length_func(element)", length)
        except InvalidArgumentError as error:
            return self.context.failure(error, position)

    def _unpooled(self, groups: list[_Group]) -> list[_Group]:
        if not groups:
            return []
        ids = [group.members for group in groups]
        elements = self._pool.pop(np.concatenate(ids))
        bounds = pairwise(accumulate(map(len, ids), initial=0))
        return [
            _Group(group.bucket, group.start, elements.slice(*span))
            for group, span in zip(groups, bounds, strict=True)
        ]

    def _batch(self, group: _Group | Failure) -> Chunk:
        if isinstance(group, Failure):
            return failed(group)
        collate = partial(self.node.collate, group.bucket)
        return collated(self.context, collate, group.members, group.start)

    def state(self) -> State:
        ready = [group if isinstance(group, Failure) else tuple(group) for group in self._ready]
        filling = [(*group[:2], self._pool.get(group.members)) for group in self._filling.values()]
        return {"input": self.input, "ready": ready, "filling": filling}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._ready += [g if isinstance(g, Failure) else _Group(*g) for g in state["ready"]]
        for bucket, start, elements in state["filling"]:
            self._filling[bucket] = _Group(bucket, start, self._pool.add(elements))


def _as_integers(lengths: Chunk) -> Any:
    """The lengths as an array, or None unless they are plainly all integers."""
    if isinstance(lengths, Rows) and {int, np.int64, np.int32}.issuperset(map(type, lengths.items)):
        with suppress(OverflowError):
            return np.array(lengths.items, np.int64)
    if isinstance(lengths, Array) and lengths.array.ndim == 1 and lengths.array.dtype.kind == "i":
        return lengths.array
    return None
