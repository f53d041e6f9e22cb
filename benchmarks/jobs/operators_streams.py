"""The operators that carry a state, check, cache, or gather into windows and by key."""

import numpy as np

from benchmarks.operators import copied, operator_jobs, serial


def _experimental():
    import tensorflow as tf

    return tf.data.experimental


def _running_id(total, element):
    total = total + element["id"]
    return total, {"id": total, "x": element["x"]}


def _key(element):
    return element["id"] % 8


def _ensure_spec(dataset):
    import headrace as hr

    return dataset.ensure_spec({"id": hr.Spec([], np.int64), "x": hr.Spec([None], np.float32)})


def _tf_ensure_spec(dataset):
    import tensorflow as tf

    return dataset.map(
        lambda e: {"id": tf.ensure_shape(e["id"], []), "x": tf.ensure_shape(e["x"], [None])}
    )


def _resample(dataset):
    """Classes 4 to 7 are always dropped and the others always kept, so both give the same."""
    return dataset.rejection_resample(_key, [0.25] * 4 + [0] * 4, [0.125] * 8, seed=0)


_SUM = (lambda key: np.float32(0), lambda total, e: total + e["x"][0], lambda total: total)


def _group_by_reducer(dataset):
    import headrace as hr

    return dataset.group_by_reducer(_key, hr.Reducer(*_SUM))


def _grain_cache(dataset):
    import grain

    cached = grain.experimental.CacheIterDataset(serial(dataset))
    return grain.experimental.RepeatIterDataset(cached, 3).map(copied)


def _tf_only(name, ours, tf_data=True, interfaces=("next", "batched")):
    return operator_jobs(name, ours, tf_data=tf_data, interfaces=interfaces)


JOBS = [
    *operator_jobs(
        "enumerate",
        lambda ds: ds.enumerate(),
        tf_data=True,
        grain=lambda ds: ds.map_with_index(lambda index, element: (index, element)),
        interfaces=["next", "batched", "indexed"],
    ),
    *operator_jobs("cache", lambda ds: ds.cache().repeat(3), tf_data=True, grain=_grain_cache),
    *_tf_only("scan", lambda ds: ds.scan(np.int64(0), _running_id)),
    *_tf_only("take_while", lambda ds: ds.take_while(lambda e: e["id"] >= 0)),
    # tf.data's `unique` takes only scalars.
    *_tf_only("unique", lambda ds: ds.map(lambda e: e["id"] // 2).unique()),
    *_tf_only("ignore_errors", lambda ds: ds.ignore_errors()),
    *_tf_only("rejection_resample", _resample),
    *_tf_only("ensure_spec", _ensure_spec, _tf_ensure_spec),
    *_tf_only(
        "assert_cardinality",
        lambda ds: ds.assert_cardinality(len(ds)),
        lambda ds: ds.apply(_experimental().assert_cardinality(len(ds))),
    ),
    *_tf_only(
        "pad_to_cardinality",
        lambda ds: ds.pad_to_cardinality(len(ds) + 64),
        lambda ds: ds.apply(_experimental().pad_to_cardinality(len(ds) + 64)),
    ),
    *_tf_only(
        "window",
        lambda ds: ds.window(16, 8).flat_map(lambda w: w["x"].batch(16)),
        interfaces=["next"],
    ),
    *_tf_only(
        "group_by_window",
        lambda ds: ds.group_by_window(_key, lambda key, w: w.batch(16), 16),
        interfaces=["next"],
    ),
    *_tf_only(
        "group_by_reducer",
        _group_by_reducer,
        lambda ds: ds.apply(_experimental().group_by_reducer(_key, _experimental().Reducer(*_SUM))),
        interfaces=["next"],
    ),
]
