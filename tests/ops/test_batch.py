import os
import threading

import numpy as np
import pytest

import headrace as hr

from conformance import operator
from support import fail_at, ints, results

TestBatch = operator(lambda ds: ds.batch(4))
TestDropRemainder = operator(lambda ds: ds.batch(5, drop_remainder=True))
TestBatchOfOne = operator(lambda ds: ds.batch(1))
TestBatchOfBatches = operator(lambda ds: ds.batch(2, True).batch(3))
TestCollate = operator(lambda ds: ds.batch(4, collate_fn=tuple))
TestParallelCollate = operator(lambda ds: ds.batch(3, num_parallel_calls=2, collate_fn=list))


def test_good_elements_wait_for_the_next_call():
    dataset = hr.Dataset.range(8).map(fail_at(2, 7)).batch(3)
    assert ints(dataset) == [KeyError, [0, 1, 3], [4, 5, 6], KeyError]


def test_a_batch_that_cannot_be_stacked_fails_alone():
    elements = [{"t": np.zeros(length)} for length in (1, 1, 2, 3, 4, 4)]
    first, error, last = results(hr.Dataset.from_list(elements).batch(2))
    assert (first["t"].shape, last["t"].shape) == ((2, 1), (2, 4))
    assert isinstance(error, hr.InvalidArgumentError)
    for part in "element['t']", "(2,)", "(3,)", "padded_batch":
        assert part in str(error)
    assert "at element 2" in error.__notes__[0]


def test_a_sliced_component_that_cannot_be_stacked_is_named():
    rows = np.array([np.zeros(1), np.zeros(2)], object)
    with pytest.raises(hr.InvalidArgumentError, match=r"element\['t'\]"):
        list(hr.Dataset.from_tensor_slices({"t": rows}).batch(2))


def test_ragged_rows_batch_as_ragged_even_when_equally_long():
    rows = hr.Ragged([1, 2, 3, 4], [0, 1, 2, 4])
    dataset = hr.Dataset.from_tensor_slices(rows).filter(lambda _: True).shuffle(1).batch(2)
    assert [batch.to_list() for batch in dataset] == [[[1], [2]], [[3, 4]]]


def test_collate_fn_gets_the_list_of_elements():
    dataset = hr.Dataset.from_list([(1, "a"), (2, "b"), (3, "c")])
    assert list(dataset.batch(2, collate_fn=lambda batch: batch)) == [
        [(1, "a"), (2, "b")],
        [(3, "c")],
    ]
    assert len(dataset.batch(2, True, collate_fn=len)) == 1


def test_collate_fn_runs_in_parallel():
    both = threading.Barrier(2, timeout=10)

    def collate(batch):
        both.wait()
        return int(sum(batch))

    assert list(hr.Dataset.range(4).batch(2, num_parallel_calls=2, collate_fn=collate)) == [1, 5]


def test_a_failing_collate_fn_costs_one_batch():
    dataset = hr.Dataset.range(6).batch(2, collate_fn=lambda batch: fail_at(2)(batch[0]))
    assert ints(dataset) == [0, KeyError, 4]
    with pytest.raises(hr.InvalidArgumentError, match="`collate_fn` must be callable"):
        dataset.batch(2, collate_fn="stack")


def test_collate_fn_runs_in_worker_processes():
    def collate(batch):
        return os.getpid(), int(sum(batch))

    dataset = hr.Dataset.range(4)
    pids, sums = zip(*dataset.batch(2, collate_fn=collate, executor="process"), strict=True)
    assert sums == (1, 5)
    assert os.getpid() not in pids
    with pytest.raises(hr.InvalidArgumentError, match="without a `collate_fn`"):
        dataset.batch(2, executor="process")


@pytest.mark.parametrize("options", [{}, {"num_parallel_calls": 2, "deterministic": False}])
def test_a_collated_batch_may_change_its_size_at_a_restore(options):
    dataset = hr.Dataset.range(5000)
    with iter(dataset.batch(2, collate_fn=list, **options)) as first:
        seen, state = next(first), first.state_dict()
    with iter(dataset.batch(3, collate_fn=list)) as second:
        second.load_state_dict(state)
        rest = list(second)
    assert sorted(seen + [x for batch in rest for x in batch]) == list(range(5000))
    assert len(rest[-2]) == 3
