"""A map-style dataset through `to_torch()`, against a DataLoader with as many workers.

`python -m benchmarks.jobs.indexable` times the first batch of the epochs after the first.
"""

import statistics
import time
from collections import deque
from functools import partial

import numpy as np

from benchmarks.job import Job

BATCH = 64


class Samples:
    """Each look-up is next to free, so that the time is the loader's own."""

    def __init__(self, length, shape, convert=np.asarray):
        self.length = length
        self.items = [convert(np.full(shape, number, np.float32)) for number in range(50)]

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.items[index % 50]


def floats():
    return Samples(200_000, 3)


def images():
    return Samples(4_096, (3, 224, 224))


def tensors():
    import torch

    return Samples(200_000, 3, torch.from_numpy)


def headrace(samples, workers, batch_size=BATCH, collate_fn=None):
    import headrace as hr

    options = {"num_parallel_calls": workers, "executor": "process"} if workers else {}
    dataset = hr.Dataset.from_indexable(samples, **options)
    return (dataset.batch(batch_size, collate_fn=collate_fn) if batch_size else dataset).to_torch()


def data_loader(samples, workers, batch_size=BATCH, **options):
    from torch.utils.data import DataLoader

    context = "fork" if workers else None
    return DataLoader(
        samples, batch_size, num_workers=workers, multiprocessing_context=context, **options
    )


JOBS = [
    Job(
        f"indexable-{prepare.__name__}-{workers}",
        length,
        prepare,
        {
            "headrace": partial(headrace, workers=workers),
            "DataLoader": partial(data_loader, workers=workers),
        },
        target=target,
    )
    for prepare, length, targets in [
        (floats, 200_000, {0: 2, 2: 2}),
        (images, 4_096, {0: 3, 2: 3}),
        (tensors, 200_000, {0: 1, 2: 2}),
    ]
    for workers, target in targets.items()
]


def first_batch_seconds(loader):
    start = time.perf_counter()
    next(batches := iter(loader))
    seconds = time.perf_counter() - start
    deque(batches, maxlen=0)
    return seconds


def main():
    for name, samples in ("floats", Samples(2_048, 3)), ("images", Samples(512, (3, 224, 224))):
        loaders = {
            "DataLoader, persistent": data_loader(samples, 2, persistent_workers=True),
            "headrace": headrace(samples, 2),
        }
        epochs = [list(map(first_batch_seconds, loaders.values())) for _ in range(8)]
        for loader, times in zip(loaders, zip(*epochs[1:], strict=True), strict=True):
            print(f"{name:<8}{loader:<24}{1e3 * statistics.median(times):8.2f} ms")


if __name__ == "__main__":
    main()
