import numpy as np
import pytest

import headrace as hr

from conformance import SIZE, operator
from support import outcomes, plain, results


def _pad(dataset):
    size = max(SIZE, dataset.cardinality())
    return dataset.assert_cardinality(size).pad_to_cardinality(size + 9)


TestPad = operator(_pad)

THREE = hr.Dataset.from_tensor_slices({"x": [1, 2, 3]})


def test_padding_is_zeros_and_empty_text_and_rows():
    data = {"n": (np.ones((1, 2), np.int8),), "s": ["a"], "b": [b"a"], "r": hr.Ragged([1], [0, 1])}
    batch = hr.Dataset.from_tensor_slices(data).pad_to_cardinality(2, "real").batch(2).peek()
    assert plain(batch) == plain(
        {
            "n": (np.array([[1, 1], [0, 0]], np.int8),),
            "s": np.array(["a", ""], object),
            "b": np.array([b"a", b""], object),
            "r": hr.Ragged([1], [0, 1, 1]),
            "real": np.array([True, False]),
        }
    )


def test_an_empty_dataset_is_padded_by_its_spec():
    empty, expected = THREE.take(0), [plain({"x": np.int64(0), "valid": np.False_})] * 2
    assert outcomes(empty.pad_to_cardinality(2)) == expected
    mapped = empty.map(dict)
    assert outcomes(mapped.ensure_spec(THREE.element_spec).pad_to_cardinality(2)) == expected
    with pytest.raises(hr.FailedPreconditionError, match="ensure_spec"):
        mapped.pad_to_cardinality(2).peek()


def test_the_spec_gains_the_mask():
    specs = THREE.pad_to_cardinality(3).element_spec
    assert specs == {"x": hr.Spec([], np.int64), "valid": hr.Spec([], bool)}


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (hr.Dataset.range(1), "elements that are dicts"),
        (hr.Dataset.range(1).map(lambda x: (x, x)), "not a tuple of length 2"),
        (hr.Dataset.from_tensor_slices({"valid": [1]}), "another `mask_key`"),
    ],
)
def test_elements_must_be_dicts_without_the_key(dataset, message):
    errors = results(dataset.pad_to_cardinality(2))
    assert [message in str(error) for error in errors] == [True, True]


@pytest.mark.parametrize(
    ("dataset", "arguments", "message"),
    [
        (THREE, [2], "has 3 already"),
        (THREE.repeat(), [5], "is infinite"),
        (THREE.filter(bool), [5], "assert_cardinality"),
        (THREE, [-1], "`cardinality`"),
        (THREE, [5, 0], "`mask_key`"),
    ],
)
def test_bad_arguments_are_refused(dataset, arguments, message):
    with pytest.raises(hr.InvalidArgumentError, match=message):
        dataset.pad_to_cardinality(*arguments)
