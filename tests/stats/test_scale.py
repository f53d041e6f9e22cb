"""Statistics of very large plans, and of very long runs."""

import gc
import io
import tracemalloc

import pytest

import headrace as hr


def _in_a_row(count):
    dataset = hr.Dataset.range(3)
    for _ in range(count):
        dataset = dataset.map(abs)
    return dataset


def _side_by_side(count):
    first, *others = (hr.Dataset.range(3).map(abs) for _ in range(count))
    return first.concatenate(*others)


def _branches_within_branches(count):
    dataset = hr.Dataset.range(3)
    for _ in range(count):
        dataset = hr.Dataset.zip(hr.Dataset.range(3), dataset).map(max)
    return dataset


@pytest.mark.parametrize(
    ("build", "count"), [(_in_a_row, 500), (_side_by_side, 1000), (_branches_within_branches, 250)]
)
def test_every_view_shows_every_stage_of_a_large_plan(build, count):
    dataset = build(count)
    dataset.explain(explained := io.StringIO())
    profile = dataset.profile(max_seconds=100)
    assert [stage.kind for stage in profile.stages].count("map") == count
    for table in explained.getvalue(), str(profile):
        stages = [line.lstrip("│┌ ").partition(" ")[0] for line in table.splitlines()[2:]]
        assert stages.count("map") == count
        assert max(map(len, table.splitlines())) < 200
    assert profile._repr_html_().count('class="box"') == len(profile.stages)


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
