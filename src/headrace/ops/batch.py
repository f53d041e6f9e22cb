"""`batch`: stacks runs of consecutive elements."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar, TypeVar

import numpy as np

from headrace.core.chunks import EMPTY, Batches, Chunk, Rows, concat, failed
from headrace.core.cursor import UnaryCursor
from headrace.core.errors import Cancelled
from headrace.core.lazy import cached_property
from headrace.core.meter import REQUEST_ELEMENTS
from headrace.core.node import INFINITE, Observe, Size, Unary, frozen
from headrace.core.recycling import LARGE_BYTES, Recycler
from headrace.core.spec import batched
from headrace.core.stacking import stack
from headrace.core.stage import Context, Positions, Stage, State
from headrace.ops.large_batches import stack_recycled

_RECYCLED_BATCHES = 8


def stacked(elements: Chunk) -> Chunk:
    """A chunk of one batch. Columns are stacked only once the batch is looked at."""
    if type(elements) is Rows:
        return Rows([stack(elements.items)])
    if elements.columnar:
        return Batches(elements, elements.length)
    return Rows([elements.stack()])


def collated(
    context: Context, collate: Callable[[Chunk], Chunk], elements: Chunk, start: int
) -> Chunk:
    """One batch, or the failure to make it. `start` is the position of its first element."""
    if context.cancelled:
        raise Cancelled
    try:
        return collate(elements)
    except Exception as error:
        return failed(context.failure(error, start, "the first of its batch"))


def runs(chunk: Chunk) -> Iterator[tuple[int, Chunk, Chunk]]:
    """Yields each run of good elements, after its index and before the failure that ends it.

    A run may be empty, and the last is followed by `EMPTY`.
    """
    first = 0
    for passed, (at, failure) in enumerate(chunk.failures.items()):
        yield first, chunk.good.slice(first - passed, at - passed), failed(failure)
        first = at + 1
    good = chunk.good
    yield first, good.slice(first - len(chunk.failures), good.length) if first else good, EMPTY


def pull_some(stage: Stage, count: int, limit: int = REQUEST_ELEMENTS) -> Chunk:
    """Pulls for a stage that cannot know its need: `count`, or ever more if nobody can tell."""
    return stage.pull(min(max(count, stage.position) if stage.node.silent else count, limit))


@frozen
class Stacking(Unary):
    """A stage that makes each element of `batch_size` of its input's."""

    batch_size: int

    def collate(self, elements: Chunk) -> Chunk:
        """Makes a chunk of one batch. A subclass that stacks in another way overrides this."""
        return stacked(elements)


