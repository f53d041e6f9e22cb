import sqlite3
import threading
import time
from contextlib import closing

import pytest

import headrace as hr

from conformance import source
from support import eventually, results

COUNT = "with n(i) as (values (0) union all select i + 1 from n limit 200) select i from n"


def _long(dataset):
    for _ in range(60):
        dataset = dataset.skip(0)
    return dataset


def _slowly(x):
    time.sleep(2e-4)  # Long enough for the tuner to move it from the loop's thread to others.
    return x


PLANS = {
    "prefetch": lambda ds: ds.prefetch(2),
    "threads": lambda ds: ds.map(_slowly, 4),
    "tuned": lambda ds: ds.map(_slowly, hr.AUTOTUNE).prefetch(),
    "inner": lambda ds: hr.Dataset.range(1).flat_map(lambda _: ds).prefetch(2),
    "parallel inner": lambda ds: hr.Dataset.range(1).interleave(lambda _: ds, 2, 1, 2),
    "outer": lambda ds: ds.interleave(hr.Dataset.from_tensors, 2, 1, 2),
    "long": _long,
}

TestUnderThreads = source(lambda _: hr.Dataset.from_generator(lambda: range(9)).map(abs, 2))


@pytest.mark.parametrize("plan", PLANS)
def test_a_generator_starts_runs_resumes_and_ends_on_one_thread(plan):
    ended = []

    def rows():
        with closing(sqlite3.connect(":memory:")) as database:  # It refuses any other thread.
            try:
                yield from (number for (number,) in database.execute(COUNT))
            finally:
                ended.append(database.execute("select 1").fetchone())

    dataset = PLANS[plan](hr.Dataset.from_generator(rows))
    rival = iter(hr.Dataset.counter().map(int, 2).prefetch(1))  # It takes any idle thread.
    with rival, iter(dataset) as first, iter(dataset) as second:
        found = [next(first) for _ in zip(range(20), rival, strict=False)]
        second.load_state_dict(first.state_dict())
        found += [number for number, _ in zip(second, rival, strict=False)]
    assert found == list(range(200))
    eventually(lambda: ended == [(1,), (1,)])


@pytest.mark.parametrize("plan", PLANS)
def test_its_thread_is_given_back(plan):
    threads = []

    def numbers():
        threads.append(threading.current_thread())
        yield from range(1000)

    results(PLANS[plan](hr.Dataset.from_generator(numbers)), 3)
    eventually(lambda: not threads[0].is_alive(), 30)


def test_the_generators_of_a_parallel_interleave_run_side_by_side():
    meeting = threading.Barrier(3, timeout=30)

    def meet():
        yield meeting.wait()

    inner = hr.Dataset.from_generator(meet)
    assert sorted(hr.Dataset.range(3).interleave(lambda _: inner, 3, 1, 3).prefetch()) == [0, 1, 2]
