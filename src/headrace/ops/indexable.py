"""`from_indexable`: the items of an object with `__len__` and `__getitem__`.

It is a map over indices, so it runs in parallel as `map` does.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from operator import getitem
from typing import Any

import numpy as np

from headrace.core.chunks import END, Array, Chunk, Failure, Flawed, Ownership, Rows
from headrace.core.errors import Cancelled
from headrace.core.meter import REQUEST_ELEMENTS
from headrace.core.node import Calling, Node, Observe, frozen
from headrace.core.ownership import claim_each
from headrace.core.stage import Context, Positions, State
from headrace.ops.calls import call_each, call_on_runs
from headrace.ops.elementwise import Elementwise, ElementwiseCursor
from headrace.ops.item_sources import Items

_INDICES_AT_ONCE = 2048
"""It is rounded up to whole batches, so that none is made of two pieces."""


@frozen
class Indexable(Calling, Elementwise):
    """Its input gives the indices."""

    kind = "from_indexable"

    items: Items

    @property
    def singly(self) -> bool:
        return not (self.items.slices or self.items.many)

    def spec(self, observe: Observe) -> Any:
        return observe(self)

    def open(self, context: Context) -> "_IndexableCursor":
        return _IndexableCursor(self, context)


def on_indices(plan: Node, pick: Callable[[Node], Node]) -> Node:
    """Adds a stage that picks elements by position.

    After `from_indexable` it picks the indices instead, so that the source still reads ahead.
    """
    return replace(plan, input=pick(plan.input)) if isinstance(plan, Indexable) else pick(plan)


class _IndexableCursor(ElementwiseCursor[Indexable]):
    """On the consumer's thread it takes indices by the thousand, since a look-up may cost less."""

    def __init__(self, node: Indexable, context: Context) -> None:
        self._source = node.items.unchanged()
        super().__init__(node, context)
        self.steps = not self.ahead and node.input.silent and not node.items.many
        self.silent = self.steps and bool(node.items.slices)
        self._looks_up = self.steps and node.singly
        self._indices: Iterator[int] = iter(())
        self.input.meter.request_limit = REQUEST_ELEMENTS  # Indices need no weighing first.

    def step(self) -> Any:
        for index in self._indices:
            return self._one(self._source, index)
        return self.step() if self._take_indices() else END

    def get(self, position: int) -> Any:
        if not self.steps:
            return super().get(position)
        # Random access outlives a fork, so it asks for this process's source each time.
        return self._one(self.node.items.get(), int(self.input.get(position)))

    def compute(self, chunk: Chunk, positions: Positions) -> Chunk:
        items, indices = self.node.items, chunk.stack()
        source, context = items.get(), self.context
        if items.slices:
            return items.slices(source, indices)
        if many := items.many:

            def on_run(run: Chunk) -> Chunk:
                return many(source, run.stack().tolist(), context.meter.habits)

            return call_on_runs(context, on_run, chunk, indices.item)
        look_up = partial(getitem, source)
        return call_each(context, look_up, chunk, indices.item, indices.tolist())

    def rewind(self, count: int) -> bool:
        self._give_indices_back()
        return super().rewind(count)

    def cancel(self) -> None:
        super().cancel()
        deque(self._indices, maxlen=0)

    def state(self) -> State:
        self._give_indices_back()
        return super().state()

    def _pull(self, count: int) -> Chunk:
        """As `compute`, but `cancel` ends the indices, which spares a check for each."""
        context, source = self.context, self._source
        if not self._looks_up or not context.meter.habits.harmless:
            self._give_indices_back()
            return super()._pull(count)
        items: list[Any] = []
        failures: dict[int, Failure] = {}
        for index in islice(self._indices, count):
            try:
                items.append(source[index])
            except Exception as error:
                failures[len(items) + len(failures)] = context.failure(error, index)
        if context.cancelled:
            raise Cancelled
        good = Rows(items, Ownership.RETURNED)
        if failures:
            return Flawed(good, failures)
        return good if items or not self._take_indices() else self._pull(count)

    def _one(self, source: Any, index: int) -> Any:
        try:
            return claim_each([source[index]])[0]
        except Exception as error:
            return self.context.failure(error, index)

    def _take_indices(self) -> bool:
        chunk = self.input.fill(
            _INDICES_AT_ONCE + -_INDICES_AT_ONCE % max(self.node.fills_batch, 1)
        )
        self._indices = iter(chunk.stack().tolist() if chunk.length else ())
        if self.context.cancelled:  # Perhaps just before these took the place of the others.
            raise Cancelled
        return bool(chunk.length)

    def _give_indices_back(self) -> None:
        if unused := list(self._indices):
            self.input.unread(Array(np.array(unused, np.int64)))
