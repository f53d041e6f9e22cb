import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import headrace as hr
from headrace.formats.example.parser import parser_for
from headrace.io import FixedLenFeature, VarLenFeature, encode_example

from support import plain, write_records
from wire import entry, example, feature, field, protobuf_reads, stored, values

INTS = {"x": VarLenFeature(np.int64)}
PAIR = {"x": FixedLenFeature([2], np.int64, default_value=[-1, -2])}


def parsed(record, features):
    """Parses a record by itself and amid others, which must agree, and returns Python values."""
    single = hr.io.parse_single_example(record, features)
    batch = hr.io.parse_example([record] * 3, features)
    assert plain(single) == plain({key: column[1] for key, column in batch.items()})
    return {key: np.asarray(value, object).tolist() for key, value in single.items()}


def refused(record, features, message):
    with pytest.raises(hr.InvalidArgumentError, match=f"Cannot parse the record: .*{message}"):
        hr.io.parse_single_example(record, features)
    with pytest.raises(hr.InvalidArgumentError, match=f"record 0 of the batch: .*{message}"):
        hr.io.parse_example([record], features)


ONE_TWO = feature("int64", [1, 2])
OTHER = feature("int64", [8, 9])
UNKNOWN = b"\x78\x05"  # Field 15, a varint.
LAYOUTS = {
    "packed": example(entry("x", ONE_TWO)),
    "unpacked": example(entry("x", feature("int64", [1, 2], packed=False))),
    "value before key": example(entry("x", ONE_TWO, value_first=True)),
    "packed pieces": example(entry("x", feature("int64", [1], [], [2]))),
    "packed, then not": example(
        entry("x", field(3, values("int64", [1]), values("int64", [2], packed=False)))
    ),
    "list in two messages": example(entry("x", feature("int64", [1]) + feature("int64", [2]))),
    "repeated key": example(entry("x", OTHER), entry("x", ONE_TWO)),
    "repeated key, first too long": example(
        entry("x", feature("int64", range(99))), entry("x", ONE_TWO)
    ),
    "repeated key, first of another kind": example(
        entry("x", feature("bytes", [b"a"])), entry("x", ONE_TWO)
    ),
    "two kinds": example(entry("x", feature("float", [5.0]) + ONE_TWO)),
    "concatenated": example(entry("x", OTHER)) + example() + example(entry("x", ONE_TWO)),
    "other keys": example(entry("", OTHER), entry("x", ONE_TWO), entry("x\0", OTHER)),
    "unknown fields": UNKNOWN + example(UNKNOWN, entry("x", UNKNOWN + ONE_TWO)),
    "overlong varint": example(entry("x", field(3, field(1, b"\x81\x80\x00\x02")))),
    "overlong tag": b"\x8a\x00" + example(entry("x", ONE_TWO))[1:],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("features", [INTS, PAIR])
def test_every_valid_layout(layout, features):
    assert parsed(LAYOUTS[layout], features) == {"x": [1, 2]}


def test_layouts_mix_in_one_batch():
    batch = hr.io.parse_example(list(LAYOUTS.values()), INTS)
    assert batch["x"].to_list() == [[1, 2]] * len(LAYOUTS)


@pytest.mark.parametrize("packed", [True, False])
def test_floats_in_pieces(packed):
    record = example(entry("x", feature("float", [0.5], [1.5, 2.5], packed=packed)))
    assert parsed(record, {"x": FixedLenFeature([3], np.float32)}) == {"x": [0.5, 1.5, 2.5]}


@pytest.mark.parametrize(
    "record",
    [
        b"",
        example(),
        example(entry("x", b"")),
        example(field(1, field(1, b"x"))),
        example(entry("x", ONE_TWO), entry("x", b"")),
    ],
)
def test_no_bytes_or_no_kind_is_missing(record):
    assert parsed(record, PAIR) == {"x": [-1, -2]}
    assert parsed(record, INTS) == {"x": []}
    refused(record, {"x": FixedLenFeature([], np.int64)}, "'x' is missing")


def test_an_empty_list_is_present():
    record = example(entry("x", feature("int64", [])))
    assert parsed(record, INTS) == {"x": []}
    refused(record, PAIR, r"'x' has 0 values, but shape \[2\] needs 2")
    refused(record, {"x": VarLenFeature(bytes)}, "'x' holds int64, not bytes")


def test_extreme_values_survive():
    ints = [0, -1, 2**63 - 1, -(2**63), *(2**bits for bits in range(63))]
    blobs = [b"", b"a\0\0", b"\xff" * 70_000]
    floats = np.array([-0.0, np.nan, np.inf, 1e-45], np.float32)
    features = INTS | {"b": VarLenFeature(bytes), "f": FixedLenFeature([2, 2], np.float32)}
    found = hr.io.parse_single_example(
        encode_example({"x": ints, "b": blobs, "f": floats}), features
    )
    assert (found["x"].tolist(), found["b"].tolist()) == (ints, blobs)
    assert found["f"].tobytes() == floats.tobytes()
    batch = hr.io.parse_example(
        [encode_example({"x": x}) for x in ints], {"x": FixedLenFeature([], np.int64)}
    )
    assert batch["x"].tolist() == ints


def test_keys_may_come_in_any_order_and_share_prefixes():
    keys = [f"image/object/bbox/{n}" for n in range(300)] + ["é" * 80, "", "a", "a" * 8, "a" * 9]
    rng = np.random.default_rng(0)
    entries = [entry(key, feature("int64", [number])) for number, key in enumerate(keys)]
    records = [example(*(entries[at] for at in rng.permutation(len(keys)))) for _ in range(5)]
    batch = hr.io.parse_example(records, dict.fromkeys(keys[::2], FixedLenFeature([], np.int64)))
    assert {key: set(column) for key, column in batch.items()} == {
        key: {2 * number} for number, key in enumerate(keys[::2])
    }


EVERY_FORM = {
    "int": FixedLenFeature([], np.int64, 7),
    "floats": FixedLenFeature([1, 2], np.float32, [0.5, 1]),
    "blob": FixedLenFeature([], bytes, "none"),
    "texts": FixedLenFeature([2], str, ["a", "é"]),
    "text": FixedLenFeature([], str, ""),
    "ids": VarLenFeature(np.int64),
    "words": VarLenFeature(str),
}


def test_types_and_defaults():
    given = {"int": 1, "floats": [2.0, 3.0], "blob": b"b", "texts": ["c", "d"], "text": "ü"}
    record = encode_example(given | {"ids": [4], "words": ["e", "f"]})
    expected = {
        "int": np.array([7, 1]),
        "floats": np.array([[[0.5, 1]], [[2, 3]]], np.float32),
        "blob": np.array([b"none", b"b"], object),
        "texts": np.array([["a", "é"], ["c", "d"]], object),
        "text": np.array(["", "ü"], object),
        "ids": hr.Ragged([4], [0, 0, 1]),
        "words": hr.Ragged(["e", "f"], [0, 0, 2]),
    }
    assert plain(hr.io.parse_example([b"", record], EVERY_FORM)) == plain(expected)
    for row, each in enumerate([b"", record]):
        single = {key: column[row] for key, column in expected.items()}
        assert plain(hr.io.parse_single_example(each, EVERY_FORM)) == plain(single)
        assert plain(hr.io.parse_example(memoryview(each), EVERY_FORM)) == plain(single)


def test_an_empty_batch():
    batch = hr.io.parse_example([], EVERY_FORM)
    assert [column.shape for column in batch.values()] == [
        (0, *feature.spec.shape) for feature in EVERY_FORM.values()
    ]


def test_results_are_the_callers_own():
    record = encode_example({"ids": [1, 2]})
    first = hr.io.parse_single_example(record, EVERY_FORM)
    expected = plain(first)
    for key in "floats", "texts", "ids":
        first[key][...] = 9
    kept = plain(first)
    assert plain(hr.io.parse_single_example(record, EVERY_FORM)) == expected
    assert plain(first) == kept


def test_lists_longer_than_any_guess():
    given = {"x": [1] * 300_000, "b": [b""] * 50_000}
    assert parsed(encode_example(given), INTS | {"b": VarLenFeature(bytes)}) == given


def test_threads_parse_at_once():
    def parse(number):
        return hr.io.parse_single_example(encode_example({"x": [number] * 900}), INTS)["x"].sum()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(parse, range(400))) == list(range(0, 400 * 900, 900))


