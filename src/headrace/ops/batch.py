"""`batch`: stacks runs of consecutive elements."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from headrace.core.chunks import EMPTY, Batches, Chunk, Rows, concat, failed
from headrace.core.errors import Cancelled
from headrace.core.node import INFINITE, Observe, Size, Unary, frozen
from headrace.core.spec import batched
from headrace.core.stage import Context, Positions, State, UnaryCursor


@frozen
class Batch(Unary):
    kind = "batch"

    batch_size: int
    drop_remainder: bool

    @cached_property
    def size(self) -> Size:
        size = self.input.size
        if size is None or size == INFINITE:
            return size
        return size // self.batch_size if self.drop_remainder else -(-size // self.batch_size)

    @cached_property
    def random_access(self) -> bool:
        return self.input.random_access

    def spec(self, observe: Observe) -> Any:
        return batched(self.input.spec(observe), self.batch_size if self.drop_remainder else None)

    def arguments(self) -> dict[str, Any]:
        return {"batch_size": self.batch_size, "drop_remainder": self.drop_remainder}

    def adjustable(self) -> dict[str, int]:
        return {"batch_size": self.batch_size} if self.random_access else {}

    def adjust(self, state: State, saved: Mapping[str, int]) -> State:
        if "cursor" in state:
            return state
        size: Any = self.input.size
        consumed = min(state["position"] * saved["batch_size"], size)
        cursor = {"input": {"position": consumed}, "_unfinished": EMPTY, "_aligned": False}
        return {"position": -(-consumed // self.batch_size), "pending": EMPTY, "cursor": cursor}

    def collate(self, elements: Chunk) -> Chunk:
        """Makes a chunk of one batch. A subclass that stacks in another way overrides this."""
        if elements.columnar:
            return Batches(elements, elements.length)
        return Rows([elements.stack()])

    def open(self, context: Context) -> "_BatchCursor":
        return _BatchCursor(self, context)


class _BatchCursor(UnaryCursor[Batch]):
    saved = ("input", "_unfinished", "_aligned")

    def __init__(self, node: Batch, context: Context) -> None:
        super().__init__(node, context)
        self._unfinished = EMPTY  # Good elements that came before a failure.
        self._aligned = True
        self._stacks_lazily = type(node).collate is Batch.collate

    def pull(self, count: int) -> Chunk:
        size = self.node.batch_size
        wanted = count * size - self._unfinished.length
        # A batch is held whole anyway. Only beyond that may the input's limit cut the request.
        spare_batches = max(self.input.meter.request_limit // size - 1, 0)
        wanted = min(wanted, size - self._unfinished.length + spare_batches * size)
        start = self.input.position
        chunk = self.input.fill(wanted)
        results: list[Chunk] = []
        taken = 0
        for at, failure in chunk.failures.items():
            self._aligned = False
            results += self._whole_batches(chunk.slice(taken, at), start + at)
            results.append(failed(failure))
            taken = at + 1
        rest = chunk.slice(taken, chunk.length) if taken else chunk
        results += self._whole_batches(rest, start + chunk.length)
        if chunk.length < wanted:
            last, self._unfinished = self._unfinished, EMPTY
            if last.length and not self.node.drop_remainder:
                results.append(self._collate(last, self.input.position - last.length))
        return concat(results)

    def _whole_batches(self, elements: Chunk, end: int) -> list[Chunk]:
        """Batches what it can of the unfinished batch and `elements`, which end at `end`."""
        size = self.node.batch_size
        if self._unfinished.length:
            elements = concat([self._unfinished, elements])
        start, whole = end - elements.length, elements.length - elements.length % size
        self._unfinished = EMPTY
        if whole < elements.length:
            self._unfinished = elements.slice(whole, elements.length)
            elements = elements.slice(0, whole)
        return self._batches(elements, [start + first for first in range(0, whole, size)])

    def _batches(self, elements: Chunk, starts: list[int]) -> list[Chunk]:
        """Makes one full batch for each of `starts`, which are positions in the input."""
        size = self.node.batch_size
        if len(starts) < 2:
            return [self._collate(elements, start) for start in starts]
        if self._stacks_lazily and elements.columnar:
            return [Batches(elements, size)]
        return [
            self._collate(elements.slice(number * size, (number + 1) * size), start)
            for number, start in enumerate(starts)
        ]

    def _collate(self, elements: Chunk, start: int) -> Chunk:
        if self.context.cancelled:
            raise Cancelled
        try:
            return self.node.collate(elements)
        except Exception as error:
            return failed(self.context.failure(error, start, "the first of its batch"))

    def gather(self, positions: Positions) -> Chunk:
        size: Any = self.node.input.size
        step = self.node.batch_size
        starts = [position * step for position in positions.tolist()]
        lengths = [int(min(step, size - start)) for start in starts]
        members = positions[:, None] * np.uint64(step) + np.arange(max(lengths), dtype=np.uint64)
        chunk = self.input.gather(members[np.arange(max(lengths)) < np.array(lengths)[:, None]])
        if not chunk.failures and min(lengths) == step:
            return concat(self._batches(chunk, starts))
        results, first = [], 0
        for start, length in zip(starts, lengths, strict=True):
            elements = chunk.slice(first, first + length)
            failure = next(iter(elements.failures.values()), None)
            results.append(failed(failure) if failure else self._collate(elements, start))
            first += length
        return concat(results)

    def seek(self, position: int) -> None:
        size: Any = self.node.input.size
        self.input.seek(min(position * self.node.batch_size, size))

    def rewind(self, count: int) -> bool:
        whole = self.input.position % self.node.batch_size == 0
        return self._aligned and whole and self.input.rewind(count * self.node.batch_size)

    def aligned(self) -> bool:
        """A failure takes a slot of its own, so later batches no longer start where they would."""
        return self._aligned and super().aligned()
