"""Times one operator beside its peer's, on small elements and on large ones."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import numpy as np

from benchmarks.job import Job

Apply = Callable[[Any], Iterable[Any]]

SIZES = {"small": (4096, 4), "large": (256, 65_536)}
"""The number of elements, and the float32s in each."""


@cache
def arrays(size: str) -> dict[str, np.ndarray]:
    count, width = SIZES[size]
    values = np.random.default_rng(0).random((count, width), np.float32)
    return {"id": np.arange(count), "x": values}


def _headrace(apply: Apply, data: Any) -> Iterable[Any]:
    import headrace as hr

    return apply(hr.Dataset.from_tensor_slices(data))


def _tf_data(apply: Apply, data: Any) -> Iterable[Any]:
    """Its arrays are shared and read-only, so each is copied once, as ours are."""
    import tensorflow as tf

    def own(leaf: Any) -> Any:
        return leaf.numpy() if isinstance(leaf, tf.Tensor) else leaf

    outputs = apply(tf.data.Dataset.from_tensor_slices(data))
    return map(partial(tf.nest.map_structure, own), outputs)


def _grain(apply: Apply, data: Any) -> Iterable[Any]:
    import grain

    def own(index: int) -> dict[str, Any]:
        return {key: column[index].copy() for key, column in data.items()}

    outputs = apply(grain.MapDataset.range(len(data["id"])).map(own))
    if isinstance(outputs, grain.MapDataset):
        return outputs.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    return outputs


def operator_jobs(
    name: str, ours: Apply, tf_data: Apply | None = None, grain: Apply | None = None, **options: Any
) -> list[Job]:
    """Each function takes that library's dataset of `{"id": int64, "x": float32[n]}`.

    With no peer given, `ours` is applied to tf.data's dataset too. `options` go to `Job`.
    """
    peer = (
        {"grain": partial(_grain, grain)}
        if grain
        else {"tf.data": partial(_tf_data, tf_data or ours)}
    )
    contenders = {"headrace": partial(_headrace, ours), **peer}
    return [
        Job(f"op-{name}-{size}", count, partial(arrays, size), contenders, target=1, **options)
        for size, (count, _) in SIZES.items()
    ]
