"""The methods that show what a pipeline is and how it runs, and the stages that record."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from headrace.core.errors import InvalidArgumentError
from headrace.core.node import Node
from headrace.dataset.base import DatasetBase, plan_of, wrap
from headrace.ops.stats import BytesProducedStats, LatencyStats, SetStatsAggregator
from headrace.stats.aggregator import Channel, StatsAggregator

if TYPE_CHECKING:
    from headrace.dataset import Dataset


class StatisticsMethods(DatasetBase):
    pass


def set_stats_aggregator(
    aggregator: StatsAggregator, prefix: str = "", name: str | None = None
) -> Callable[[Dataset], Dataset]:
    """For `apply`: gives `aggregator` the statistics of every stage upstream, as `prefix::tag`.

    >>> aggregator = StatsAggregator()
    >>> timed = hr.Dataset.range(3).apply(latency_stats("read"))
    >>> _ = list(timed.apply(set_stats_aggregator(aggregator, "train")))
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

    >>> aggregator = StatsAggregator()
    >>> timed = hr.Dataset.range(10).apply(latency_stats("read"))
    >>> _ = next(iter(timed.batch(4).apply(set_stats_aggregator(aggregator))))
    >>> aggregator.histograms["read"].count
    4
    """
    return _adding(LatencyStats, _label("tag", tag), name)


def bytes_produced_stats(tag: str, name: str | None = None) -> Callable[[Dataset], Dataset]:
    """For `apply`: records the bytes of data in each element.

    >>> aggregator = StatsAggregator()
    >>> weighed = hr.Dataset.range(10).batch(4).apply(bytes_produced_stats("batch"))
    >>> _ = list(weighed.apply(set_stats_aggregator(aggregator)))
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
