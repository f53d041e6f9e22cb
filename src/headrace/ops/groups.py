"""`group_by_window` and `group_by_reducer`: gather the elements that share a key."""

import math
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from headrace.core import arguments
from headrace.core.chunks import Chunk, Failure, Ownership, Rows, with_failures
from headrace.core.chunks.pool import Pool
from headrace.core.errors import Cancelled, InvalidArgumentError
from headrace.core.meter import REQUEST_ELEMENTS
from headrace.core.node import INFINITE, Observe, Size, Unary, frozen
from headrace.core.stage import Context, State, UnaryCursor
from headrace.ops.calls import call
from headrace.ops.detach import detached
from headrace.ops.interleave import FlatMap
from headrace.ops.reduce import StateRules, refuse_endless
from headrace.ops.window import Members, Present

_QUIET_REQUEST = 256
_INTEGERS = frozenset({int, np.int64, np.int32})


@dataclass(frozen=True)
class Reducer:
    """Tells `group_by_reducer` how to fold each group.

    `init_func(key)` gives the first state, `reduce_func(state, element)` the next, and
    `finalize_func(state)` the result. A tuple state is spread over the arguments of the last.

    >>> count = hr.Reducer(lambda key: 0, lambda count, element: count + 1, int)
    >>> list(hr.Dataset.from_list("a b a".split()).group_by_reducer(str, count))
    [2, 1]
    """

    init_func: Callable[[Any], Any]
    reduce_func: Callable[[Any, Any], Any]
    finalize_func: Callable[..., Any]

    def __post_init__(self) -> None:
        for field in fields(self):
            arguments.function(field.name, getattr(self, field.name))


def _as_key(key: Any) -> Hashable:
    if isinstance(key, np.ndarray) and not key.ndim:
        key = key[()]
    # No NaN equals another, but a dict finds the very same object.
    if isinstance(key, float | np.floating) and key != key:
        return math.nan
    if type(key) is tuple:
        return tuple(map(_as_key, key))
    try:
        hash(key)
    except TypeError:
        raise InvalidArgumentError(
            f"`key_func` must return a hashable value, not a {type(key).__name__}."
        ) from None
    return key  # type: ignore[no-any-return]


@frozen
class Keyed(Unary):
    key_func: Callable[..., Any]

    @property
    def silent(self) -> bool:
        return False

    def spec(self, observe: Observe) -> Any:
        return observe(self)


_K = TypeVar("_K", bound=Keyed)
_Group = TypeVar("_Group")


class _KeyedCursor(UnaryCursor[_K], Generic[_K, _Group]):
    """Sorts elements into groups, and at the end of the input gives out those that are left."""

    saved: ClassVar[tuple[str, ...]] = ("input", "_draining")

    def __init__(self, node: _K, context: Context) -> None:
        super().__init__(node, context)
        self.groups: dict[Hashable, _Group] = {}
        self._draining = False  # From then on, the next group to leave is the last in `groups`.

    def request(self) -> int:
        """How many elements to ask the input for."""
        raise NotImplementedError

    def admit(self, chunk: Chunk) -> Iterable[Any]:
        """Gives, for each slot of the chunk, what `add` needs of it."""
        raise NotImplementedError

    def add(self, key: Hashable, member: Any) -> bool:
        """Adds to the key's group, and says whether the group is now to leave."""
        raise NotImplementedError

    def discard(self, member: Any) -> None:
        """Lets go of what `admit` gave for a slot that has failed."""

    def result(self, key: Hashable, group: _Group) -> Any:
        raise NotImplementedError

    def pull(self, count: int) -> Chunk:
        outcomes: list[Any] = []
        while not outcomes and not self._draining:
            start = self.input.position
            chunk = self.input.pull(self.request())
            if chunk.length:
                outcomes = self._sort_in(chunk, start)
            else:
                self._begin_draining()
        if self._draining:
            outcomes = [self._leftover() for _ in range(min(count, len(self.groups)))]
        failures = {at: item for at, item in enumerate(outcomes) if isinstance(item, Failure)}
        good = [item for item in outcomes if not isinstance(item, Failure)]
        return with_failures(Rows(good, Ownership.RETURNED), failures)

    def _sort_in(self, chunk: Chunk, start: int) -> list[Any]:
        """Gives the failures, and the results of the groups that become full, in order."""
        outcomes, context = [], self.context
        key_func, add = self.node.key_func, self.add
        # The key function gets copies, so what it does to them cannot change the elements.
        shown = zip(chunk.lend().iter_rows(), self.admit(chunk), strict=True)
        for slot, (row, member) in enumerate(shown):
            if context.cancelled:
                raise Cancelled
            if type(row) is not Failure:
                try:
                    key = call(key_func, row)
                    if type(key) not in _INTEGERS:
                        key = _as_key(key)
                    if add(key, member):
                        outcomes.append(self.result(key, self.groups.pop(key)))
                    continue
                except Exception as error:
                    row = context.failure(error, start + slot, chunk.origin(slot))
            self.discard(member)
            outcomes.append(row)
        return outcomes

    def _begin_draining(self) -> None:
        keys: list[Any] = list(self.groups)
        with suppress(TypeError, ValueError):  # NumPy compares a number with a tuple item by item.
            keys = sorted(keys, key=lambda key: (key is math.nan, key))
        self.groups = {key: self.groups[key] for key in reversed(keys)}
        self._draining = True

    def _leftover(self) -> Any:
        if self.context.cancelled:
            raise Cancelled
        key, group = self.groups.popitem()
        try:
            return self.result(key, group)
        except Exception as error:
            origin = f"the end of the input, for key {key!r}"
            return self.context.failure(error, self.input.position, origin)


