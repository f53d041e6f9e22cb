"""What a batch from Ray's workers costs the trainer: `python -m benchmarks.ray_trainer`."""

import time
from collections import deque
from itertools import islice

import numpy as np

import headrace as hr

BATCH = 64
BATCHES = 60
WORK_SECONDS = 0.001
SHAPES = {"2 KB": (2048,), "150 KB": (224, 224, 3)}


def trainer_seconds(shape):
    """CPU time for each batch, in all threads, Ray's included."""

    def make(index):
        until = time.thread_time() + WORK_SECONDS
        while time.thread_time() < until:
            pass
        return np.full(shape, index % 256, np.uint8)

    with iter(hr.Dataset.counter().map(make, executor="ray").batch(BATCH)) as batches:
        deque(islice(batches, BATCHES // 2), maxlen=0)
        start = time.process_time()
        deque(islice(batches, BATCHES), maxlen=0)
        return (time.process_time() - start) / BATCHES


if __name__ == "__main__":
    hr.start_local_ray()
    for name, shape in SHAPES.items():
        seconds = trainer_seconds(shape)
        cores = BATCH * WORK_SECONDS / seconds
        print(f"{name}: {seconds * 1000:.2f} ms a batch, enough for about {cores:.0f} remote cores")
