"""`bucket_by_sequence_length`: batches elements of similar length, to save padding."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from headrace.core import arguments
from headrace.core.chunks import Chunk, Failure, concat, failed
from headrace.core.chunks.pool import Pool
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
from headrace.ops.calls import call_each


@frozen
class BucketByLength(Calling):
    kind = "bucket_by_sequence_length"

    length_of: Callable[..., Any]
    boundaries: tuple[int, ...]
    batch_sizes: tuple[int, ...]
    padding: Padding | None
    to_boundary: bool
    drop_remainder: bool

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
    """The elements of one batch, by their ids in the pool. `start` is the first one's position."""

    bucket: int
    start: int
    ids: list[int]


class _BucketCursor(UnaryCursor[BucketByLength]):
    def __init__(self, node: BucketByLength, context: Context) -> None:
        super().__init__(node, context)
        self._pool = Pool()
        self._filling: dict[int, _Group] = {}
        self._ready: deque[_Group | Failure] = deque()

    def pull(self, count: int) -> Chunk:
        sizes = self.node.batch_sizes
        while not self._ready:
            start = self.input.position
            chunk = pull_some(self.input, max(count * min(sizes), sum(sizes)))
            if chunk.length:
                self._sort(chunk, start)
            elif self._filling and not self.node.drop_remainder:
                self._ready += map(self._filling.pop, sorted(self._filling))
            elif self.node.to_boundary and len(self.node.boundaries) in self._filling:
                # Elements that are too long are an error, even in a remainder that is dropped.
                self._ready.append(self._filling.pop(len(self.node.boundaries)))
            else:
                return chunk
        return concat(
            self._batch(self._ready.popleft()) for _ in range(min(count, len(self._ready)))
        )

    def _sort(self, chunk: Chunk, start: int) -> None:
        # The function gets copies, so what it does to them cannot change the elements.
        rows = chunk.good.lend().iter_rows()
        lengths = call_each(self.context, self.node.length_of, chunk, start.__add__, rows)
        pairs = zip(self._pool.add(chunk).tolist(), chunk.refill(lengths).rows(), strict=True)
        filling, boundaries, sizes = self._filling, self.node.boundaries, self.node.batch_sizes
        for position, (id_, length) in enumerate(pairs, start):
            if (
                type(length) is not int
                and type(length := self._checked(length, position)) is Failure
            ):
                self._pool.pop(np.array([id_]))
                self._ready.append(length)
                continue
            bucket = bisect_right(boundaries, length)
            group = filling.get(bucket) or filling.setdefault(bucket, _Group(bucket, position, []))
            group.ids.append(id_)
            if len(group.ids) == sizes[bucket]:
                self._ready.append(filling.pop(bucket))

    def _checked(self, length: Any, position: int) -> Any:
        """A length as a Python int, or a failure."""
        if isinstance(length, Failure):
            return length
        try:
            return arguments.integer("element_length_func(element)", length)
        except InvalidArgumentError as error:
            return self.context.failure(error, position)

    def _batch(self, group: _Group | Failure) -> Chunk:
        if isinstance(group, Failure):
            return failed(group)
        collate = partial(self.node.collate, group.bucket)
        return collated(self.context, collate, self._pool.pop(np.array(group.ids)), group.start)

    def state(self) -> State:
        groups = [
            group
            if isinstance(group, Failure)
            else (group.bucket, group.start, self._pool.get(np.array(group.ids)))
            for group in (*self._ready, *self._filling.values())
        ]
        ready = len(self._ready)
        return {"input": self.input, "ready": groups[:ready], "filling": groups[ready:]}

    def restore(self, state: State) -> None:
        def pooled(bucket: int, start: int, elements: Chunk) -> _Group:
            return _Group(bucket, start, self._pool.add(elements).tolist())

        super().restore(state)
        self._ready += [g if isinstance(g, Failure) else pooled(*g) for g in state["ready"]]
        self._filling = {group[0]: pooled(*group) for group in state["filling"]}