@frozen
class GroupByWindow(Keyed):
    """Gives pairs of a key and a window."""

    kind = "group_by_window"

    window_size: int | Callable[[Any], Any]
    present: Present

    @property
    def size(self) -> Size:
        return INFINITE if self.input.size == INFINITE else None

    def arguments(self) -> dict[str, Any]:
        return {} if callable(self.window_size) else {"window_size": self.window_size}

    def open(self, context: Context) -> "_WindowsCursor":
        return _WindowsCursor(self, context)


@frozen
class ReduceWindows(FlatMap):
    """Calls `reduce_func` on each pair of `GroupByWindow`."""

    kind = "reduce_func"

    @property
    def size(self) -> Size:
        """As in tf.data, the windows of an endless input are taken to give elements."""
        return INFINITE if self.input.size == INFINITE else None


class _WindowsCursor(_KeyedCursor[GroupByWindow, tuple[int, list[int]]]):
    """A group is the size that it must reach, and the ids of its elements in the pool."""

    def __init__(self, node: GroupByWindow, context: Context) -> None:
        super().__init__(node, context)
        self._pool = Pool()
        self._latest_size = 1

    def request(self) -> int:
        return max(self._latest_size, _QUIET_REQUEST if self.node.input.silent else 1)

    def admit(self, chunk: Chunk) -> list[int]:
        return self._pool.add(chunk).tolist()  # type: ignore[no-any-return]

    def add(self, key: Hashable, member: int) -> bool:
        group = self.groups.get(key)
        if group is None:
            size = self.node.window_size
            if callable(size):
                size = arguments.integer("window_size_func(key)", size(key), 1)
            self._latest_size = size
            group = self.groups[key] = size, []
        group[1].append(member)
        return len(group[1]) == group[0]

    def discard(self, member: int) -> None:
        self._pool.pop(np.array([member]))

    def result(self, key: Hashable, group: tuple[int, list[int]]) -> Any:
        members = detached(self._pool.pop(np.array(group[1])))
        return key, self.node.present(Members(members, site=self.node.site))

    def state(self) -> State:
        groups = [
            (key, size, self._pool.get(np.array(ids))) for key, (size, ids) in self.groups.items()
        ]
        return super().state() | {"groups": groups}

    def restore(self, state: State) -> None:
        super().restore(state)
        for key, size, members in state["groups"]:
            self.groups[_as_key(key)] = size, self.admit(members)


@frozen
class GroupByReducer(Keyed):
    kind = "group_by_reducer"

    reducer: Reducer

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse_endless(self.input, "reduce the groups of")

    def open(self, context: Context) -> "_ReducerCursor":
        return _ReducerCursor(self, context)


@dataclass(slots=True)
class _Fold:
    rules: StateRules
    state: Any


class _ReducerCursor(_KeyedCursor[GroupByReducer, _Fold]):
    def request(self) -> int:
        return REQUEST_ELEMENTS

    def admit(self, chunk: Chunk) -> Iterable[Any]:
        return chunk.iter_rows()

    def add(self, key: Hashable, member: Any) -> bool:
        reducer, fold = self.node.reducer, self.groups.get(key)
        if fold is None:
            rules = StateRules(reducer.init_func(key))
            self.groups[key] = _Fold(rules, rules.check(reducer.reduce_func(rules.start(), member)))
        else:
            fold.state = reducer.reduce_func(fold.state, member)
        return False

    def result(self, key: Hashable, group: _Fold) -> Any:
        return call(self.node.reducer.finalize_func, group.rules.check(group.state))

    def state(self) -> State:
        groups = [(key, fold.rules.initial, fold.state) for key, fold in self.groups.items()]
        return super().state() | {"groups": groups}

    def restore(self, state: State) -> None:
        super().restore(state)
        for key, initial, current in state["groups"]:
            self.groups[_as_key(key)] = _Fold(StateRules(initial), current)
