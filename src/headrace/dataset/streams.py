"""The methods that carry something from each element to the next, or check what passes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from headrace.core import arguments
from headrace.core.errors import InvalidArgumentError
from headrace.core.node import INFINITE
from headrace.core.seeds import Randomness
from headrace.core.spec import checked_specs
from headrace.dataset.base import DatasetBase, wrap
from headrace.dataset.results import INFINITE_CARDINALITY, state_rules
from headrace.ops.checks import AssertCardinality, EnsureSpec
from headrace.ops.draws import checked_weights
from headrace.ops.enumerate import Enumerate
from headrace.ops.ignore_errors import IgnoreErrors
from headrace.ops.pad_cardinality import PadToCardinality
from headrace.ops.resample import RejectionResample
from headrace.ops.scan import Scan
from headrace.ops.take_while import TakeWhile
from headrace.ops.unique import Unique

if TYPE_CHECKING:
    from headrace.dataset import Dataset


def _shares(name: str, value: Any) -> tuple[float, ...]:
    return tuple(checked_weights(name, value, None).tolist())


class StreamMethods(DatasetBase):
    def enumerate(self, start: int = 0, name: str | None = None) -> Dataset:
        """Pairs each element with its position, counted from `start`.

        >>> list(hr.Dataset.from_list(["a", "b"]).enumerate(start=5))
        [(np.int64(5), 'a'), (np.int64(6), 'b')]
        """
        start = arguments.integer("start", start, -(2**63), 2**63 - 1)
        return wrap(Enumerate(self._plan, start, name=name))

    def scan(
        self,
        initial_state: Any,
        scan_func: Callable[[Any, Any], tuple[Any, Any]],
        name: str | None = None,
        *,
        state_spec: Any = None,
    ) -> Dataset:
        """Maps with a state: `scan_func(state, element)` returns the next state and an output.

        The state follows the rules of `reduce`, and is part of a checkpoint.

        >>> list(hr.Dataset.from_list([1, 2, 3]).scan(0, lambda total, x: (total + x, total + x)))
        [1, 3, 6]
        """
        function = arguments.function("scan_func", scan_func)
        return wrap(Scan(self._plan, state_rules(initial_state, state_spec), function, name=name))

    def take_while(self, predicate: Callable[..., Any], name: str | None = None) -> Dataset:
        """Ends just before the first element for which the predicate is false.

        >>> list(hr.Dataset.from_list([1, 2, 9, 3]).take_while(lambda x: x < 5))
        [1, 2]
        """
        return wrap(TakeWhile(self._plan, arguments.function("predicate", predicate), name=name))

    def unique(self, name: str | None = None) -> Dataset:
        """Drops each element that equals an earlier one. Arrays and containers count by content.

        >>> list(hr.Dataset.from_list([1, 37, 2, 37, 1]).unique())
        [1, 37, 2]
        """
        return wrap(Unique(self._plan, name=name))

    def ignore_errors(self, log_warning: bool = False, name: str | None = None) -> Dataset:
        """Drops the elements that failed upstream.

        Errors from reading, such as a damaged file, are always logged, and the others with
        `log_warning`. An aggregator counts both.

        >>> list(hr.Dataset.from_list([1, 0, 4]).map(lambda x: 1 / x).ignore_errors())
        [1.0, 0.25]
        """
        return wrap(IgnoreErrors(self._plan, arguments.flag("log_warning", log_warning), name=name))

    def rejection_resample(
        self,
        class_func: Callable[..., Any],
        target_dist: Sequence[float],
        initial_dist: Sequence[float] | None = None,
        seed: int | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Drops elements at random until classes have the shares of `target_dist`.

        It gives pairs of class and element. Without `initial_dist`, the input's shares are
        estimated as it goes.

        >>> odd = hr.Dataset.from_list([1, 2, 3]).rejection_resample(lambda x: x % 2, [0, 1])
        >>> list(odd)
        [(np.int64(1), 1), (np.int64(1), 3)]
        """
        node = RejectionResample(
            self._plan,
            Randomness(arguments.seed(seed)),
            arguments.function("class_func", class_func),
            _shares("target_dist", target_dist),
            None if initial_dist is None else _shares("initial_dist", initial_dist),
            name=name,
        )
        return wrap(node)

    def ensure_spec(self, spec: Any, name: str | None = None) -> Dataset:
        """Declares `element_spec`, and makes an error of each element that does not fit it.

        >>> hr.Dataset.range(3).map(np.ones).ensure_spec(hr.Spec([None], float)).element_spec
        Spec(shape=(None,), dtype=float64)
        """
        return wrap(EnsureSpec(self._plan, checked_specs("spec", spec), name=name))

    def assert_cardinality(self, expected_cardinality: int, name: str | None = None) -> Dataset:
        """Declares the number of elements. A pass that has another number ends in an error.

        >>> len(hr.Dataset.range(9).filter(lambda x: x % 2).assert_cardinality(4))
        4
        """
        count = arguments.integer("expected_cardinality", expected_cardinality, -1)
        size = INFINITE if count == INFINITE_CARDINALITY else count
        return wrap(AssertCardinality(self._plan, size, name=name))

    def pad_to_cardinality(
        self, cardinality: int, mask_key: str = "valid", name: str | None = None
    ) -> Dataset:
        """Appends dicts of zeros until there are `cardinality`. `mask_key` marks the real ones.

        >>> hr.Dataset.from_tensor_slices({"x": [7, 8]}).pad_to_cardinality(3).batch(3).peek()
        {'x': array([7, 8, 0]), 'valid': array([ True,  True, False])}
        """
        count = arguments.integer("cardinality", cardinality, 0, 2**64 - 1)
        if not isinstance(mask_key, str):
            raise InvalidArgumentError(f"`mask_key` must be a string, not {mask_key!r}.")
        return wrap(PadToCardinality(self._plan, count, mask_key, name=name))
