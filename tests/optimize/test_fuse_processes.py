import os
import random
import threading
import time

import numpy as np
import pytest

import headrace as hr
from headrace.optimize.fuse_processes import fuse_processes

from conformance import operator
from support import fail_at, outcomes, results

PROCESSES = {"num_parallel_calls": 2, "executor": "process"}


def fused(dataset):
    return hr.Dataset(fuse_processes(dataset._plan))


def chain(source, fuse):
    first = source.random_map(lambda x, rng: fail_at(3, 20)(x) + rng.random(), 0, **PROCESSES)
    second = fuse(first.map(lambda x: fail_at(4, 21)(int(x)) + x, **PROCESSES))
    return fuse(second.random_map(lambda x, rng: (x, rng.random()), 0, **PROCESSES))


def unfused(dataset):
    return dataset.with_options(hr.Options(rewrites=False))


TestFused = operator(
    lambda ds: fused(
        ds.map(lambda e: e["x"] + e["id"], **PROCESSES).random_map(
            lambda x, rng: x + rng.random(), seed=0, **PROCESSES
        )
    )
)


def test_values_between_the_stages_stay_in_the_worker():
    locks = hr.Dataset.range(9).map(lambda _: threading.Lock(), **PROCESSES)
    assert list(fused(locks.map(lambda lock: lock.locked(), **PROCESSES))) == [False] * 9


@pytest.mark.parametrize("other", [{}, {"num_parallel_calls": 1, "executor": "process"}])
def test_stages_with_other_workers_are_left_alone(other):
    numbers = hr.Dataset.range(9)
    for first, second in (other, PROCESSES), (PROCESSES, other):
        plan = numbers.map(abs, **first).map(abs, **second)._plan
        assert fuse_processes(plan) is plan


def test_outputs_and_notes_are_unchanged():
    found = [results(chain(hr.Dataset.range(40), fuse)) for fuse in (fused, unfused)]
    assert outcomes(found[0]) == outcomes(found[1])
    notes = [[e.__notes__ for e in run if isinstance(e, Exception)] for run in found]
    assert len(notes[0]) == 4
    assert notes[0] == notes[1]


@pytest.mark.parametrize("ways", [(fused, unfused), (unfused, fused)])
def test_a_checkpoint_restores_either_way(ways):
    stream = hr.Dataset.range(40).filter(lambda _: True)
    expected = outcomes(chain(stream, unfused))
    state = iter(chain(stream, unfused)).state_dict()
    for done in range(0, 40, 3):
        with iter(chain(stream, ways[done % 2])) as iterator:
            iterator.load_state_dict(state)
            assert outcomes(iterator, 3) == expected[done : done + 3]
            state = iterator.state_dict()


def test_each_stage_is_charged_its_own_time():
    def spin(x):
        end = time.process_time() + 0.01
        while time.process_time() < end:
            pass
        return x

    iterator = iter(fused(hr.Dataset.range(9).map(spin, **PROCESSES).map(abs, **PROCESSES)))
    assert list(iterator) == list(range(9))
    assert iterator.profile().stages[1].cpu_time > 0.08


STEPS = [
    lambda ds, where: ds.map(lambda x: np.add(x, 1, out=x), **where),
    lambda ds, where: ds.map(lambda x: x - x.sum(axis=-1, keepdims=True), **where),
    lambda ds, where: ds.map(lambda x: x * 2, vectorized=True, **where),
    lambda ds, where: ds.map(lambda x: x[[1, 0, 2 + (x[0] % 5 == 0)]], **where),
    lambda ds, where: ds.random_map(lambda x, rng: x + rng.integers(9, size=3), 0, **where),
    lambda ds, where: ds.filter(lambda x: x[0] % 7),
    lambda ds, where: ds.shard(2, 1).repeat(2),
]


@pytest.mark.parametrize("seed", range(12))
def test_generated_plans_agree_with_threads(seed):
    steps = random.Random(seed).choices(STEPS, k=5)
    threads = processes = hr.Dataset.from_tensor_slices(np.arange(120).reshape(40, 3))
    for step in steps:
        threads, processes = step(threads, {}), fused(step(processes, PROCESSES))
    assert outcomes(processes) == outcomes(unfused(threads))


def test_a_death_is_pinned_on_its_stage():
    first = hr.Dataset.range(3).map(lambda x: os._exit(1) if x == 1 else x, name="a", **PROCESSES)
    before, error, after = results(fused(first.map(abs, name="b", **PROCESSES)))
    assert (before, after) == (0, 2)
    assert error.__notes__[0].startswith("In stage map 'a'")
