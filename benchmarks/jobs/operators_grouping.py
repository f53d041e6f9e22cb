"""The operators that batch, each beside tf.data's, or Grain's where tf.data has none."""

import numpy as np

from benchmarks.operators import ARRAYS, BATCH, operator_jobs, serial


def _width(dataset):
    return dataset.element_spec["x"].shape[0]


def _trimmed(element):
    return element["x"][element["id"] % 4 :]


def _sequence(element):
    return {"x": element["x"][element["id"] % 4 :]}


def _padded(dataset):
    return dataset.padded_batch(BATCH, {"id": [], "x": [_width(dataset) + 3]})


def _sparse(dataset):
    return dataset.map(lambda element: element["x"]).sparse_batch(BATCH, [_width(dataset) + 3])


def _coordinates(batch):
    if hasattr(batch, "coords"):
        return np.stack(batch.coords, axis=1, dtype=np.int64), batch.data
    return batch.indices, batch.values


def _tf_sliding(dataset):
    """tf.data has no such method, but TensorFlow still has its kernel."""
    import tensorflow as tf

    specs = {k: tf.TensorSpec([8, *s.shape], s.dtype) for k, s in dataset.element_spec.items()}
    windows = tf.raw_ops.SlidingWindowDataset(
        input_dataset=tf.data.experimental.to_variant(dataset),
        window_size=8,
        window_shift=2,
        window_stride=1,
        output_types=[spec.dtype for spec in specs.values()],
        output_shapes=[spec.shape for spec in specs.values()],
    )
    return tf.data.experimental.from_variant(windows, specs)


def _bucketed(dataset):
    return dataset.bucket_by_sequence_length(lambda e: e["id"] % 4, [1, 2, 3], [BATCH] * 4)


def _tf_bucketed(dataset):
    import tensorflow as tf

    return dataset.bucket_by_sequence_length(
        lambda e: tf.cast(e["id"] % 4, tf.int32), [1, 2, 3], [BATCH] * 4
    )


def _collate(elements):
    return np.stack([element["x"] for element in elements])


def _grain_pack(dataset, method):
    import grain

    lengths = {"x": 4 * len(dataset[0]["x"])}
    sequences = serial(dataset.map(_sequence))
    if method == "concat_split":
        return grain.experimental.ConcatThenSplitIterDataset(sequences, length_struct=lengths)
    # With one open row, both libraries fill the same rows.
    return grain.experimental.FirstFitPackIterDataset(
        sequences, length_struct=lengths, num_packing_bins=1
    )


def _grain_rebatch(dataset):
    import grain

    return grain.experimental.RebatchIterDataset(serial(dataset).batch(BATCH), 12)


def _batching_jobs(name, ours, **options):
    return operator_jobs(name, ours, **{"kinds": ARRAYS, "interfaces": ["next"]} | options)


def _pack_jobs(method):
    return _batching_jobs(
        f"pack-{method}",
        lambda ds: ds.map(_sequence).pack(4 * _width(ds), method, open_rows=1),
        grain=lambda ds: _grain_pack(ds, method),
        interfaces=["next", "batched"],
    )


JOBS = [
    *_batching_jobs(
        "collate",
        lambda ds: ds.batch(BATCH, collate_fn=_collate),
        grain=lambda ds: ds.batch(BATCH, batch_fn=_collate),
        kinds=[*ARRAYS, "nested", "mapped"],
        interfaces=["next", "indexed"],
    ),
    *_batching_jobs("padded_batch", _padded, tf_data=True),
    *_batching_jobs(
        "ragged_batch",
        lambda ds: ds.map(_trimmed).ragged_batch(BATCH),
        tf_data=True,
        canonical=lambda batch: (batch.values, batch.row_splits),
    ),
    *_batching_jobs("sparse_batch", _sparse, tf_data=True, canonical=_coordinates),
    *operator_jobs("unbatch", lambda ds: ds.batch(BATCH).unbatch(), tf_data=True),
    *_batching_jobs(
        "rebatch",
        lambda ds: ds.batch(BATCH).rebatch(12),
        grain=_grain_rebatch,
        kinds=[*ARRAYS, "mapped"],
    ),
    *_batching_jobs("sliding_batch", lambda ds: ds.sliding_batch(8, 2), tf_data=_tf_sliding),
    *_batching_jobs("bucket", _bucketed, tf_data=_tf_bucketed),
    *_pack_jobs("first_fit"),
    *_pack_jobs("concat_split"),
]
