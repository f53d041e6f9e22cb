"""The methods that run a dataset, or say what it would give."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, Final

from headrace.core import arguments
from headrace.core.lazy import cached_property
from headrace.core.node import INFINITE
from headrace.core.scope import Scope
from headrace.core.spec import checked_specs
from headrace.dataset.base import DatasetBase
from headrace.iterator import Iterator
from headrace.ops import single
from headrace.ops.ranks import epochs
from headrace.ops.reduce import Reduce, StateRules, reduce, refuse_endless
from headrace.optimize import open_rewritten

INFINITE_CARDINALITY: Final = -1
UNKNOWN_CARDINALITY: Final = -2


def state_rules(initial_state: Any, state_spec: Any) -> StateRules:
    specs = None if state_spec is None else checked_specs("state_spec", state_spec)
    return StateRules(initial_state, specs)


class ResultMethods(DatasetBase):
    def __iter__(self) -> Iterator:
        return self.iterator()

    def iterator(self, epoch: int | None = None) -> Iterator:
        """Starts the next epoch, or runs the given one without counting it.

        >>> shuffled = hr.Dataset.range(100).shuffle(100, seed=0)
        >>> first, second = list(shuffled), list(shuffled)
        >>> first != second == list(shuffled.iterator(epoch=1))
        True
        """
        pinned = None if epoch is None else arguments.integer("epoch", epoch, 0)
        return Iterator(self._plan, pinned)

    def as_numpy_iterator(self) -> Iterator:
        """The same as `iter(dataset)`, whose elements are NumPy values already.

        >>> next(hr.Dataset.range(3).as_numpy_iterator())
        np.int64(0)
        """
        return self.iterator()

    def set_epoch(self, epoch: int) -> None:
        """Sets the epoch of the next iteration, for every random stage of the plan.

        >>> shuffled = hr.Dataset.range(100).shuffle(100, seed=0)
        >>> shuffled.set_epoch(5)
        >>> list(shuffled) == list(shuffled.iterator(epoch=5))
        True
        """
        epochs.set_epoch(self._plan, arguments.integer("epoch", epoch, 0))

    def reduce(
        self,
        initial_state: Any,
        reduce_func: Callable[[Any, Any], Any],
        state_spec: Any = None,
        name: str | None = None,
    ) -> Any:
        """Folds the elements into a copy of `initial_state` with `reduce_func(state, element)`.

        A tuple state keeps its length, and a NumPy component its dtype. `state_spec`, a structure
        of `hr.Spec`s, binds shapes as well.

        >>> hr.Dataset.range(5).reduce(np.int64(0), lambda total, x: total + x)
        np.int64(10)
        """
        function = arguments.function("reduce_func", reduce_func)
        rules = state_rules(initial_state, state_spec)
        node = Reduce(self._plan, name=name)
        refuse_endless(self._plan, "reduce")
        stage = open_rewritten(self._plan, Scope.start(self._plan, epoch=None))
        return reduce(node, stage, rules, function)

    def peek(self) -> Any:
        """The element that the next iteration will start with. It does not count as an epoch.

        >>> shuffled = hr.Dataset.from_list(range(100)).shuffle(100)
        >>> shuffled.peek() == next(iter(shuffled))
        True
        """
        return single.peek(self._plan)

    def get_single_element(self, name: str | None = None) -> Any:
        """The element of a dataset that has exactly one.

        >>> hr.Dataset.range(3).batch(3).get_single_element()
        array([0, 1, 2])
        """
        return single.only_element(single.OnlyElement(self._plan, name=name))

    def cardinality(self) -> int:
        """The number of elements, `hr.INFINITE_CARDINALITY` or `hr.UNKNOWN_CARDINALITY`.

        >>> hr.Dataset.range(10).batch(4).cardinality()
        3
        """
        size = self._plan.size
        if size is None:
            return UNKNOWN_CARDINALITY
        return INFINITE_CARDINALITY if size == INFINITE else int(size)

    def __len__(self) -> int:
        size = self._plan.size
        if size is None:
            raise TypeError("The dataset's length is unknown until it has been run.")
        if size == INFINITE:
            raise TypeError("The dataset is infinite.")
        if size > sys.maxsize:
            raise TypeError(f"{size} is too large for `len`. Use `cardinality()`.")
        return int(size)

    def __bool__(self) -> bool:
        return True

    @cached_property
    def element_spec(self) -> Any:
        """The structure of an element, with an `hr.Spec` for each leaf.

        Past a user's function it is observed from one element, and the specs say so.

        >>> hr.Dataset.range(10).batch(4).element_spec
        Spec(shape=(None,), dtype=int64)
        """
        return self._plan.spec(single.observe)
