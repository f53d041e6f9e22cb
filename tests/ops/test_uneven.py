import sys
from collections import namedtuple

import numpy as np
import pytest

import headrace as hr

from conformance import operator
from support import ints, outcomes, results


def trimmed(element):
    return element | {"x": element["x"][: element["id"] % 4 or None]}


TestPadded = operator(lambda ds: ds.padded_batch(4, {"id": [], "x": [None]}))
TestPaddedRows = operator(lambda ds: ds.map(trimmed).padded_batch(3, None, -1, True))
TestRagged = operator(lambda ds: ds.map(trimmed).ragged_batch(4, row_splits_dtype=np.int32))
TestSparse = operator(lambda ds: ds.map(lambda e: trimmed(e)["x"][:9]).sparse_batch(4, [9]))

ROWS = [[1], [], [2, 3, 4], [5, 6]]


def undeclared(elements):
    return hr.Dataset.from_generator(lambda: iter(elements))


@pytest.fixture(params=["lists", "arrays", "columns", "undeclared"])
def sequences(request):
    arrays = [np.array(row, np.int64) for row in ROWS]
    if request.param == "columns":
        return hr.Dataset.from_tensor_slices(hr.Ragged.from_rows(arrays))
    if request.param == "undeclared":
        return undeclared(ROWS)
    return hr.Dataset.from_list(ROWS if request.param == "lists" else arrays)


def test_pads_to_the_longest_or_the_given_size(sequences):
    assert ints(sequences.padded_batch(2)) == [[[1], [0]], [[2, 3, 4], [5, 6, 0]]]
    assert {batch.dtype for batch in sequences.padded_batch(2)} == {np.dtype(np.int64)}
    for shape in 3, [3], (3,), np.array([3]):
        assert ints(sequences.padded_batch(2, shape, -1))[0] == [[1, -1, -1], [-1, -1, -1]]
    assert outcomes(sequences.padded_batch(3, [-1])) == outcomes(sequences.padded_batch(3))


def test_a_batch_with_an_overlong_element_fails_alone(sequences):
    first, error = results(sequences.padded_batch(2, [2]))
    assert first.tolist() == [[1, 0], [0, 0]]
    assert "needs the shape (3,), which does not fit the (2,)" in str(error)
    assert "at element 2" in error.__notes__[0]


def test_pads_every_axis():
    elements = [np.ones((1, 2), np.uint8), [], np.full((2, 1), 2, np.uint8)]
    (batch,) = hr.Dataset.from_list(elements).padded_batch(3, [None, 3], 9)
    assert batch.dtype == np.uint8
    assert batch.tolist() == [[[1, 1, 9], [9, 9, 9]], [[9] * 3] * 2, [[2, 9, 9], [2, 9, 9]]]
    dense = hr.Dataset.from_tensor_slices(np.ones((2, 1, 1), int)).padded_batch(2, [2, 2])
    assert ints(dense) == [[[[1, 0], [0, 0]]] * 2]


def test_pads_each_component_in_its_own_way():
    pair = namedtuple("Pair", "words rest")
    elements = [
        pair(["a"], {"raw": [b"\0", b"b"], "n": 1.0, "w": [0.5]}),
        pair(["b", "c"], {"raw": [], "n": None, "w": [1, 2]}),
    ]
    shapes, values = pair([3], None), pair(None, {"raw": "?", "n": None, "w": -1})
    (batch,) = hr.Dataset.from_list(elements).padded_batch(2, shapes, values)
    assert batch.words.tolist() == [["a", "", ""], ["b", "c", ""]]
    assert {key: value.tolist() for key, value in batch.rest.items()} == {
        "raw": [[b"\0", b"b"], [b"?", b"?"]],
        "n": [1, None],
        "w": [[0.5, -1], [1, 2]],
    }


def test_lists_of_unequal_lists():
    documents = [[[1], [2, 3]], [], [[4]]]
    dataset = hr.Dataset.from_list(documents)
    assert [batch.to_list() for batch in dataset.ragged_batch(3)] == [documents]
    assert ints(dataset.padded_batch(3)) == [[[[1, 0], [2, 3]], [[0, 0]] * 2, [[4, 0], [0, 0]]]]


def test_pads_ragged_elements():
    elements = [hr.Ragged([1, 2, 3], [0, 1, 3]), hr.Ragged([4], [0, 1])]
    assert ints(undeclared(elements).padded_batch(2)) == [[[[1, 0], [2, 3]], [[4, 0], [0, 0]]]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"padded_shapes": {"x": [-2]}}, "at least -1"),
        ({"padded_shapes": {"x": [2.5]}}, "must be an integer"),
        ({"padded_shapes": {"x": [2]}}, r"element\['x'\] needs the shape \(3,\)"),
        ({"padded_shapes": {"x": [3, 3]}}, r"does not fit the \(3, 3\)"),
        ({"padded_shapes": {"y": [3]}}, r"`padded_shapes` has a dict with keys \['y'\]"),
        ({"padded_shapes": {"x": {"y": [3]}}}, r"must have a shape for element\['x'\]"),
        ({"padding_values": [0]}, "must hold scalars"),
        ({"padding_values": -1}, r"element\['x'\] is -1, which uint8 cannot hold"),
        ({"padding_values": 0.5}, "cannot hold"),
        ({"padding_values": "0"}, "cannot hold"),
        ({"padding_values": (0, 0)}, "`padding_values` has a tuple of length 2"),
    ],
)
def test_bad_padding_is_refused_when_built(options, message):
    dataset = hr.Dataset.from_tensor_slices({"x": np.zeros((4, 3), np.uint8)})
    with pytest.raises(hr.InvalidArgumentError, match=message):
        dataset.padded_batch(2, **options)


