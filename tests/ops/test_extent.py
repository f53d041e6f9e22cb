import pytest

import headrace as hr

from conformance import operator
from support import Spy, fail_at, ints, results

TestTake = operator(lambda ds: ds.take(9).map(lambda e: e), failures=(0, 7, 8))
TestFinalTake = operator(lambda ds: ds.take(9), failures=(0, 7, 8))
TestSkip = operator(lambda ds: ds.skip(8), failures=(8, 22))
TestShard = operator(lambda ds: ds.shard(3, 1), failures=(7, 22))
TestRepeat = operator(lambda ds: ds.repeat(2))
TestEndlessRepeat = operator(lambda ds: ds.repeat())
TestRepeatedBatches = operator(lambda ds: ds.batch(4).repeat(3).skip(1).prefetch(2))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("count", [0, 1, 5, 6, -1])
def test_take_skip_and_repeat(count, stream):
    numbers, base = list(range(5)), hr.Dataset.range(5)
    base = base.filter(lambda _: True) if stream else base
    cut = 5 if count == -1 else count
    assert ints(base.take(count)) == numbers[:cut]
    assert ints(base.skip(count)) == numbers[cut:]
    assert ints(base.repeat(count).take(22)) == (numbers * cut)[:22]


def test_an_endless_repeat_of_nothing_ends():
    assert list(hr.Dataset.range(0).repeat()) == []
    assert list(hr.Dataset.range(5).filter(lambda _: False).repeat()) == []


def test_a_pass_of_failures_alone_does_not_end_a_repeat():
    assert ints(hr.Dataset.range(1).map(fail_at(0)).repeat().take(3)) == [KeyError] * 3


def test_skip_and_shard_compute_only_what_they_keep():
    spy = Spy()
    results(hr.Dataset.range(10**15).map(spy).skip(10**14).shard(1000, 7), 2)
    assert spy.calls == [10**14 + 7, 10**14 + 1007]


def test_shard_refuses_an_unseeded_order():
    unseeded = hr.Dataset.range(9).shuffle(9)
    with pytest.raises(hr.FailedPreconditionError, match=r"shuffle \(test_extent.py.* has no seed"):
        unseeded.batch(2).shard(2, 0)
    with pytest.raises(hr.FailedPreconditionError, match="has no seed"):
        list(hr.Dataset.range(2).flat_map(lambda _: unseeded).shard(2, 0))
    assert len(list(unseeded.shard(1, 0))) == 9


def test_an_endless_repeat_outlasts_passes_that_are_empty_by_chance():
    calls = iter(range(10**6))
    sometimes = hr.Dataset.range(1).filter(lambda _: next(calls) % 7 == 0)
    assert ints(sometimes.repeat().take(50)) == [0] * 50


@pytest.mark.parametrize("batched", [False, True])
def test_an_endless_repeat_reports_an_input_that_has_run_dry(batched):
    once = iter([1, 2])
    endless = hr.Dataset.from_generator(lambda: once).repeat()
    found = results(endless.batch(2).unbatch() if batched else endless)
    assert found[:-1] == [1, 2]
    assert isinstance(found[2], hr.FailedPreconditionError)
    assert "no element in 100 passes" in str(found[2])


def test_a_huge_repeat_of_nothing_ends_at_once():
    assert list(hr.Dataset.range(0).map(abs).repeat(10**18)) == []


def test_a_skip_towards_the_last_position_does_not_wrap_around():
    endless = hr.Dataset.range(5).repeat()
    assert ints(results(endless.skip(2**64 - 2), 3)) == [4, 0, hr.OutOfRangeError]
    assert ints(results(endless.skip(10**30), 1)) == [hr.OutOfRangeError]
    assert list(hr.Dataset.range(5).skip(10**30)) == []


@pytest.mark.parametrize("inner", [False, True])
def test_an_endless_repeat_outlasts_a_pass_in_which_everything_fails(inner):
    calls = iter(range(10**6))
    outage = hr.Dataset.range(200).map(lambda x: x if next(calls) >= 200 else 1 / 0).ignore_errors()
    dataset = hr.Dataset.range(1).flat_map(lambda _: outage) if inner else outage
    assert ints(dataset.repeat().take(400)) == 2 * list(range(200))
