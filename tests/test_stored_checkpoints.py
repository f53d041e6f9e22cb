"""Checkpoints that earlier versions wrote must restore whole. Never write a fixture again."""

from pathlib import Path

import numpy as np

import headrace as hr

from support import outcomes

FIXTURES = Path(__file__).parent / "data"


def pipeline():
    def inner(x):
        return hr.Dataset.range(x, x + 9).filter(lambda y: y % 4)

    def describe(x, rng):
        return {"x": x, "noise": rng.random(2, np.float32), "text": f"é{x}"}

    numbers = hr.Dataset.range(0, 90, 10).shuffle(4, seed=1).interleave(inner, 3, 2)
    return numbers.random_map(describe, seed=2).shuffle(6, seed=3).repeat(2).batch(4)


def test_version_1_gives_the_rest():
    iterator = iter(pipeline())
    iterator.restore(FIXTURES / "iterator-1.checkpoint")
    assert outcomes(iterator) == outcomes(pipeline().iterator(epoch=5))[7:]


def test_random_orders_never_change():
    first = next(pipeline().iterator(epoch=5))
    assert first["x"].tolist() == [22, 1, 2, 13]
    assert first["noise"][0].tolist() == [0.11846357583999634, 0.738004744052887]
