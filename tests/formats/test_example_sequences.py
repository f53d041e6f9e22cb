import numpy as np
import pytest

import headrace as hr
from headrace.io import FixedLenFeature, FixedLenSequenceFeature, RaggedFeature, VarLenFeature

from support import plain, results, write_records
from wire import entry, example, feature, field, sequence_example

CONTEXT = {"id": FixedLenFeature([], np.int64, -1)}
LISTS = {
    "xy": FixedLenSequenceFeature([2], np.float32, allow_missing=True),
    "words": VarLenFeature(str),
    "groups": RaggedFeature(np.int64, "ids", [RaggedFeature.RowLengths("sizes")]),
}
ID = entry("id", feature("int64", [5]))
STEPS = {
    "xy": [feature("float", [1, 2]), feature("float", [3], [4], packed=False)],
    "words": [feature("bytes", [b"a", b"b"]), b"", feature("bytes", [b"c"])],
    "ids": [feature("int64", [7, 8, 9])],
    "sizes": [feature("int64", [1, 2])],
    "unwanted": [feature("int64", [1]), feature("bytes", [b""])],
}
RECORD = sequence_example([ID], **STEPS)


def test_a_batch():
    context, lists, lengths = hr.io.parse_sequence_example([b"", RECORD], CONTEXT, LISTS)
    assert plain(context) == plain({"id": np.array([-1, 5])})
    assert plain(lengths) == plain({"xy": np.array([0, 2])})
    assert plain(lists["xy"]) == plain(np.array([[[0, 0], [0, 0]], [[1, 2], [3, 4]]], np.float32))
    assert lists["words"].to_list() == [[], [["a", "b"], [], ["c"]]]
    assert lists["groups"].to_list() == [[], [[[7], [8, 9]]]]


def test_one_record():
    context, lists = hr.io.parse_single_sequence_example(RECORD, CONTEXT, LISTS)
    assert plain(context) == plain({"id": np.int64(5)})
    assert lists["xy"].tolist() == [[1, 2], [3, 4]]
    assert lists["words"].to_list() == [["a", "b"], [], ["c"]]
    assert lists["groups"].to_list() == [[[7], [8, 9]]]
    triple = hr.io.parse_sequence_example(RECORD, CONTEXT, LISTS)
    assert plain(triple) == plain((context, lists, {"xy": np.int64(2)}))


def test_either_part_alone_and_no_records():
    assert hr.io.parse_single_sequence_example(RECORD, CONTEXT) == ({"id": 5}, {})
    assert hr.io.parse_sequence_example([RECORD], None, LISTS)[0] == {}
    context, lists, lengths = hr.io.parse_sequence_example([], CONTEXT, LISTS)
    assert [len(column) for part in (context, lists, lengths) for column in part.values()] == [
        0
    ] * 5


@pytest.mark.parametrize(
    "record",
    [
        sequence_example(**STEPS) + example(ID),
        sequence_example([entry("id", b"")], xy=[feature("bytes", [b"a"])]) + RECORD,
        b"\x78\x05" + RECORD,
        sequence_example(
            [ID], **STEPS | {"ids": [feature("int64", [7]) + feature("int64", [8, 9])]}
        ),
    ],
)
def test_other_layouts(record):
    assert plain(hr.io.parse_sequence_example([RECORD, record], CONTEXT, LISTS)) == plain(
        hr.io.parse_sequence_example([RECORD, RECORD], CONTEXT, LISTS)
    )


def test_an_unusual_record_has_no_bearing_on_its_neighbours():
    unasked_damage = sequence_example([ID], **STEPS | {"unwanted": [b"\xff"]})
    context, _, _ = hr.io.parse_sequence_example([unasked_damage, b"\x78\x05"], CONTEXT, LISTS)
    assert context["id"].tolist() == [5, -1]


def test_lists_longer_than_any_guess():
    record = sequence_example(ids=[feature("int64", [1] * 1000)] * 1100)
    _, lists, _ = hr.io.parse_sequence_example([record] * 2, None, {"ids": VarLenFeature(np.int64)})
    assert lists["ids"].values.row_lengths().tolist() == [1000] * 2200
    assert lists["ids"].values.values.sum() == 2_200_000


def test_a_list_without_steps_is_not_missing():
    required = {"xy": FixedLenSequenceFeature([], np.float32)}
    for record in sequence_example(xy=[]), field(2, field(1, field(1, b"xy"))):
        assert hr.io.parse_single_sequence_example(record, None, required)[1]["xy"].shape == (0,)
    with pytest.raises(hr.InvalidArgumentError, match="feature list 'xy' is missing"):
        hr.io.parse_single_sequence_example(b"", None, required)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (RECORD[:-1], "not a valid tf.train.SequenceExample"),
        (3, "it must be bytes"),
        (example(entry("id", feature("float", [1]))), "'id' holds float32, not int64"),
        (sequence_example(xy=[feature("float", [1])]), "'xy' has a step without the 2 values"),
        (sequence_example(xy=[b""]), "'xy' has a step without the 2 values"),
        (
            sequence_example(words=[b"", feature("int64", [1])]),
            "step 1 of feature list 'words' holds int64, not bytes",
        ),
        (sequence_example(words=[b"", feature("bytes", [b"\xff"])]), "'words' is not UTF-8"),
        (sequence_example(ids=STEPS["ids"]), "'ids' and 'sizes' have unequal numbers of steps"),
        (
            sequence_example(ids=[b"", *STEPS["ids"]], sizes=[b"", b""]),
            "'groups' cannot be divided",
        ),
    ],
)
def test_bad_records(record, message):
    with pytest.raises(hr.InvalidArgumentError, match=f"record 2 of the batch: .*{message}"):
        hr.io.parse_sequence_example([RECORD, b"", record, RECORD], CONTEXT, LISTS)
    with pytest.raises(hr.InvalidArgumentError, match=f"the record: .*{message}"):
        hr.io.parse_single_sequence_example(record, CONTEXT, LISTS)


def test_an_error_inside_map_names_the_file(tmp_path):
    path = write_records(tmp_path / "a", [RECORD, RECORD, RECORD, RECORD[:-1]])
    batches = hr.TFRecordDataset(path).batch(2)
    _, error = results(batches.map(lambda batch: hr.io.parse_sequence_example(batch, CONTEXT)))
    assert f"record 3 of {path}" in error.__notes__[0]


@pytest.mark.parametrize(
    ("context", "lists", "message"),
    [
        (None, {}, "or both"),
        ({"id": 1}, None, "`context_features` must map"),
        (None, ["xy"], "`sequence_features` must map"),
        (None, CONTEXT, "'id' must be a FixedLenSequenceFeature"),
    ],
)
def test_bad_arguments(context, lists, message):
    with pytest.raises(hr.InvalidArgumentError, match=message):
        hr.io.parse_sequence_example([RECORD], context, lists)
