"""Damages Examples at random. Whatever protobuf still accepts must parse as protobuf reads it."""

import numpy as np

import headrace as hr
from headrace.io import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
    SparseFeature,
    VarLenFeature,
)

import fuzzing
import wire
from support import plain, results

pytestmark = fuzzing.marks

KINDS = {"f": "float", "i": "int64", "b": "bytes", "a/long/shared/prefix/i": "int64"}

# Fields that no message has: a number, eight bytes, a message, and a group.
UNKNOWN = [b"\x28\x01", b"\x29" + bytes(8), b"\x2a\x00", b"\x2b\x08\x01\x2c"]


def _damaged(rng, data):
    if rng.random() < 0.3:
        return fuzzing.mutate(rng, data)
    at = rng.randint(0, len(data))
    tag = bytes([rng.choice([0, 1, 8, 10, 13, 18, 26, 127, 128, 255])])
    in_place = data[:at] + tag + data[at + 1 :]
    return rng.choice([in_place, in_place, data + rng.choice(UNKNOWN), data + data])


class _Writer:
    """Damages the inside of a message before it is wrapped, so that outer lengths stay right."""

    def __init__(self, rng):
        self.rng = rng
        self.risk = rng.choice([0, 0.02, 0.1])

    def field(self, number, *parts):
        rng, inside = self.rng, b"".join(parts)
        inside = _damaged(rng, inside) if rng.random() < self.risk else inside
        length = wire.varint(len(inside))
        if rng.random() < self.risk:  # A varint may have needless digits.
            length = length[:-1] + bytes([length[-1] | 128, *[128] * rng.randrange(5), 0])
        return wire.varint(number << 3 | 2) + length + inside

    def feature(self, kind, items):
        rng = self.rng
        cut, packed = rng.choice([len(items)] * 2 + [rng.randint(0, len(items))]), rng.random()
        pieces = [wire.values(kind, piece, packed < 0.8) for piece in (items[:cut], items[cut:])]
        return self.field(wire.NUMBERS[kind], *pieces) if rng.random() < 0.95 else b""

    def random_feature(self, key, count):
        return self.feature(KINDS[key], wire.random_values(self.rng, KINDS[key], count))

    def entry(self, key, value):
        parts = [self.field(1, key.encode()), self.field(2, value)]
        return self.field(1, *(parts if self.rng.random() < 0.9 else parts[::-1]))

    def keys(self):
        return self.rng.choices(list(KINDS), k=self.rng.randrange(7))

    def example(self, sizes):
        counts = [(key, sizes.get(key) or self.rng.randrange(4)) for key in self.keys()]
        return self.field(1, *[self.entry(key, self.random_feature(key, n)) for key, n in counts])

    def steps(self, key):
        counts = [self.rng.randrange(3) for _ in range(self.rng.randrange(4))]
        return b"".join(self.field(1, self.random_feature(key, count)) for count in counts)

    def sequence_example(self):
        entries = [self.entry(key, self.steps(key)) for key in self.keys()]
        return self.example({}) + self.field(2, *entries)


def _records(rng, write):
    whole = [write(_Writer(rng)) for _ in range(15)]
    return whole + [_damaged(rng, record) for record in whole]


def _expected_list(message, kind):
    """The values, or None if they are of another kind."""
    found, items = wire.stored(message)
    return wire.array(items, kind) if found in (kind, None) else None


def _expected_example(message, features):
    expected = {}
    for key, feature in features.items():
        stored = message.features.feature[key]
        array = _expected_list(stored, KINDS[key])
        if array is not None and isinstance(feature, FixedLenFeature):
            array = array if wire.stored(stored)[0] else feature.default_value
            array = array if array.shape == feature.shape else None
        if array is None:
            return None
        expected[key] = array
    return expected


def _attempt(function, *arguments):
    """The result, or None if it is refused."""
    try:
        return function(*arguments)
    except hr.InvalidArgumentError:
        return None


def _parsed(records, features):
    """Each record's example or None, on which the stage and the function must agree."""
    found = results(hr.Dataset.from_list(records).parse_example(features))
    for record, result in zip(records, found, strict=True):
        example = None if isinstance(result, hr.InvalidArgumentError) else result
        assert plain(_attempt(hr.io.parse_single_example, record, features)) == plain(example)
        yield record, example


def _stored_features(rng):
    sizes = {key: rng.choice([None, 1, 1, 3]) for key in KINDS}
    features = {}
    for key in rng.sample(list(KINDS), rng.randint(1, 4)):
        kind, size = KINDS[key], sizes[key]
        default = size and wire.array(wire.random_values(rng, kind, size), kind)
        dtype = wire.DTYPES[kind]
        features[key] = FixedLenFeature([size], dtype, default) if size else VarLenFeature(dtype)
    for record, example in _parsed(_records(rng, lambda writer: writer.example(sizes)), features):
        if (message := wire.protobuf_reads(record)) is not None:
            assert plain(example) == plain(_expected_example(message, features)), record


def _assembled_features(rng):
    """Indices and partitions come from the record, so they are as little to be trusted."""

    def write(writer):
        count = rng.randrange(4)
        indices = sorted(rng.choice([-1, 2**40, *[0, 1, 2, count] * 5]) for _ in range(count))
        lists = {"i": writer.feature("int64", indices), "f": writer.random_feature("f", count)}
        return writer.field(1, *map(writer.entry, lists, lists.values()))

    name = rng.choice(["RowSplits", "RowLengths", "RowStarts", "RowLimits", "ValueRowIds"])
    feature = rng.choice(
        [
            RaggedFeature(np.float32, "f", [getattr(RaggedFeature, name)("i")]),
            SparseFeature("i", "f", np.float32, 3),
            FixedLenSequenceFeature([2], np.float32, allow_missing=True),
        ]
    )
    for record, example in _parsed(_records(rng, write), {"f": feature}):
        if example and (message := wire.protobuf_reads(record)) is not None:
            found = example["f"]
            values = found.data if hasattr(found, "coords") else getattr(found, "values", found)
            expected = _expected_list(message.features.feature["f"], "float")
            assert np.array_equal(np.sort(values, None), np.sort(expected), equal_nan=True), record


def examples(rng):
    (_stored_features if rng.random() < 0.8 else _assembled_features)(rng)


def _steps_by_key(context, lists):
    return plain({key: [context[key], *lists[key]] for key in context})


def sequence_examples(rng):
    keys = rng.sample(list(KINDS), rng.randint(1, 4))
    features = {key: VarLenFeature(wire.DTYPES[KINDS[key]]) for key in keys}
    accepted = {}
    for record in _records(rng, _Writer.sequence_example):
        result = _attempt(hr.io.parse_single_sequence_example, record, features, features)
        if result:
            accepted[record] = _steps_by_key(*result)
        if (message := wire.protobuf_reads(record, "SequenceExample")) is None:
            continue
        expected = {}
        for key in keys:
            steps = [message.context.feature[key], *message.feature_lists.feature_list[key].feature]
            expected[key] = [_expected_list(step, KINDS[key]) for step in steps]
        refused = any(step is None for steps in expected.values() for step in steps)
        assert accepted.get(record) == (None if refused else plain(expected)), record
    batch = hr.io.parse_sequence_example(list(accepted), features, features)[:2]
    for row, alone in enumerate(accepted.values()):
        assert _steps_by_key(*({key: part[key][row] for key in keys} for part in batch)) == alone


def test_examples():
    fuzzing.fuzz_kernels(examples, rounds=100)


def test_sequence_examples():
    fuzzing.fuzz_kernels(sequence_examples, rounds=50)
