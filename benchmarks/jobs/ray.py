"""The same function on Ray, through Headrace and through Ray Data, in order and in batches."""

from functools import cache, partial

import numpy as np

from benchmarks.job import Job

BATCH = 256


def cheap(row):
    """Takes a row or a batch."""
    return {"id": row["id"] * 2 + 1}


def costly(row):
    """About a millisecond of pure Python."""
    total = int(row["id"])
    for step in range(20_000):
        total = (total * 31 + step) % 1_000_003
    return {"id": total}


def image(row):
    return {"image": np.full((224, 224, 3), row["id"] % 256, np.uint8)}


@cache
def cluster():
    import headrace as hr

    hr.start_local_ray()


def headrace(function, count, vectorized, _):
    import headrace as hr

    rows = hr.Dataset.from_tensor_slices({"id": np.arange(count)})
    return rows.map(function, vectorized=vectorized, executor="ray").batch(BATCH)


def ray_data(function, count, vectorized, _):
    import ray.data

    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = False
    rows = ray.data.range(count)
    mapped = rows.map_batches(function, batch_size=8192) if vectorized else rows.map(function)
    return mapped.iter_batches(batch_size=BATCH)


def job(name, function, count, target, vectorized=False):
    ours, theirs = (partial(run, function, count, vectorized) for run in (headrace, ray_data))
    return Job(name, count, cluster, {"headrace": ours, "Ray Data": theirs}, target=target)


JOBS = [
    job("ray-cheap", cheap, 200_000, 2.0),
    job("ray-vectorized", cheap, 1_000_000, 2.0, vectorized=True),
    job("ray-costly", costly, 2_048, 1.0),
    job("ray-images", image, 2_048, 1.0),
]
