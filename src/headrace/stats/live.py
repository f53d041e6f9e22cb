"""Views that follow a running iterator."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol, runtime_checkable

from headrace.core.errors import InvalidArgumentError
from headrace.stats import prometheus
from headrace.stats.aggregator import StatsAggregator
from headrace.stats.profile import Profile
from headrace.stats.views import Viewable


@runtime_checkable
class Running(Protocol):
    """An iterator. A dataset has a `profile` too, but it would run a new sample at each look."""

    def __next__(self) -> Any: ...

    def profile(self) -> Profile: ...


def _checked(source: Any) -> Running | StatsAggregator:
    if not isinstance(source, Running | StatsAggregator):
        raise InvalidArgumentError(
            "Expected the iterator that the loop uses, such as `iter(dataset)`, or an "
            f"hr.StatsAggregator, not {type(source).__name__}."
        )
    return source


def _now(source: Running | StatsAggregator) -> Viewable:
    return source if isinstance(source, StatsAggregator) else source.profile()


def watch(
    source: Running | StatsAggregator, *others: Running | StatsAggregator
) -> AbstractContextManager[Any]:
    """For `with`: keeps the tables of iterators and aggregators up to date on standard error.

    They are redrawn twice a second, even while the loop is stuck. A log file gets only the last.

    >>> batches = iter(hr.Dataset.range(100).batch(10))
    >>> with watch(batches):
    ...     total = sum(batch.sum() for batch in batches)
    """
    from rich.console import Group
    from rich.live import Live

    from headrace.stats import terminal

    sources = list(map(_checked, (source, *others)))

    def frame() -> Group:
        return Group(*[part for each in sources for part in ("", _now(each).__rich__())])

    return Live(get_renderable=frame, refresh_per_second=2, **terminal.live_options())


class PrometheusCollector:
    """Gives a Prometheus registry an iterator's profile as of each scrape.

    Set `iterator` when a new epoch starts. An aggregator is a collector as it is.

    >>> from prometheus_client import CollectorRegistry
    >>> registry, numbers = CollectorRegistry(), iter(hr.Dataset.range(5))
    >>> registry.register(PrometheusCollector(numbers))
    >>> _ = next(numbers), next(numbers)
    >>> registry.get_sample_value("headrace_loop_elements")
    2
    """

    def __init__(self, iterator: Running) -> None:
        prometheus.client()  # So that a missing extra fails here, and not in a scrape.
        self.iterator = _checked(iterator)

    def collect(self) -> Iterator[Any]:
        """What a registry calls at each scrape.

        >>> next(PrometheusCollector(iter(hr.Dataset.range(5))).collect()).name
        'headrace_loop_elements'
        """
        return _now(self.iterator).collect()
