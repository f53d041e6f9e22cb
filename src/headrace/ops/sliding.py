"""`sliding_batch`: stacks windows that move over the elements."""

from collections.abc import Callable
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks import EMPTY, Chunk, Flawed, concat
from headrace.core.errors import InvalidArgumentError
from headrace.core.lazy import cached_property
from headrace.core.node import INFINITE, Observe, Size, frozen
from headrace.core.spec import batched
from headrace.core.stage import Context, Positions
from headrace.core.structure import describe
from headrace.ops.batch import Stacking, StackingCursor, runs
from headrace.ops.calls import call_each
from headrace.ops.reindex import strided


@frozen
class SlidingBatch(Stacking):
    kind = "sliding_batch"

    shift: int
    stride: int
    key: Callable[..., Any] | None

    @cached_property
    def span(self) -> int:
        """How many consecutive elements a window covers."""
        return (self.batch_size - 1) * self.stride + 1

    def windows_in(self, count: int) -> int:
        return max((count - self.span) // self.shift + 1, 0)

    @cached_property
    def size(self) -> Size:
        size = self.input.size
        if size is None or self.key:
            return None
        return size if size == INFINITE else self.windows_in(int(size))

    @cached_property
    def silent(self) -> bool:
        return self.input.silent and not self.key

    @cached_property
    def random_access(self) -> bool:
        return self.input.random_access and not self.key

    def spec(self, observe: Observe) -> Any:
        return batched(self.input.spec(observe), self.batch_size)

    def arguments(self) -> dict[str, Any]:
        keyed = self.key is not None
        return {"size": self.batch_size, "shift": self.shift, "stride": self.stride, "key": keyed}

    def open(self, context: Context) -> "_SlidingCursor":
        return _SlidingCursor(self, context)


class _SlidingCursor(StackingCursor[SlidingBatch]):
    saved = ("input", "_recent", "_gap", "_key", "_aligned")
    _recent = EMPTY  # The good elements from the start of the next window on.
    _gap = 0  # How many elements to pass over before the next window starts.
    _key: Any = None

    def pull(self, count: int) -> Chunk:
        node = self.node
        results = EMPTY
        while not results.length:
            lacking = node.span - self._recent.length
            wanted = self._gap + lacking + (count - 1) * node.shift
            start = self.input.position
            chunk = self.input.fill(min(wanted, max(lacking, self.input.meter.request_limit)))
            if not chunk.length:
                break
            results = concat(self._slide_over(chunk.settled(), start))
        return results

    def _slide_over(self, chunk: Chunk, start: int) -> list[Chunk]:
        keys: list[Any] = []
        if self.node.key:
            rows = chunk.good.lend().iter_rows()
            found = call_each(self.context, self._key_of, chunk, start.__add__, rows)
            keys = chunk.refill(found).rows()
            if isinstance(found, Flawed):
                chunk = chunk.refill(Flawed(chunk.good.take(found.good_slots()), found.failures))
        if chunk.failures:
            self._aligned = False
        results = []
        for first, run, failure in runs(chunk):
            if not keys:
                results += self._windows(run, start + first)
            taken = 0
            for key, group in groupby(keys[first : first + run.length]):
                if key != self._key:
                    self._key, self._recent, self._gap = key, EMPTY, 0
                end = taken + len(list(group))
                results += self._windows(run.slice(taken, end), start + first + taken)
                taken = end
            results.append(failure)
        return results

    def _key_of(self, *element: Any) -> Any:
        assert self.node.key
        key = self.node.key(*element)
        try:
            hash(key)
        except TypeError:
            raise InvalidArgumentError(
                f"`key` must give a hashable value, such as a number, not {describe(key)}."
            ) from None
        if key != key:
            raise InvalidArgumentError(f"`key` gave {key!r}, which equals no key, not even itself.")
        return key

    def _windows(self, run: Chunk, start: int) -> list[Chunk]:
        """The windows that `run`, which begins at the position `start`, completes."""
        shift, passed = self.node.shift, min(self._gap, run.length)
        self._gap -= passed
        start += passed - self._recent.length
        elements = concat([self._recent, run.slice(passed, run.length)])
        end = self.node.windows_in(elements.length) * shift
        self._recent = elements.slice(min(end, elements.length), elements.length)
        self._gap += max(end - elements.length, 0)
        if not end:
            return []
        members = elements.lend().take(self._members(np.arange(0, end, shift)))
        return self._batches(members, range(start, start + end, shift))

    def _members(self, starts: NDArray[Any]) -> NDArray[Any]:
        offsets = np.arange(0, self.node.span, self.node.stride, dtype=starts.dtype)
        return np.ravel(starts[:, None] + offsets)

    def gather(self, positions: Positions) -> Chunk:
        starts = strided(self.node.input, 0, self.node.shift, positions)
        # Windows overlap, and each of their elements is computed once.
        distinct, places = np.unique(self._members(starts), return_inverse=True)
        members = self.input.gather(distinct).lend().take(places)
        return self._gathered(members, starts.tolist(), [self._size] * len(starts))

    def seek(self, position: int) -> None:
        node = self.node
        size: Any = node.input.size
        # The gap after the last window is still read, since a failure in it must arrive.
        self._gap = max(node.shift - node.span, 0) if position else 0
        self.input.seek(min(position * node.shift - self._gap, size))
