import numpy as np
import pytest

import headrace as hr
from headrace import Spec
from headrace.core.spec import check_value, common_specs, conform

from support import Spy, fail_at, plain

COUNT = Spec([], np.int64)


@pytest.mark.parametrize(
    ("leaf", "shape", "dtype"),
    [
        (1, (), np.int64),
        (True, (), bool),
        ([[1.0, 2.0]], (1, 2), np.float64),
        (np.zeros((0, 3), np.uint8), (0, 3), np.uint8),
        (b"a\0", (), bytes),
        (np.array(["a", "bc"]), (2,), str),
        (None, (), object),
        ([[1], [2, 3]], (), object),
        (hr.Ragged(np.ones((3, 2), np.float32), [0, 1, 3]), (2, None, 2), np.float32),
    ],
)
def test_the_spec_of_a_leaf_is_what_batching_would_see(leaf, shape, dtype):
    assert Spec.of(leaf) == Spec(shape, dtype)
    assert Spec(shape, dtype).admits(leaf)


def test_text_dtypes_become_bytes_and_str():
    assert (Spec([], "S3").dtype, Spec([], np.str_).dtype) == (bytes, str)


@pytest.mark.parametrize(
    ("shape", "dtype", "name"),
    [(3, int, "shape"), ([-1], int, "shape"), ([1.0], int, "shape"), ([], None, "dtype")],
)
def test_a_bad_spec_is_refused(shape, dtype, name):
    with pytest.raises(hr.InvalidArgumentError, match=f"`{name}`"):
        Spec(shape, dtype)


@pytest.mark.parametrize(
    ("spec", "leaf", "admitted"),
    [
        (Spec([None, 2], float), np.ones((5, 2)), True),
        (Spec([None, 2], float), np.ones((5, 3)), False),
        (Spec([None], float), np.ones((1, 1)), False),
        (Spec([], np.float32), np.float64(1), False),
        (Spec([], bytes), "a", False),
        (Spec([], bytes), np.int64(1), False),
        (Spec([None], bytes), np.empty(0, object), True),
        (Spec([2, 1], np.int64), hr.Ragged([1, 2], [0, 1, 2]), False),
        (Spec([], object), np.ones(3), True),
    ],
)
def test_what_a_spec_admits(spec, leaf, admitted):
    assert spec.admits(leaf) == admitted


def test_a_misfit_is_named_by_its_path():
    with pytest.raises(hr.InvalidArgumentError, match=r"element\[1\]\['n'\] must be .*not .*float"):
        check_value((COUNT, {"n": COUNT}), (1, {"n": 1.0}))


def test_common_specs_are_the_tightest_that_cover_all():
    assert common_specs([{"x": np.ones((1, 2))}, {"x": np.ones((3, 2))}]) == {
        "x": Spec([None, 2], float)
    }
    for unlike in [1, "a"], [np.ones(1), np.ones((1, 1))], [{"a": 1}, {"b": 1}]:
        assert common_specs(unlike) == Spec([], object)


def test_specs_that_are_merged_stay_observed():
    merged = common_specs([Spec([1], float), Spec([2], float, observed=True)], lambda spec: spec)
    assert (merged, merged.observed) == (Spec([None], float), True)


def test_conforming_rounds_floats_and_changes_no_other_value():
    specs = {"x": Spec([None], np.float32), "n": Spec([], np.uint8)}
    expected = {"x": np.array([0.1], np.float32), "n": np.uint8(3)}
    assert plain(conform(specs, {"n": 3.0, "x": [0.1]})) == plain(expected)
    for changed in {"n": 256, "x": []}, {"n": 0.5, "x": []}, {"n": 0, "x": [1e300]}:
        with pytest.raises(hr.InvalidArgumentError, match="cannot hold"):
            conform(specs, changed)


def test_element_spec_is_exact_where_the_plan_knows_it():
    spy = Spy()
    source = hr.Dataset.from_tensor_slices({"x": np.ones((5, 2), np.int8), "s": list("abcde")})
    dataset = source.filter(spy).shuffle(3).cache().enumerate().batch(2, drop_remainder=True)
    count, fields = dataset.element_spec
    assert (count, fields) == (Spec([2], int), {"x": Spec([2, 2], np.int8), "s": Spec([2], str)})
    assert not count.observed
    assert not spy.calls


def test_element_spec_is_observed_from_one_element_past_a_function():
    spy = Spy()
    dataset = hr.Dataset.range(2, 9).map(spy).map(np.ones).batch(4)
    assert repr(dataset.element_spec) == "Spec(shape=(None, 2), dtype=float64, observed=True)"
    assert dataset.element_spec.observed
    assert spy.calls == [2]


def test_observing_does_not_count_as_an_epoch():
    dataset = hr.Dataset.range(99).shuffle(99, seed=0).map(int)
    assert dataset.element_spec == COUNT
    assert list(dataset) == list(dataset.iterator(epoch=0))


def test_observing_looks_past_failures_but_not_for_ever():
    assert hr.Dataset.range(3).map(fail_at(0, 1)).ignore_errors().element_spec == COUNT
    with pytest.raises(KeyError):
        _ = hr.Dataset.range(1).repeat().map(fail_at(0)).element_spec
    with pytest.raises(hr.FailedPreconditionError, match="no element"):
        _ = hr.Dataset.range(0).map(int).element_spec
