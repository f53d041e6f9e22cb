"""`group_by_reducer`: folds the elements of each key into one result."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, fields
from typing import Any

from headrace.core import arguments
from headrace.core.chunks import Chunk
from headrace.core.meter import REQUEST_ELEMENTS
from headrace.core.node import frozen
from headrace.core.stage import Context
from headrace.ops.calls import call
from headrace.ops.keyed import Keyed, KeyedCursor
from headrace.ops.reduce import StateRules, refuse_endless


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


class _ReducerCursor(KeyedCursor[GroupByReducer, _Fold]):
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

    def pack(self, groups: list[_Fold]) -> Any:
        return [fold.rules.initial for fold in groups], [fold.state for fold in groups]

    def unpack(self, packed: Any) -> Iterable[_Fold]:
        initials, states = packed
        return map(_Fold, map(StateRules, initials), states)
