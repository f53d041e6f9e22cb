import numpy as np
import pytest

import headrace as hr

from conformance import operator
from support import Spy, fail_at, ints, outcomes, results

TestUnbatch = operator(lambda ds: ds.batch(4).unbatch())
TestUnbatchRows = operator(lambda ds: ds.map(lambda e: e["x"][: e["id"] % 3]).unbatch())
TestRebatch = operator(lambda ds: ds.batch(5, True).rebatch(3))
TestRebatchInTurn = operator(lambda ds: ds.batch(4).rebatch([1, 5, 2], drop_remainder=True))


def test_splits_every_kind_of_leaf():
    batch = {"r": hr.Ragged([1, 2, 3], [0, 1, 3]), "s": ["a", "b"], "m": [None, 5.0]}
    expected = [
        {"r": np.array([1]), "s": "a", "m": None},
        {"r": np.array([2, 3]), "s": "b", "m": np.float64(5)},
    ]
    assert outcomes(hr.Dataset.from_list([batch]).unbatch()) == outcomes(expected)


def test_splits_columns():
    x = np.arange(12).reshape(2, 3, 2)
    dataset = hr.Dataset.from_tensor_slices((x, x[..., 0])).unbatch()
    assert len(dataset) == 6
    assert dataset.element_spec == (hr.Spec([2], int), hr.Spec([], int))
    for _ in range(2):
        (batch,) = dataset.batch(6)
        assert outcomes([batch]) == outcomes([(x.reshape(6, 2), np.arange(0, 12, 2))])
        batch[0][:] = -1
    assert x.min() == 0


def test_a_batch_that_cannot_be_split_fails_alone():
    batches = [([1], [2]), ([1, 2], [3]), (1, [2]), ([], []), ([4], [5])]
    first, unequal, scalar, last = results(hr.Dataset.from_list(batches).unbatch())
    assert (first, last) == ((1, 2), (4, 5))
    assert "element[0] has 2 and element[1] has 1" in str(unequal)
    assert "no leading axis" in str(scalar)
    assert "at element 2" in scalar.__notes__[0]


def test_known_shapes_are_checked_when_built():
    with pytest.raises(hr.InvalidArgumentError, match="no leading axis"):
        hr.Dataset.range(3).rebatch(2)
    with pytest.raises(hr.InvalidArgumentError, match=r"element\[0\] has 2 and element\[1\] has 1"):
        hr.Dataset.from_tensors(([1, 2], [3])).unbatch()


def test_takes_only_the_batches_that_it_needs():
    spy = Spy()
    assert ints(hr.Dataset.range(99).batch(4).map(spy).rebatch(6).take(2))[1][-1] == 11
    assert len(spy.calls) == 3


@pytest.mark.parametrize("drop", [False, True])
@pytest.mark.parametrize("count", range(8))
def test_rebatch_takes_its_sizes_in_turn(count, drop):
    dataset = hr.Dataset.range(count).batch(1, True).rebatch([2, 3], drop)
    full = [[0, 1], [2, 3, 4], [5, 6]]
    cut = [[x for x in batch if x < count] for batch in full]
    expected = [batch for batch in cut if batch in full or (batch and not drop)]
    assert ints(dataset) == expected
    assert len(dataset) == len(expected)


def test_a_failure_takes_no_turn():
    dataset = hr.Dataset.range(6).map(fail_at(1)).batch(1).rebatch([2, 1])
    assert ints(dataset) == [KeyError, [0, 2], [3], [4, 5]]


@pytest.mark.parametrize("size", [0, [], [2, 0], 1.5, [[2]], None])
def test_bad_sizes(size):
    with pytest.raises(hr.InvalidArgumentError, match="`batch_size"):
        hr.Dataset.range(4).batch(2).rebatch(size)
