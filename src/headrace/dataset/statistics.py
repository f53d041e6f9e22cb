"""The methods that show what a pipeline is and how it runs, and the stages that record."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import TYPE_CHECKING, Any, TextIO

from headrace.core import arguments
from headrace.core.errors import InvalidArgumentError
from headrace.core.node import Node
from headrace.dataset.base import DatasetBase, plan_of, wrap
from headrace.dataset.observed import ProgressIterator, sample
from headrace.iterator import Iterator
from headrace.ops.stats import BytesProducedStats, LatencyStats, SetStatsAggregator
from headrace.optimize import rewrite
from headrace.stats.aggregator import Channel, StatsAggregator
from headrace.stats.profile import Profile

if TYPE_CHECKING:
    from headrace.dataset import Dataset

_DAY = 86_400


class StatisticsMethods(DatasetBase):
    def explain(self, file: TextIO | None = None) -> None:
        """Prints the plan as it will run, after rewrites, without running it.

        >>> hr.Dataset.range(10).batch(4).explain()
        Stage Line... Size Access Details
        ...
        range ...  10 random start=0, stop=10, step=1, type='int64'
        batch ...   3 random batch_size=4, drop_remainder=False
        """
        from headrace.stats.plan import describe

        print(describe(rewrite(self._plan)), file=file)

    def profile(
        self,
        max_elements: int | None = None,
        max_seconds: float = 3.0,
        step: Callable[[Any], object] | None = None,
    ) -> Profile:
        """Runs the start of epoch 0, without counting it, and says where the time went.

        `step` is called with each element, to stand for the training step. A rehearsal of one
        element comes first, so that imports and compilation are not taken for the bottleneck.

        >>> profile = hr.Dataset.range(1000).repeat().batch(10).profile(max_elements=50)
        >>> profile.elements, profile.stages[0].name
        (50, 'batch')
        """
        if max_elements is not None:
            max_elements = arguments.integer("max_elements", max_elements, 1)
        if not (isinstance(max_seconds, Real) and 0 < max_seconds <= _DAY):
            raise InvalidArgumentError(
                f"`max_seconds` must be above 0 and at most {_DAY}, not {max_seconds!r}."
            )
        if step is not None:
            arguments.function("step", step)
        rehearsal = sample(self._plan, 1, max_seconds, step)
        if not rehearsal.elements:
            return rehearsal
        return sample(self._plan, max_elements, max_seconds, step)

    def progress(self, description: str = "", epoch: int | None = None) -> Iterator:
        """As `iterator`, with a bar on standard error that shows the rate and the time left.

        >>> sum(len(batch) for batch in hr.Dataset.range(100).batch(32).progress("train"))
        100
        """
        if not isinstance(description, str):
            raise InvalidArgumentError(f"`description` must be a string, not {description!r}.")
        pinned = None if epoch is None else arguments.integer("epoch", epoch, 0)
        return ProgressIterator(self._plan, pinned, description)


def set_stats_aggregator(
    aggregator: StatsAggregator, prefix: str = "", name: str | None = None
) -> Callable[[Dataset], Dataset]:
    """For `apply`: gives `aggregator` the statistics of every stage upstream, as `prefix::tag`.

    >>> aggregator = hr.StatsAggregator()
    >>> timed = hr.Dataset.range(3).apply(hr.latency_stats("read"))
    >>> _ = list(timed.apply(hr.set_stats_aggregator(aggregator, "train")))
    >>> aggregator.histograms["train::read"].count
    3
    """
    if not isinstance(aggregator, StatsAggregator):
        raise InvalidArgumentError(
            f"`aggregator` must be an instance of hr.StatsAggregator, not {aggregator!r}."
        )
    channel = Channel(aggregator, "" if prefix == "" else f"{_label('prefix', prefix)}::")
    return _adding(SetStatsAggregator, channel, name)


def latency_stats(tag: str, name: str | None = None) -> Callable[[Dataset], Dataset]:
    """For `apply`: records how many microseconds each element took to come from upstream.

    Elements that come together share their time evenly.

    >>> aggregator = hr.StatsAggregator()
    >>> timed = hr.Dataset.range(10).apply(hr.latency_stats("read"))
    >>> _ = next(iter(timed.batch(4).apply(hr.set_stats_aggregator(aggregator))))
    >>> aggregator.histograms["read"].count
    4
    """
    return _adding(LatencyStats, _label("tag", tag), name)


def bytes_produced_stats(tag: str, name: str | None = None) -> Callable[[Dataset], Dataset]:
    """For `apply`: records the bytes of data in each element.

    >>> aggregator = hr.StatsAggregator()
    >>> weighed = hr.Dataset.range(10).batch(4).apply(hr.bytes_produced_stats("batch"))
    >>> _ = list(weighed.apply(hr.set_stats_aggregator(aggregator)))
    >>> aggregator.histograms["batch"]
    Histogram(count=3, sum=80, min=16, max=32)
    """
    return _adding(BytesProducedStats, _label("tag", tag), name)


def _label(name: str, value: Any) -> str:
    # Exporters write UTF-8, which has no lone surrogates.
    if not isinstance(value, str) or not value or value != value.encode(errors="ignore").decode():
        raise InvalidArgumentError(f"`{name}` must be text that is not empty, not {value!r}.")
    return value


def _adding(
    stage: Callable[..., Node], argument: Any, name: str | None
) -> Callable[[Dataset], Dataset]:
    def transformation(dataset: Dataset) -> Dataset:
        return wrap(stage(plan_of(dataset, "The transformation's argument"), argument, name=name))

    return transformation
