import numpy as np
import pytest

import headrace as hr
from headrace.ops.reducer import Reducer

from conformance import operator
from support import Spy, fail_at, ints, outcomes, results

TEN = hr.Dataset.range(10)
GATHER = Reducer(lambda key: [], lambda items, x: [*items, x], list)


def _key(element):
    element["x"][:] = -1
    return element.pop("id") * 7 % 5


def _add_in_place(total, element):
    total += element["x"].sum()
    return total


def _whole(key, window):
    return window.batch(100)


TestGroupByWindow = operator(lambda ds: ds.group_by_window(_key, lambda k, w: w.batch(2), 3))
TestSizeByKey = operator(
    lambda ds: ds.group_by_window(_key, lambda k, w: w, window_size_func=lambda key: key + 1)
)
TestGroupByReducer = operator(
    lambda ds: ds.group_by_reducer(
        _key, Reducer(lambda k: np.full(2, k, float), _add_in_place, abs)
    )
)


def test_full_windows_leave_at_once_and_the_rest_by_ascending_key():
    numbers = hr.Dataset.from_list([5, 2, 1, 4, 8, 3])
    assert ints(numbers.group_by_window(lambda x: x % 3, _whole, 2)) == [[5, 2], [1, 4], [3], [8]]
    endless = TEN.repeat().group_by_window(lambda x: x % 2, _whole, 2)
    assert (endless.peek().tolist(), endless.cardinality()) == ([0, 2], hr.INFINITE_CARDINALITY)


def test_the_window_holds_whole_elements_that_the_key_function_cannot_change():
    rows = hr.Dataset.from_list([{"id": 1, "x": np.ones(1)}])
    expected = outcomes(rows)
    assert outcomes(rows.group_by_window(_key, lambda key, window: window, 2)) == expected
    assert outcomes(rows.group_by_reducer(_key, Reducer(int, lambda s, e: e, dict))) == expected


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (["b", "a", "b"], [[1], [0, 2]]),
        ([(1, "b"), (1, "a"), (0, "z")], [[2], [1], [0]]),
        ([None, "b", "a", None], [[0, 3], [1], [2]]),
        ([np.int64(1), (0, 2), 1], [[0, 2], [1]]),
        ([float("nan"), 2.0, np.float32("nan"), np.array(1.0)], [[3], [1], [0, 2]]),
    ],
)
def test_any_hashable_is_a_key_and_the_order_survives_a_checkpoint(keys, expected):
    numbers = hr.Dataset.range(len(keys))
    by_window = numbers.group_by_window(keys.__getitem__, _whole, 9)
    for grouped in by_window, numbers.group_by_reducer(keys.__getitem__, GATHER):
        first, second = iter(grouped), iter(grouped)
        assert np.asarray(next(first)).tolist() == expected[0]
        second.load_state_dict(first.state_dict())
        assert ints(first) == ints(second) == expected[1:]


def test_a_function_upstream_runs_at_most_a_window_ahead():
    spy = Spy()
    hr.Dataset.range(1000).map(spy).group_by_window(lambda x: x % 2, _whole, 4).peek()
    assert 7 <= len(spy.calls) < 7 + 4


def test_a_failure_costs_only_its_element():
    def key(x):
        return fail_at(3)(x) % 2

    expected = [KeyError, [0, 2, 4, 6, 8], [1, 5, 7, 9]]
    assert ints(TEN.group_by_window(key, _whole, 9)) == expected
    assert ints(TEN.group_by_reducer(key, GATHER)) == expected
    picky = Reducer(GATHER.init_func, lambda items, x: [*items, fail_at(3)(x)], list)
    assert ints(TEN.group_by_reducer(lambda x: x % 2, picky)) == expected


def test_a_tuple_state_is_spread_over_the_finalizer_and_each_key_has_its_own():
    start = (np.zeros(1), 0)

    def add(state, x):
        state[0][:] += x
        return state[0], state[1] + 1

    mean = Reducer(lambda key: start, add, lambda total, count: total / count)
    assert ints(TEN.group_by_reducer(lambda x: x % 2, mean)) == [[4], [5]]


def test_a_state_is_checked_on_the_first_step_and_at_the_end():
    narrow = Reducer(lambda key: (0, np.int32(0)), lambda state, x: (0, state[1] + x), max)
    with pytest.raises(hr.InvalidArgumentError, match=r"state\[1\].*int32, but is int64"):
        TEN.group_by_reducer(bool, narrow).peek()
    drifting = Reducer(np.int64, lambda state, x: 0.5 if x == 9 else state, int)
    even, odd = results(TEN.group_by_reducer(lambda x: int(x % 2), drifting))
    assert even == 0
    assert "int64, but is float64" in str(odd)
    assert odd.__notes__[0].endswith("for key 1.")


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (TEN.group_by_window(lambda x: [x], _whole, 2), "hashable value, not a list"),
        (TEN.group_by_reducer(np.atleast_1d, GATHER), "hashable value, not a ndarray"),
        (TEN.group_by_window(int, _whole, None, int), r"window_size_func\(key\)` must be at least"),
        (TEN.group_by_window(int, lambda key, window: [], 1), "`reduce_func` must be a Dataset"),
    ],
)
def test_bad_results_of_functions_are_errors(dataset, message):
    with pytest.raises(hr.InvalidArgumentError, match=message):
        dataset.peek()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: TEN.group_by_window(int, _whole), "one of `window_size`"),
        (lambda: TEN.group_by_window(int, _whole, 1, int), "one of `window_size`"),
        (lambda: TEN.group_by_window(int, _whole, 0), "`window_size` must be at least 1"),
        (lambda: TEN.group_by_window(None, _whole, 1), "`key_func`"),
        (lambda: TEN.group_by_window(int, None, 1), "`reduce_func`"),
        (lambda: TEN.group_by_reducer(int, (int, max, int)), "hr.Reducer"),
        (lambda: TEN.repeat().group_by_reducer(int, GATHER), "infinite"),
        (lambda: Reducer(int, max, None), "`finalize_func`"),
    ],
)
def test_bad_arguments_are_refused(build, message):
    with pytest.raises(hr.InvalidArgumentError, match=message):
        build()


def test_missing_times_are_one_key():
    times = np.array(["NaT", "2020", "NaT"], "datetime64[Y]")
    count = Reducer(lambda key: 0, lambda count, time: count + 1, int)
    groups = hr.Dataset.from_tensor_slices(times).group_by_reducer(lambda time: time, count)
    assert sorted(groups) == [1, 2]
