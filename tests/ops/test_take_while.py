import numpy as np
import pytest

import headrace as hr

from conformance import operator
from support import Spy, fail_at, ints


def _vandal(element):
    element["x"][:] = -1
    return element.pop("id") != 15 + 1000 * (len(element["x"]) > 3)


TestTakeWhile = operator(lambda ds: ds.take_while(_vandal), failures=(0, 7, 8))


@pytest.mark.parametrize("size", [1, 100])
def test_the_predicate_sees_nothing_after_the_first_false(size):
    spy = Spy()
    kept = hr.Dataset.range(5).repeat().take_while(lambda x: spy(x) < 3)
    assert np.concatenate(list(kept.batch(size))).tolist() == [0, 1, 2]
    assert spy.calls == [0, 1, 2, 3]
    assert kept.cardinality() == hr.UNKNOWN_CARDINALITY


def test_the_predicate_cannot_change_the_element():
    kept = hr.Dataset.from_tensor_slices(np.ones((2, 1))).take_while(lambda x: not x.fill(0))
    assert ints(kept) == [[1], [1]]
    assert ints(kept.batch(2)) == [[[1], [1]]]


def test_a_failing_predicate_does_not_end_the_dataset():
    kept = hr.Dataset.range(9).take_while(lambda x: fail_at(1)(x) < 3)
    assert ints(kept) == [0, KeyError, 2]
    assert ints(kept.batch(9)) == [KeyError, [0, 2]]
    assert ints(hr.Dataset.range(1).take_while(lambda x: np.ones(2))) == [ValueError]


def test_the_predicate_must_be_callable():
    with pytest.raises(hr.InvalidArgumentError, match="`predicate` must be callable"):
        hr.Dataset.range(1).take_while(True)
