import pickle

import numpy as np
import pytest

import headrace as hr

ROWS = [[1, 2], [], [3], [4, 5, 6]]


@pytest.fixture
def ragged():
    return hr.Ragged([1, 2, 3, 4, 5, 6], [0, 2, 2, 3, 6])


def test_describes_its_rows(ragged):
    assert (len(ragged), ragged.shape, ragged.dtype) == (4, (4, None), np.int64)
    assert ragged.row_lengths().tolist() == [2, 0, 1, 3]
    assert ragged.to_list() == [row.tolist() for row in ragged] == ROWS
    assert pickle.loads(pickle.dumps(ragged)).to_list() == ROWS


def test_indexes_as_a_list_does(ragged):
    assert [ragged[index].tolist() for index in range(-4, 4)] == ROWS * 2
    bounds = [None, -9, -2, 0, 1, 3, 9]
    for rows in (slice(a, b, step) for a in bounds for b in bounds for step in (1, 2, -1)):
        assert ragged[rows].to_list() == ROWS[rows]
    for index in 4, -5:
        with pytest.raises(IndexError, match=f"Row {index} is out of range for 4 rows"):
            ragged[index]


def test_a_copy_shares_nothing(ragged):
    twin = ragged.copy()
    twin.values[:] = twin.row_splits[:] = 0
    assert ragged.to_list() == ROWS


def test_rows_of_ragged_rows(ragged):
    nested = hr.Ragged.from_rows([ragged[:1], ragged[1:1], ragged[1:3]])
    assert nested.shape == (3, None, None)
    assert nested.to_list() == [ROWS[:1], [], ROWS[1:3]]
    assert nested[2].to_list() == ROWS[1:3]
    assert nested.to_dense(9).tolist() == [[[1, 2], [9, 9]], [[9, 9]] * 2, [[9, 9], [3, 9]]]


@pytest.mark.parametrize(
    ("values", "given", "padding"),
    [
        (["a"], None, ""),
        ([b"a\0"], None, b""),
        ([b"a"], "?", b"?"),
        ([True], None, False),
        ([{1}], None, None),
        (np.ones(1, np.float16), -np.inf, -np.inf),
        (np.ones(1, np.uint8), 255.0, 255),
    ],
)
def test_to_dense_pads_in_the_values_own_type(values, given, padding):
    assert hr.Ragged(values, [0, 1, 1]).to_dense(given).tolist() == [list(values), [padding]]


@pytest.mark.parametrize(
    ("values", "given"),
    [
        ([1], 0.5),
        ([1], np.nan),
        ([1.0], "1"),
        ([True], 2),
        (["a"], 0),
        (["a"], b""),
        (np.ones(1, np.uint8), np.int64(-1)),
        (np.ones(1, np.float16), 1e9),
    ],
)
def test_to_dense_refuses_padding_that_would_change(values, given):
    with pytest.raises(hr.InvalidArgumentError, match="`default_value` is"):
        hr.Ragged(values, [0, 1]).to_dense(given)


@pytest.mark.parametrize("splits", [[], [1, 2], [0, 1], [0, 2, 1, 2], [0.0, 2.0], [[0, 2]], 0])
def test_bad_splits(splits):
    with pytest.raises(hr.InvalidArgumentError, match="`row_splits` must be"):
        hr.Ragged([1, 2], splits)
