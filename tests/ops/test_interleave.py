import itertools
import threading

import numpy as np
import pytest

import headrace as hr

from conformance import operator
from support import Spy, fail_at, ints, results


def copies(element):
    return hr.Dataset.from_tensors(element).repeat(int(element["id"]) % 4)


def mapped_copies(element):
    return copies(element).random_map(lambda e, rng: e["x"] + rng.random(), seed=0).shuffle(2, 0)


TestFlatMap = operator(lambda ds: ds.flat_map(copies))
TestInterleave = operator(lambda ds: ds.interleave(copies, 3, 2))
TestParallelSilent = operator(lambda ds: ds.interleave(copies, 3, 1, 2))
TestParallel = operator(lambda ds: ds.interleave(mapped_copies, 2, 2, 2))
TestAutotune = operator(lambda ds: ds.interleave(mapped_copies, 4, None, hr.AUTOTUNE))


def reference(lists, cycle_length, block_length):
    """tf.data's order, one element at a time."""
    inputs, slots, found, ended = iter(lists), [None] * cycle_length, [], False
    for index in itertools.cycle(range(cycle_length)):
        if ended and not any(slots):
            return found
        if slots[index] is None and not ended:
            items = next(inputs, None)
            ended, slots[index] = items is None, None if items is None else iter(items)
        if slots[index] is not None:
            block = list(itertools.islice(slots[index], block_length))
            found += block
            if len(block) < block_length:
                slots[index] = None
    raise AssertionError


def test_the_order_of_the_documented_case():
    words = hr.Dataset.from_list(["a", "bBß", "cC"])
    assert "".join(words.interleave(lambda w: hr.Dataset.from_list([*w]), 2)) == "abBcßC"


@pytest.mark.parametrize("workers", [None, 2, hr.AUTOTUNE])
@pytest.mark.parametrize("silent", [False, True])
def test_random_shapes_give_the_reference_order(workers, silent):
    rng = np.random.default_rng(0)

    def inner(items):
        dataset = hr.Dataset.from_tensor_slices(np.array(items, np.int64))
        return dataset if silent else dataset.map(lambda x: x)

    for _ in range(40):
        numbers = itertools.count()
        lengths = rng.choice([0, 1, 2, 5, 40, 200], rng.integers(0, 9))
        lists = [list(itertools.islice(numbers, length)) for length in lengths]
        cycle, block, batch = map(
            int, (rng.integers(1, 6), rng.integers(1, 4), rng.integers(1, 99))
        )
        dataset = hr.Dataset.from_list(lists).interleave(inner, cycle, block, workers)
        assert [*itertools.chain(*dataset.batch(batch))] == reference(lists, cycle, block)


def test_the_default_cycle_is_16():
    for cycle in None, hr.AUTOTUNE:
        dataset = hr.Dataset.range(20).interleave(lambda x: hr.Dataset.range(x, x + 99), cycle)
        assert results(dataset, 17) == [*range(16), 1]


@pytest.mark.parametrize("workers", [None, 2])
def test_a_function_that_fails_costs_only_its_element(workers):
    def make(x):
        return None if x == 2 else hr.Dataset.from_tensors(fail_at(1)(x))

    dataset = hr.Dataset.range(4).interleave(make, 2, 1, workers)
    assert ints(dataset) == [0, KeyError, hr.InvalidArgumentError, 3]


def test_serial_inner_functions_run_only_for_what_was_asked_for():
    spy = Spy()
    dataset = hr.Dataset.range(4).interleave(lambda _: hr.Dataset.range(99).map(spy), 4)
    results(dataset.batch(10), 3)
    assert len(spy.calls) == 30


def test_inner_datasets_run_at_once():
    together = threading.Barrier(3, timeout=10)
    inner = hr.Dataset.range(1).map(lambda _: together.wait())
    assert sorted(hr.Dataset.range(3).interleave(lambda _: inner, 3, 1, 3)) == [0, 1, 2]


def test_nested_parallel_interleaves_do_not_deadlock():
    def nest(depth):
        if not depth:
            return hr.Dataset.range(3).map(lambda x: x, 2)
        return hr.Dataset.range(3).interleave(lambda _: nest(depth - 1), 2, 1, 1)

    assert sum(nest(3)) == 81


def test_without_determinism_a_blocked_dataset_is_passed_over():
    release = threading.Event()

    def make(x):
        return hr.Dataset.range(3).map(lambda y: (x or release.wait(10)) and 10 * x + y)

    iterator = iter(hr.Dataset.range(2).interleave(make, 2, 1, 2, deterministic=False))
    assert results(iterator, 3) == [10, 11, 12]
    release.set()
    assert list(iterator) == [0, 1, 2]


def test_unseeded_inner_shuffles_resume_exactly_and_change_by_epoch():
    def build():
        return hr.Dataset.range(4).interleave(lambda _: hr.Dataset.range(20).shuffle(20), 2)

    dataset = build()
    first, second = iter(dataset), iter(build())
    head = results(first, 5)
    second.load_state_dict(first.state_dict())
    rest = list(first)
    assert list(second) == rest
    assert list(dataset) != head + rest


def test_a_checkpoint_moves_between_serial_and_parallel():
    def build(workers):
        inner = hr.Dataset.range(9).filter(lambda x: x % 4)
        return hr.Dataset.range(9).interleave(lambda x: inner.map(lambda y: x * y), 3, 2, workers)

    expected = list(build(None))
    for before, after in (None, 3), (3, None), (hr.AUTOTUNE, 1):
        first, second = iter(build(before)), iter(build(after))
        results(first, 13)
        second.load_state_dict(first.state_dict())
        assert list(second) == expected[13:]


def test_a_changed_inner_plan_is_refused():
    first = iter(hr.Dataset.range(3).flat_map(lambda _: hr.Dataset.range(5)))
    next(first)
    second = iter(hr.Dataset.range(3).flat_map(lambda _: hr.Dataset.range(5).batch(2)))
    with pytest.raises(hr.FailedPreconditionError, match="now makes a different dataset"):
        second.load_state_dict(first.state_dict())


def test_an_inner_list_is_profiled_and_saved_by_position():
    dataset = hr.Dataset.range(3).flat_map(lambda _: hr.Dataset.from_list([object(), object()]))
    first, second = iter(dataset), iter(dataset)
    results(first, 3)
    counts = {stage.name: stage.elements for stage in first.profile().stages}
    assert counts == {"flat_map": 3, "range": 2, "from_list": 3}
    second.load_state_dict(first.state_dict())
    assert len(list(second)) == 3
