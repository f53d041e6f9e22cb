import pickle
from itertools import cycle, islice

import numpy as np
import pytest

import headrace as hr
from headrace.dataset.base import wrap
from headrace.ops.relay import Relay

from conformance import operator
from support import fail_at, ints

TestRelay = operator(lambda ds: wrap(Relay(ds._plan)))

KEEP_ACCESS = {
    "map": lambda ds: ds.map(np.positive),
    "random_map": lambda ds: ds.random_map(lambda x, rng: x, seed=0),
    "batch": lambda ds: ds.batch(1).map(lambda batch: batch[0]),
    "skip": lambda ds: ds.skip(0),
    "take": lambda ds: ds.take(99),
    "shard": lambda ds: ds.shard(1, 0),
    "repeat": lambda ds: ds.repeat(1),
    "zip": lambda ds: hr.Dataset.zip(ds, hr.Dataset.range(99)).map(lambda x, _: x),
    "concatenate": lambda ds: ds.concatenate(hr.Dataset.range(0)).skip(0),
    "prefetch": lambda ds: ds.prefetch(1),
    "parallel map": lambda ds: ds.map(abs, 2),
}
STREAMS = {
    "filter": lambda ds: ds.filter(lambda x: x >= 0),
    "shuffle": lambda ds: ds.shuffle(1, seed=0),
    "unbatch": lambda ds: ds.batch(2).unbatch(),
    "flat_map": lambda ds: ds.flat_map(hr.Dataset.from_tensors),
    "interleave": lambda ds: ds.interleave(hr.Dataset.from_tensors, 1, num_parallel_calls=1),
    "scan": lambda ds: ds.scan(0, lambda state, x: (state, x)),
    "unique": lambda ds: ds.unique(),
    "cache": lambda ds: ds.cache(),
    "ignore_errors": lambda ds: ds.ignore_errors(),
}
STAGES = KEEP_ACCESS | STREAMS


def long_plan(stages, length, source=None):
    dataset = source or hr.Dataset.range(6)
    for add in islice(cycle(stages), length):
        dataset = add(dataset)
    return dataset


def check_it_resumes(dataset):
    with iter(dataset) as first, iter(dataset) as second:
        assert [next(first), next(first)] == [0, 1]
        second.load_state_dict(first.state_dict())
        assert list(second) == list(first) == [2, 3, 4, 5]


@pytest.mark.parametrize("name", STAGES)
def test_a_stage_can_follow_itself_beyond_the_depth_of_the_stack(name):
    check_it_resumes(long_plan([STAGES[name]], 220, hr.Dataset.range(6).filter(lambda _: True)))


def test_a_plan_of_over_500_stages_runs_resumes_and_describes_itself():
    dataset = long_plan(STAGES.values(), 500)
    check_it_resumes(dataset)
    assert dataset.element_spec.dtype == np.int64
    with iter(long_plan(STAGES.values(), 500)) as iterator:
        next(iterator)
        kinds = [stage.kind for stage in iterator.profile().stages]
    assert kinds.count("unique") == 25
    assert "relay" not in kinds


def test_a_long_plan_keeps_its_size_and_random_access():
    dataset = long_plan([*KEEP_ACCESS.values(), lambda ds: ds[:]], 200)
    assert (len(dataset), dataset[4], ints(dataset[::-2])) == (6, 4, [5, 3, 1])
    check_it_resumes(dataset)


def test_a_failure_crosses_a_long_plan_in_position():
    dataset = long_plan([STAGES["map"]], 500, hr.Dataset.range(4).map(fail_at(2)))
    assert ints(dataset) == [0, 1, KeyError, 3]


def test_a_long_plan_can_be_pickled():
    dataset = pickle.loads(pickle.dumps(long_plan([STAGES["map"]], 2000)))
    assert ints(dataset) == [0, 1, 2, 3, 4, 5]
