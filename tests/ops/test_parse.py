import numpy as np
import pytest

import headrace as hr
from headrace.formats.example import inference
from headrace.io import FixedLenFeature, RaggedFeature, VarLenFeature, encode_example

from conformance import source
from support import outcomes, plain, results, write_records

FEATURES = {
    "id": FixedLenFeature([], np.int64),
    "xy": FixedLenFeature([2], np.float32, [0, 0]),
    "name": FixedLenFeature([], bytes, b"none"),
    "ids": VarLenFeature(np.int64),
    "words": VarLenFeature(str),
}
ASSEMBLED = {
    "id": FEATURES["id"],
    "xy": hr.io.FixedLenSequenceFeature([2], np.float32, allow_missing=True),
    "rows": RaggedFeature(str, "words", [RaggedFeature.ValueRowIds("ids")]),
    "sparse": hr.io.SparseFeature("ids", "ids", np.int64, 4),
}


def _record(number):
    ids = list(range(number % 4))
    optional = {"xy": [number, 0.5], "name": f"n{number}"} if number % 3 else {}
    return encode_example({"id": number, "ids": ids, "words": list(map(str, ids))} | optional)


def _records(folder, bad=None):
    """Two files of 11 records. `bad` replaces records by their number among all."""
    records = [(bad or {}).get(number, _record(number)) for number in range(22)]
    write_records(folder / "part-0", records[:11])
    write_records(folder / "part-1", records[11:])
    return hr.TFRecordDataset(folder / "part-*")


def _flawed(folder):
    return _records(folder, {0: b"\xff", 8: encode_example({}), 9: encode_example({"id": 0.5})})


TestRecords = source(lambda folder: _records(folder).parse_example(FEATURES))
TestBatches = source(lambda folder: _records(folder).batch(4).parse_example(FEATURES, 2))
TestInferred = source(lambda folder: _records(folder).parse_example().shuffle(5, seed=0).batch(3))
TestFlawed = source(lambda folder: _flawed(folder).parse_example(FEATURES, 2).shuffle(5, seed=0))
TestFlawedBatches = source(lambda folder: _flawed(folder).batch(3).parse_example(ASSEMBLED))
WIDE = FEATURES | {f"absent/{n}": FixedLenFeature([], np.int64, n) for n in range(1000)}
TestAssembled = source(
    lambda folder: hr.Dataset.from_list(list(map(_record, range(9)))).parse_example(ASSEMBLED)
)
TestAssembledBuffered = source(
    lambda folder: _flawed(folder).parse_example(ASSEMBLED).shuffle(5, seed=0)
)


