import itertools

import numpy as np
import pytest

import headrace as hr

from conformance import operator
from support import Spy, fail_at, ints, results

TestSliding = operator(lambda ds: ds.sliding_batch(3))
TestStrided = operator(lambda ds: ds.sliding_batch(3, shift=2, stride=2))
TestWithGaps = operator(lambda ds: ds.sliding_batch(2, shift=5))
TestKeyed = operator(lambda ds: ds.sliding_batch(2, 3, key=lambda element: element["id"] // 7))


def windows(values, size, shift, stride):
    cut = [values[start::stride][:size] for start in range(0, len(values), shift)]
    return [window for window in cut if len(window) == size]


def test_agrees_with_slicing():
    for count, *options in itertools.product([0, 1, 6, 150], [1, 3], [1, 2, 7], [1, 2]):
        expected = windows(list(range(count)), *options)
        dataset = hr.Dataset.range(count).sliding_batch(*options)
        assert (ints(dataset), len(dataset)) == (expected, len(expected))


def test_windows_never_span_two_keys():
    keys = np.random.default_rng(0).integers(2, size=60).repeat(3)
    groups = [list(group) for _, group in itertools.groupby(range(180), keys.__getitem__)]
    for options in (2, 1, 1), (3, 2, 2), (2, 5, 1):
        dataset = hr.Dataset.range(180).sliding_batch(*options, key=keys.__getitem__)
        assert ints(dataset) == [w for group in groups for w in windows(group, *options)]


def test_windows_go_on_past_a_failure():
    expected = [[0, 1], KeyError, [1, 3], [3, 4]]
    assert ints(hr.Dataset.range(5).map(fail_at(2)).sliding_batch(2)) == expected
    assert ints(hr.Dataset.range(5).sliding_batch(2, key=lambda x: fail_at(2)(x) * 0)) == expected


def test_each_element_is_computed_once_and_on_demand():
    spy = Spy()
    assert len(list(hr.Dataset.range(99).map(spy).sliding_batch(4, 2).take(3))) == 3
    assert spy.calls == list(range(8))


def test_bad_input():
    for name in "size", "shift", "stride", "key":
        with pytest.raises(hr.InvalidArgumentError, match=f"`{name}` must be"):
            hr.Dataset.range(3).sliding_batch(**{"size": 2, name: 0})
    (error,) = results(hr.Dataset.range(1).sliding_batch(1, key=lambda x: np.zeros(2)))
    assert "`key` must give a hashable value" in str(error)
    (error,) = results(hr.Dataset.range(1).sliding_batch(1, key=lambda x: np.nan))
    assert "`key` gave nan" in str(error)
