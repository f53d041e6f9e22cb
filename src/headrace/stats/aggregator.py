"""Collects what recording stages measure."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.errors import InvalidArgumentError
from headrace.stats import prometheus
from headrace.stats.histogram import Histogram
from headrace.stats.summary import encode_summary
from headrace.stats.views import Viewable

if TYPE_CHECKING:
    from rich.console import RenderableType

    from headrace.stats.markup import Markup

_MOST_WAITING = 2**15
_ARRAY_OVERHEAD = 16  # In values.

# One lock for all aggregators, which leaves them picklable, and safe to use after a fork.
_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release
    )


class StatsAggregator(Viewable):
    """Adds up statistics by tag, over epochs, iterators and threads, in bounded memory.

    It prints as a table, and shows as a report in a notebook.

    >>> aggregator = hr.StatsAggregator()
    >>> words = hr.Dataset.from_list(["a", "", "bcd"]).apply(hr.bytes_produced_stats("size"))
    >>> list(words.filter(bool).prefetch(2).apply(hr.set_stats_aggregator(aggregator)))
    ['a', 'bcd']
    >>> aggregator.histograms["size"]
    Histogram(count=3, sum=4, min=0, max=3)
    >>> aggregator.counters["Filter::dropped_elements"]
    1
    >>> aggregator.scalars["Prefetch::buffer_capacity"]
    2.0
    >>> list(aggregator.to_dict()), b"size" in aggregator.get_summary()
    (['histograms', 'scalars', 'counters'], True)
    """

    def __init__(self) -> None:
        self._kinds: dict[str, str] = {}
        self._histograms: dict[str, Histogram] = {}
        self._waiting: dict[str, list[NDArray[Any]]] = {}
        self._waiting_values = 0
        self._scalars: dict[str, float] = {}
        self._counters: dict[str, int] = {}

    @property
    def histograms(self) -> dict[str, Histogram]:
        """A snapshot of each, by tag."""
        with _LOCK:
            self._settle()
            return {tag: self._histograms[tag].copy() for tag in sorted(self._histograms)}

    @property
    def scalars(self) -> dict[str, float]:
        """The latest value of each, by tag."""
        with _LOCK:
            return dict(sorted(self._scalars.items()))

    @property
    def counters(self) -> dict[str, int]:
        """The running total of each, by tag."""
        with _LOCK:
            return dict(sorted(self._counters.items()))

    def get_summary(self) -> bytes:
        """A serialized TensorBoard `Summary`, in which counters appear as scalars."""
        return encode_summary(self.histograms, self.scalars | self.counters)

    def to_dict(self) -> dict[str, Any]:
        histograms = {tag: histogram.to_dict() for tag, histogram in self.histograms.items()}
        return {"histograms": histograms, "scalars": self.scalars, "counters": self.counters}

    def collect(self) -> Iterator[Any]:
        """The metric families, which makes this a collector for a Prometheus registry.

        >>> [family.name for family in hr.StatsAggregator().collect()]
        ['headrace_histogram', 'headrace_scalar', 'headrace_counter']
        """
        return prometheus.aggregator_metrics(self)

    def __rich__(self) -> RenderableType:
        from headrace.stats import terminal

        return terminal.aggregator_view(self)

    def _sections(self) -> Iterator[Markup]:
        from headrace.stats import report

        return report.aggregator_sections(self)

    def _claim(self, tag: str, kind: str) -> None:
        if (known := self._kinds.setdefault(tag, kind)) != kind:
            raise InvalidArgumentError(
                f"The tag {tag!r} is used for both {known} and {kind}. Give one of them another "
                "tag, or another `prefix` in `set_stats_aggregator`."
            )

    def _add_later(self, tag: str, values: NDArray[Any]) -> None:
        """Each NumPy call may hand the GIL to another thread, so few large ones cost far less."""
        self._waiting.setdefault(tag, []).append(values)
        self._waiting_values += len(values) + _ARRAY_OVERHEAD
        if self._waiting_values >= _MOST_WAITING:
            self._settle()

    def _settle(self) -> None:
        waiting, self._waiting, self._waiting_values = self._waiting, {}, 0
        for tag, arrays in waiting.items():
            self._histograms[tag].add_each(np.concatenate(arrays))

    def _histogram(self, tag: str, unit: str) -> Histogram:
        histogram = self._histograms.get(tag)
        if histogram is None or histogram.unit != unit:
            self._claim(tag, f"a histogram of {unit}" if unit else "a built-in histogram")
            histogram = self._histograms[tag] = Histogram(unit)
        return histogram


@dataclass(frozen=True, slots=True)
class Channel:
    """The `Recorder` through which the stages of a pipeline write to an aggregator."""

    aggregator: StatsAggregator
    prefix: str
    """It includes the separator."""

    def declare(self, tag: str, unit: str) -> None:
        """Reserves a tag for a histogram, or raises if it holds another kind of value."""
        with _LOCK:
            self.aggregator._histogram(self.prefix + tag, unit)

    def observe(self, tag: str, value: float, count: int = 1, unit: str = "") -> None:
        with _LOCK:
            self.aggregator._histogram(self.prefix + tag, unit).add(value, count)

    def observe_each(self, tag: str, values: NDArray[Any], unit: str = "") -> None:
        with _LOCK:
            self.declare(tag, unit)
            self.aggregator._add_later(self.prefix + tag, values)

    def set(self, tag: str, value: float) -> None:
        tag = self.prefix + tag
        with _LOCK:
            self.aggregator._claim(tag, "a scalar")
            self.aggregator._scalars[tag] = float(value)

    def count(self, tag: str, amount: int) -> None:
        tag, counters = self.prefix + tag, self.aggregator._counters
        with _LOCK:
            self.aggregator._claim(tag, "a counter")
            counters[tag] = counters.get(tag, 0) + int(amount)