def test_a_changed_mapping_of_features_is_noticed():
    record = encode_example({"a": 1, "b": 2})
    features = {"a": FixedLenFeature([], np.int64), "b": FixedLenFeature([], np.int64)}
    assert list(parsed(record, features)) == ["a", "b"]
    features["a"] = features.pop("a")
    assert list(parsed(record, features)) == ["b", "a"]
    features["b"] = VarLenFeature(np.int64)
    assert parsed(record, features) == {"b": [2], "a": 1}


def test_a_used_parser_can_be_pickled():
    parser = parser_for(EVERY_FORM)
    expected = plain(parser.parse_quickly(b""))
    assert plain(pickle.loads(pickle.dumps(parser)).parse_quickly(b"")) == expected


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (encode_example({"x": 1.5}), "feature 'x' holds float32, not int64"),
        (encode_example({"x": [1, 2, 3]}), r"feature 'x' has 3 values, but shape \[2\] needs 2"),
        (LAYOUTS["packed"][:-1], "it is not a valid tf.train.Example"),
        (b"\x0a\xff\xff\xff\xff\x07", "it is not a valid tf.train.Example"),
        (example(entry("x", field(3, field(1, b"\x01\x80")))), "it is not a valid"),
        ("text", "it must be bytes, but is a value of type str"),
        (None, "it must be bytes, but is None"),
    ],
)
def test_bad_records(record, message):
    refused(record, PAIR, message)


