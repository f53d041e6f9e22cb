"""`from_indexable`: the items of an object with `__len__` and `__getitem__`.

It is a map over indices, so it runs in parallel as `map` does.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from headrace.core.chunks import END, Array, Chunk, Failure, Ownership, Rows, with_failures
from headrace.core.errors import Cancelled, FailedPreconditionError, InvalidArgumentError
from headrace.core.meter import REQUEST_ELEMENTS
from headrace.core.node import Calling, Node, Observe, frozen
from headrace.core.ownership import claim_each
from headrace.core.stage import Context, Positions, State
from headrace.core.structure import describe
from headrace.ops.calls import call_on_runs
from headrace.ops.elementwise import Elementwise, ElementwiseCursor

_INDICES_AT_ONCE = 2048
"""It is rounded up to whole batches, so that none is made of two pieces."""


def _is_indexable(value: Any) -> bool:
    return hasattr(type(value), "__len__") and hasattr(type(value), "__getitem__")


def _is_array(value: Any) -> bool:
    return type(value) in (np.ndarray, np.memmap) and value.dtype.kind in "biufc"


def _checked(source: Any, subject: str, alternative: str = "") -> Any:
    if not _is_indexable(source) or isinstance(source, str | bytes):
        raise InvalidArgumentError(
            f"{subject} must be a collection with `__len__` and `__getitem__`{alternative}, "
            f"not {type(source).__name__}."
        )
    if isinstance(source, Mapping) and len(source) and 0 not in source:
        raise InvalidArgumentError(
            f"{subject} must be indexed by position, but it is {describe(source):.200}. "
            "For a dict of columns, use `from_tensor_slices`."
        )
    return source


class Items:
    """The user's object. If it comes from a factory, each process makes its own, once."""

    def __init__(self, source: Any) -> None:
        # Keyed by process, since a forked child must share neither a file nor a held lock.
        self._made: dict[int, Any] = {}
        self._locks: dict[int, threading.Lock] = {}
        self._factory: Callable[[], Any] | None = None
        if callable(source) and not _is_indexable(source):
            self._factory = source
            self._made[os.getpid()] = _checked(source(), "The result of `source`")
        else:
            self._given = _checked(source, "`source`", ", or a function that makes one")
        self.length = len(self.get())
        self.in_bulk = hasattr(type(self.get()), "__getitems__")
        self.is_array = _is_array(self.get())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_made": {}, "_locks": {}}

    def get(self) -> Any:
        if self._factory is None:
            return self._given
        process = os.getpid()
        if process not in self._made:
            with self._locks.setdefault(process, threading.Lock()):
                if process not in self._made:
                    self._made[process] = self._factory()
        return self._made[process]

    def unchanged(self) -> Any:
        """As `get`, for the start of a run, which would otherwise miss items in silence."""
        source = self.get()
        if len(source) != self.length:
            raise FailedPreconditionError(
                f"`source` has {len(source)} items in this process, but {self.length} when the "
                "dataset was built. Call `from_indexable` again."
            )
        return source

    def many(self, indices: Chunk) -> Chunk:
        items = self.get().__getitems__(indices.stack().tolist())
        if not isinstance(items, list | tuple | np.ndarray) or len(items) != indices.length:
            raise InvalidArgumentError(
                f"`__getitems__` must return a list with one item for each of its "
                f"{indices.length} indices, not {items!r:.80}."
            )
        return Rows(list(items), Ownership.RETURNED)


@frozen
class Indexable(Calling, Elementwise):
    """Its input gives the indices."""

    kind = "from_indexable"

    items: Items

    @property
    def singly(self) -> bool:
        return not (self.items.in_bulk or self.items.is_array)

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
        self.steps = not self.ahead and node.input.silent and not node.items.in_bulk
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
        if items.is_array:
            return Array(np.asarray(items.get())[indices])
        if items.in_bulk:
            return call_on_runs(self.context, items.many, chunk, indices.item)
        return self._each(items.get(), indices.tolist())

    def state(self) -> State:
        self._give_indices_back()
        return super().state()

    def _pull(self, count: int) -> Chunk:
        if not self._looks_up:
            self._give_indices_back()
            return super()._pull(count)
        chunk = self._each(self._source, islice(self._indices, count))
        return chunk if chunk.length or not self._take_indices() else self._pull(count)

    def _one(self, source: Any, index: int) -> Any:
        try:
            return claim_each([source[index]])[0]
        except Exception as error:
            return self.context.failure(error, index)

    def _each(self, source: Any, indices: Iterable[int]) -> Chunk:
        context = self.context
        items: list[Any] = []
        failures: dict[int, Failure] = {}
        for index in indices:
            if context.cancelled:
                raise Cancelled
            try:
                items.append(source[index])
            except Exception as error:
                failures[len(items) + len(failures)] = context.failure(error, index)
        return with_failures(Rows(items, Ownership.RETURNED), failures)

    def _take_indices(self) -> bool:
        chunk = self.input.fill(
            _INDICES_AT_ONCE + -_INDICES_AT_ONCE % max(self.node.fills_batch, 1)
        )
        self._indices = iter(chunk.stack().tolist() if chunk.length else ())
        return bool(chunk.length)

    def _give_indices_back(self) -> None:
        if unused := list(self._indices):
            self.input.unread(Array(np.array(unused, np.int64)))
