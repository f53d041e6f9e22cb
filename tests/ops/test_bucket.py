import numpy as np
import pytest

import headrace as hr

from conformance import operator
from support import Spy, fail_at, ints, outcomes, results


def length(element):
    return element["id"] % 5


def trimmed(element):
    return element | {"x": element["x"][: length(element)]}


TestBuckets = operator(lambda ds: ds.bucket_by_sequence_length(length, [1, 3], [2, 4, 3]))
TestToBoundary = operator(
    lambda ds: ds.map(trimmed).bucket_by_sequence_length(
        length, [2, 5], [3, 2, 1], pad_to_bucket_boundary=True, drop_remainder=True
    )
)
TestNoPadding = operator(
    lambda ds: ds.bucket_by_sequence_length(length, [2], [3, 2], no_padding=True)
)


def of_lengths(*lengths):
    return hr.Dataset.from_list([[n] * n for n in lengths])


def test_full_buckets_come_first_and_the_rest_in_ascending_order():
    dataset = of_lengths(4, 1, 2, 3, 2)
    assert ints(dataset.bucket_by_sequence_length(len, [2, 4], [2, 2, 2], padding_values=-1)) == [
        [[2, 2, -1], [3, 3, 3]],
        [[1]],
        [[2, 2]],
        [[4, 4, 4, 4]],
    ]
    assert (
        len(list(dataset.bucket_by_sequence_length(len, [2, 4], [2] * 3, drop_remainder=True))) == 1
    )


def test_sequences_are_ragged_without_padding():
    dataset = hr.Dataset.from_tensor_slices(hr.Ragged([1, 2, 2, 2, 3, 3], [0, 1, 4, 6]))
    batches = dataset.bucket_by_sequence_length(len, [3], [2, 2], no_padding=True)
    assert [batch.to_list() for batch in batches] == [[[1], [3, 3]], [[2, 2, 2]]]


@pytest.mark.parametrize(
    "length_of",
    [
        lambda item: len(item["x"]),
        lambda item: item["x"].shape[0],
        lambda item: len(item["x"]) - 2**70 * int(item["n"] == 3),
        lambda item: item["n"],
        lambda item: item["n"] / 1,
        lambda item: fail_at(4, 25)(len(item["x"])),
    ],
)
def test_rewrites_and_the_form_of_the_input_change_nothing(length_of):
    lengths = np.random.default_rng(0).integers(30, size=700)
    rows = hr.Ragged.from_rows([np.full(n, n) for n in lengths])
    columns = hr.Dataset.from_tensor_slices({"x": rows, "n": lengths})
    fast, slow = (
        dataset.bucket_by_sequence_length(length_of, [10, 20], [7, 5, 3])
        for dataset in (columns, columns.map(lambda item: dict(item.items())))
    )
    assert outcomes(fast) == outcomes(slow.with_options(hr.Options(rewrites=False)))


def test_only_unknown_sizes_are_padded_to_the_boundary():
    def shapes(dataset, padded_shapes=None):
        buckets = dataset.bucket_by_sequence_length(
            lambda tokens, _: len(tokens), [6], [2, 2], padded_shapes, None, True
        )
        return [tuple(part.shape for part in batch) for batch in buckets]

    dataset = hr.Dataset.from_list([([1], [0, 0]), ([2, 2], [0, 0])])
    mapped = dataset.map(lambda *element: element)
    assert shapes(dataset) == shapes(mapped, ([None], [2])) == [((2, 5), (2, 2))]
    assert shapes(mapped) == [((2, 5), (2, 5))]


def test_the_last_bucket_has_no_boundary_to_pad_to():
    buckets = of_lengths(3, 1).bucket_by_sequence_length(len, [3], [1, 1], None, None, True)
    error, batch = results(buckets)
    assert "must be below the last of `bucket_boundaries`, [3]" in str(error)
    assert batch.tolist() == [[1, 0]]


def test_a_failing_length_costs_one_element():
    dataset = hr.Dataset.range(5).bucket_by_sequence_length(fail_at(1), [], [2])
    assert ints(dataset) == [KeyError, [0, 2], [3, 4]]
    (error,) = results(hr.Dataset.range(1).bucket_by_sequence_length(float, [], [2]))
    assert "`element_length_func(element)` must be an integer" in str(error)


def test_the_length_function_cannot_change_the_element():
    dataset = of_lengths(2).bucket_by_sequence_length(lambda row: row.pop(), [], [1])
    assert ints(dataset) == [[[2, 2]]]


def test_overshoots_by_one_request_at_most():
    spy = Spy()
    next(iter(hr.Dataset.range(999).map(spy).bucket_by_sequence_length(int, [], [4])))
    assert len(spy.calls) < 8


@pytest.mark.parametrize(
    ("boundaries", "sizes", "message"),
    [
        ([3, 3], [1, 1, 1], "must rise"),
        ([-1], [1, 1], r"`bucket_boundaries\[0\]` must be at least 0"),
        ([2.5], [1, 1], "must be an integer"),
        (3, [1, 1], "must be a list"),
        ([3], [1], "so 2, not 1"),
        ([3], [1, 0], r"`bucket_batch_sizes\[1\]` must be at least 1"),
    ],
)
def test_bad_buckets_are_refused_when_built(boundaries, sizes, message):
    with pytest.raises(hr.InvalidArgumentError, match=message):
        of_lengths(1).bucket_by_sequence_length(len, boundaries, sizes)
