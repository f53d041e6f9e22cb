"""`reduce`, and the rules for a state that is carried from element to element."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from headrace.core.chunks import Chunk
from headrace.core.errors import InvalidArgumentError, noted
from headrace.core.meter import REQUEST_ELEMENTS
from headrace.core.node import INFINITE, Node, Unary, frozen
from headrace.core.ownership import IMMUTABLE, clone
from headrace.core.spec import Spec, check_value, dtype_name
from headrace.core.stage import Stage
from headrace.core.structure import Layout, describe

_NUMBERS = frozenset(kind for kind in IMMUTABLE if np.dtype(kind).kind in "biufc")


class StateRules:
    """What a function must preserve of its state.

    A tuple keeps its length, and a component that starts as a NumPy value keeps its dtype. Plain
    Python state is free. `specs`, if not None, binds the structure, dtypes and shapes.
    """

    __slots__ = ("_specs", "initial")

    def __init__(self, initial: Any, specs: Any = None) -> None:
        self.initial = clone(initial)
        self._specs = specs
        if specs is not None:
            self.check(initial)

    def start(self) -> Any:
        """A copy of the initial state, for one run."""
        return clone(self.initial)

    def check(self, state: Any) -> Any:
        """Returns the state, or raises an error that names the component at fault."""
        if self._specs is None:
            _check_against(self.initial, state, "state")
        else:
            check_value(self._specs, state, "state")
        return state


def _is_bound(initial: Any) -> bool:
    if isinstance(initial, np.ndarray | np.generic | tuple):
        return True
    layout = Layout.of(initial)
    return layout is not None and any(map(_is_bound, layout.values(initial)))


def _check_against(initial: Any, state: Any, path: str) -> None:
    if (type(state) is type(initial) and type(state) in _NUMBERS) or not _is_bound(initial):
        return
    layout = Layout.of(initial)
    if layout is None:
        expected, actual = _dtype(initial), _dtype(state)
        if expected != actual:
            raise InvalidArgumentError(f"{path} must keep its dtype {expected}, but is {actual}.")
        return
    if isinstance(initial, tuple):
        kept = isinstance(state, tuple) and len(state) == len(initial)
    else:
        other = Layout.of(state)
        bound = [key for key in layout.keys if _is_bound(initial[key])]
        kept = other is not None and not isinstance(state, tuple) and set(bound) <= set(other.keys)
    if not kept:
        raise InvalidArgumentError(f"{path} must be {describe(initial)}, not {describe(state)}.")
    for key in layout.keys:
        if _is_bound(initial[key]):
            _check_against(initial[key], state[key], path + layout.step(key))


def _dtype(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.dtype == object:
        return "object"
    return describe(value) if Layout.of(value) else dtype_name(Spec.of(value).dtype)


@frozen
class Reduce(Unary):
    """Not a stage that is opened, but the name and place that an error's note gives."""

    kind = "reduce"


def reduce(
    node: Reduce, stage: Stage, rules: StateRules, function: Callable[[Any, Any], Any]
) -> Any:
    """Folds what `stage`, the open input, gives, and closes it."""
    try:
        state, checked = rules.start(), False
        for run, end in _good_runs(stage):
            rows = iter(run.iter_rows())
            try:
                for row in rows:
                    state = function(state, row)
            except Exception as error:
                # Counting what is left spares the loop a counter.
                position = end - 1 - sum(1 for _ in rows)
                raise noted(error, node, position)  # noqa: B904
            if not checked:
                state, checked = rules.check(state), True
        return rules.check(state)
    finally:
        stage.close()


def _good_runs(stage: Stage) -> Iterator[tuple[Chunk, int]]:
    """Yields runs of elements with their end positions, and raises a failure in its place.

    The first run has one element, so that a state of the wrong kind is reported at once.
    """
    count = 1
    while (chunk := stage.pull(count)).length:
        for at, failure in chunk.failures.items():
            yield chunk.slice(0, at), stage.position - chunk.length + at
            raise failure.error
        yield chunk, stage.position
        count = REQUEST_ELEMENTS


def refuse_endless(plan: Node, action: str) -> None:
    if plan.size == INFINITE:
        raise InvalidArgumentError(
            f"Cannot {action} an infinite dataset. Bound it with `take`, or give `repeat` a count."
        )
