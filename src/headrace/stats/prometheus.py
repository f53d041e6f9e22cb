"""Statistics and profiles as Prometheus metrics. Tags and names are labels, never metric names."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from itertools import accumulate
from types import ModuleType
from typing import TYPE_CHECKING, Any

from headrace.core.extras import require
from headrace.stats import cells
from headrace.stats.histogram import LIMITS, Histogram

if TYPE_CHECKING:
    from headrace.stats.aggregator import StatsAggregator
    from headrace.stats.profile import Profile

_FIRST_POSITIVE = LIMITS.index(0) + 1
_MERGED = 7
"""How many of our buckets make one of Prometheus's, which is then about twice the last."""

_STAGE_GAUGES = {
    "elements": ("elements", "Elements that the stage has given."),
    "bytes": ("bytes", "Bytes that the stage has given."),
    "self_time": ("self_seconds", "Time in the stage's own work."),
    "cpu_time": ("cpu_seconds", "The part of that time in which a core ran it."),
    "wait_time": ("wait_seconds", "Time that its consumer waited for its threads."),
    "parallelism": ("parallelism", "Calls that it may run at once."),
    "buffer_utilization": ("buffer_utilization", "The mean share of its buffer that was full."),
    "thread_utilization": ("thread_utilization", "The mean share of its threads that were busy."),
}


def client() -> ModuleType:
    require("prometheus_client.core", "prometheus", "Exporting to Prometheus")
    return sys.modules["prometheus_client"]


def aggregator_metrics(aggregator: StatsAggregator) -> Iterator[Any]:
    core = client().core
    histograms = core.HistogramMetricFamily(
        "headrace_histogram", "The values recorded under a tag.", labels=["tag", "unit"]
    )
    for tag, histogram in aggregator.histograms.items():
        histograms.add_metric([tag, histogram.unit], _cumulative(histogram), histogram.sum)
    yield histograms
    for kind, name, meaning, numbers in (
        (core.GaugeMetricFamily, "scalar", "A tag's latest value.", aggregator.scalars),
        (core.CounterMetricFamily, "counter", "A tag's running count.", aggregator.counters),
    ):
        family = kind(f"headrace_{name}", meaning, labels=["tag"])
        for tag, value in numbers.items():
            family.add_metric([tag], value)
        yield family


def profile_metrics(profile: Profile) -> Iterator[Any]:
    gauge = client().core.GaugeMetricFamily
    yield gauge("headrace_loop_elements", "Elements that the loop has taken.", profile.elements)
    yield gauge("headrace_loop_seconds", "The loop's time.", profile.seconds)
    waited = profile.diagnosis.wait_share
    yield gauge("headrace_loop_wait_share", "The share of it spent waiting for input.", waited)
    for field, (name, meaning) in _STAGE_GAUGES.items():
        family = gauge(f"headrace_stage_{name}", meaning, labels=["index", "stage", "line"])
        for index, stage in enumerate(profile.stages):
            if (value := getattr(stage, field)) is not None:
                labels = str(index), stage.name, cells.place(stage)
                family.add_metric(
                    [text.encode(errors="replace").decode() for text in labels], value
                )
        yield family


def _cumulative(histogram: Histogram) -> list[tuple[str, int]]:
    """Buckets on a fixed grid, so that a series keeps its meaning from one scrape to the next."""
    counts: dict[int, int] = {}
    for index, count in histogram.counts.items():
        upper = index + (_FIRST_POSITIVE - index) % _MERGED
        counts[upper] = counts.get(upper, 0) + count
        # Without the limit below, a quantile would be spread over the empty buckets as well.
        counts.setdefault(max(upper - _MERGED, _FIRST_POSITIVE), 0)
    indices = sorted(index for index in counts if index < len(LIMITS))
    totals = accumulate(counts[index] for index in indices)
    buckets = [(repr(LIMITS[index]), total) for index, total in zip(indices, totals, strict=True)]
    return [*buckets, ("+Inf", histogram.count)]
