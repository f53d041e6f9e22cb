"""Jobs with next to no work in them, which show what the engine itself costs."""

import functools

import numpy as np

from benchmarks.job import Job


def _affine(x):
    return x * 3 + 1


def _even(x):
    return x % 2 == 0


def _add(total, x):
    return total + x


def _grain_range(count):
    import grain

    return grain.MapDataset.range(count)


def _grain_stream(dataset):
    """Grain's threads only slow down work that holds the GIL."""
    import grain

    return dataset.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))


def scalars(count, rewrites=True):
    import headrace as hr

    batches = hr.Dataset.range(count).map(_affine).filter(_even).batch(1024)
    return batches.with_options(hr.Options(rewrites=rewrites))


def tf_scalars(count):
    import tensorflow as tf

    return tf.data.Dataset.range(count).map(_affine).filter(_even).batch(1024)


def grain_scalars(count):
    return _grain_stream(_grain_range(count).map(_affine).filter(_even)).batch(1024)


def sketch_scalars(count):
    kept = np.fromiter(filter(_even, map(_affine, np.arange(count))), np.int64)
    return np.split(kept, range(1024, len(kept), 1024))


def one_by_one(count, rewrites=True):
    import headrace as hr

    return hr.Dataset.range(count).with_options(hr.Options(rewrites=rewrites)).map(_affine)


def tf_one_by_one(count):
    import tensorflow as tf

    return tf.data.Dataset.range(count).map(_affine)


def grain_one_by_one(count):
    return _grain_stream(_grain_range(count).map(_affine))


def reduce(count):
    import headrace as hr

    return [hr.Dataset.range(count).reduce(np.int64(0), _add)]


def tf_reduce(count):
    import tensorflow as tf

    return [tf.data.Dataset.range(count).reduce(np.int64(0), _add)]


JOBS = [
    Job(
        "scalars",
        100_000,
        lambda: 100_000,
        {"headrace": scalars, "tf.data": tf_scalars, "grain": grain_scalars},
        target=50,
    ),
    Job(
        "scalars-per-element",
        100_000,
        lambda: 100_000,
        {
            "headrace, no rewrites": functools.partial(scalars, rewrites=False),
            "tf.data": tf_scalars,
            "grain": grain_scalars,
            "sketch": sketch_scalars,
        },
        target=10,
    ),
    Job(
        "one-by-one",
        100_000,
        lambda: 100_000,
        {"headrace": one_by_one, "tf.data": tf_one_by_one, "grain": grain_one_by_one},
        target=2,
    ),
    Job(
        "one-by-one-per-element",
        100_000,
        lambda: 100_000,
        {
            "headrace, no rewrites": functools.partial(one_by_one, rewrites=False),
            "tf.data": tf_one_by_one,
            "grain": grain_one_by_one,
        },
        target=2,
    ),
    Job(
        "reduce",
        100_000,
        lambda: 100_000,
        {
            "headrace": reduce,
            "tf.data": tf_reduce,
            "sketch": lambda count: [functools.reduce(_add, np.arange(count), np.int64(0))],
        },
        target=100,
    ),
]
