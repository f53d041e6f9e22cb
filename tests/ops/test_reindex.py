import itertools
import math
import tracemalloc
from collections import Counter
from functools import partial

import numpy as np
import pytest

import headrace as hr
from headrace.core.seeds import Key, counters
from headrace.ops.permutation import Permutation

from conformance import operator
from support import Spy, ints, results

Dataset = hr.Dataset
indexed = partial(operator, random_access_only=True)


TestGlobalShuffle = indexed(lambda ds: ds.global_shuffle(0))
TestShuffledPasses = indexed(lambda ds: ds.global_shuffle(0).repeat(3).shard(1, 0))
TestSlice = indexed(lambda ds: ds[22::-2], failures=(0, 8, 22))
TestSelect = indexed(lambda ds: ds[[7, 3, 3, 7, 1, 20]], failures=(7,))
TestSplit = indexed(lambda ds: Dataset.concatenate(*ds.split([0.3, 0.7])))
TestSample = indexed(lambda ds: ds.sample(300, seed=0))
TestWeightedSample = indexed(
    lambda ds: ds.sample(len(ds), np.arange(1, len(ds) + 1), False, seed=0)
)


def assert_distributed(counts, expected):
    """A chi-squared test that a fair source fails less than once in ten thousand times."""
    counts = np.asarray(counts, float).ravel()
    expected = np.broadcast_to(expected, counts.shape)
    expected = expected * counts.sum() / expected.sum()
    freedom = len(counts) - 1
    assert ((counts - expected) ** 2 / expected).sum() < freedom + 5 * math.sqrt(2 * freedom) + 8


def whole(dataset, epoch=0):
    return next(dataset.batch(len(dataset)).iterator(epoch))