@frozen
class Batch(Stacking):
    kind = "batch"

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
        size = self.batch_size if self.drop_remainder else None
        return batched(self.member_spec(observe), size)

    def member_spec(self, observe: Observe) -> Any:
        """The specs of one element, as it lies in a batch."""
        return self.input.spec(observe)

    def arguments(self) -> dict[str, Any]:
        return {"batch_size": self.batch_size, "drop_remainder": self.drop_remainder}

    def adjustable(self) -> dict[str, int]:
        return {"batch_size": self.batch_size} if self.random_access else {}

    def adjust(self, state: State, saved: Mapping[str, int]) -> State:
        old = state.get("cursor", {"input": {}, "_shift": 0})
        if old["_shift"] is None or "cursor" in old["input"]:
            return state
        size: Any = self.input.size
        consumed = min(state["position"] * saved["batch_size"] + old["_shift"], size)
        position = -(-consumed // self.batch_size)
        cursor = {
            "input": {"position": consumed},
            "_unfinished": EMPTY,
            "_aligned": False,
            "_shift": consumed - position * self.batch_size,
        }
        return {"position": position, "pending": EMPTY, "cursor": cursor}

    def open(self, context: Context) -> "BatchCursor":
        return BatchCursor(self, context)


_S = TypeVar("_S", bound=Stacking)


class StackingCursor(UnaryCursor[_S]):
    def __init__(self, node: _S, context: Context) -> None:
        super().__init__(node, context)
        self._size = node.batch_size
        self._aligned = True
        self._stacks_lazily = type(node).collate is Stacking.collate
        self._recycler: Recycler | None = None

    def aligned(self) -> bool:
        """A failure takes a slot of its own, so later batches no longer start where they would."""
        return self._aligned and super().aligned()

    def _batches(self, elements: Chunk, starts: Sequence[int]) -> list[Chunk]:
        """Makes one full batch for each of `starts`, which are positions in the input."""
        size = self._size
        if len(starts) < 2:
            return [self._collate(elements, start) for start in starts]
        if self._stacks_lazily and elements.columnar:
            return [Batches(elements, size)]
        return [
            self._collate(elements.slice(number * size, (number + 1) * size), start)
            for number, start in enumerate(starts)
        ]

    def _collate(self, elements: Chunk, start: int) -> Chunk:
        size = self.input.meter.element_bytes * elements.length
        if size >= LARGE_BYTES and self._stacks_lazily and not elements.columnar:
            self._recycler = self._recycler or Recycler(int(_RECYCLED_BATCHES * size))
            with suppress(Exception):  # The usual way gives the better message.
                return Rows([stack_recycled(elements, self._recycler)])
        return collated(self.context, self.node.collate, elements, start)

    def _gathered(self, members: Chunk, starts: list[int], lengths: list[int]) -> Chunk:
        """Batches `members` for random access, where a failure stands for its whole batch."""
        if not members.failures and min(lengths) == self._size:
            return concat(self._batches(members, starts))
        results, first = [], 0
        for start, length in zip(starts, lengths, strict=True):
            elements = members.slice(first, first + length)
            failure = next(iter(elements.failures.values()), None)
            results.append(failed(failure) if failure else self._collate(elements, start))
            first += length
        return concat(results)


class BatchCursor(StackingCursor[Batch]):
    saved: ClassVar[tuple[str, ...]] = ("input", "_unfinished", "_aligned", "_shift")
    free = ("_shift",)
    _unfinished = EMPTY  # Good elements that came before a failure.
    _shift: int | None = 0  # Batch i starts at i * size + shift, until there is a failure.

    def pull(self, count: int) -> Chunk:
        size = self._size
        # A batch is held whole anyway. Only beyond that may the input's limit cut the request.
        if count > 1:
            count = min(count, max(self.input.meter.request_limit // size, 1))
        wanted = count * size - self._unfinished.length
        start = self.input.position
        chunk = self.input.fill(wanted)
        if chunk.failures:
            self._aligned, self._shift = False, None
        elif chunk.length == wanted == size and not self._unfinished.length:
            return self._collate(chunk, start)  # The usual case, which needs none of the rest.
        results: list[Chunk] = []
        for first, run, failure in runs(chunk):
            results += self._whole_batches(run, start + first + run.length)
            results.append(failure)
        if chunk.length < wanted:
            last, self._unfinished = self._unfinished, EMPTY
            if last.length and not self.node.drop_remainder:
                results.append(self._collate(last, self.input.position - last.length))
        return concat(results)

    def _whole_batches(self, elements: Chunk, end: int) -> list[Chunk]:
        """Batches what it can of the unfinished batch and `elements`, which end at `end`."""
        size = self._size
        if self._unfinished.length:
            elements = concat([self._unfinished, elements])
        start, whole = end - elements.length, elements.length - elements.length % size
        self._unfinished = EMPTY
        if whole < elements.length:
            self._unfinished = elements.slice(whole, elements.length)
            elements = elements.slice(0, whole)
        return self._batches(elements, range(start, start + whole, size))

    def gather(self, positions: Positions) -> Chunk:
        size: Any = self.node.input.size
        step = self._size
        starts = [position * step for position in positions.tolist()]
        lengths = [int(min(step, size - start)) for start in starts]
        members = positions[:, None] * np.uint64(step) + np.arange(max(lengths), dtype=np.uint64)
        chunk = self.input.gather(members[np.arange(max(lengths)) < np.array(lengths)[:, None]])
        return self._gathered(chunk, starts, lengths)

    def seek(self, position: int) -> None:
        size: Any = self.node.input.size
        self.input.seek(min(position * self._size, size))

    def rewind(self, count: int) -> bool:
        whole = self.input.position % self._size == 0
        return self._aligned and whole and self.input.rewind(count * self._size)
