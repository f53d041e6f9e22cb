import numpy as np
import pytest

import headrace as hr

from conformance import operator
from support import fail_at, ints

TestFilter = operator(lambda ds: ds.filter(lambda e: e["id"] % 3))
TestVectorized = operator(lambda ds: ds.filter(lambda e: e["id"] % 3 > 0, vectorized=True))


def test_predicates_use_pythons_truth():
    elements = [0, 2, "", "a", None, [], [0]]
    assert list(hr.Dataset.from_list(elements).filter(lambda x: x)) == [2, "a", [0]]


@pytest.mark.parametrize("size", [1, 10])
def test_failures_of_input_predicate_and_truth_stay_in_order(size):
    def predicate(x):
        return np.ones(2) if x == 6 else fail_at(3, error=OSError)(x) % 2 == 0

    dataset = hr.Dataset.range(9).map(fail_at(1)).filter(predicate).prefetch(size)
    assert ints(dataset) == [0, KeyError, 2, OSError, 4, ValueError, 8]


def test_a_vectorized_predicate_needs_a_value_per_element():
    with pytest.raises(hr.InvalidArgumentError, match="one value for each"):
        list(hr.Dataset.range(4).filter(lambda x: True, vectorized=True))
