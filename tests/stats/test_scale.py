"""Statistics of very large plans, and of very long runs."""

import gc
import tracemalloc

import headrace as hr


def test_memory_stays_flat_over_a_thousand_epochs():
    stats = hr.StatsAggregator()

    def inner(number):
        return hr.Dataset.range(2).filter(bool).apply(hr.latency_stats("inner")).prefetch(1)

    epoch = hr.Dataset.range(2).flat_map(inner).apply(hr.bytes_produced_stats("bytes"))
    once, repeated = (ds.apply(hr.set_stats_aggregator(stats)) for ds in (epoch, epoch.repeat()))

    def held_after(epochs):
        for _ in range(epochs):
            assert list(once) == [next(endless), next(endless)]
        gc.collect()
        return tracemalloc.get_traced_memory()[0], len(endless.profile().stages)

    with iter(repeated) as endless:
        held_after(10)
        tags = list(stats.histograms), list(stats.counters)
        tracemalloc.start()
        try:
            (early, early_stages), (late, late_stages) = held_after(100), held_after(900)
        finally:
            tracemalloc.stop()
    assert (list(stats.histograms), list(stats.counters), late_stages) == (*tags, early_stages)
    assert stats.histograms["bytes"].count == 4 * 1010
    assert late - early < 500_000  # Room for every stage's recent calls to fill up.
