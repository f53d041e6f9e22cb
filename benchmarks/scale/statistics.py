"""Statistics over many epochs, and views of large plans."""

import io

import headrace as hr
from benchmarks.scale import Case


def _epochs(epochs: int) -> None:
    stats = hr.StatsAggregator()
    timed = hr.Dataset.range(1000).batch(100).apply(hr.latency_stats("batch")).prefetch()
    dataset = timed.apply(hr.set_stats_aggregator(stats))
    for _ in range(epochs):
        with iter(dataset) as batches:
            assert len(list(batches)) == batches.profile().elements
    assert stats.histograms["batch"].count == 10 * epochs


def _views(parts: int) -> None:
    first, *others = (hr.Dataset.range(3).map(abs) for _ in range(parts))
    dataset = first.concatenate(*others)
    dataset.explain(explained := io.StringIO())
    profile = dataset.profile(max_seconds=100)
    for view in explained.getvalue(), str(profile), profile._repr_html_():
        assert view.count("map") >= parts


CASES = [Case("epochs-recorded", 1000, _epochs), Case("concatenation-viewed", 1000, _views)]
