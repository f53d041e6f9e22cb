import itertools
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import headrace as hr

from conformance import source
from support import Spy, fail_at, ints, outcomes, plain, results

Dataset = hr.Dataset

TestIdentity = source(lambda _: hr.IdentityIndexedDataset(9))

STAGES = [
    lambda ds, n: ds.map(lambda *element: element),
    lambda ds, n: ds.random_map(lambda *args: (args[0], args[-1].random()), seed=n),
    lambda ds, n: Dataset.zip(ds, Dataset.counter(n)),
    lambda ds, n: ds.concatenate(ds.take(n)),
    lambda ds, n: ds.take(5 * n),
    lambda ds, n: ds.skip(n),
    lambda ds, n: ds.shard(n, n - 1),
    lambda ds, n: ds.repeat(n),
    lambda ds, n: ds.batch(n, drop_remainder=True),
    lambda ds, n: ds.prefetch(n),
    lambda ds, n: ds.global_shuffle(n),
    lambda ds, n: ds.sample(min(len(ds), 4 * n), seed=n),
    lambda ds, n: ds[::-n],
]


def test_indexing_agrees_with_iteration_through_any_plan():
    rng = random.Random(0)
    for _ in range(150):
        dataset = Dataset.range(rng.randrange(30))
        for stage in rng.choices(STAGES, k=4):
            dataset = stage(dataset, rng.randint(1, 3))
        assert [plain(dataset[n]) for n in range(len(dataset))] == outcomes(dataset), dataset
        later = dataset.materialize(epoch=1)
        assert list(map(plain, later.__getitems__(range(later.size)))) == outcomes(dataset)


def test_slices_are_pythons():
    numbers, bounds = list(range(7)), [None, -9, -2, 0, 3, 9]
    for span in itertools.starmap(slice, itertools.product(bounds, bounds, [None, 2, -1, -3])):
        sliced = Dataset.range(7)[span]
        assert (ints(sliced), len(sliced)) == (numbers[span], len(numbers[span])), span


def test_index_lists():
    ten = Dataset.range(10)
    for indices in [9, 0, 9], [-1, 0, -1], np.uint8([9, 0, 9]), np.array([-1, 0, 9]):
        picked = ten[indices]
        indices[1] = 5
        assert ints(picked) == [9, 0, 9]
    assert ints(ten[[]]) == ints(ten[np.array([])]) == []
    assert ten[np.int8(-1)] == ten[np.array(9)] == 9


def test_an_infinite_dataset_is_indexed_from_its_start():
    endless = Dataset.range(10).repeat()
    assert endless[10**18 + 3] == 3
    assert ints(endless[8:13:2]) == ints(endless[8::2].take(3)) == [8, 0, 2]
    assert ints(endless[2::-1]) == [2, 1, 0]
    assert endless[5:].cardinality() == endless.materialize().size == hr.INFINITE_CARDINALITY
    for index in -1, slice(-2, None), slice(None, -2), slice(None, None, -1):
        with pytest.raises(hr.InvalidArgumentError, match="infinite dataset"):
            endless[index]


def test_only_what_is_asked_for_is_computed():
    spy = Spy()
    mapped = Dataset.range(10**15).map(spy)
    assert (mapped[7], ints(mapped[-4::2][:1]), ints(mapped[[5]])) == (7, [10**15 - 4], [5])
    assert spy.calls == [7, 10**15 - 4, 5]


def test_indexing_reads_epoch_zero_and_does_not_count():
    shuffled = Dataset.range(100).global_shuffle(0)
    head = [shuffled[n] for n in range(5)]
    assert results(shuffled, 5) == head
    assert results(shuffled, 5) != head == [shuffled[n] for n in range(5)]


def test_indexing_follows_a_restored_seed():
    here, there = (Dataset.range(10**9).global_shuffle() for _ in range(2))
    assert here[0] != there[0]
    iter(here).load_state_dict(iter(there).state_dict())
    assert here[0] == there[0]


def test_sizes_beyond_int64_stay_exact():
    size = 2**64 - 1
    huge = hr.IdentityIndexedDataset(size)
    assert (huge.cardinality(), huge.materialize().size) == (size, size)
    assert plain(huge[size - 1]) == plain(huge[-1]) == plain(np.uint64(size - 1))
    assert huge.element_spec == hr.Spec((), np.uint64)
    assert ints(huge[[size - 2, 1, -1]]) == [size - 2, 1, size - 1]
    assert ints(huge[:: -(2**63) - 1]) == [size - 1, 2**63 - 3]
    assert ints(huge.skip(size - 2)) == ints(huge[-2:]) == [size - 2, size - 1]
    assert huge.shard(3, 1)[-1] == size - 2
    assert huge.batch(4)[-1].tolist() == [size - 3, size - 2, size - 1]
    assert huge.repeat(2)[size] == 0


