"""Caches on disk, saved datasets and checkpoints."""

import tempfile
from functools import cache, partial
from itertools import islice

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


def _cache_job(name, batch_first, target):
    """Small images that were decoded once. The warm-up fills the caches."""
    contenders = {
        "headrace": lambda prepared: headrace(prepared, batch_first),
        "tf.data": lambda prepared: tf_data(prepared, batch_first),
    }
    return Job(name, COUNT, records, contenders, target=target)


SIZES = {"small": (8192, 4), "large": (256, 65_536)}
"""The number of elements, and the float32s in each."""


@cache
def _arrays(size):
    count, width = SIZES[size]
    return {"id": np.arange(count), "x": np.random.default_rng(0).random((count, width), "float32")}


def _library(name):
    if name == "headrace":
        import headrace as hr

        return hr.Dataset
    import tensorflow as tf

    return tf.data.Dataset


def _save(library, size, folder):
    if library == "datasets":
        import datasets

        datasets.disable_progress_bars()
        datasets.Dataset.from_dict(_arrays(size)).save_to_disk(folder)
    else:
        _library(library).from_tensor_slices(_arrays(size)).save(str(folder))


def _loaded(library, size):
    folder = data.folder(f"saved-{library}-{size}", partial(_save, library, size))
    if library != "datasets":
        return _library(library).load(str(folder))
    import datasets

    return datasets.load_from_disk(folder).with_format("numpy")


def _own(outputs):
    """Peers hand out memory that is shared or read-only."""
    return ({key: np.array(leaf) for key, leaf in output.items()} for output in outputs)


def _look_up(dataset):
    return map(dataset.__getitem__, np.random.default_rng(0).permutation(len(dataset)).tolist())


_INTERFACES = {
    "rows": {"headrace": iter, "tf.data": _own, "datasets": _own},
    "batched": {
        "headrace": lambda rows: rows.batch(BATCH),
        "tf.data": lambda rows: _own(rows.batch(BATCH)),
        "datasets": lambda rows: _own(rows.iter(BATCH)),
    },
    "indexed": {"headrace": _look_up, "datasets": lambda rows: _own(_look_up(rows))},
    "torch": {
        "headrace": lambda rows: rows.batch(BATCH).to_torch(),
        "datasets": lambda rows: rows.with_format("torch").iter(BATCH),
    },
}


def _load_job(size, interface):
    def run(library, finish, _):
        return finish(_loaded(library, size))

    contenders = {name: partial(run, name, way) for name, way in _INTERFACES[interface].items()}
    return Job(f"load-{size}-{interface}", SIZES[size][0], tuple, contenders, 1)


def _write_jobs(size):
    def save(library, _):
        with tempfile.TemporaryDirectory() as folder:
            _save(library, size, folder)
        return ()

    def first_pass(method, library, _):
        with tempfile.TemporaryDirectory() as folder:
            rows = _library(library).from_tensor_slices(_arrays(size))
            yield from _INTERFACES["batched"][library](getattr(rows, method)(f"{folder}/kept"))

    runs = {
        "save": (save, ["headrace", "tf.data", "datasets"]),
        "disk-cache-fill": (partial(first_pass, "cache"), ["headrace", "tf.data"]),
        "snapshot-fill": (partial(first_pass, "snapshot"), ["headrace", "tf.data"]),
    }
    return [
        Job(f"{name}-{size}", SIZES[size][0], tuple, {x: partial(run, x) for x in libraries}, 1)
        for name, (run, libraries) in runs.items()
    ]


def _checkpoint_job(size):
    """Saves and restores a shuffle buffer that holds half of the elements."""
    buffer, rounds = SIZES[size][0] // 2, 3

    def shuffled(library):
        rows = _library(library).from_tensor_slices(_arrays(size))
        return iter(rows.map(lambda row: {**row}).shuffle(buffer))

    def ours(_):
        with shuffled("headrace") as rows, tempfile.TemporaryDirectory() as folder:
            for row in islice(rows, rounds):
                rows.save(f"{folder}/state")
                rows.restore(f"{folder}/state")
                yield row["x"].shape

    def tf_data(_):
        import tensorflow as tf

        state = tf.train.Checkpoint(rows=(rows := shuffled("tf.data")))
        with tempfile.TemporaryDirectory() as folder:
            for row in islice(rows, rounds):
                state.read(state.write(f"{folder}/state"))
                yield tuple(row["x"].shape)

    contenders = {"headrace": ours, "tf.data": tf_data}
    return Job(f"checkpoint-{size}", buffer * rounds, tuple, contenders, 1)


JOBS = [
    _cache_job("disk-cache", False, 4),
    _cache_job("disk-cache-batched", True, 2.5),
    *(_load_job(size, interface) for size in SIZES for interface in _INTERFACES),
    *(job for size in SIZES for job in _write_jobs(size)),
    *map(_checkpoint_job, SIZES),
]
