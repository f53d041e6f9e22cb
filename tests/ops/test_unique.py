import numpy as np
import pytest

import headrace as hr

from conformance import operator
from support import ints, outcomes, plain

TestUnique = operator(lambda ds: ds.repeat(2).unique())


def _distinct():
    return [
        *(1, 2.5, float("nan"), None, "a", b"a", "a" * 99, b"a" * 99, "a" * 98 + "b", ("nan",)),
        *(np.zeros(2), np.zeros((1, 2)), np.zeros(2, np.int64), np.array(["a", None], object)),
        *(np.ma.array([0.0, 0.0], mask=[0, 1]), np.datetime64("2020-01-01"), {1, 2}),
        *({"a": 1, "b": [2]}, {"a": 2, "b": [1]}, (1, 2), (2, 1)),
        *(hr.Ragged([1, 2], [0, 1, 2]), hr.Ragged([1, 2], [0, 2, 2])),
    ]


def test_elements_count_by_content_also_across_a_checkpoint():
    dataset = hr.Dataset.from_list(_distinct() + _distinct()).unique()
    first, second = iter(dataset), iter(dataset)
    assert outcomes(first, len(_distinct())) == list(map(plain, _distinct()))
    second.load_state_dict(first.state_dict())
    assert list(first) == list(second) == []


def test_equal_values_of_other_types_are_repeats():
    same = [1, np.int8(1), 1.0, np.array(1), {"a": 1, "b": 2}, {"b": 2, "a": 1}]
    assert list(hr.Dataset.from_list(same).unique()) == [1, {"a": 1, "b": 2}]


def test_it_does_not_search_an_endless_input_unasked():
    assert ints(hr.Dataset.range(4).repeat().unique().batch(2).take(2).map(tuple)) == [
        [0, 1],
        [2, 3],
    ]


def test_large_elements_are_remembered_by_digest():
    iterator = iter(hr.Dataset.range(20).map(lambda x: np.full(10_000, x)).unique())
    assert len(list(iterator)) == 20
    assert len(iterator.state_dict()["payload"]) < 5000


def test_an_unhashable_object_is_an_error():
    class Odd:
        __hash__ = None

    with pytest.raises(hr.InvalidArgumentError, match="cannot compare a Odd"):
        hr.Dataset.from_list([Odd()]).unique().peek()
