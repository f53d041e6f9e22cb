import pytest

import headrace as hr

from support import Spy, fail_at


def test_peek_shows_the_start_of_the_next_epoch_and_does_not_count_it():
    shuffled = hr.Dataset.range(1000).shuffle(1000, seed=0)
    for epoch in range(3):
        expected = next(shuffled.iterator(epoch=epoch))
        assert shuffled.peek() == shuffled.peek() == next(iter(shuffled)) == expected


def test_peek_computes_one_element():
    spy = Spy()
    assert hr.Dataset.range(9).repeat().map(spy).peek() == 0
    assert spy.calls == [0]


def test_none_is_an_element():
    only = hr.Dataset.from_list([None])
    assert (only.peek(), only.get_single_element()) == (None, None)


def test_too_few_or_too_many_elements_are_an_error():
    with pytest.raises(hr.InvalidArgumentError, match="nothing to peek at"):
        hr.Dataset.range(0).peek()
    with pytest.raises(hr.InvalidArgumentError, match="has none"):
        hr.Dataset.range(0).get_single_element()
    with pytest.raises(hr.InvalidArgumentError, match=r"get_single_element 'one'.*has more"):
        hr.Dataset.range(1).repeat().get_single_element(name="one")


def test_failures_are_raised():
    with pytest.raises(KeyError):
        hr.Dataset.range(2).map(fail_at(0)).peek()
    with pytest.raises(KeyError):
        hr.Dataset.range(2).map(fail_at(1)).get_single_element()
