"""The methods that decide which elements come, in what order, and when they are produced."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from headrace.core import arguments
from headrace.core.arguments import AUTOTUNE
from headrace.core.errors import InvalidArgumentError
from headrace.core.node import INFINITE
from headrace.core.options import Options
from headrace.core.seeds import Randomness
from headrace.dataset.base import DatasetBase, wrap
from headrace.dataset.results import UNKNOWN_CARDINALITY
from headrace.ops.extent import Shard, Skip, Take
from headrace.ops.indexable import on_indices
from headrace.ops.indexed import for_sharding
from headrace.ops.options import WithOptions
from headrace.ops.prefetch import Prefetch
from headrace.ops.repeat import Repeat
from headrace.ops.shuffle import WHOLE_INPUT, Shuffle

if TYPE_CHECKING:
    from headrace.dataset import Dataset


def _count(value: Any) -> int | float:
    """As in tf.data, -1 stands for all."""
    count = arguments.integer("count", value, -1)
    return INFINITE if count == -1 else count


class OrderMethods(DatasetBase):
    def shuffle(
        self,
        buffer_size: int,
        seed: int | None = None,
        reshuffle_each_iteration: bool = True,
        name: str | None = None,
    ) -> Dataset:
        """Draws each element at random from a buffer of the next `buffer_size`.

        The order depends only on the seed and the epoch. `shuffle(ds.cardinality())` shuffles
        a finite dataset as a whole, even if its size is unknown.

        >>> sorted(hr.Dataset.from_list([1, 2, 3]).shuffle(3, seed=0))
        [1, 2, 3]
        """
        size = arguments.integer("buffer_size", buffer_size)
        size = WHOLE_INPUT if size == UNKNOWN_CARDINALITY else size
        size = min(arguments.integer("buffer_size", size, 1), WHOLE_INPUT)
        if size == WHOLE_INPUT and self._plan.size == INFINITE:
            raise InvalidArgumentError("Cannot shuffle all of an infinite dataset.")
        reshuffle = arguments.flag("reshuffle_each_iteration", reshuffle_each_iteration, True)
        seeds = Randomness(arguments.seed(seed))
        return wrap(Shuffle(self._plan, seeds, reshuffle, size, name=name))

    def repeat(self, count: int | None = None, name: str | None = None) -> Dataset:
        """Goes through the dataset `count` times, or forever. Each pass is a new epoch upstream.

        >>> list(hr.Dataset.from_list([1, 2]).repeat(2))
        [1, 2, 1, 2]
        """
        return wrap(Repeat(self._plan, INFINITE if count is None else _count(count), name=name))

    def take(self, count: int, name: str | None = None) -> Dataset:
        """Keeps the first `count` elements, or all for -1.

        >>> list(hr.Dataset.from_list([1, 2, 3]).take(2))
        [1, 2]
        """
        return wrap(Take(self._plan, _count(count), name=name))

    def skip(self, count: int, name: str | None = None) -> Dataset:
        """Drops the first `count` elements, or all for -1.

        >>> list(hr.Dataset.from_list([1, 2, 3]).skip(2))
        [3]
        """
        return wrap(Skip(self._plan, _count(count), name=name))

    def shard(self, num_shards: int, index: int, name: str | None = None) -> Dataset:
        """Keeps every `num_shards`-th element from `index` on. Any order upstream needs a seed.

        >>> list(hr.Dataset.from_list([1, 2, 3, 4, 5]).shard(2, 1))
        [2, 4]
        """
        num_shards = arguments.integer("num_shards", num_shards, 1, 2**63 - 1)
        index = arguments.integer("index", index, 0, num_shards - 1)
        source = for_sharding(self._plan) if num_shards > 1 else self._plan
        return wrap(on_indices(source, lambda plan: Shard(plan, num_shards, index, name=name)))

    def with_options(self, options: Options, name: str | None = None) -> Dataset:
        """Applies settings to the whole pipeline. Where two calls disagree, the later prevails.

        >>> list(hr.Dataset.from_list([1, 2]).with_options(hr.Options(cpu_budget=1)))
        [1, 2]
        """
        if not isinstance(options, Options):
            raise InvalidArgumentError(f"`options` must be an hr.Options, not {options!r}.")
        return wrap(WithOptions(self._plan, options, name=name))

    def options(self) -> Options:
        """The settings that `with_options` has given so far.

        >>> hr.Dataset.range(2).with_options(hr.Options(autotune=False)).options().autotune
        False
        """
        return self._plan.merged_options()

    def prefetch(self, buffer_size: int | None = AUTOTUNE, name: str | None = None) -> Dataset:
        """Produces up to `buffer_size` elements ahead, on another thread.

        >>> list(hr.Dataset.from_list([1, 2]).prefetch())
        [1, 2]
        """
        size = AUTOTUNE if buffer_size is None else arguments.tunable("buffer_size", buffer_size, 0)
        return wrap(Prefetch(self._plan, size, name=name))
