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
from headrace.ops.slider import Slider, Sliding


@frozen
class SlidingBatch(Stacking, Sliding):
    kind = "sliding_batch"

    shift: int
    stride: int
    key: Callable[..., Any] | None

    @property
    def members(self) -> int:
        return self.batch_size

    @cached_property
    def size(self) -> Size:
        size = self.input.size
        if size is None or self.key:
            return None
        return size if size == INFINITE else self.windows_in(int(size), self.span)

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


class _SlidingCursor(StackingCursor[SlidingBatch], Slider):
    saved = ("input", "_recent", "_gap", "_key", "_aligned")
    _key: Any = None

    def pull(self, count: int) -> Chunk:
        results = EMPTY
        while not results.length and (chunk := self._fetch(self.node, count)).length:
            results = concat(self._slide_over(chunk, self.input.position - chunk.length))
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
        elements, starts = self._slide(self.node, run)
        if not starts:
            return []
        members = elements.lend().take(self._members(np.arange(0, starts.stop, starts.step)))
        first = start + run.length - elements.length
        return self._batches(members, range(first, first + starts.stop, starts.step))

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