@pytest.mark.parametrize("size", [1, 2, 3, 100, 4096, 4097, 4225, 4226, 65_537, 300_000])
def test_global_shuffle_is_a_permutation(size):
    shuffled = Dataset.range(size).global_shuffle(1)
    order = whole(shuffled)
    assert np.array_equal(np.sort(order), np.arange(size))
    for position in range(0, size, size // 300 + 1):
        assert shuffled[position] == order[position]


@pytest.mark.parametrize("size", [2, 3, 4, 5])
@pytest.mark.parametrize("varying", ["seed", "epoch"])
def test_every_order_of_a_tiny_dataset_is_equally_likely(size, varying):
    numbers = Dataset.range(size)
    if varying == "seed":
        orders = [whole(numbers.global_shuffle(seed)) for seed in range(1500)]
    else:
        orders = numbers.global_shuffle(0).batch(size).repeat(1500)
    counts = Counter(map(tuple, orders))
    assert_distributed([counts[order] for order in itertools.permutations(range(size))], 1)


@pytest.mark.parametrize("size", [4097, 10**6, 10**12, 2**64 - 1])
def test_a_large_order_shows_no_pattern(size):
    # The last two share a column of the network's grid with the first.
    columns = -(-size // (math.isqrt(size - 1) + 1))
    positions = np.array([0, 1, size - 1, columns, 2 * columns], np.uint64)
    found = [Permutation(Key.of(seed), size)(positions) for seed in range(4000)]
    found = np.array(found, np.uint64)
    for cells in (found / size * 8).astype(int), (found % np.uint64(8)).astype(int):
        for first, second in itertools.combinations(cells.T, 2):
            assert_distributed(np.bincount(8 * first + second, minlength=64), 1)
    run = Permutation(Key.of(0), size)(counters(0, 4096))
    cells = (run / size * 8).astype(int)
    assert_distributed(np.bincount(8 * cells[::2] + cells[1::2], minlength=64), 1)


def test_random_orders_are_the_same_in_every_release():
    ten, weights = Dataset.range(10), np.arange(10)
    assert ints(ten.global_shuffle(0)) == [8, 4, 0, 3, 9, 7, 6, 5, 2, 1]
    assert ints(ten.global_shuffle(0).iterator(epoch=1)) == [5, 4, 6, 2, 3, 7, 9, 1, 8, 0]
    assert ints(Dataset.range(10**12).global_shuffle(0).take(3)) == [
        237298095571,
        824435588217,
        640771981735,
    ]
    assert ints(hr.IdentityIndexedDataset(2**64 - 1).global_shuffle(0).take(2)) == [
        4916572914754556703,
        11729785044994275785,
    ]
    assert list(map(ints, ten.split([0.7, 0.3], seed=0))) == [[7, 0, 2, 3, 1, 9, 4], [5, 8, 6]]
    assert ints(ten.sample(8, seed=0)) == [6, 0, 8, 7, 3, 7, 2, 5]
    assert ints(ten.sample(8, weights, seed=0)) == [2, 4, 6, 4, 5, 6, 9, 6]
    assert ints(ten.sample(8, replacement=False, seed=0)) == [0, 3, 1, 4, 5, 7, 2, 8]
    assert ints(ten.sample(8, weights, replacement=False, seed=0)) == [7, 9, 8, 6, 3, 5, 4, 2]


def test_global_shuffle_follows_seed_and_epoch():
    shuffled = Dataset.range(50).global_shuffle(3)
    first, second = ints(shuffled), ints(shuffled)
    assert first != second == ints(shuffled.iterator(epoch=1))
    assert ints(Dataset.from_list(range(50)).map(int).global_shuffle(3)) == first
    assert ints(Dataset.from_indexable(range(50)).global_shuffle(3)) == first
    fixed = ints(Dataset.range(50).global_shuffle(3, reshuffle_each_iteration=False).repeat(2))
    assert fixed[:50] == fixed[50:]
    with pytest.raises(hr.FailedPreconditionError, match=r"global_shuffle .* has no seed"):
        Dataset.range(50).global_shuffle().shard(2, 0)


def test_a_trillion_elements_shuffle_in_constant_memory():
    tracemalloc.start()
    try:
        batch = next(iter(Dataset.range(10**12).global_shuffle(0).batch(256)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(set(batch)) == 256
    assert peak < 2e6


def test_restoring_at_the_billionth_element_computes_nothing_before_it():
    spy = Spy()
    shuffled = Dataset.range(10**12).map(spy).global_shuffle(0)
    saved, restored = shuffled.iterator(epoch=0), iter(shuffled)
    saved._stage.seek(10**9)  # Iterating this far would take minutes.
    state = saved.state_dict()
    restored.load_state_dict(state)
    found = results(restored, 3)
    assert spy.calls == found == [shuffled[10**9 + n] for n in range(3)]
    assert len(state["payload"]) < 200


def test_the_input_is_never_run_in_order():
    spy = Spy()
    shuffled = Dataset.range(10**6).map(spy, 2).prefetch(4).global_shuffle(0).take(3)
    outer = Dataset.range(1).interleave(lambda _: shuffled, 1, num_parallel_calls=1)
    order = ints(Dataset.range(10**6).global_shuffle(0).take(1000))
    assert ints(outer) == order[:3]
    # A parallel input may be asked for more than was taken, but only for what comes next.
    assert set(spy.calls) <= set(order)


@pytest.mark.parametrize(
    ("size", "fractions", "sizes"),
    [
        (10, [0.8, 0.2], [8, 2]),
        (10, [1 / 3] * 3, [3, 4, 3]),
        (10, [7, 0, 3], [7, 0, 3]),
        (10, [1], [10]),
        (0, [0.5, 0.5], [0, 0]),
        (9000, np.float32([0.1, 0.7, 0.2]), [900, 6300, 1800]),
    ],
)
def test_split_deals_out_every_element_once(size, fractions, sizes):
    parts = Dataset.range(size).split(fractions, seed=5)
    assert list(map(len, parts)) == sizes
    dealt = list(map(ints, parts))
    assert sorted(itertools.chain(*dealt)) == list(range(size))
    assert [ints(part.iterator(epoch=3)) for part in parts] == dealt
    consecutive = Dataset.range(size).split(fractions, shuffle=False)
    assert list(itertools.chain(*consecutive)) == list(range(size))


def test_split_is_exact_for_huge_sizes():
    parts = hr.IdentityIndexedDataset(10**19).split([0.9, 0.1])
    assert [part.cardinality() for part in parts] == [9 * 10**18, 10**18]


def test_split_refuses_an_order_that_changes():
    ten = Dataset.range(10)
    mixture = Dataset.sample_from_datasets([ten.repeat(), Dataset.counter()], seed=0).take(5)
    for changing in ten.global_shuffle(0).map(int), ten.sample(5, seed=0), mixture:
        with pytest.raises(hr.FailedPreconditionError, match="same order in every epoch"):
            changing.split([0.5, 0.5])
    steady = ten.global_shuffle(0, False).random_map(lambda x, rng: x)
    assert sorted(itertools.chain(*steady.split([0.5, 0.5]))) == list(range(10))


def test_samples_follow_the_weights():
    five = Dataset.range(5)
    assert_distributed(np.bincount(whole(five.sample(20_000, seed=0))), 1)
    counts = np.bincount(whole(five.sample(20_000, [0, 1e308, 0, 5e307, 0], seed=0)), minlength=5)
    assert counts[::2].tolist() == [0, 0, 0]
    assert_distributed(counts[1::2], [2, 1])


def test_sampling_a_huge_dataset_favours_no_part_of_it():
    drawn = whole(hr.IdentityIndexedDataset(3 * 2**62).sample(9000, seed=0))
    assert_distributed(np.bincount((drawn >> np.uint64(62)).astype(int)), 1)


def test_sampling_without_replacement_draws_one_by_one():
    weights = [1, 2, 5, 0]
    pairs = Dataset.range(4).sample(2, weights, replacement=False, seed=0).batch(2).repeat(2000)
    counts, possible = Counter(map(tuple, pairs)), list(itertools.permutations(range(3), 2))
    assert set(counts) == set(possible)
    chances = [weights[a] * weights[b] / (8 - weights[a]) for a, b in possible]
    assert_distributed([counts[pair] for pair in possible], chances)


def test_a_checkpoint_knows_its_indices_and_weights():
    three = Dataset.range(3)
    for build in three.__getitem__, lambda weights: three.sample(3, weights, seed=0):
        with pytest.raises(hr.FailedPreconditionError, match="another plan"):
            iter(build([0, 1, 2])).load_state_dict(iter(build([2, 1, 0])).state_dict())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda ds: ds.repeat().global_shuffle(), "finite dataset. Put it before `repeat`"),
        (lambda ds: ds.repeat(2**63).global_shuffle(), r"up to 2\*\*64 - 1 elements"),
        (lambda ds: ds.split([0.5, 0.4]), "add up to 0.9"),
        (lambda ds: ds.split([80, 20]), "add up to the size, 3"),
        (lambda ds: ds.split([1.5, -0.5]), "entry 1 is -0.5"),
        (lambda ds: ds.split(0.8), "a list of numbers"),
        (lambda ds: ds.split([1], seed=None), "`seed` must be an integer"),
        (lambda ds: ds.sample(-1), "at least 0"),
        (lambda ds: ds.sample(4, replacement=False), "4 samples without replacement from 3"),
        (lambda ds: ds.sample(3, [1, 0, 1], False), "from 2 elements with a weight above 0"),
        (lambda ds: ds.take(0).sample(1), "from 0 elements"),
        (lambda ds: ds.sample(1, [1, 1]), "must have 3 entries, not 2"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(hr.InvalidArgumentError, match=message):
        build(Dataset.range(3))
