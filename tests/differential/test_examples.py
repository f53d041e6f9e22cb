"""Random Examples and SequenceExamples parse as they do in TensorFlow, or fail in both."""

import itertools
import random

import numpy as np
import pytest

import headrace as hr

import wire
from oracle import FAILURE, comparable, seeds, tf
from support import write_records

TF_DTYPES = {"bytes": tf.string, "float": tf.float32, "int64": tf.int64}
PARTITIONS = {
    "RowLengths": lambda lengths: lengths,
    "RowSplits": lambda lengths: [0, *itertools.accumulate(lengths)],
    "RowLimits": lambda lengths: [*itertools.accumulate(lengths)],
    "RowStarts": lambda lengths: [0, *itertools.accumulate(lengths)][:-1],
    "ValueRowIds": lambda lengths: [row for row, n in enumerate(lengths) for _ in range(n)],
}


class Column:
    """A random feature: its description in either library, and the lists that store it."""

    def __init__(self, rng, key, style):
        self.rng, self.key, self.style = rng, key, style
        self.kind = rng.choice(["float", "int64"] if style == "sparse" else list(TF_DTYPES))
        self.shape = rng.choice([[], [], [1], [3], [2, 2]])
        self.size = int(np.prod(self.shape))
        self.optional = rng.random() < 0.7
        self.default = wire.array(wire.random_values(rng, self.kind, self.size), self.kind)
        self.partitions = rng.choices([*PARTITIONS, "UniformRowLength"], k=rng.randrange(4))

    def feature(self, io, in_list=False):
        dtype = (TF_DTYPES if io is tf.io else wire.DTYPES)[self.kind]
        if self.style == "fixed":
            return io.FixedLenFeature(self.shape, dtype, self.default if self.optional else None)
        if self.style == "steps":
            if in_list:
                return io.FixedLenSequenceFeature(self.shape, dtype, self.optional)
            padding = self.default[:1] if self.optional else None
            return io.FixedLenSequenceFeature(self.shape, dtype, True, padding)
        if self.style == "sparse":
            axes = [f"{self.key}/{axis}" for axis in range(max(len(self.shape), 1))]
            return io.SparseFeature(axes, self.key, dtype, [50] * len(axes))
        if self.style == "variable":  # Headrace gives it as ragged, not as sparse.
            return (io.RaggedFeature if io is tf.io else io.VarLenFeature)(dtype)
        partitions = [
            getattr(io.RaggedFeature, name)(f"{self.key}/{level}" if name in PARTITIONS else 2)
            for level, name in enumerate(self.partitions)
        ]
        return io.RaggedFeature(dtype, partitions=partitions, validate=True)

    def lists(self, in_list=False):
        """The serialized Features of one example or step. Now and then they are wrong."""
        rng, kind, indices, count = self.rng, self.kind, {}, self.rng.randrange(4)
        if self.style in ("fixed", "steps"):
            count = self.size * (1 if in_list or self.style == "fixed" else count)
            count += rng.random() < 0.01
        elif self.style == "sparse":
            indices = {axis: rng.sample(range(50), count) for axis in range(2)}
        elif self.style == "ragged":
            for level, name in enumerate(self.partitions):
                # Row ids cannot tell of empty rows at the end.
                lengths = [rng.randint(int(row == count - 1), 2) for row in range(count)]
                if name in PARTITIONS:
                    indices[level] = PARTITIONS[name](lengths)
                count = sum(lengths) if name in PARTITIONS else 2 * count
        if count and rng.random() < 0.005:
            kind = rng.choice(list(TF_DTYPES))
        lists = {f"{self.key}/{name}": ("int64", items) for name, items in indices.items()}
        lists[self.key] = kind, wire.random_values(rng, kind, count)
        packed = rng.random() < 0.8
        return {key: wire.feature(*stored, packed=packed) for key, stored in lists.items()}

    def is_absent(self):
        # TensorFlow refuses absent row splits in a single example, but not in a batch.
        if self.style == "ragged" and "RowSplits" in self.partitions:
            return False
        return self.rng.random() < (0.2 if self.optional else 0.02)


