import threading
import time

import numpy as np
import pytest

import headrace as hr
from headrace.core.run import Run
from headrace.runtime.budget import Claim

from support import Spy, results


class Crowd:
    """A function that waits, and notes the most calls that were in progress at once."""

    def __init__(self, seconds=0.005):
        self.seconds, self.inside, self.most = seconds, set(), 0

    def __call__(self, x):
        self.inside.add(threading.get_ident())
        self.most = max(self.most, len(self.inside))
        time.sleep(self.seconds)
        self.inside.discard(threading.get_ident())
        return x


def test_a_cheap_function_stays_on_the_consumers_thread():
    threads = hr.Dataset.range(2000).map(lambda _: threading.get_ident(), hr.AUTOTUNE)
    assert set(np.concatenate(list(threads.batch(500)))) == {threading.get_ident()}


def test_work_that_waits_gets_many_threads_and_keeps_its_order():
    crowd = Crowd()
    assert list(hr.Dataset.range(600).map(crowd, hr.AUTOTUNE)) == list(range(600))
    assert crowd.most >= 8


def test_without_tuning_autotune_means_the_cpu_budget():
    crowd = Crowd()
    options = hr.Options(autotune=False, cpu_budget=3)
    list(hr.Dataset.range(60).map(crowd, hr.AUTOTUNE).with_options(options))
    assert crowd.most == 3


def test_a_parallel_map_stays_parallel_under_a_global_shuffle():
    crowd = Crowd()
    assert sorted(hr.Dataset.range(40).map(crowd, 4).global_shuffle(seed=0)) == list(range(40))
    assert crowd.most == 4


def test_nested_tuned_interleaves_share_one_team_for_each_level():
    teams = set()

    def middle(_):
        return hr.Dataset.range(4).interleave(lambda _: leaf, 4, 1, hr.AUTOTUNE)

    leaf = hr.Dataset.range(10).map(Spy(0.001))
    iterator = iter(hr.Dataset.range(8).interleave(middle, 4, 1, hr.AUTOTUNE))
    results(iterator, 40)
    stages = [iterator._stage]
    for stage in stages:
        stages += list(stage.context.inputs)
        if stage.node.kind == "interleave":
            teams.add(stage.cursor._opener._team)
    assert len(teams) == 2
    assert len(list(iterator)) == 8 * 4 * 10 - 40


@pytest.mark.parametrize(("budget", "most_ahead"), [(1, 3), (40_000_000, 41)])
def test_buffers_keep_to_the_memory_budget_and_still_progress(budget, most_ahead):
    spy = Spy(0.002)
    large = hr.Dataset.range(150).map(lambda x: np.full(125_000, spy(x)), hr.AUTOTUNE).prefetch()
    for done, element in enumerate(large.with_options(hr.Options(ram_budget=budget))):
        assert element[0] == done
        assert len(spy.calls) - done <= most_ahead


def test_stages_share_the_budgets_and_a_claim_lapses_with_its_stage():
    options = hr.Options(cpu_budget=1000, ram_budget=10**15)
    first, second = Claim(Run(options)), Claim(Run(options))
    alone = second.cores_for(1.0, 1.0)
    first.bytes = 9 * 10**14
    first.cores_for(600.0, 1.0)
    assert second.cores_for(1.0, 1.0) == pytest.approx(alone - 600, abs=3)
    assert 0.9e14 < second.allowance() <= 1e14
    del first
    assert second.allowance() == 5 * 10**14


@pytest.mark.parametrize("end", [list, hr.Iterator.close])
def test_an_iterator_that_is_over_leaves_the_budgets_to_the_next(end):
    options = hr.Options(ram_budget=10**15)
    iterator = iter(hr.Dataset.range(3).with_options(options))
    held, other = Claim(iterator._stage.context.scope.run), Claim(Run(options))
    held.bytes = 9 * 10**14
    assert other.allowance() <= 1e14
    end(iterator)
    assert other.allowance() == 5 * 10**14


def test_later_options_prevail_and_ordering_yields_to_a_stages_own_argument():
    dataset = hr.Dataset.range(3).with_options(hr.Options(cpu_budget=1, autotune=False))
    merged = dataset.with_options(hr.Options(cpu_budget=2)).options()
    assert merged == hr.Options(cpu_budget=2, autotune=False)
    for deterministic, first in (None, 1), (True, 0):
        slow_start = hr.Dataset.range(2).map(lambda x: Spy(0.2 * (x == 0))(x), 2, deterministic)
        assert next(iter(slow_start.with_options(hr.Options(deterministic=False)))) == first