@pytest.mark.parametrize("text", [FixedLenFeature([], str), VarLenFeature(str)])
def test_text_must_be_utf8(text):
    refused(encode_example({"x": b"\xff"}), {"x": text}, "'x' is not UTF-8")


def test_many_texts_are_decoded_at_once_and_a_bad_one_is_found():
    texts = [f"é{number}\0" for number in range(40)]
    records, features = [encode_example({"x": text}) for text in texts], {"x": VarLenFeature(str)}
    assert hr.io.parse_example(records, features)["x"].values.tolist() == texts
    with pytest.raises(hr.InvalidArgumentError, match=r"record 40 of the batch: .* not UTF-8"):
        hr.io.parse_example([*records, encode_example({"x": b"\xed\xa0\x80"})], features)


def test_keeping_the_labels_does_not_keep_the_rest_of_the_batch():
    features = {"label": FixedLenFeature([], np.int64), "x": FixedLenFeature([999], np.int64)}
    records = [encode_example({"label": 1, "x": [0] * 999})] * 4
    assert hr.io.parse_example(records, features)["label"].base.nbytes == 32


def test_an_error_names_the_first_bad_record():
    records = [b"", encode_example({"x": 1}), b"\xff"]
    with pytest.raises(hr.InvalidArgumentError, match=r"record 1 of the batch \(b\): feature 'x'"):
        hr.io.parse_example(records, PAIR, example_names=["a", "b", "c"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FixedLenFeature([], np.float64), "np.float32, np.int64, bytes or str"),
        (lambda: VarLenFeature("nonsense"), "must be a NumPy dtype"),
        (lambda: FixedLenFeature([None], np.int64), "known shape"),
        (lambda: FixedLenFeature(3, np.int64), "list or tuple of sizes"),
        (lambda: FixedLenFeature([2], np.int64, 1), "must have 2 values"),
        (lambda: FixedLenFeature([], np.int64, 1.5), "cannot hold"),
        (lambda: FixedLenFeature([], bytes, 1), "default_value"),
        (lambda: FixedLenFeature([], np.float32, "a"), "default_value"),
        (lambda: hr.io.parse_example([b""], {}), "one or more keys"),
        (lambda: hr.io.parse_example([b""], {"x": np.int64}), "not 'x' to"),
        (lambda: hr.io.parse_example(np.array([b"a"]), INTS), "trailing NULs"),
        (lambda: hr.io.parse_example([b""], INTS, ["a", "b"]), "all 1 records, not 2"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(hr.InvalidArgumentError, match=message):
        call()


@pytest.mark.parametrize(
    ("value", "kind", "items"),
    [
        (3, "int64", [3]),
        (True, "int64", [1]),
        (np.arange(4, dtype=np.uint8).reshape(2, 2).T, "int64", [0, 2, 1, 3]),
        (range(2), "int64", [0, 1]),
        (np.empty(0, np.int32), "int64", []),
        (np.empty(0), "float", []),
        (np.float16(0.5), "float", [0.5]),
        (np.arange(200, dtype=">f8")[::2], "float", list(range(0, 200, 2))),
        (["a", "é"], "bytes", [b"a", b"\xc3\xa9"]),
        ([1, 2.5], "float", [1, 2.5]),
        (-np.inf, "float", [-np.inf]),
        ("é", "bytes", [b"\xc3\xa9"]),
        (bytearray(b"a\0"), "bytes", [b"a\0"]),
        ([b"a\0", "b"], "bytes", [b"a\0", b"b"]),
        (np.array(["a", "bc"]), "bytes", [b"a", b"bc"]),
        (None, None, []),
        ([], None, []),
    ],
)
def test_encode_example(value, kind, items):
    message = protobuf_reads(encode_example({"x": value}))
    assert list(message.features.feature) == ["x"]
    assert stored(message.features.feature["x"]) == (kind, items)


@pytest.mark.parametrize(
    "value",
    [2**63, np.uint64(2**63), 1e39, 1j, [1, None], [1, "a"], [[1], [2, 3]], {"y": 1}, "\ud800"],
)
def test_encode_example_refuses_what_it_would_change(value):
    with pytest.raises(hr.InvalidArgumentError, match="feature 'x'"):
        encode_example({"x": value})


@pytest.mark.parametrize("mapping", [[("x", 1)], {1: 1}])
def test_encode_example_needs_a_mapping_of_strings(mapping):
    with pytest.raises(hr.InvalidArgumentError, match="must be a"):
        encode_example(mapping)


def test_features_are_compared_by_their_arguments():
    def feature(default):
        return FixedLenFeature([], np.float32, default)

    assert len({feature(np.nan), feature(np.nan), feature(0.0), feature(-0.0), feature(None)}) == 4
    assert (
        repr(FixedLenFeature([2], bytes, ["a", "b"])) == "FixedLenFeature([2], bytes, [b'a', b'b'])"
    )
    assert pickle.loads(pickle.dumps(EVERY_FORM)) == EVERY_FORM
    with pytest.raises(AttributeError, match="cannot be changed"):
        feature(0).default_value = 1


def test_infer_features(tmp_path):
    records = [
        encode_example({"id": 1, "xy": [0.5, 1.0], "tags": ["a"], "rare": 1, "never": None}),
        encode_example({"id": 2, "xy": [1.5, 2.0], "tags": ["a", "b"], "rare": None}),
    ]
    path = write_records(tmp_path / "a", records, "GZIP")
    for source in records, np.array(records, object), hr.Dataset.from_list(records), path, [path]:
        assert hr.io.infer_features(source) == {
            "id": FixedLenFeature([], np.int64),
            "rare": VarLenFeature(np.int64),
            "tags": VarLenFeature(bytes),
            "xy": FixedLenFeature([2], np.float32),
        }


def test_infer_features_reads_only_a_prefix():
    endless = hr.Dataset.from_list([encode_example({"x": 1})]).repeat()
    assert list(hr.io.infer_features(endless)) == ["x"]


@pytest.mark.parametrize(
    ("records", "message"),
    [
        (
            [encode_example({"x": 1}), encode_example({"x": 1.0})],
            "'x': it holds int64 in record 0, but float32 in record 1",
        ),
        ([b"\xff", b"\xff"], "from record 0: it is not a valid tf.train.Example"),
        ([b""], "1 records hold none"),
        (hr.Dataset.range(2), "from record 0: it must be bytes"),
    ],
)
def test_features_that_cannot_be_inferred(records, message):
    with pytest.raises(hr.InvalidArgumentError, match=message):
        hr.io.infer_features(records)


def test_read_file(tmp_path):
    (tmp_path / "a").write_bytes(b"\x1f\x8b as it is")
    assert hr.io.read_file(bytes(tmp_path / "a")) == b"\x1f\x8b as it is"
    with pytest.raises(hr.NotFoundError, match="absent"):
        hr.io.read_file(tmp_path / "absent")
