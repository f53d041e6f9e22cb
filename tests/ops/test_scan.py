import numpy as np
import pytest

import headrace as hr

from conformance import operator
from support import fail_at, ints, results

FIVE = hr.Dataset.range(5)


def _add_in_place(total, element):
    total += element["x"].sum()
    return total, {"total": total, "x": element["x"]}


TestScan = operator(lambda ds: ds.scan(np.zeros(2, np.float32), _add_in_place))


def test_outputs_do_not_follow_a_state_that_changes_in_place():
    def add(total, x):
        total += x
        return total, total

    sums = FIVE.scan(np.zeros(1, np.int64), add)
    assert ints(sums) == ints(sums) == [[0], [1], [3], [6], [10]]
    assert ints(sums.batch(5)) == [[[0], [1], [3], [6], [10]]]
    assert len(sums) == 5


def test_tuples_are_not_spread():
    pairs = hr.Dataset.from_list([(1, 2), (3, 4)]).scan(None, lambda last, pair: (pair, last))
    assert list(pairs) == list(pairs.prefetch(2)) == [None, (1, 2)]


def test_a_failed_step_leaves_the_state_as_it_was():
    found = results(FIVE.scan(0, lambda total, x: (total + fail_at(2)(x),) * 2, name="sums"))
    assert found[:2] + found[3:] == [0, 1, 4, 8]
    assert found[2].__notes__[0].startswith("In stage scan 'sums'")
    assert found[2].__notes__[0].endswith("at element 2.")


@pytest.mark.parametrize(
    ("initial", "function", "spec", "message"),
    [
        (0, lambda s, x: s, None, r"pair \(state, output\), not a value of type int"),
        (0, lambda s, x: (s, x, x), None, "not a tuple of length 3"),
        (
            {"n": np.int32(0)},
            lambda s, x: ({"n": x}, x),
            None,
            r"state\['n'\].*int32, but is int64",
        ),
        (np.ones(1), lambda s, x: (np.ones(2), x), hr.Spec([1], float), r"\(1,\).*not.*\(2,\)"),
    ],
)
def test_a_breach_is_reported_on_the_first_step(initial, function, spec, message):
    with pytest.raises(hr.InvalidArgumentError, match=message):
        FIVE.scan(initial, function, state_spec=spec).peek()


@pytest.mark.parametrize("ahead", [0, 3])
def test_the_last_state_is_checked(ahead):
    drifting = FIVE.scan(np.int64(0), lambda state, x: (0.5 if x else state, x))
    assert ints(drifting.prefetch(ahead)) == [0, 1, 2, 3, 4, hr.InvalidArgumentError]


def test_bad_arguments_are_refused():
    with pytest.raises(hr.InvalidArgumentError, match="`scan_func` must be callable"):
        FIVE.scan(0, None)
    with pytest.raises(hr.InvalidArgumentError, match="state must be Spec"):
        FIVE.scan(0.5, max, state_spec=hr.Spec([], np.int64))
