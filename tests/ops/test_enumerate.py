import numpy as np
import pytest

import headrace as hr

from conformance import operator
from support import fail_at, ints, results

TestEnumerate = operator(lambda ds: ds.enumerate(-3))


def test_it_counts_in_int64_and_keeps_size_and_random_access():
    numbered = hr.Dataset.from_list([("a", 1), ("b", 2)]).enumerate(-1)
    assert list(numbered) == [(-1, ("a", 1)), (0, ("b", 2))]
    assert type(numbered.peek()[0]) is np.int64
    assert len(numbered) == 2
    assert numbered._plan.random_access


def test_a_failure_uses_up_its_number():
    assert ints(hr.Dataset.range(3).map(fail_at(1)).enumerate()) == [[0, 0], KeyError, [2, 2]]


def test_skipping_far_ahead_costs_nothing():
    assert hr.Dataset.range(10**15).enumerate(1).skip(10**14).peek() == (10**14 + 1, 10**14)


@pytest.mark.parametrize("numbers", [hr.Dataset.range(2), hr.Dataset.range(2).map(int)])
def test_a_count_beyond_int64_is_an_error(numbers):
    last, beyond = results(numbers.enumerate(2**63 - 1))
    assert last == (2**63 - 1, 0)
    assert f"cannot hold {2**63}" in str(beyond)


@pytest.mark.parametrize("start", [1.0, None, 2**63])
def test_a_bad_start_is_refused(start):
    with pytest.raises(hr.InvalidArgumentError, match="`start`"):
        hr.Dataset.range(1).enumerate(start)