@pytest.mark.parametrize("method", ["padded_batch", "ragged_batch"])
@pytest.mark.parametrize(
    ("elements", "message"),
    [
        ([[1], 2], r"element 1 of the batch it is of shape \(\)"),
        ([[1], [[2]]], r"element 0 of the batch it is of shape \(1,\)"),
        ([[1.0, None], [2.0]], "missing values"),
        ([[2**53 + 1], [0.5]], "lose digits"),
        ([{"a": [1]}, {"b": [1]}], "keys"),
    ],
)
def test_elements_that_cannot_share_a_batch(method, elements, message):
    with pytest.raises(hr.InvalidArgumentError, match=message):
        list(getattr(undeclared(elements), method)(2))


def test_specs():
    tokens = hr.Ragged([1, 2, 3], [0, 1, 3])
    dataset = hr.Dataset.from_tensor_slices((tokens, np.zeros((2, 3))))
    open_ended = hr.Spec([None, None], int), hr.Spec([None, 3], float)
    assert (
        dataset.padded_batch(2).element_spec == dataset.ragged_batch(2).element_spec == open_ended
    )
    fixed = dataset.padded_batch(2, ([5], [4]), drop_remainder=True)
    assert fixed.element_spec == (hr.Spec([2, 5], int), hr.Spec([2, 4], float))
    assert undeclared(ROWS).padded_batch(2).element_spec == open_ended[0]
    assert undeclared(ROWS).ragged_batch(2).element_spec == open_ended[0]
    assert undeclared(ROWS).sparse_batch(2, [7]).element_spec == hr.Spec([None, 7], int)


def test_ragged_batch(sequences):
    assert [batch.to_list() for batch in sequences.ragged_batch(3)] == [ROWS[:3], ROWS[3:]]


def test_only_the_plan_decides_what_is_ragged():
    dataset = hr.Dataset.from_tensor_slices({"x": np.ones((2, 3)), "n": [1, 2]})
    (declared,), (unknown,) = dataset.ragged_batch(2), dataset.map(dict).ragged_batch(2)
    assert declared["x"].shape == (2, 3)
    assert unknown["x"].shape == (2, None)
    assert declared["n"].tolist() == unknown["n"].tolist() == [1, 2]


@pytest.mark.parametrize("source", [hr.Dataset.from_list, undeclared])
def test_inner_axes_are_ragged_where_they_vary(source):
    arrays = [np.arange(a * b * 2).reshape(a, b, 2) for a, b in [(1, 2), (2, 1), (0, 3), (2, 0)]]
    (batch,) = source(arrays).ragged_batch(4)
    assert batch.shape == (4, None, None, 2)
    assert batch.to_list() == [array.tolist() for array in arrays]


def test_sparse_batch_stores_every_value(sequences):
    first, second = sequences.sparse_batch(3, [10**9])
    assert (first.shape, second.shape) == ((3, 10**9), (1, 10**9))
    assert [axis.tolist() for axis in first.coords] == [[0, 2, 2, 2], [0, 0, 1, 2]]
    assert first.data.tolist() == [1, 2, 3, 4]
    assert "`row_shape` allows" in str(results(sequences.sparse_batch(3, [2]))[0])


def test_sparse_batch_of_any_rank():
    matrices = hr.Dataset.from_list([np.zeros((1, 2)), np.ones((2, 1))])
    (batch,) = matrices.sparse_batch(2, [None, 3])
    assert batch.nnz == 4
    assert batch.toarray().tolist() == ints(matrices.padded_batch(2, [None, 3]))[0]
    assert next(iter(hr.Dataset.range(3).sparse_batch(3, []))).toarray().tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("elements", "row_shape", "message"),
    [
        ([(1, 2)], [2], "one array for each element, not a tuple"),
        ([[1]], [2, 2], "does not fit"),
        ([[[1]]], [2], "does not fit"),
        ([["a"]], [2], "only numbers"),
        ([[1]], 2, "list of sizes"),
    ],
)
@pytest.mark.parametrize("source", [hr.Dataset.from_list, undeclared])
def test_what_sparse_batch_refuses(source, elements, row_shape, message):
    with pytest.raises(hr.InvalidArgumentError, match=message):
        list(source(elements).sparse_batch(2, row_shape))


def test_a_missing_scipy_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.sparse", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[sparse\]"'):
        hr.Dataset.range(3).sparse_batch(2, [])
