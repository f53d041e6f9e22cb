"""TensorFlow as the oracle of the differential tests, which are skipped without it."""

import os

import numpy as np
import pytest

import headrace as hr

tf = pytest.importorskip("tensorflow")

FAILURE = "a failure"


def seeds(default):
    """`HEADRACE_SEEDS` is a number of seeds, or a range of them such as `500:1000`."""
    return range(*map(int, os.getenv("HEADRACE_SEEDS", str(default)).split(":")))


def comparable(value):
    """A result of either library as plain Python. Arrays keep their dtypes and shapes."""
    if isinstance(value, hr.Error | ValueError | tf.errors.OpError):
        return FAILURE
    if isinstance(value, Exception):
        raise value
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(comparable, value))
    if isinstance(value, hr.Dataset | tf.data.Dataset):
        return list(map(comparable, value))
    if isinstance(value, hr.Ragged | tf.RaggedTensor):
        return "ragged", repr(value.to_list())
    if isinstance(value, tf.SparseTensor):
        return "sparse", *map(comparable, (value.dense_shape, value.indices, value.values))
    if hasattr(value, "coords"):
        indices = np.stack(value.coords, axis=1, dtype=np.int64)
        return "sparse", *map(comparable, (np.array(value.shape), indices, value.data))
    value = value.numpy() if isinstance(value, tf.Tensor) else value
    array = np.array(value, object) if isinstance(value, bytes) else np.asarray(value)
    return str(array.dtype), array.shape, repr(array.tolist())
