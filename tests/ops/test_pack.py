import numpy as np
import pytest

import headrace as hr

from conformance import operator
from support import outcomes, results


def sequences(element):
    return {"x": element["x"][: element["id"] % 4], "ids": [int(element["id"])]}


TestFirstFit = operator(lambda ds: ds.map(sequences).pack({"x": 4, "ids": 3}, open_rows=2))
TestConcatSplit = operator(lambda ds: ds.map(sequences).pack(4, "concat_split", padding_values=-1))


def of(*rows):
    return hr.Dataset.from_generator(lambda: ({"t": row} for row in rows))


def column(dataset, key="t"):
    return [
        type(row) if isinstance(row, Exception) else row[key].tolist() for row in results(dataset)
    ]


def test_arrays_of_any_layout():
    base = np.arange(6)
    odd = [base[::2], base[::-1], base.astype(">i8"), base.astype(np.int8), base.view(np.memmap)]
    for other in odd:
        rows = hr.Dataset.from_list([{"t": base}] * 3 + [{"t": other}] * 3).pack(40)
        assert column(rows)[0][: 18 + 3 * len(other)] == [*base] * 3 + [*other] * 3


def test_long_rows():
    lengths = [50_000, 30_000, 20_000, 70_000, 1]
    rows = hr.Dataset.from_list([{"t": np.full(n, n)} for n in lengths]).pack(70_000)
    placed = [[50_000, 20_000], [30_000, 1], [70_000]]
    for dataset in rows, rows.batch(4).unbatch():
        for row, own in zip(dataset, placed, strict=True):
            expected = [np.repeat(own, own), np.repeat(np.arange(len(own)) + 1, own)]
            expected.append(np.concatenate(list(map(np.arange, own))))
            for found, values in zip(row.values(), expected, strict=True):
                assert np.array_equal(found, np.pad(values, (0, 70_000 - sum(own))))


def test_one_open_row_keeps_the_order():
    dataset = of([1, 1], [2, 2], [3])
    assert column(dataset.pack(3, open_rows=1)) == [[1, 1, 0], [2, 2, 3]]
    assert column(dataset.pack(3, padding_values={"t": -1})) == [[1, 1, 3], [2, 2, -1]]


def test_overlong_sequences():
    dataset = of([1], [2, 2, 2], [3])
    assert column(dataset.pack(2, overlong="truncate")) == [[1, 3], [2, 2]]
    assert column(dataset.pack(2, overlong="drop")) == [[1, 3]]
    assert column(dataset.pack(2, "concat_split")) == [[1, 2], [2, 2], [3, 0]]
    error, row = results(dataset.pack(2))
    assert "element['t'] has length 3, but a row holds 2" in str(error)
    assert "at element 1" in error.__notes__[0]
    assert row["t"].tolist() == [1, 3]


@pytest.mark.parametrize("method", ["first_fit", "concat_split"])
def test_drop_remainder_drops_an_unfilled_last_row(method):
    assert column(of([1, 1], [2]).pack(2, method, drop_remainder=True)) == [[1, 1]]
    assert column(of([1, 1], [2, 2]).pack(2, method, drop_remainder=True)) == [[1, 1], [2, 2]]
    assert column(of().pack(2, method, drop_remainder=True)) == []
    assert column(of([], []).pack(2, method)) == []


def test_inner_axes_and_specs():
    dataset = hr.Dataset.from_tensor_slices({"t": np.ones((2, 1, 2), np.float16)}).pack(3)
    assert column(dataset) == [[[1, 1], [1, 1], [0, 0]]]
    assert dataset.element_spec == {
        "t": hr.Spec([3, 2], np.float16),
        "t_segment_ids": hr.Spec([3], np.int32),
        "t_positions": hr.Spec([3], np.int32),
    }


def test_the_first_element_sets_the_dtype():
    rows = [np.array([1], np.uint8), [2], [256], [-1], [0.5], [[1]], [], [3.0]]
    *errors, row = results(hr.Dataset.from_list([{"t": row} for row in rows]).pack(3))
    assert outcomes([row["t"]]) == outcomes([np.array([1, 2, 3], np.uint8)])
    assert ["dtype=uint8) in the first element" in str(error) for error in errors] == [True] * 4


@pytest.mark.parametrize(
    ("element", "options", "message"),
    [
        ([1], {}, "needs dicts of sequences"),
        ({}, {}, "needs dicts of sequences"),
        ({"t": [1], "label": 1}, {}, r"element\['label'\] must be a sequence"),
        ({"t": {"u": [1]}}, {}, r"element\['t'\] must be a sequence"),
        ({"t": ["a"]}, {}, "must be a sequence of numbers"),
        ({"t": [1], "u": [1]}, {"length": {"t": 2}}, r"each of the features \['t', 'u'\]"),
        ({"t": [1], "t_positions": [1]}, {}, "overwrite the feature 't_positions'"),
        ({"t": [1]}, {"padding_values": 0.5}, "cannot hold"),
        ({"t": [1]}, {"padding_values": (0,)}, "cannot hold"),
        ({"t": [1]}, {"length": {"t": 0}}, "at least 1"),
        ({"t": [1]}, {"method": "best_fit"}, "`method` must be one of"),
        ({"t": [1]}, {"overlong": "wrap"}, "`overlong` must be one of"),
        ({"t": [1]}, {"open_rows": 0}, "at least 1"),
    ],
)
def test_bad_input(element, options, message):
    dataset, options = hr.Dataset.from_list([element]), {"length": 2} | options
    with pytest.raises(hr.InvalidArgumentError, match=message):
        dataset.pack(**options)
    with pytest.raises(hr.InvalidArgumentError, match=message):
        list(dataset.map(lambda element: element).pack(**options))


def test_an_element_with_other_features_fails_alone():
    elements = [{"t": [1]}, {"u": [2]}, {"t": [3]}]
    assert column(hr.Dataset.from_list(elements).pack(2)) == [hr.InvalidArgumentError, [1, 3]]


def test_a_long_list_is_checked_only_as_it_runs():
    rows = hr.Dataset.from_list([{"label": 1}] * 5000).pack(2)
    with pytest.raises(hr.InvalidArgumentError, match="must be a sequence"):
        next(iter(rows))
