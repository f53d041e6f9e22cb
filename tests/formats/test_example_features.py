"""The features that are assembled from stored lists, and `decode_raw`."""

import numpy as np
import pytest

import headrace as hr
from headrace.io import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
    SparseFeature,
    encode_example,
)

from support import plain, results

R = RaggedFeature


def parse(feature, *examples):
    return hr.io.parse_example(list(map(encode_example, examples)), {"x": feature})["x"]


def parse_one(feature, example):
    return hr.io.parse_single_example(encode_example(example), {"x": feature})["x"]


def check_refused(feature, good, bad, message):
    """The bad example is named in a batch, and costs only its own slot in a stage."""
    with pytest.raises(hr.InvalidArgumentError, match=f"record 2 of the batch: .*{message}"):
        parse(feature, good, {}, bad, good)
    with pytest.raises(hr.InvalidArgumentError, match=message):
        parse_one(feature, bad)
    records = hr.Dataset.from_list([b"\xff", *map(encode_example, [bad, good, bad])])
    found = results(records.parse_example({"x": feature}))
    assert [isinstance(item, hr.Error) for item in found] == [True, True, False, True]
    assert plain(found[2]["x"]) == plain(parse_one(feature, good))


@pytest.mark.parametrize(
    ("dtype", "value", "default", "padding"),
    [
        (np.float32, 1.5, None, 0.0),
        (np.int64, 1, -1, -1),
        (bytes, b"a", None, b""),
        (bytes, b"a", "pad", b"pad"),
        (str, "a", None, ""),
    ],
)
def test_a_batch_of_sequences_is_padded(dtype, value, default, padding):
    feature = FixedLenSequenceFeature([2], dtype, True, default)
    batch = parse(feature, {"x": [value] * 2}, {}, {"x": [value] * 4})
    step, blank = [value] * 2, [padding] * 2
    assert batch.tolist() == [[step, blank], [blank, blank], [step, step]]
    assert parse_one(feature, {"x": step}).tolist() == [step]
    assert parse_one(feature, {}).shape == (0, 2)
    assert parse(feature).shape == (0, 0, 2)


def test_steps_must_be_whole():
    feature = FixedLenSequenceFeature([2], np.int64, True)
    check_refused(feature, {"x": [1, 2]}, {"x": [1, 2, 3]}, r"whole steps of shape \[2\]")


PARTITIONS = {
    R.RowSplits: [0, 0, 2, 2, 3],
    R.RowLengths: [0, 2, 0, 1],
    R.RowStarts: [0, 0, 2, 2],
    R.RowLimits: [0, 2, 2, 3],
    R.ValueRowIds: [1, 1, 3],
}


@pytest.mark.parametrize("partition", PARTITIONS)
def test_partitions(partition):
    feature = R(np.int64, "v", [partition("p")])
    example, rows = {"v": [7, 8, 9], "p": PARTITIONS[partition]}, [[], [7, 8], [], [9]]
    assert parse_one(feature, example).to_list() == rows
    assert parse(feature, {}, example, {}, example).to_list() == [[], rows, [], rows]
    assert parse(feature).to_list() == []


@pytest.mark.parametrize(
    ("partition", "stored"),
    [
        *((partition, []) for partition in PARTITIONS),
        (R.RowSplits, [1, 3]),
        (R.RowSplits, [0, 2, 1, 3]),
        (R.RowLengths, [4, -1]),
        (R.RowLengths, [2**63 - 1, 2**63 - 1, 5]),
        (R.RowStarts, [1, 2]),
        (R.RowStarts, [0, 4]),
        (R.RowLimits, [1, 2]),
        (R.ValueRowIds, [1, 0, 2]),
        (R.ValueRowIds, [-1, 0, 2]),
        (R.ValueRowIds, [0, 0, 2**40]),
    ],
)
def test_partitions_must_cover_the_values(partition, stored):
    good = {"v": [7, 8, 9], "p": PARTITIONS[partition]}
    message = rf"feature 'x' cannot be divided by RaggedFeature.{partition.__name__}\(key='p'\)"
    check_refused(R(np.int64, "v", [partition("p")]), good, good | {"p": stored}, message)


@pytest.mark.parametrize(
    ("partitions", "rows", "shape"),
    [
        ([], list("abcd"), (None,)),
        ([R.UniformRowLength(2)], [["a", "b"], ["c", "d"]], (None, 2)),
        (
            [R.RowLengths("two"), R.UniformRowLength(2)],
            [[], [["a", "b"], ["c", "d"]]],
            (None, None, 2),
        ),
        ([R.UniformRowLength(2), R.RowLengths("four")], [[["a"], list("bcd")]], (None,) * 3),
        ([R.RowLengths("two"), R.RowLengths("four")], [[], [["a"], list("bcd")]], (None,) * 3),
    ],
)
def test_partitions_nest(partitions, rows, shape):
    feature = R(str, partitions=partitions)
    example = {"x": list("abcd"), "two": [0, 2], "four": [1, 3]}
    assert parse(feature, example, {}, example).to_list() == [rows, [], rows]
    assert feature.spec == hr.Spec(shape, str)
    assert feature.spec.covers(hr.Spec.of(parse_one(feature, example)))


