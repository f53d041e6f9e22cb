import numpy as np
import pytest

import headrace as hr

from support import Spy, fail_at

FIVE = hr.Dataset.range(5)


def test_it_folds_in_order_and_does_not_spread_tuples():
    pairs = hr.Dataset.from_list([(1, 2), (3, 4)])
    assert pairs.reduce([], lambda state, pair: [*state, pair]) == [(1, 2), (3, 4)]


def test_empty_input_gives_the_initial_state():
    assert hr.Dataset.range(0).reduce((1, "a"), lambda state, x: 1 / 0) == (1, "a")


def test_each_run_starts_from_a_copy():
    def add(state, x):
        state["total"] += x
        return state

    initial = {"total": np.zeros(1)}
    assert [FIVE.reduce(initial, add)["total"].item() for _ in range(2)] == [10, 10]


def test_a_shape_may_change_and_python_state_is_free():
    assert FIVE.reduce(np.zeros(0, np.int64), np.append).tolist() == [0, 1, 2, 3, 4]
    assert FIVE.reduce(0, lambda state, x: f"{state}{x}") == "001234"
    assert FIVE.reduce({}, lambda state, x: state | {int(x) % 2: x}) == {0: 4, 1: 3}


@pytest.mark.parametrize(
    ("initial", "function", "spec", "message"),
    [
        (np.int32(0), lambda s, x: s + x, None, "state must keep its dtype int32, but is int64"),
        ((0, np.int64(0)), lambda s, x: (0, 0.5), None, r"state\[1\] must keep its dtype int64"),
        ((0, 0), lambda s, x: (0, 0, 0), None, "tuple of length 2, not a tuple of length 3"),
        ({"a": np.ones(1)}, lambda s, x: {}, None, r"keys \['a'\], not a dict with keys \[\]"),
        (np.zeros(1), np.append, hr.Spec([1], float), r"shape=\(1,\).*not Spec\(shape=\(2,\)"),
    ],
)
def test_a_breach_is_reported_on_the_first_step(initial, function, spec, message):
    spy = Spy()
    with pytest.raises(hr.InvalidArgumentError, match=message):
        FIVE.map(spy).reduce(initial, function, spec)
    assert len(spy.calls) == 1


def test_the_result_is_checked():
    with pytest.raises(hr.InvalidArgumentError, match="float64"):
        FIVE.reduce(np.int64(0), lambda state, x: state + (0.5 if x == 3 else x))


def test_an_infinite_dataset_is_refused():
    with pytest.raises(hr.InvalidArgumentError, match="infinite"):
        FIVE.repeat().reduce(0, max)


def test_errors_name_their_element():
    with pytest.raises(KeyError) as caught:
        hr.Dataset.range(500).reduce(0, lambda state, x: fail_at(321)(x))
    assert caught.value.__notes__[0].endswith("at element 321.")
    seen = []
    with pytest.raises(KeyError):
        FIVE.map(fail_at(3)).reduce(0, lambda state, x: seen.append(x))
    assert seen == [0, 1, 2]
    with pytest.raises(hr.Error, match="StopIteration"):
        FIVE.reduce(0, lambda state, x: next(iter(())))
