"""Small images that were decoded once and cached on disk, read back warm in batches."""

import numpy as np

from benchmarks import data
from benchmarks.job import Job

COUNT = 60_000
BATCH = 128


def records():
    def shard(index):
        rng = np.random.default_rng(index)
        return map(bytes, rng.integers(256, size=(COUNT // 4, 784), dtype=np.uint8))

    return data.tfrecords("small-images", shard), data.folder("caches", lambda path: None)


def decode(record):
    return np.frombuffer(record, np.uint8).reshape(28, 28).astype(np.float32) / 256


def headrace(prepared, batch_first):
    import headrace as hr

    names, folder = prepared
    images = hr.TFRecordDataset(names).map(decode)
    return images.batch(BATCH).cache(folder) if batch_first else images.cache(folder).batch(BATCH)


def tf_data(prepared, batch_first):
    import tensorflow as tf

    names, folder = prepared
    images = tf.data.TFRecordDataset(names).map(
        lambda record: (
            tf.cast(tf.reshape(tf.io.decode_raw(record, tf.uint8), [28, 28]), "float32") / 256
        )
    )
    path = str(folder / f"tf-{batch_first}")
    return images.batch(BATCH).cache(path) if batch_first else images.cache(path).batch(BATCH)


def _job(name, batch_first, target):
    """The warm-up fills the caches."""
    contenders = {
        "headrace": lambda prepared: headrace(prepared, batch_first),
        "tf.data": lambda prepared: tf_data(prepared, batch_first),
    }
    return Job(name, COUNT, records, contenders, target=target)


JOBS = [_job("disk-cache", False, 4), _job("disk-cache-batched", True, 2.5)]
