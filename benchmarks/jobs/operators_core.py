"""The basic operators, one at a time."""

import numpy as np

from benchmarks.operators import ANY, ARRAYS, BATCH, copied, operator_jobs, serial

ALL = ("next", "batched", "indexed")


def _same(dataset):
    return dataset


def _shift(element):
    return {"id": element["id"] + 1, "x": element["x"] * 2}


class _Shifted:
    """A map, as PyTorch's users write one."""

    def __init__(self, source):
        self._source = source

    def __len__(self):
        return len(self._source)

    def __getitem__(self, index):
        return _shift(self._source[index])


def _twice(dataset):
    """A function that makes a dataset of the same library as `dataset`."""
    return lambda element: dataset.from_tensors(element).repeat(2)


def _grain_twice(dataset):
    import grain

    class Twice(grain.experimental.FlatMapTransform):
        def flat_map(self, element):
            return [element, copied(element)]

    return grain.experimental.FlatMapIterDataset(serial(dataset), Twice())


def _grain_prefetch(dataset):
    import grain

    return grain.experimental.ThreadPrefetchIterDataset(serial(dataset), prefetch_buffer_size=64)


def _subset(indices):
    def apply(dataset):
        from torch.utils.data import Subset

        return Subset(dataset, range(len(dataset))[indices])

    return apply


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
    *operator_jobs(
        "source", _same, tf_data=True, grain=True, torch=True, kinds=ANY, interfaces=ALL
    ),
    *operator_jobs("from_generator", _our_generator, tf_data=_tf_generator),
    *operator_jobs(
        "map", lambda ds: ds.map(_shift), tf_data=True, grain=True, torch=_Shifted, interfaces=ALL
    ),
    *operator_jobs(
        "map-autotune",
        lambda ds: ds.map(_shift, -1),
        tf_data=True,
        grain=lambda ds: ds.map(_shift),
        kinds=ARRAYS,
    ),
    *operator_jobs(
        "filter", lambda ds: ds.filter(lambda e: e["id"] % 2 == 0), tf_data=True, grain=True
    ),
    *operator_jobs("flat_map", lambda ds: ds.flat_map(_twice(ds)), tf_data=True),
    *operator_jobs(
        "flat_map-list",
        lambda ds: ds.flat_map(lambda element: ds.from_list([element, element])),
        grain=_grain_twice,
        kinds=ANY,
    ),
    *operator_jobs("interleave", lambda ds: ds.interleave(_twice(ds), 4, 1), tf_data=True),
    *operator_jobs(
        "shuffle",
        lambda ds: ds.shuffle(64, seed=0),
        tf_data=True,
        grain=lambda ds: ds.shuffle(0),  # Its shuffles within a window are far slower.
        kinds=ANY,
        unordered=True,
    ),
    *operator_jobs("repeat", lambda ds: ds.repeat(2), tf_data=True, grain=True, interfaces=ALL),
    *operator_jobs(
        "take-skip",
        lambda ds: ds.skip(10).take(2000),
        tf_data=True,
        grain=lambda ds: ds[10:2010],
        torch=_subset(slice(10, 2010)),
        interfaces=ALL,
    ),
    *operator_jobs(
        "shard",
        lambda ds: ds.shard(2, 1),
        tf_data=True,
        grain=lambda ds: ds[1::2],
        torch=_subset(slice(1, None, 2)),
        interfaces=ALL,
    ),
    *operator_jobs(
        "batch", lambda ds: ds.batch(BATCH), grain=True, kinds=ARRAYS, interfaces=["indexed"]
    ),
    *operator_jobs("prefetch", lambda ds: ds.prefetch(-1), tf_data=True, grain=_grain_prefetch),
]
