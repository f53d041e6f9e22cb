"""A run that resumes on other ranks gives what the unbroken run would have, and no more."""

import random
from collections import Counter

import numpy as np
import pytest

import headrace as hr

from support import fail_at, ints, results

ORDERS = {
    "nothing": lambda ds: ds,
    "repeat": lambda ds: ds.repeat(3),
    "skip": lambda ds: ds.skip(2),
    "skip, repeat, skip": lambda ds: ds.skip(1).repeat(2).skip(3),
    "repeat, take": lambda ds: ds.repeat().take(27).map(dict),
    "repeat twice": lambda ds: ds.repeat(2).prefetch().repeat(2),
    "shuffle, repeat": lambda ds: ds.global_shuffle(seed=1).repeat(2),
    "concatenate": lambda ds: ds.concatenate(ds.skip(1).repeat(2)),
    "shard": lambda ds: ds.repeat(2).shard(2, 1),
}
ON_ELEMENTS = {
    "noise, repeat": lambda ds: ds.random_map(add_noise, seed=1).repeat(2),
    "zip": lambda ds: hr.Dataset.zip(ds, ds.repeat(2)).map(lambda a, b: a | {"noise": b["id"]}),
}


def add_noise(element, rng):
    return element | {"noise": element["noise"] ^ rng.integers(2**60)}


def source(size):
    """The noise tells an element of one pass from the same element of another."""
    columns = hr.Dataset.from_tensor_slices({"id": np.arange(size), "noise": np.zeros(size, int)})
    return columns.global_shuffle(seed=0).random_map(add_noise, seed=0)


def examples(batches):
    found = Counter()
    for batch in batches:
        real = batch.get("valid", np.ones(len(batch["id"]), bool))
        found.update(zip(batch["id"][real].tolist(), batch["noise"][real].tolist(), strict=True))
    return found


def step(build, ranks, steps, state=None):
    """All ranks take some steps. Gives their batches, and the state of one of them."""
    shares, states = [], []
    for rank in range(ranks):
        with build(ranks, rank).iterator(epoch=0) as iterator:
            if state:
                iterator.load_state_dict(state)
            shares.append([batch for _, batch in zip(range(steps), iterator, strict=False)])
            states.append(iterator.state_dict())
    assert len(set(map(len, shares))) == 1
    assert len(states[-1]["payload"]) < 400
    return [batch for share in shares for batch in share], states[-1]


def moved_around(rng, build, first_ranks):
    """The batches of a run that changes its ranks a few times."""
    found, state = step(build, first_ranks, rng.randint(1, 6))
    for steps in [*(rng.randint(0, 3) for _ in range(rng.randint(0, 3))), 999]:
        batches, state = step(build, rng.randint(1, 4), steps, state)
        found += batches
    return found


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("remainder", ["pad", "drop"])
@pytest.mark.parametrize(
    ("order", "batch_first"),
    [(order, False) for order in ORDERS | ON_ELEMENTS] + [(order, True) for order in ORDERS],
)
def test_nothing_is_lost_or_repeated(order, batch_first, remainder, seed):
    rng = random.Random(f"{order} {batch_first} {remainder} {seed}")
    size, first_ranks = rng.randint(37, 50), rng.randint(1, 4)
    multiples, sizes = ([rng.randint(1, 3) for _ in range(5)] for _ in range(2))

    def build(ranks, rank):
        own = source(size).distribute(ranks, rank, remainder, multiples[ranks])
        if batch_first:
            return ORDERS[order](own.batch(sizes[0])).prefetch()
        return (ORDERS | ON_ELEMENTS)[order](own).batch(sizes[ranks]).prefetch()

    unbroken = examples(step(build, first_ranks, 999)[0])
    if (order, remainder) == ("nothing", "drop"):  # It may get to what the first ranks dropped.
        unbroken = examples(source(size).batch(size).iterator(epoch=0))
    found = examples(moved_around(rng, build, first_ranks))
    assert found <= unbroken
    assert (unbroken - found).total() < (1 if remainder == "pad" else 4 * 3)


@pytest.mark.parametrize("order", ORDERS | ON_ELEMENTS)
def test_single_elements_move_as_batches_do(order):
    def build(ranks, rank):
        return (ORDERS | ON_ELEMENTS)[order](source(23).distribute(ranks, rank, "pad"))

    def real(elements):
        return sorted((element["id"], element["noise"]) for element in elements if element["valid"])

    before, state = step(build, 2, 3)
    assert real(before + step(build, 3, 999, state)[0]) == real(step(build, 2, 999)[0])


@pytest.mark.parametrize("steps", [1, 6, 7, 12])
def test_an_endless_run_keeps_its_order_and_its_noise_across_passes(steps):
    def build(ranks, rank):
        passes = source(12).distribute(ranks, rank).repeat()
        return passes.random_map(add_noise, seed=0).batch(1)

    found, state = step(build, 2, steps)
    for ranks in 3, 4, 1, 6:
        batches, state = step(build, ranks, 5, state)
        found += batches
    assert examples(found) == examples(step(build, 1, len(found))[0])


def test_a_mixture_of_distributed_datasets_moves():
    def build(ranks, rank):
        parts = [source(size).distribute(ranks, rank).repeat() for size in (6, 12)]
        return hr.Dataset.sample_from_datasets(parts, seed=0).batch(2)

    before, state = step(build, 2, 4)
    assert examples(before + step(build, 3, 4, state)[0]) == examples(step(build, 2, 10)[0])


def test_uneven_ranks_move_although_their_passes_differ_in_length():
    def run(ranks, rank, state=None):
        iterator = iter(hr.Dataset.range(7).distribute(ranks, rank, "uneven").repeat(2))
        return iterator.load_state_dict(state) or iterator if state else iterator

    first = [run(3, rank) for rank in range(3)]
    found = [number for iterator in first for number in results(iterator, 3)]
    found += [number for rank in range(2) for number in run(2, rank, first[0].state_dict())]
    assert sorted(found) == sorted([*range(7)] * 2)


def test_another_batch_size_leaves_the_numbers_of_enumerate_alone():
    numbered = hr.Dataset.range(12).distribute(2, 1).enumerate()
    _, state = step(lambda *_: numbered.batch(2), 1, 1)
    assert ints(step(lambda *_: numbered.batch(4), 1, 9, state)[0]) == [
        [[2, 3, 4, 5], [5, 7, 9, 11]]
    ]


def test_a_moved_run_resumes_after_an_error():
    def build(ranks, rank):
        return hr.Dataset.range(12).map(fail_at(6)).distribute(ranks, rank).repeat().batch(2)

    with iter(build(3, 2)) as first, iter(build(3, 2)) as second:
        first.load_state_dict(step(build, 2, 1)[1])
        assert isinstance(results(first, 1)[0], KeyError)
        second.load_state_dict(first.state_dict())
        assert ints(results(second, 1)) == [[9, 0]]


def test_a_state_that_tells_nothing_of_other_ranks_is_refused():
    def unseeded(ranks, rank):
        return hr.Dataset.range(24).distribute(ranks, rank).global_shuffle()

    def twice(ranks, rank):
        numbers = hr.Dataset.range(24)
        return hr.Dataset.zip(numbers.distribute(ranks, rank), numbers.distribute(1, 0))

    for build, ranks, message in [
        (unseeded, 2, "global_shuffle .* has no seed"),
        (unseeded, 1, "global_shuffle .* has no seed"),
        (twice, 3, "only once"),
    ]:
        with pytest.raises(hr.FailedPreconditionError, match=message):
            step(build, ranks, 1, step(build, 2, 1)[1])
