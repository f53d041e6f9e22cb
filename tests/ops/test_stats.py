import copy
import gc
import threading
import time
import tracemalloc

import numpy as np
import pytest

import headrace as hr
from headrace.core.sizing import nbytes

from conformance import operator
from support import fail_at, ints, results, write_records


def recorded(dataset, prefix=""):
    aggregator = hr.StatsAggregator()
    return dataset.apply(hr.set_stats_aggregator(aggregator, prefix)), aggregator


def counts(aggregator):
    """Of the recording stages' own histograms."""
    return {tag: found.count for tag, found in aggregator.histograms.items() if found.unit}


def timed(size=100, tag="latency"):
    return hr.Dataset.range(size).apply(hr.latency_stats(tag))


TestLatency = operator(lambda ds: recorded(ds.apply(hr.latency_stats("a")))[0])
TestBytes = operator(lambda ds: recorded(ds.apply(hr.bytes_produced_stats("a")))[0])
TestAggregatorAlone = operator(lambda ds: recorded(ds)[0])


def test_count_and_bytes_are_exact_after_every_element():
    growing = hr.Dataset.range(100).map(lambda i: np.full(i, i, np.int64))
    both = growing.apply(hr.bytes_produced_stats("bytes")).apply(hr.latency_stats("latency"))
    dataset, aggregator = recorded(both)
    iterator = iter(dataset)
    for i in range(100):
        assert next(iterator).tolist() == [i] * i
        assert counts(aggregator) == {"bytes": i + 1, "latency": i + 1}
        assert aggregator.histograms["bytes"].sum == 8 * sum(range(i + 1))
    before = aggregator.get_summary()
    assert list(iterator) == []
    assert aggregator.get_summary() == before


@pytest.mark.parametrize(
    "finish",
    [
        lambda ds: ds.batch(7),
        lambda ds: ds.batch(7).map(lambda x: x),
        lambda ds: ds.repeat(2).batch(7),
        lambda ds: ds.take(50).batch(7),
    ],
)
def test_no_stage_reads_ahead_of_a_recording_stage(finish):
    dataset, aggregator = recorded(finish(timed()))
    delivered = 0
    for batch in dataset:
        delivered += len(batch)
        assert counts(aggregator) == {"latency": delivered}


def test_latency_is_in_microseconds_and_shared_among_a_pull():
    slow = hr.Dataset.range(8).map(lambda x: time.sleep(0.002) or x)
    for finish in (lambda ds: ds), (lambda ds: ds.batch(8)):
        dataset, aggregator = recorded(finish(slow.apply(hr.latency_stats("a"))))
        start = time.perf_counter()
        list(dataset)
        histogram = aggregator.histograms["a"]
        assert histogram.count == 8
        assert histogram.min >= 2000
        assert histogram.sum <= (time.perf_counter() - start) * 1e6


def _records(folder):
    return hr.TFRecordDataset(write_records(folder / "r", [b"x" * n for n in range(40)]))


_SLICES = hr.Dataset.from_tensor_slices
_TEXT = np.array(["é" * n for n in range(80)], object)
_FORMS = {
    "array": lambda _: _SLICES(np.zeros((40, 3), np.float32)),
    "struct": lambda _: _SLICES({"a": np.arange(80), "b": (_TEXT, np.ones((80, 2), bool))}),
    "text matrix": lambda _: _SLICES(_TEXT.reshape(40, 2)),
    "ragged": lambda _: _SLICES(hr.Ragged(np.arange(780), np.arange(40).cumsum())),
    "ragged text": lambda _: _SLICES(hr.Ragged(_TEXT[:78], np.arange(13).cumsum())),
    "records": _records,
    "batches": lambda _: hr.Dataset.range(41).batch(4),
    "batches of records": lambda folder: _records(folder).batch(3),
    "objects": lambda _: hr.Dataset.from_list([None, 1, "ab", {"a": [1.0, 2.0]}, ()] * 8),
}


@pytest.mark.parametrize("form", _FORMS)
def test_bytes_do_not_depend_on_how_elements_travel(form, tmp_path):
    source = _FORMS[form](tmp_path)
    sizes = list(map(nbytes, source))
    dataset, aggregator = recorded(source.apply(hr.bytes_produced_stats("a")))
    list(dataset)
    singly = aggregator.get_summary()
    dataset, aggregator = recorded(source.apply(hr.bytes_produced_stats("a")))
    dataset.reduce(0, lambda state, _: state)
    assert aggregator.get_summary() == singly
    found = aggregator.histograms["a"]
    assert (found.count, found.sum, found.max) == (len(sizes), sum(sizes), max(sizes))


def test_passes_accumulate():
    dataset, aggregator = recorded(timed())
    for number in range(1, 6):
        list(dataset)
        assert counts(aggregator) == {"latency": 100 * number}


@pytest.mark.parametrize(("tag", "expected"), [("b", {"a": 100, "b": 100}), ("a", {"a": 200})])
def test_two_stages(tag, expected):
    dataset, aggregator = recorded(timed(tag="a").apply(hr.latency_stats(tag)))
    list(dataset)
    assert counts(aggregator) == expected


