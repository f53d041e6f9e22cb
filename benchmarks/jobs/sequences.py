"""Sequences of 1 to 255 token ids: bucketed by length from TFRecords, and packed from memory."""

from functools import cache, partial

import numpy as np

from benchmarks import data
from benchmarks.job import Job

RECORDS = 100_000
BOUNDARIES = list(range(32, 256, 32))
BATCH_SIZES = [64] * 8

PACKED = 50_000
ROW_LENGTH = 1024
OPEN_ROWS = 128


def sequences(count, seed):
    """No id is 0, so that padding can be told apart."""
    rng = np.random.default_rng(seed)
    ends = rng.integers(1, 256, size=count).cumsum()
    return np.split(rng.integers(1, 32_000, size=ends[-1]), ends[:-1])


def _shard(index):
    import headrace as hr

    return [hr.io.encode_example({"tokens": ids}) for ids in sequences(RECORDS // 4, index)]


def tokens(files):
    import headrace as hr

    records = hr.Dataset.from_list(files).interleave(hr.TFRecordDataset, cycle_length=4)
    features = {"tokens": hr.io.VarLenFeature(np.int64)}
    examples = records.shuffle(10_000, seed=0).parse_example(features)
    return examples.bucket_by_sequence_length(
        lambda example: len(example["tokens"]), BOUNDARIES, BATCH_SIZES
    )


def tf_tokens(files, parse_in_batches, parallelism):
    import tensorflow as tf

    names = tf.data.Dataset.from_tensor_slices(files)
    records = names.interleave(tf.data.TFRecordDataset, 4, num_parallel_calls=parallelism)
    records = records.shuffle(10_000, seed=0)
    if parse_in_batches:
        features = {"tokens": tf.io.RaggedFeature(tf.int64)}
        parsed = records.batch(256).map(lambda x: tf.io.parse_example(x, features), parallelism)
        examples = parsed.unbatch().map(lambda example: example)  # Makes plain tensors.
    else:
        features = {"tokens": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True)}
        examples = records.map(lambda x: tf.io.parse_single_example(x, features), parallelism)
    batches = examples.bucket_by_sequence_length(
        lambda example: tf.shape(example["tokens"])[0], BOUNDARIES, BATCH_SIZES
    )
    return batches.prefetch(tf.data.AUTOTUNE)


class Bucketed(Job):
    def digest(self, outputs):
        """Shuffles differ, so this compares the sequences, each with the bucket of its batch."""
        batches = (np.asarray(batch["tokens"]) for batch in outputs)
        return super().digest(
            (row[row != 0], np.searchsorted(BOUNDARIES, len(row), "right"))
            for batch in batches
            for row in batch
        )


@cache
def examples():
    return [{"tokens": ids.astype(np.int32)} for ids in sequences(PACKED, 0)]


def pack(elements):
    import headrace as hr

    return hr.Dataset.from_list(elements).pack(ROW_LENGTH, open_rows=OPEN_ROWS)


def grain_pack(elements):
    import grain

    serial = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    return grain.experimental.FirstFitPackIterDataset(
        grain.MapDataset.source(elements).to_iter_dataset(serial),
        length_struct={"tokens": ROW_LENGTH},
        num_packing_bins=OPEN_ROWS,
        shuffle_bins=False,
    )


class Packed(Job):
    def digest(self, outputs):
        """Compares the sequences and their positions, and refuses more rows than Grain needs."""
        rows = list(outputs)
        if len(rows) > (most := sum(1 for _ in grain_pack(examples()))):
            raise SystemExit(f"{len(rows)} rows hold more padding than Grain's {most}.")
        return super().digest(
            (row["tokens"][inside], row["tokens_positions"][inside])
            for row in rows
            for segment in range(1, row["tokens_segment_ids"].max() + 1)
            for inside in [row["tokens_segment_ids"] == segment]
        )


JOBS = [
    Bucketed(
        "tokens",
        RECORDS,
        partial(data.tfrecords, f"tokens-{RECORDS}", _shard),
        {
            "headrace": tokens,
            "tf.data, serial": partial(tf_tokens, parse_in_batches=False, parallelism=None),
            "tf.data, parallel": partial(tf_tokens, parse_in_batches=False, parallelism=-1),
            "tf.data, parsing batches": partial(tf_tokens, parse_in_batches=True, parallelism=None),
        },
        target=10,
        unordered=True,
    ),
    Packed(
        "pack", PACKED, examples, {"headrace": pack, "grain": grain_pack}, target=15, unordered=True
    ),
]