def test_positions_never_wrap_around():
    endless = Dataset.range(10).repeat()
    for dataset, index in (endless, 2**64), (endless.skip(2**64 - 1), 1), (endless[::4], 2**62):
        with pytest.raises(hr.OutOfRangeError, match=r"2\*\*64 - 1"):
            dataset[index]


@pytest.mark.parametrize("size", [0, -1, 2**64, 2.0])
def test_identity_refuses_a_bad_size(size):
    with pytest.raises(hr.InvalidArgumentError, match="`size` must be"):
        hr.IdentityIndexedDataset(size)


@pytest.mark.parametrize("index", [5, -6, [0, 5], np.array([5]), np.array([-6]), 2**70])
def test_an_index_out_of_range_names_itself_and_the_size(index):
    with pytest.raises(IndexError, match=f"Index {np.ravel(index)[-1]} .* of size 5") as caught:
        Dataset.range(5)[index]
    assert isinstance(caught.value, hr.InvalidArgumentError)


def test_an_index_out_of_range_does_not_end_a_pipeline():
    table = Dataset.range(3).materialize()
    assert ints(Dataset.from_list([2, 3, 0]).map(table.get)) == [2, hr.OutOfRangeError, 0]
    failing = Dataset.range(3).map(fail_at(1, error=IndexError)).materialize()
    assert ints(failing) == [0, IndexError, 2]


@pytest.mark.parametrize(
    "index",
    [1.0, True, "a", (0, 1), [0.5], [True], np.ones(5, bool), np.eye(2, dtype=int), slice(0, 1, 0)],
)
def test_a_bad_index_is_refused(index):
    with pytest.raises(hr.InvalidArgumentError, match=r"integer|must not be 0"):
        Dataset.range(5)[index]


@pytest.mark.parametrize(
    "use",
    [
        lambda ds: ds[0],
        lambda ds: ds[:2],
        lambda ds: ds[[0]],
        lambda ds: ds.materialize(),
        lambda ds: ds.global_shuffle(),
        lambda ds: ds.split([1]),
        lambda ds: ds.sample(1),
    ],
)
def test_the_stage_in_the_way_is_named(use):
    blocked = Dataset.range(5).filter(bool, name="nonzero").map(int)
    with pytest.raises(hr.FailedPreconditionError, match=r"filter 'nonzero' \(test_access.py:"):
        use(Dataset.zip(Dataset.range(5), blocked).batch(2))


def test_a_failure_is_raised_with_its_place():
    handle = Dataset.range(5).map(fail_at(3)).materialize()
    with pytest.raises(KeyError, match="at element 3"):
        handle.get(3)
    assert handle.get(4) == 4


def test_threads_share_a_handle():
    parts = [Dataset.range(n, 60, 3).map(Spy(0.0001)).global_shuffle(n) for n in range(3)]
    dataset = Dataset.concatenate(*parts).repeat(10)
    indices = np.random.default_rng(0).permutation(600)
    with dataset.materialize() as handle, ThreadPoolExecutor(8) as pool:
        assert list(pool.map(handle.get, indices)) == whole(dataset)[indices].tolist()
    with pytest.raises(hr.FailedPreconditionError, match="closed"):
        handle.get(0)


def whole(dataset):
    return np.array(ints(dataset))


def test_an_indexed_dataset_and_its_handle_can_be_pickled():
    shuffled = Dataset.range(1000).global_shuffle()
    first, handle = shuffled[0], shuffled.materialize(epoch=2)
    assert pickle.loads(pickle.dumps(shuffled))[0] == first
    assert list(pickle.loads(pickle.dumps(handle))) == [handle[n] for n in range(len(handle))]


@pytest.mark.parametrize("width", [2, 10_000])
def test_an_element_is_the_callers_own(width):
    data = np.zeros((3, width))
    rows = Dataset.from_tensor_slices(data)
    for element in rows[1], *rows[[1, 1]], *rows[::-1].batch(2):
        assert not element.any()
        element[:] = 1
    assert not data.any()
