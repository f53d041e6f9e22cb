"""The methods that reach elements by position."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, SupportsIndex, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from headrace.core import arguments
from headrace.core.errors import InvalidArgumentError
from headrace.core.lazy import cached_property
from headrace.core.node import INFINITE, Node
from headrace.core.seeds import Randomness
from headrace.dataset.base import DatasetBase, plan_of, wrap
from headrace.dataset.materialized import Materialized, positions_of
from headrace.ops import reindex
from headrace.ops.access_rules import finite_size, indexable_size, refuse_changing_order
from headrace.ops.concatenate import Concatenate
from headrace.ops.draws import checked_weights
from headrace.ops.extent import Skip, Take
from headrace.ops.indexable import on_indices
from headrace.ops.indexed import with_random_access

if TYPE_CHECKING:
    from headrace.dataset import Dataset


def _bounds(span: slice, size: int | float) -> tuple[int, int, int | float]:
    """The start, the step and the length of a slice."""
    start, stop, step = (
        None if value is None else arguments.integer("slice", value)
        for value in (span.start, span.stop, span.step)
    )
    if step == 0:
        raise InvalidArgumentError("The step of a slice must not be 0.")
    if size == INFINITE:
        step = step or 1
        if min(start or 0, stop or 0) < 0 or (step < 0 and start is None):
            raise InvalidArgumentError(f"An infinite dataset has no end for {span} to count from.")
        if step > 0 and stop is None:
            return start or 0, step, INFINITE
        size = max(start or 0, stop or 0) + 1
    picked = range(int(size))[start:stop:step]
    return max(picked.start, 0), picked.step, picked.index(picked[-1]) + 1 if picked else 0


def _run(plan: Node, start: int, count: int | float, name: str | None) -> Node:
    """Consecutive elements, for which the input can be read in order, and ahead."""
    return Take(Skip(plan, start), count, name=name)


def _boundaries(fractions: Any, size: int) -> list[int]:
    """Where the parts of a split begin and end."""
    shares = checked_weights("fractions", fractions, None)
    if all(isinstance(n, int | np.integer) for n in fractions) and sum(map(int, fractions)) == size:
        return list(accumulate(map(int, fractions), initial=0))
    if abs(shares.sum() - 1) > 1e-6:
        raise InvalidArgumentError(
            f"`fractions` must add up to 1, or be whole numbers that add up to the size, {size}. "
            f"They add up to {shares.sum():.10g}."
        )
    # Read as decimals, so that 0.1 is exactly a tenth of any size.
    totals = list(accumulate(Fraction(str(share)) for share in shares.tolist()))
    return [0, *(round(size * total / totals[-1]) for total in totals)]


class AccessMethods(DatasetBase):
    _first_epoch: Materialized | None = None

    @cached_property
    def _indexed(self) -> Node:
        """The plan to ask for positions. Its files' indexes are loaded once, on first need."""
        return with_random_access(self._plan)

    def _reindexed(self, stage: Callable[..., Node], *args: Any, name: str | None) -> Dataset:
        return wrap(on_indices(self._indexed, lambda plan: stage(plan, *args, name=name)))

    def _picked(self, stage: Callable[..., Node], *args: Any) -> Dataset:
        """`seed_globals` goes by position, which must stay as it is for `ds[[i]]` to be `ds[i]`."""
        if self._indexed.randomness:
            return wrap(stage(self._indexed, *args, name=None))
        return self._reindexed(stage, *args, name=None)

    @overload
    def __getitem__(self, index: slice | Sequence[int] | NDArray[Any]) -> Dataset: ...
    @overload
    def __getitem__(self, index: SupportsIndex) -> Any: ...
    def __getitem__(self, index: Any) -> Any:
        """An element of epoch 0, or a dataset of the elements at a slice or a list of indices.

        Only what is asked for is computed.

        >>> letters = hr.Dataset.from_list([*"abcde"])
        >>> letters[-1], list(letters[::2]), list(letters[[3, 0, 3]])
        ('e', ['a', 'c', 'e'], ['d', 'a', 'd'])
        """
        if type(index) is not int:
            if isinstance(index, slice):
                return self._sliced(index)
            if isinstance(index, list | range) or getattr(index, "ndim", 0) > 0:
                positions = positions_of(index, indexable_size(self._indexed, "Indexing"))
                return self._picked(reindex.Select, positions)
        handle = self._first_epoch
        if handle is None or handle._is_stale():
            handle = self._first_epoch = self.materialize()
        return handle.get(index)

    def _sliced(self, span: slice) -> Dataset:
        start, step, count = _bounds(span, indexable_size(self._indexed, "Slicing"))
        if step == 1:
            return self._picked(_run, start, count)
        return self._picked(reindex.Slice, start, step, count)

    def materialize(self, epoch: int = 0) -> Materialized:
        """Opens one epoch for look-ups by index, from any thread. It computes nothing yet.

        >>> handle = hr.Dataset.range(10**15).materialize()
        >>> handle.size, handle.get(10**14), handle.element_spec
        (1000000000000000, np.int64(100000000000000), Spec(shape=(), dtype=int64))
        """
        return Materialized(self._indexed, arguments.integer("epoch", epoch, 0))

    def concatenate(self, dataset: Dataset, *datasets: Dataset, name: str | None = None) -> Dataset:
        """Goes on with the elements of one or more other datasets.

        >>> list(hr.Dataset.from_list([1]).concatenate(hr.Dataset.from_list([2, 3])))
        [1, 2, 3]
        """
        others = [
            plan_of(other, "Each argument of `concatenate`") for other in (dataset, *datasets)
        ]
        return wrap(Concatenate.of([self._plan, *others], name))

    def global_shuffle(
        self,
        seed: int | None = None,
        reshuffle_each_iteration: bool = True,
        name: str | None = None,
    ) -> Dataset:
        """Shuffles a random-access dataset of any size as a whole, with no buffer.

        >>> list(hr.Dataset.from_list([*"abcde"]).global_shuffle(seed=0))
        ['e', 'a', 'd', 'c', 'b']
        """
        finite_size(self._indexed, "`global_shuffle`")
        reshuffle = arguments.flag("reshuffle_each_iteration", reshuffle_each_iteration, True)
        seeds = Randomness(arguments.seed(seed))
        return self._reindexed(reindex.GlobalShuffle, seeds, reshuffle, name=name)

    def split(
        self,
        fractions: Sequence[float],
        seed: int = 0,
        *,
        shuffle: bool = True,
        name: str | None = None,
    ) -> tuple[Dataset, ...]:
        """Deals the elements at random into parts that are disjoint, and the same in every epoch.

        `fractions` add up to 1, or are whole numbers that add up to the size. Without `shuffle`,
        the parts are consecutive.

        >>> train, test = hr.Dataset.range(10).split([0.8, 0.2], seed=0)
        >>> len(train), len(test), set(train) & set(test)
        (8, 2, set())
        """
        spans = pairwise(_boundaries(fractions, finite_size(self._indexed, "`split`")))
        refuse_changing_order(self._indexed)
        seed = arguments.integer("seed", seed)
        if arguments.flag("shuffle", shuffle):
            return tuple(self._reindexed(reindex.Split, seed, *span, name=name) for span in spans)
        return tuple(self._reindexed(_run, a, b - a, name=name) for a, b in spans)

    def sample(
        self,
        num_samples: int,
        weights: ArrayLike | None = None,
        replacement: bool = True,
        seed: int | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Draws elements of a random-access dataset, anew in each epoch.

        `weights` has a number for each element, to which its chance is proportional.

        >>> list(hr.Dataset.from_list([*"abc"]).sample(4, weights=[0, 1, 0], seed=0))
        ['b', 'b', 'b', 'b']
        """
        size = finite_size(self._indexed, "`sample`")
        count = arguments.integer("num_samples", num_samples, 0, 2**64 - 1)
        checked = None if weights is None else checked_weights("weights", weights, size)
        replacement = arguments.flag("replacement", replacement)
        candidates = size if checked is None else np.count_nonzero(checked)
        if count > candidates and not (replacement and candidates):
            raise InvalidArgumentError(
                f"Cannot draw {count} samples{'' if replacement else ' without replacement'} from "
                f"{candidates} elements{'' if checked is None else ' with a weight above 0'}."
            )
        seeds = Randomness(arguments.seed(seed))
        return self._reindexed(reindex.Sample, seeds, True, count, checked, replacement, name=name)
