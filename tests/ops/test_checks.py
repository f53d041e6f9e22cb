import numpy as np
import pytest

import headrace as hr

from conformance import SIZE, operator
from support import Spy, ints, results

SPECS = {"id": hr.Spec([], np.int64), "x": hr.Spec([None], np.float32)}
EVENS = hr.Dataset.range(6).filter(lambda x: x % 2 == 0)

TestEnsureSpec = operator(lambda ds: ds.ensure_spec(SPECS))
TestRightCardinality = operator(lambda ds: ds.assert_cardinality(max(SIZE, ds.cardinality())))


def test_a_declared_spec_is_known_without_running():
    spy = Spy()
    assert hr.Dataset.range(3).map(spy).ensure_spec(SPECS).element_spec == SPECS
    assert not spy.calls


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"x": hr.Spec([3], np.float64)}, r"element\['x'\] must be .*\(3,\).*not .*\(2,\)"),
        ({"x": hr.Spec([2], np.float32)}, "dtype=float32.*not .*dtype=float64"),
        ({"y": hr.Spec([2], np.float64)}, r"keys \['y'\], not a dict with keys \['x'\]"),
        (hr.Spec([], np.int64), "element must be Spec.*not a dict"),
    ],
)
def test_a_misfit_names_the_component_the_expected_and_the_actual(spec, message):
    columns = hr.Dataset.from_tensor_slices({"x": np.ones((2, 2))})
    for dataset in columns, columns.map(lambda element: element):
        assert ints(dataset.ensure_spec(spec)) == [hr.InvalidArgumentError] * 2
        with pytest.raises(hr.InvalidArgumentError, match=message):
            dataset.ensure_spec(spec).peek()


def test_every_row_of_varying_length_is_checked():
    rows = hr.Dataset.from_tensor_slices(hr.Ragged([1, 2, 3, 4], [0, 1, 3, 4]))
    assert ints(rows.ensure_spec(hr.Spec([1], np.int64))) == [[1], hr.InvalidArgumentError, [4]]


def test_a_spec_must_be_made_of_specs():
    with pytest.raises(hr.InvalidArgumentError, match=r"`spec\['x'\]` must be an hr.Spec"):
        EVENS.ensure_spec({"x": np.float32})


@pytest.mark.parametrize("dataset", [EVENS, EVENS.prefetch(2), hr.Dataset.range(0, 6, 2)])
@pytest.mark.parametrize(
    ("count", "good", "message"),
    [
        (0, [], "have 0 elements, but has more"),
        (2, [0, 2], "have 2 elements, but has more"),
        (4, [0, 2, 4], "have 4 elements, but has only 3"),
        (hr.INFINITE_CARDINALITY, [0, 2, 4], "be infinite, but has only 3"),
    ],
)
def test_a_wrong_cardinality_ends_in_one_error(dataset, count, good, message):
    declared = dataset.assert_cardinality(count)
    assert declared.cardinality() == count
    *found, error = results(declared)
    assert found == good
    assert isinstance(error, hr.FailedPreconditionError)
    assert message in str(error)
    first, second = iter(declared), iter(declared)
    results(first, len(good) + 1)
    second.load_state_dict(first.state_dict())
    assert results(second) == []


@pytest.mark.parametrize("count", [hr.UNKNOWN_CARDINALITY, 2.0, None])
def test_a_bad_cardinality_is_refused(count):
    with pytest.raises(hr.InvalidArgumentError, match="`expected_cardinality`"):
        EVENS.assert_cardinality(count)


@pytest.mark.parametrize("actual", [3, 5])
def test_no_share_of_a_dataset_misses_that_its_size_is_wrong(actual):
    declared = hr.Dataset.range(actual).filter(lambda _: True).assert_cardinality(4)
    shares = [share(2, rank) for share in (declared.shard, declared.distribute) for rank in (0, 1)]
    for share in *shares, declared.skip(4), declared.skip(9):
        with pytest.raises(hr.FailedPreconditionError, match="should have 4 elements"):
            list(share)