def test_iterators_on_many_threads_share_an_aggregator():
    dataset, aggregator = recorded(timed(5000))
    threads = [threading.Thread(target=list, args=[iter(dataset)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert counts(aggregator) == {"latency": 20_000}


def test_elements_pass_without_an_aggregator():
    dataset = timed().apply(hr.bytes_produced_stats("bytes"))
    assert ints(dataset) == ints(dataset.batch(100))[0] == list(range(100))


def test_each_aggregator_gets_what_is_upstream_of_it():
    inner, near = recorded(timed(tag="a"), "near")
    outer, far = recorded(inner.apply(hr.latency_stats("b")), "far")
    list(outer.apply(hr.latency_stats("c")))
    assert counts(near) == {"near::a": 100}
    assert counts(far) == {"far::a": 100, "far::b": 100}


def test_an_aggregator_set_twice_records_once_for_each_prefix():
    dataset, aggregator = recorded(timed())
    for prefix in "", "again":
        dataset = dataset.apply(hr.set_stats_aggregator(aggregator, prefix))
    list(dataset)
    assert counts(aggregator) == {"latency": 100, "again::latency": 100}


@pytest.mark.parametrize("parallelism", [None, 3])
def test_inner_datasets_record(parallelism):
    outer = hr.Dataset.range(10).interleave(timed, 3, num_parallel_calls=parallelism)
    dataset, aggregator = recorded(outer.repeat(2))
    list(dataset)
    assert counts(aggregator) == {"latency": 90}


def test_failures_are_not_elements():
    failing = hr.Dataset.range(10).map(fail_at(3, 4))
    both = failing.apply(hr.latency_stats("a")).apply(hr.bytes_produced_stats("b"))
    for view in both, both.batch(4):
        dataset, aggregator = recorded(view)
        results(dataset)
        assert counts(aggregator) == {"a": 8, "b": 8}


def test_random_access_is_kept_and_records_only_what_is_read():
    dataset, aggregator = recorded(timed().shard(10, 3))
    assert len(dataset) == 10
    assert len(list(dataset)) == counts(aggregator)["latency"]
    assert len(repr(iter(dataset).state_dict())) < 1000


@pytest.mark.parametrize("finish", [lambda ds: ds, lambda ds: ds.batch(4), lambda ds: ds.batch(30)])
@pytest.mark.parametrize("stream", [False, True])
def test_no_element_is_recorded_twice_across_checkpoints(finish, stream):
    source = hr.Dataset.from_generator(lambda: range(30)) if stream else hr.Dataset.range(30)
    # A failure leaves the elements of an unfinished batch waiting, already recorded.
    source = source.map(fail_at(6, 17)).apply(hr.latency_stats("a"))
    dataset, aggregator = recorded(finish(source))
    state = iter(dataset).state_dict()
    while True:
        with iter(dataset) as iterator:
            iterator.load_state_dict(state)
            if not results(iterator, 1):
                break
            state = iterator.state_dict()
    assert counts(aggregator) == {"a": 28}


def test_a_checkpoint_needs_no_aggregator_to_restore():
    stream = timed().filter(lambda x: x % 2)
    iterator = iter(recorded(stream)[0])
    next(iterator)
    restored = iter(stream)
    restored.load_state_dict(iterator.state_dict())
    assert next(restored) == 3


def test_a_copied_pipeline_has_its_own_aggregator():
    original = recorded(timed())
    dataset, aggregator = copy.deepcopy(original)
    list(dataset)
    assert (counts(aggregator), counts(original[1])) == ({"latency": 100}, {"latency": 0})


def test_memory_does_not_grow_with_the_elements():
    def kept(size):
        blobs = hr.Dataset.range(size).map(lambda i: bytes(int(i) % 1000))
        dataset, aggregator = recorded(blobs.apply(hr.bytes_produced_stats("a")))
        tracemalloc.start()
        try:
            assert sum(1 for _ in dataset) == aggregator.histograms["a"].count
            gc.collect()
            return tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()

    assert kept(20_000) < kept(1000) + 10_000


@pytest.mark.parametrize("stage", [hr.latency_stats, hr.bytes_produced_stats])
@pytest.mark.parametrize("tag", ["", None, b"a", 3, "\ud800"])
def test_a_bad_tag_is_refused(stage, tag):
    with pytest.raises(hr.InvalidArgumentError, match="`tag` must be text that is not empty"):
        stage(tag)


def test_bad_arguments_are_refused():
    for wrong in None, {}, hr.StatsAggregator:
        with pytest.raises(hr.InvalidArgumentError, match=r"instance of hr\.StatsAggregator"):
            hr.set_stats_aggregator(wrong)
    with pytest.raises(hr.InvalidArgumentError, match="`prefix`"):
        hr.set_stats_aggregator(hr.StatsAggregator(), None)
    with pytest.raises(hr.InvalidArgumentError, match="must be a Dataset, not list"):
        hr.latency_stats("a")([1])


def test_a_tag_holds_one_kind_of_value():
    clash = "'a' is used for both a histogram of (bytes|microseconds) and a histogram of"
    with pytest.raises(hr.InvalidArgumentError, match=clash):
        recorded(timed(tag="a").apply(hr.bytes_produced_stats("a")))
    inner = hr.Dataset.range(1, 3).flat_map(lambda size: timed(size, "a"))
    dataset, _ = recorded(inner.apply(hr.bytes_produced_stats("a")))
    with pytest.raises(hr.InvalidArgumentError, match=clash):
        list(dataset)
