import tracemalloc

import numpy as np
import pytest

import headrace as hr

from support import results

WIDTH = 20_000
ODD_ONES = {
    "none": lambda element: element,
    "shape": lambda element: element | {"x": np.zeros(3)},
    "dtype": lambda element: element | {"x": element["x"].astype(np.float32)},
    "key order": lambda element: dict(reversed(element.items())),
    "structure": lambda element: None,
    "failure": lambda element: 1 / 0,
}


def summary(batch):
    if isinstance(batch, Exception):
        return repr(batch)
    return [
        (key, str(value.dtype), value.shape, hash(repr(value[..., :1].tolist())))
        for key, value in batch.items()
    ]


@pytest.mark.parametrize("workers", [None, 2])
@pytest.mark.parametrize("odd", ODD_ONES)
def test_batches_are_those_of_the_plan_as_written(odd, workers):
    def make(index):
        element = {"id": [int(index)], "x": np.full(WIDTH, float(index))}
        return ODD_ONES[odd](element) if index in (13, 16) else element

    dataset = hr.Dataset.range(29).map(make, workers).batch(8)
    plain = dataset.with_options(hr.Options(rewrites=False))
    assert list(map(summary, results(dataset))) == list(map(summary, results(plain)))


def test_a_batch_of_large_results_is_held_once():
    batches = iter(hr.Dataset.range(999).map(lambda index: np.full(WIDTH, float(index))).batch(99))
    next(batches)
    tracemalloc.start()
    try:
        size = next(batches).nbytes
        assert tracemalloc.get_traced_memory()[1] < 1.2 * size
    finally:
        tracemalloc.stop()
