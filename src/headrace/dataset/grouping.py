"""The methods that combine several elements into one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from headrace.core import arguments
from headrace.dataset.base import DatasetBase, wrap
from headrace.dataset.elements import parallel_options
from headrace.ops.batch import Batch

if TYPE_CHECKING:
    from headrace.dataset import Dataset


class GroupingMethods(DatasetBase):
    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Stacks each run of `batch_size` elements, leaf by leaf, along a new first axis.

        Stacking is one copy at most, so it is not spread over `num_parallel_calls` threads.

        >>> list(hr.Dataset.from_list([{"x": 1}, {"x": 2}, {"x": 3}]).batch(2))
        [{'x': array([1, 2])}, {'x': array([3])}]
        """
        parallel_options(num_parallel_calls, deterministic)
        size = arguments.integer("batch_size", batch_size, 1)
        drop = arguments.flag("drop_remainder", drop_remainder)
        return wrap(Batch(self._plan, size, drop, name=name))
