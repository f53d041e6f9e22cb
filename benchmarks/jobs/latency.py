"""Reads that each wait 10 ms, as from an object store, with default tuning."""

import time

import numpy as np

from benchmarks.job import Job


def read(index):
    time.sleep(0.01)
    return np.int64(index)


def headrace(count):
    import headrace as hr

    return hr.Dataset.range(count).map(read, hr.AUTOTUNE)


def grain(count):
    import grain

    return grain.MapDataset.range(count).map(read).to_iter_dataset()


JOBS = [Job("latency", 3000, lambda: 3000, {"headrace": headrace, "grain": grain}, target=4)]