@pytest.mark.parametrize("size", [1, 4, 64])
def test_every_way_to_parse_agrees(tmp_path, size):
    records = _records(tmp_path)
    batches = records.batch(size)
    expected = outcomes(batches.map(lambda batch: hr.io.parse_example(batch, FEATURES)))
    assert len(expected) == -(-22 // size)
    for dataset in (
        records.parse_example(FEATURES).batch(size),
        records.parse_example(FEATURES, hr.AUTOTUNE).prefetch(3).batch(size),
        batches.parse_example(FEATURES),
        batches.map(list).parse_example(FEATURES),
    ):
        assert outcomes(dataset) == expected
    for features in FEATURES, ASSEMBLED:
        singles = [plain(hr.io.parse_single_example(record, features)) for record in records]
        assert outcomes(records.parse_example(features)) == singles
        whole = [plain(hr.io.parse_example(batch, features)) for batch in batches]
        assert outcomes(batches.parse_example(features)) == whole


@pytest.mark.parametrize("rewrites", [True, False])
def test_lists_stay_ragged_until_a_function_returns_them(tmp_path, rewrites):
    features = {key: FEATURES[key] for key in ("id", "ids", "words")}
    examples = _records(tmp_path).parse_example(features)
    examples = examples.with_options(hr.Options(rewrites=rewrites))
    expected = outcomes(examples.batch(4))
    for same in examples.filter(len), examples.shuffle(1).cache(), examples.prefetch():
        assert outcomes(same.batch(4)) == expected
    mapped = examples.map(lambda example: example)
    assert outcomes(mapped.ragged_batch(4)) == expected


def test_ragged_and_sparse_examples_batch_as_they_parse_in_a_batch(tmp_path):
    records, features = _records(tmp_path), {key: ASSEMBLED[key] for key in ("rows", "sparse")}
    expected = outcomes(records.batch(4).parse_example(features))
    assert outcomes(records.parse_example(features).batch(4)) == expected


def test_very_many_features(tmp_path):
    records = _records(tmp_path)
    expected = outcomes(records.batch(8).map(lambda batch: hr.io.parse_example(batch, WIDE)))
    assert outcomes(records.parse_example(WIDE).batch(8).prefetch()) == expected


def test_an_empty_batch():
    (batch,) = hr.Dataset.from_list([[]]).parse_example(FEATURES)
    assert [len(column) for column in batch.values()] == [0] * 5


def test_batches_may_be_rows_of_an_array():
    batches = np.array([[_record(0), _record(1)], [_record(2), _record(3)]], object)
    dataset = hr.Dataset.from_tensor_slices(batches).parse_example(FEATURES)
    assert _ids(dataset) == [[0, 1], [2, 3]]


def test_element_spec_is_known(tmp_path):
    records = _records(tmp_path)
    specs = records.parse_example(FEATURES).element_spec
    assert (specs["xy"], specs["words"]) == (hr.Spec([2], np.float32), hr.Spec([None], str))
    specs = records.batch(4, drop_remainder=True).parse_example(ASSEMBLED).element_spec
    assert [spec.shape for spec in specs.values()] == [(4,), (4, None, 2), (4, None, None), (4, 4)]


def _one(record):
    return hr.io.parse_single_example(record, FEATURES)


def _many(batch):
    return hr.io.parse_example(batch, FEATURES)


PLACES = {
    "first": lambda ds: ds.parse_example(FEATURES).shuffle(9, seed=0).batch(4),
    "on threads": lambda ds: ds.parse_example(FEATURES, 2).prefetch(),
    "after shuffle": lambda ds: ds.shuffle(9, seed=0).parse_example(FEATURES).batch(4),
    "after batch": lambda ds: ds.batch(4).parse_example(FEATURES),
    "after both": lambda ds: ds.shuffle(9, seed=0).repeat(1).batch(4).parse_example(FEATURES, 2),
    "after shuffled batches": lambda ds: ds.batch(4).shuffle(3, seed=0).parse_example(FEATURES),
    "after prefetch": lambda ds: ds.prefetch(5).batch(4).prefetch(2).parse_example(FEATURES),
    "after filter": lambda ds: ds.filter(lambda record: True).skip(1).parse_example(FEATURES),
    "in map": lambda ds: ds.shuffle(9, seed=0).map(_one),
    "in parallel map": lambda ds: ds.map(_one, 2).prefetch(),
    "in map after batch": lambda ds: ds.shuffle(9, seed=0).batch(4).map(_many),
    "in parallel map after batch": lambda ds: ds.batch(4).map(_many, 2).prefetch(),
    "in vectorized map": lambda ds: ds.map(_many, vectorized=True),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("record", "problem"),
    [
        (encode_example({"xy": [1.0, 2.0]}), "feature 'id' is missing"),
        (encode_example({"id": "a"}), "feature 'id' holds bytes, not int64"),
        (encode_example({"id": 1, "xy": 1.0}), "feature 'xy' has 1 values"),
        (b"\xff", "it is not a valid tf.train.Example"),
    ],
    ids=["missing", "kind", "length", "invalid"],
)
def test_errors_name_file_record_and_feature(tmp_path, place, record, problem):
    found = results(PLACES[place](_records(tmp_path, {13: record})))
    (error,) = [item for item in found if isinstance(item, Exception)]
    assert isinstance(error, hr.InvalidArgumentError)
    assert problem in str(error)
    assert f"record 2 of {tmp_path / 'part-1'}" in " ".join([str(error), *error.__notes__])
    assert sum(np.size(item["id"]) for item in found if item is not error) >= 18


def _ids(dataset):
    return [None if isinstance(x, Exception) else x["id"].tolist() for x in results(dataset)]


def test_a_bad_record_costs_its_own_slot_or_its_batch(tmp_path):
    records = _flawed(tmp_path).take(12)
    assert _ids(records.parse_example(FEATURES)) == [None, 1, 2, 3, 4, 5, 6, 7, None, None, 10, 11]
    assert _ids(records.batch(4).parse_example(FEATURES)) == [None, [4, 5, 6, 7], None]


def test_elements_must_be_records():
    (error,) = results(hr.Dataset.range(1).parse_example(FEATURES))
    assert "it must be bytes, but is a value of type int64" in str(error)


def test_inference_ignores_what_stands_between(tmp_path):
    records = _records(tmp_path)
    expected = outcomes(records.skip(21).parse_example(hr.io.infer_features(tmp_path / "part-*")))
    assert outcomes(records.skip(21).parse_example()) == expected
    listed = hr.TFRecordDataset(hr.Dataset.list_files(tmp_path / "part-*", shuffle=False))
    assert outcomes(listed.skip(21).parse_example()) == expected


def test_a_key_met_only_later_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(inference, "SAMPLE_RECORDS", 8)
    undone = encode_example({"id": 10, "late": 1}) + encode_example({"late": None})
    records = _records(tmp_path, {9: encode_example({"id": 9, "late": 1}), 10: undone})
    found = results(records.parse_example())
    assert [at for at, item in enumerate(found) if isinstance(item, Exception)] == [9]
    assert "feature 'late' was not in the records" in str(found[9])


def test_a_bad_record_in_the_inferred_prefix_costs_only_itself(tmp_path):
    assert _ids(_records(tmp_path, {1: b"\xff"}).parse_example())[:3] == [0, None, 2]


def test_inference_that_fails_says_why(tmp_path):
    dataset = _records(tmp_path, {12: encode_example({"id": 0.5})}).parse_example()
    with pytest.raises(hr.InvalidArgumentError, match=r"but float32 in record 1 of .*part-1"):
        next(iter(dataset))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "infer features only from files"),
        (({},), "one or more keys"),
        (({"x": np.int64},), "must map strings to features"),
        ((FEATURES, 0), "num_parallel_calls"),
    ],
)
def test_bad_arguments_fail_at_once(arguments, message):
    with pytest.raises(hr.InvalidArgumentError, match=message):
        hr.Dataset.from_list([b""]).parse_example(*arguments)


@pytest.mark.parametrize(("saver", "restorer"), [(None, 2), (2, None)])
def test_a_shuffle_after_parsing_restores_with_other_parallelism(saver, restorer):
    records = hr.Dataset.from_list(list(map(_record, range(30))))
    first, second = (
        iter(records.parse_example(FEATURES, calls).shuffle(5, seed=0))
        for calls in (saver, restorer)
    )
    next(first)
    second.load_state_dict(first.state_dict())
    assert outcomes(second) == outcomes(first)


def test_after_a_function_a_list_is_batched_as_any_array(tmp_path):
    examples = _records(tmp_path).parse_example({"ids": FEATURES["ids"]})
    padded = examples.map(lambda x: {"ids": np.pad(x["ids"], (0, 3 - len(x["ids"])))})
    assert next(iter(padded.batch(3)))["ids"].tolist() == [[0, 0, 0], [0, 0, 0], [0, 1, 0]]
    with pytest.raises(hr.InvalidArgumentError, match=r"element\['ids'\].*`ragged_batch`"):
        next(iter(examples.map(lambda x: x).batch(3)))
