"""The tuner's policy, on simulated machines."""

from typing import NamedTuple

import numpy as np
import pytest

from headrace.runtime.policy import Buffer, Limits, Search, Trial, next_buffer, next_search


class Work(NamedTuple):
    """Seconds for one element: holding the GIL, computing outside it, and waiting."""

    held: float = 0.0
    released: float = 0.0
    waiting: float = 0.0

    def rate(self, workers, cores):
        threads, cpu = max(workers, 1), self.held + self.released
        return min(threads / sum(self), 1 / max(self.held, 1e-12), cores / max(cpu, 1e-12))


def simulate(work, limits, search=None, trials=60, demand=np.inf, noise=0.03):
    """Returns the search at the end, and the workers of each trial."""
    rng, search, history = np.random.default_rng(0), search or Search(0), []
    for _ in range(trials):
        workers = search.workers
        rate = work.rate(workers, limits.cores) * rng.uniform(1 - noise, 1 + noise)
        cpu, starved = 1000 * (work.held + work.released), max(0.0, 1 - rate / demand)
        trial = Trial(workers, 1000, 1000 / rate, 1000 * max(workers, 1) / rate, cpu, starved)
        search = next_search(search, trial, limits)
        history.append(workers)
    return search, history


def chosen(search):
    return search.best.workers if search.best else search.workers


@pytest.mark.parametrize("cores", [1, 2, 6, 64])
@pytest.mark.parametrize(
    "work",
    [
        Work(held=1e-3),
        Work(released=1e-3),
        Work(held=1e-5, waiting=1e-2),
        Work(held=1e-4, released=1e-3),
        Work(held=1e-3, waiting=1e-2),
        Work(released=1e-3, waiting=3e-3),
        Work(released=3e-3, waiting=1e-3),
    ],
)
def test_it_nears_the_best_rate(work, cores):
    search, _ = simulate(work, Limits(cores))
    best = max(work.rate(workers, cores) for workers in range(257))
    assert work.rate(chosen(search), cores) >= 0.9 * best


def test_it_tells_the_three_kinds_of_work_apart():
    def workers(work):
        return chosen(simulate(work, Limits(64))[0])

    assert workers(Work(held=1e-3)) == 0
    assert workers(Work(released=1e-3)) == 64
    assert workers(Work(held=1e-5, waiting=1e-2)) == 256


def test_a_cheap_function_is_never_tried_on_threads():
    assert set(simulate(Work(released=5e-6), Limits(64))[1]) == {0}


def test_fruitless_trials_grow_rare():
    assert sum(map(bool, simulate(Work(held=1e-3), Limits(64), trials=1000)[1])) < 10


def test_it_adds_no_threads_that_the_consumer_does_not_need():
    assert max(simulate(Work(released=1e-3), Limits(64), demand=3500)[1]) == 4


def test_it_follows_the_work_and_the_budgets():
    search, _ = simulate(Work(held=1e-5, waiting=1e-2), Limits(64))
    for work, limits, expected in [
        (Work(held=1e-3), Limits(64), 0),
        (Work(released=5e-3), Limits(64), 64),
        (Work(released=5e-3), Limits(8), 8),
        (Work(released=5e-3), Limits(8, most_workers=3), 3),
    ]:
        search, _ = simulate(work, limits, search, trials=12)
        assert chosen(search) == expected


def test_a_buffer_doubles_only_when_found_empty_after_full():
    assert next_buffer(Buffer(4), 0, 1, 99).size == 4
    full = next_buffer(Buffer(4), 4, 1, 99)
    assert full.size == 4
    assert [next_buffer(full, 0, 1, most).size for most in (99, 5)] == [8, 5]


def test_a_buffer_shrinks_when_unused_or_under_pressure():
    assert next_buffer(Buffer(64), 64, 1, most=10).size == 10
    buffer = Buffer(64)
    for _ in range(10_000):
        buffer = next_buffer(buffer, buffer.size, 1, 99)
    assert buffer.size == 2
