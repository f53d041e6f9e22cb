"""Worker processes over many epochs, and with huge elements."""

import numpy as np

import headrace as hr
from benchmarks.scale import Case


def _epochs(count: int) -> None:
    rows = list(np.ones((64, 1000)))
    dataset = hr.Dataset.from_indexable(rows, 2, executor="process").global_shuffle().batch(8)
    for _ in range(count):
        assert sum(map(np.sum, dataset)) == 64_000


def _elements(size: int) -> None:
    dataset = hr.Dataset.range(4).map(lambda x: np.full(size, x, np.uint8), 1, executor="process")
    assert [element[-1] for element in dataset] == [0, 1, 2, 3]


CASES = [
    Case("processes-epochs", 1000, _epochs),
    Case("processes-element-bytes", 100_000_000, _elements),
]
