"""The main job: TFRecords of Examples to batches, and its variations."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from benchmarks import data
from benchmarks.job import Job

_DISTINCT = 5000  # Each shard draws its records from this many.


@dataclass(frozen=True)
class Clicks:
    records: int = 400_000
    floats: int = 13
    ints: int = 27
    texts: int = 0
    compression: str = ""
    batch_size: int = 1024

    def dtypes(self):
        kinds = [("dense", self.floats, np.float32), ("id", self.ints, np.int64)]
        kinds.append(("text", self.texts, bytes))
        return {f"{stem}_{n}": dtype for stem, count, dtype in kinds for n in range(count)}

    def _shard(self, index):
        """Keys come in another order in each record, and ids have 1 to 5 bytes, as in real logs."""
        import headrace as hr

        rng = np.random.default_rng(index)
        draw = {
            np.float32: rng.normal,
            np.int64: lambda: int(rng.integers(2 ** rng.integers(1, 32))),
            bytes: lambda: rng.bytes(rng.integers(4, 24)),
        }
        distinct = []
        for _ in range(min(_DISTINCT, 200_000 // len(self.dtypes()))):
            parts = [hr.io.encode_example({k: draw[t]()}) for k, t in self.dtypes().items()]
            entries = b"".join(parts[n][2:] for n in rng.permutation(len(parts)))
            distinct.append(b"\n" + _varint(len(entries)) + entries)
        return [distinct[n] for n in rng.integers(len(distinct), size=self.records // 4)]

    def files(self):
        name = f"clicks-{self.records}-{self.floats}-{self.ints}-{self.texts}{self.compression}"
        return data.tfrecords(name, self._shard, compression=self.compression)

    def features(self):
        import headrace as hr

        return {key: hr.io.FixedLenFeature([], dtype) for key, dtype in self.dtypes().items()}

    def tf_features(self):
        import tensorflow as tf

        dtypes = {np.float32: tf.float32, np.int64: tf.int64, bytes: tf.string}
        return {key: tf.io.FixedLenFeature([], dtypes[t]) for key, t in self.dtypes().items()}

    def as_stage(self, files):
        import headrace as hr

        batches = hr.TFRecordDataset(files).batch(self.batch_size)
        return batches.parse_example(self.features()).prefetch()

    def in_map(self, files):
        import headrace as hr

        features, batches = self.features(), hr.TFRecordDataset(files).batch(self.batch_size)
        return batches.map(lambda x: hr.io.parse_example(x, features), hr.AUTOTUNE).prefetch()

    def tf_data(self, files, stage=False):
        import tensorflow as tf

        features = self.tf_features()
        batches = tf.data.TFRecordDataset(files, self.compression).batch(self.batch_size)
        if stage:
            parsed = batches.apply(tf.data.experimental.parse_example_dataset(features, 2))
        else:
            parsed = batches.map(lambda x: tf.io.parse_example(x, features), tf.data.AUTOTUNE)
        parsed = parsed.prefetch(tf.data.AUTOTUNE)
        # Numbers can be used where they lie, but no other framework can read a string tensor.
        return parsed.as_numpy_iterator() if self.texts else parsed

    def job(self, name, target=None):
        contenders = {
            "headrace, as a stage": self.as_stage,
            "headrace, inside map": self.in_map,
            "tf.data, inside map": self.tf_data,
            "tf.data, as a stage": partial(self.tf_data, stage=True),
        }
        return Job(name, self.records, self.files, contenders, target)


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


_SHUFFLED = Clicks(records=100_000, batch_size=256)


def _first_example(files, augment=True):
    """Shuffles and parses single records, and runs Python on each."""
    import headrace as hr

    def jitter(example, rng):
        # Scaled by zero, so that the outputs can be compared although the random numbers differ.
        example["dense_0"] += np.float32(rng.random() * 0)
        return example

    examples = hr.TFRecordDataset(files).shuffle(10_000, seed=0).parse_example(_SHUFFLED.features())
    if augment:
        examples = examples.random_map(jitter, seed=0, num_parallel_calls=hr.AUTOTUNE)
    return examples.batch(256).prefetch()


def _tf_first_example(files, augment=True):
    import tensorflow as tf

    features = _SHUFFLED.tf_features()

    def parse(record):
        example = tf.io.parse_single_example(record, features)
        return example | {"dense_0": example["dense_0"] + tf.random.uniform([]) * 0}

    records = tf.data.TFRecordDataset(files).shuffle(10_000, seed=0)
    if augment:
        batches = records.map(parse, tf.data.AUTOTUNE).batch(256)
    else:
        batches = records.batch(256).map(
            lambda batch: tf.io.parse_example(batch, features), tf.data.AUTOTUNE
        )
    return batches.prefetch(tf.data.AUTOTUNE)


def _shuffled_job(name, clicks, augment):
    contenders = {
        "headrace": partial(_first_example, augment=augment),
        "tf.data": partial(_tf_first_example, augment=augment),
    }
    return Job(name, clicks.records, clicks.files, contenders, shuffled=True)


JOBS = [
    Clicks().job("clicks", target=4),
    _shuffled_job("clicks-shuffled", _SHUFFLED, augment=False),
    _shuffled_job("clicks-augmented", replace(_SHUFFLED, records=4000), augment=True),
    Clicks(floats=2, ints=3).job("clicks-5-features"),
    Clicks(20_000, floats=200, ints=300).job("clicks-500-features"),
    Clicks(100_000, floats=13, ints=1, texts=26).job("clicks-bytes"),
    Clicks(100_000, compression="GZIP").job("clicks-gzip"),
    *(
        replace(Clicks(records), batch_size=size).job(f"clicks-batch-{size}")
        for size, records in [(1, 2000), (32, 20_000), (8192, 400_000)]
    ),
]