def test_uniform_rows_must_be_whole():
    feature = R(np.int64, partitions=[R.UniformRowLength(2)])
    check_refused(feature, {"x": [1, 2]}, {"x": [1]}, "UniformRowLength")


def test_features_that_share_a_list_do_not_share_memory():
    features = {"v": hr.io.VarLenFeature(np.int64), "w": R(np.int64, "v")}
    batch = hr.io.parse_example([encode_example({"v": [1]})], features)
    batch["v"].values[0] = 5
    assert batch["w"].to_list() == [[1]]


@pytest.mark.parametrize("size", [[3, 4], [2**40, 2**40]])
@pytest.mark.parametrize("already_sorted", [False, True])
def test_sparse_entries(size, already_sorted):
    pytest.importorskip("scipy")
    feature = SparseFeature(["i", "j"], "v", np.float32, size, already_sorted)
    example = {"i": [2, 0, 2], "j": [1, 3, 0], "v": [0.5, 1.5, 0.0]}
    entries = list(zip(*example.values(), strict=True))
    entries = entries if already_sorted else sorted(entries)
    one, batch = parse_one(feature, example), parse(feature, example, {}, example)
    assert (one.shape, one.dtype, batch.shape) == (tuple(size), np.float32, (3, *size))
    assert list(zip(*one.coords, one.data, strict=True)) == entries
    assert list(zip(*batch.coords, batch.data, strict=True)) == [
        (row, *entry) for row in (0, 2) for entry in entries
    ]
    assert parse(feature).shape == (0, *size)


def test_a_sparse_example_is_a_working_array():
    pytest.importorskip("scipy")
    array = parse_one(SparseFeature("i", "v", np.int64, 3), {"i": [2, 0, 2], "v": [1, 2, 4]})
    array.sum_duplicates()
    assert (array.nnz, array.toarray().tolist()) == (2, [2, 0, 5])


@pytest.mark.parametrize(
    ("indices", "message"),
    [([0], "as many indices in 'i' as values in 'v'"), ([0, 3], "size 3"), ([-1, 0], "size 3")],
)
def test_sparse_indices_must_fit(indices, message):
    pytest.importorskip("scipy")
    good = {"i": [0, 2], "v": [1, 2]}
    check_refused(SparseFeature("i", "v", np.int64, 3), good, good | {"i": indices}, message)


def _stage(features):
    return hr.Dataset.from_list([b""]).parse_example(features)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: _stage({"x": FixedLenSequenceFeature([], bytes)}), "allow_missing=True"),
        (lambda: FixedLenSequenceFeature([0], bytes), "needs values"),
        (lambda: FixedLenSequenceFeature([2], np.int64, True, [1, 2]), "must have 1 values"),
        (lambda: R(np.int64, ""), "`value_key` must be the key"),
        (lambda: R(np.int64, partitions=["lengths"]), "list of partitions"),
        (lambda: R(np.int64, row_splits_dtype=np.float32), "row_splits_dtype"),
        (lambda: R.RowLengths(3), "`key` must be the key"),
        (lambda: R.UniformRowLength(0), "at least 1"),
        (lambda: SparseFeature(["i", "j"], "v", np.int64, 3), "one item for each axis"),
        (lambda: SparseFeature("i", "v", np.int64, 0), "at least 1"),
        (lambda: SparseFeature("i", "v", bytes, 3), "only numbers"),
        (
            lambda: _stage({"v": FixedLenFeature([], np.int64), "x": R(np.int64, "v")}),
            "'v' cannot be read both as",
        ),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(hr.InvalidArgumentError, match=message):
        call()


@pytest.mark.parametrize("dtype", ["u1", "i2", "f2", "f4", "i8", "c8"])
@pytest.mark.parametrize("order", ["<", ">"])
def test_decode_raw(dtype, order):
    array = np.arange(6).astype(dtype).reshape(2, 1, 3)
    raw = [[row.astype(order + dtype).tobytes()] for row in array]
    for given, expected in (raw, array), (np.array(raw, object), array), (raw[1][0], array[1, 0]):
        found = hr.io.decode_raw(given, dtype, little_endian=order == "<")
        assert plain(found) == plain(expected)
        assert found.flags.writeable


def test_decode_raw_edges():
    assert hr.io.decode_raw([b"abc", b""], np.uint8, fixed_length=2).tolist() == [[97, 98], [0, 0]]
    assert hr.io.decode_raw([b"", b""], np.int32).shape == (2, 0)
    assert hr.io.decode_raw([], np.int32).shape == (0, 0)
    assert hr.io.decode_raw(b"\0\2", bool).view(np.uint8).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((b"abc", np.int16), "3 bytes as int16"),
        ((b"ab", np.int16, True, 3), "3 bytes as int16"),
        (([b"a", b"bc"], np.uint8), "from 1 to 2 bytes"),
        ((b"a", bytes), "type of numbers"),
        (("a", np.uint8), "must be bytes"),
        ((np.array([b"a\0"]), np.uint8), "trailing NULs"),
    ],
)
def test_decode_raw_refuses(arguments, message):
    with pytest.raises(hr.InvalidArgumentError, match=message):
        hr.io.decode_raw(*arguments)
