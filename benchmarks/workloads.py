"""Functions with a known kind of cost, for pipelines that test tuning and advice."""

import hashlib
import time
from itertools import islice

_BLOCK = bytes(1 << 20)


def python(x, steps=20_000):
    """Holds the GIL."""
    total = 0
    for step in range(steps):
        total += step * step
    return x


def native(x, megabytes=1):
    """Computes outside the GIL."""
    for _ in range(megabytes):
        hashlib.sha256(_BLOCK)
    return x


def waiting(x, seconds=0.005):
    time.sleep(seconds)
    return x


def consume(iterator, seconds, step_seconds=0.0):
    """Runs a training loop for a while, and returns its elements a second."""
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        count += sum(1 for _ in islice(iterator, 1 + min(count // 64, 256) * (not step_seconds)))
        if step_seconds:
            time.sleep(step_seconds)
    return count / elapsed
