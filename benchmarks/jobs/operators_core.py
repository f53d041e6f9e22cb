"""The basic operators, one at a time."""

import numpy as np

from benchmarks.operators import operator_jobs


def _shift(element):
    return {"id": element["id"] + 1, "x": element["x"] * 2}


def _twice(dataset):
    """A function that makes a dataset of the same library as `dataset`."""
    return lambda element: dataset.from_tensors(element).repeat(2)


def _generated(dataset, spec, int64, float32):
    columns = next(iter(dataset.batch(10**6)))
    ids, values = np.asarray(columns["id"]), np.asarray(columns["x"])
    signature = spec((), int64), spec((None,), float32)
    return dataset.from_generator(lambda: zip(ids, values, strict=True), output_signature=signature)


def _our_generator(dataset):
    import headrace as hr

    return _generated(dataset, hr.Spec, np.int64, np.float32)


def _tf_generator(dataset):
    import tensorflow as tf

    return _generated(dataset, tf.TensorSpec, tf.int64, tf.float32)


JOBS = [
    *operator_jobs("from_tensor_slices", lambda ds: ds),
    *operator_jobs("from_generator", _our_generator, _tf_generator),
    *operator_jobs("map", lambda ds: ds.map(_shift)),
    *operator_jobs("map-autotune", lambda ds: ds.map(_shift, -1)),
    *operator_jobs("filter", lambda ds: ds.filter(lambda element: element["id"] % 2 == 0)),
    *operator_jobs("flat_map", lambda ds: ds.flat_map(_twice(ds))),
    *operator_jobs("interleave", lambda ds: ds.interleave(_twice(ds), 4, 1)),
    *operator_jobs("shuffle", lambda ds: ds.shuffle(100, seed=0), unordered=True),
    *operator_jobs("repeat", lambda ds: ds.repeat(2)),
    *operator_jobs("take-skip", lambda ds: ds.skip(50).take(4000)),
    *operator_jobs("shard", lambda ds: ds.shard(2, 1)),
    *operator_jobs("batch", lambda ds: ds.batch(32)),
    *operator_jobs("prefetch", lambda ds: ds.prefetch(-1)),
]
