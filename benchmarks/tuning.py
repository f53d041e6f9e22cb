"""Compares `AUTOTUNE` with a grid search on unlike pipelines: `python -m benchmarks.tuning`."""

import sys
import time
import tracemalloc
from functools import partial

import numpy as np

import headrace as hr
from benchmarks.workloads import consume, native, python, waiting

COMPUTING, WAITING = (None, 2, 4), (8, 32, 128, 256)
ENDLESS = hr.Dataset.range(10**12)


def _lanes(function, workers):
    inner = hr.Dataset.range(200).map(function)
    return ENDLESS.interleave(lambda _: inner, 8, num_parallel_calls=workers)


def _changing(before, after, workers):
    """The cost changes after one second, so the tuner has one more to follow."""
    change = time.perf_counter() + (1 if workers == hr.AUTOTUNE else 0)
    return ENDLESS.map(lambda x: (before if time.perf_counter() < change else after)(x), workers)


_MATRIX = np.random.default_rng(0).random(50_000)

PIPELINES = {
    "cheap Python": (lambda n: ENDLESS.map(partial(python, steps=20), n).batch(256), COMPUTING),
    "costly Python": (lambda n: ENDLESS.map(python, n), COMPUTING),
    "hashing": (lambda n: ENDLESS.map(native, n), COMPUTING),
    "sorting, batched": (
        lambda n: ENDLESS.map(lambda _: np.sort(_MATRIX)[:9], n).batch(16).prefetch(),
        COMPUTING,
    ),
    "waiting": (lambda n: ENDLESS.map(partial(waiting, seconds=0.02), n), WAITING),
    "waiting, then Python": (lambda n: ENDLESS.map(lambda x: python(waiting(x)), n), (8, 16, 64)),
    "waiting, then hashing": (lambda n: ENDLESS.map(lambda x: native(waiting(x)), n), (8, 32, 64)),
    "two stages": (lambda n: ENDLESS.map(waiting, n).map(native, n and min(n, 2)), (8, 32, 64)),
    "interleaved waiting": (partial(_lanes, waiting), (2, 8, 16)),
    "interleaved Python": (partial(_lanes, partial(python, steps=200)), COMPUTING),
    "waiting turns to Python": (partial(_changing, waiting, python), COMPUTING),
    "Python turns to hashing": (partial(_changing, python, native), COMPUTING),
}


def _rate(dataset, settle):
    with iter(dataset) as iterator:
        consume(iterator, settle)
        return consume(iterator, 0.5)


def compare(name):
    build, grid = PIPELINES[name]
    rates = {workers: _rate(build(workers), settle=0.2) for workers in grid}
    best = max(rates, key=rates.__getitem__)
    tuned = _rate(build(hr.AUTOTUNE), settle=2 if "turns" in name else 1.5)
    print(f"{name:<26}{tuned / rates[best]:5.0%} of the best setting, which is {best}", flush=True)


def large_elements(budget=1_000_000_000):
    elements = hr.Dataset.range(40).map(lambda _: waiting(np.ones(12_500_000), 0.1), hr.AUTOTUNE)
    tracemalloc.start()
    for _ in elements.prefetch().with_options(hr.Options(ram_budget=budget)):
        time.sleep(0.03)
    peak = tracemalloc.get_traced_memory()[1]
    print(f"100 MB elements peak at {peak / 1e6:.0f} MB, under a budget of {budget / 1e6:.0f} MB")


if __name__ == "__main__":
    for pipeline in sys.argv[1:] or PIPELINES:
        compare(pipeline)
    if not sys.argv[1:]:
        large_elements()
