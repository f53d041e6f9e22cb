import inspect
import threading
import time

import numpy as np
import pytest

import headrace as hr

from support import Spy, eventually, results, write_records


def stages_after(dataset, count=10_000):
    with iter(dataset) as iterator:
        results(iterator, count)
    return {stage.name: stage for stage in iterator.profile().stages}


def test_each_stage_has_its_line_elements_and_bytes():
    line = inspect.currentframe().f_lineno + 1
    rows = hr.Dataset.range(100).map(np.arange)
    stages = stages_after(rows.filter(lambda row: len(row) % 2, name="odd"))
    assert [(s.name, s.elements, s.bytes, s.line) for s in stages.values()] == [
        ("odd", 50, 8 * 2500, line + 1),
        ("map", 100, 8 * 4950, line),
        ("range", 100, 800, line),
    ]
    assert {stage.file for stage in stages.values()} == {__file__}


def test_a_profile_before_the_first_element_is_empty():
    profile = iter(hr.Dataset.range(3).prefetch()).profile()
    assert (profile.elements, profile.seconds) == (0, 0)
    assert profile.bottleneck in profile.stages


@pytest.mark.parametrize("workers", [None, 2])
def test_time_goes_to_the_stage_that_spent_it(workers):
    slow = hr.Dataset.range(20).map(Spy(0.01), workers, name="slow")
    with iter(slow.map(int, workers).batch(2).prefetch(1)) as iterator:
        list(iterator)
    profile = iterator.profile()
    assert profile.bottleneck.name == "slow"
    assert profile.bottleneck.self_time >= 0.19 > 4 * profile.bottleneck.cpu_time
    assert profile.bottleneck.parallelism == (workers or 1)
    assert profile.stages[0].wait_time >= 0.08


def test_inner_datasets_add_up_by_stage():
    dataset = hr.Dataset.range(500).flat_map(lambda x: hr.Dataset.range(3, name=f"{x}").map(int))
    iterator = iter(dataset)
    list(iterator)
    found = [(stage.kind, stage.elements) for stage in iterator.profile().stages]
    assert found == [("flat_map", 1500), ("range", 500), ("map", 1500), ("range", 1500)]


def _nested(outer, inner):
    def leaf(_):
        return hr.Dataset.range(4, name="leaf").map(int, name="leaf map")

    def middle(_):
        return hr.Dataset.range(3, name="middle").interleave(leaf, 2, 1, inner, name="inner")

    return hr.Dataset.range(3, name="top").interleave(middle, 2, 1, outer, name="outer").batch(1)


@pytest.mark.parametrize("restored", [False, True])
@pytest.mark.parametrize("outer", [None, 1, hr.AUTOTUNE])
@pytest.mark.parametrize("inner", [None, 2])
def test_interleave_depth(outer, inner, restored):
    iterator = iter(_nested(outer, inner))
    results(iterator, 5)
    if restored:
        iterator.load_state_dict(iterator.state_dict())
    one, two = int(outer is not None), (outer is not None) + (inner is not None)
    assert {stage.name: stage.interleave_depth for stage in iterator.profile().stages} == {
        "batch": 0,
        "outer": 0,
        "top": one,
        "inner": one,
        "middle": two,
        "leaf map": two,
        "leaf": two,
    }


def test_a_reader_is_one_stage_and_keeps_the_users_line(tmp_path):
    path = write_records(tmp_path / "a", [b"x"])
    stages = stages_after(hr.TFRecordDataset([path] * 2, buffer_size=1, num_parallel_reads=2))
    assert [stage.name for stage in stages.values()] == ["TFRecordDataset"]
    stages = stages_after(hr.Dataset.from_list([path]).interleave(hr.TFRecordDataset, 2, 1, 2))
    assert {stage.file for stage in stages.values()} == {__file__}


def recorded(dataset):
    aggregator = hr.StatsAggregator()
    return aggregator, dataset.apply(hr.set_stats_aggregator(aggregator))


@pytest.mark.parametrize("size", [4, hr.AUTOTUNE])
def test_a_buffer_is_full_behind_a_slow_consumer(size):
    aggregator, dataset = recorded(hr.Dataset.range(1000).prefetch(size))
    iterator = iter(dataset)
    next(iterator)
    for _ in range(40):
        time.sleep(0.005)
        next(iterator)
    utilization = aggregator.histograms["Prefetch::buffer_utilization"]
    assert (utilization.count, utilization.max) == (41, 1)
    assert utilization.mean > 0.8
    assert aggregator.histograms["Prefetch::wait_time"].count == 41


@pytest.mark.parametrize("size", [4, hr.AUTOTUNE])
def test_a_buffer_holds_one_behind_a_slow_producer(size):
    aggregator, dataset = recorded(hr.Dataset.range(40).map(Spy(0.005)).prefetch(size, name="p"))
    list(dataset)
    capacity = aggregator.scalars["p::buffer_capacity"]
    assert aggregator.histograms["p::buffer_utilization"].percentile(50) == pytest.approx(
        1 / capacity, rel=0.11
    )
    assert 1 <= aggregator.scalars["p::buffer_size"] <= capacity
    assert aggregator.histograms["p::wait_time"].mean > 2000


def test_unnamed_stages_are_numbered_and_passes_share_a_tag():
    dataset = hr.Dataset.range(9).prefetch(2).filter(lambda x: x % 3).repeat(2).prefetch(3).batch(5)
    aggregator, dataset = recorded(dataset)
    list(dataset)
    counts = {tag: h.count for tag, h in aggregator.histograms.items() if "utilization" in tag}
    assert counts == {"Prefetch::buffer_utilization": 18, "Prefetch_1::buffer_utilization": 12}
    assert dict(aggregator.counters) == {
        "Filter::filtered_elements": 12,
        "Filter::dropped_elements": 6,
    }


def test_thread_utilization_reaches_one_when_all_threads_work():
    together = threading.Barrier(3, timeout=10)
    aggregator, dataset = recorded(hr.Dataset.range(3).map(lambda _: together.wait(), 3))
    list(dataset)
    utilization = aggregator.histograms["Map::thread_utilization"]
    assert (utilization.count, utilization.max, utilization.min) == (3, 1, 1 / 3)


def test_a_profile_does_not_wait_for_a_blocked_next():
    release = threading.Event()
    iterator = iter(hr.Dataset.range(3).map(lambda x: x and release.wait(30)))
    consumer = threading.Thread(target=list, args=[iterator])
    consumer.start()
    eventually(lambda: iterator.profile().elements == 1)
    release.set()
    consumer.join()
