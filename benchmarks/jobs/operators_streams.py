"""The operators that carry a state, check, cache, or gather into windows and by key."""

import numpy as np

from benchmarks.operators import operator_jobs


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


JOBS = [
    *operator_jobs("enumerate", lambda ds: ds.enumerate()),
    *operator_jobs("scan", lambda ds: ds.scan(np.int64(0), _running_id)),
    *operator_jobs("take-while", lambda ds: ds.take_while(lambda e: e["id"] >= 0)),
    # tf.data's `unique` takes only scalars.
    *operator_jobs("unique", lambda ds: ds.map(lambda e: e["id"] // 2).unique()),
    *operator_jobs("ignore-errors", lambda ds: ds.ignore_errors()),
    *operator_jobs("rejection-resample", _resample),
    *operator_jobs("ensure-spec", _ensure_spec, _tf_ensure_spec),
    *operator_jobs(
        "assert-cardinality",
        lambda ds: ds.assert_cardinality(len(ds)),
        lambda ds: ds.apply(_experimental().assert_cardinality(len(ds))),
    ),
    *operator_jobs(
        "pad-to-cardinality",
        lambda ds: ds.pad_to_cardinality(len(ds) + 64),
        lambda ds: ds.apply(_experimental().pad_to_cardinality(len(ds) + 64)),
    ),
    *operator_jobs("cache", lambda ds: ds.cache().repeat(3)),
    *operator_jobs("window", lambda ds: ds.window(16, 8).flat_map(lambda w: w["x"].batch(16))),
    *operator_jobs(
        "group-by-window", lambda ds: ds.group_by_window(_key, lambda key, w: w.batch(16), 16)
    ),
    *operator_jobs(
        "group-by-reducer",
        _group_by_reducer,
        lambda ds: ds.apply(_experimental().group_by_reducer(_key, _experimental().Reducer(*_SUM))),
    ),
]