def _columns(rng, prefix, styles):
    return [Column(rng, f"{prefix}{n}", rng.choice(styles)) for n in range(rng.randint(1, 4))]


def _features(columns, io, in_list=False):
    return {column.key: column.feature(io, in_list) for column in columns}


def _entries(rng, columns, in_context=False):
    entries = [wire.entry("unwanted", wire.feature("bytes", [b"x"]))]
    for column in columns:
        if not column.is_absent():
            entries += [wire.entry(*item) for item in column.lists().items()]
        elif rng.random() < 0.5 and not in_context:  # There, TensorFlow refuses a lack of kind.
            entries.append(wire.entry(column.key, b""))
    rng.shuffle(entries)
    return entries


def _outcome(function, *arguments):
    try:
        return comparable(function(*arguments))
    except (hr.InvalidArgumentError, tf.errors.InvalidArgumentError) as error:
        print(error)
        return FAILURE


def _check(records, batch_function, single_function, features):
    calls = [(batch_function, records), *((single_function, record) for record in records[:2])]
    for name, serialized in calls:
        ours, theirs = (
            _outcome(getattr(io, name), serialized, *features(io)) for io in (hr.io, tf.io)
        )
        assert ours == theirs, (serialized, features(hr.io))


@pytest.mark.parametrize("seed", seeds(150))
def test_random_examples(seed):
    rng = random.Random(seed)
    columns = _columns(rng, "image/", ["fixed", "fixed", "variable", "steps", "ragged", "sparse"])
    records = [wire.example(*_entries(rng, columns)) for _ in range(rng.randint(1, 6))]
    _check(records, "parse_example", "parse_single_example", lambda io: [_features(columns, io)])


@pytest.mark.parametrize("seed", seeds(100))
def test_random_sequence_examples(seed):
    rng = random.Random(seed)
    context = _columns(rng, "context/", ["fixed", "variable", "ragged"])
    columns = _columns(rng, "list/", ["steps", "steps", "variable", "ragged"])
    records = []
    for _ in range(rng.randint(1, 5)):
        lists = {}
        for column in columns:
            if not column.is_absent():
                steps = [column.lists(in_list=True) for _ in range(rng.randrange(4))]
                lists |= {key: [step[key] for step in steps] for key in column.lists()}
        records.append(wire.sequence_example(_entries(rng, context, in_context=True), **lists))
    _check(
        records,
        "parse_sequence_example",
        "parse_single_sequence_example",
        lambda io: [_features(context, io), _features(columns, io, in_list=True)],
    )


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64", "float16", "float64", "complex64"])
@pytest.mark.parametrize("little_endian", [True, False])
def test_decode_raw(dtype, little_endian):
    rng = random.Random(0)
    raw = [[rng.randbytes(16) for _ in range(3)] for _ in range(2)]
    for arguments in (raw, dtype, little_endian), (raw[0][0], dtype, little_endian):
        assert comparable(hr.io.decode_raw(*arguments)) == comparable(tf.io.decode_raw(*arguments))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float64"])
def test_decode_raw_with_a_fixed_length(dtype):
    arguments = [bytes(range(size)) for size in (0, 8, 16, 24)], dtype, True, 16
    assert comparable(hr.io.decode_raw(*arguments)) == comparable(tf.io.decode_raw(*arguments))


@pytest.mark.parametrize("compression", [None, "GZIP", "ZLIB"])
def test_each_reads_what_the_other_writes(tmp_path, compression):
    example = {"id": [-1, 2**40], "score": [0.5], "name": [b"a\0", b""]}
    path = write_records(tmp_path / "ours", [hr.io.encode_example(example), b""], compression)
    record, empty = tf.data.TFRecordDataset(path, compression).as_numpy_iterator()
    message = tf.train.Example.FromString(record)
    assert {key: wire.stored(item)[1] for key, item in message.features.feature.items()} == example
    with tf.io.TFRecordWriter(str(tmp_path / "theirs"), compression) as writer:
        writer.write(record)
        writer.write(empty)
    assert list(hr.TFRecordDataset(tmp_path / "theirs")) == [record, b""]
