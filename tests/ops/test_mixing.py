import random

import numpy as np
import pytest

import headrace as hr

from conformance import operator
from support import Spy, fail_at, ints, results

Dataset = hr.Dataset
choose, mix = Dataset.choose_from_datasets, Dataset.sample_from_datasets

TestChoose = operator(
    lambda ds: choose([ds.take(4), ds], Dataset.from_list([1, 0, 1]).repeat(), False)
)
TestChooseUntilEmpty = operator(lambda ds: choose([ds, ds], Dataset.counter().map(lambda n: n % 2)))
TestMix = operator(lambda ds: mix([ds.take(3), ds, ds.take(9)], [1, 2, 3], seed=0))
TestEndlessMix = operator(lambda ds: mix([ds.repeat(), ds.skip(20).repeat()], seed=0))
TestMixedBatches = operator(lambda ds: mix([ds.batch(n).repeat() for n in (2, 3)], seed=0))
TestChangingWeights = operator(
    lambda ds: mix([ds, ds.take(2)], Dataset.from_list([[1, 1], [3, 1]]).repeat(), seed=0)
)


def labels(count):
    return [Dataset.from_tensors(label).repeat() for label in range(count)]


def in_bulk(dataset):
    """Pulls whole chunks, where plain iteration takes one element at a time."""
    return ints(dataset.prefetch(64))


def chosen(lists, choices, stop):
    iterators, found = list(map(iter, lists)), []
    for choice in choices:
        if (item := next(iterators[choice], None)) is not None:
            found.append(item)
        elif stop:
            break
    return found


@pytest.mark.parametrize("finish", [lambda ds: ds, lambda ds: ds.map(int)])
@pytest.mark.parametrize("stop", [True, False])
def test_choose_agrees_with_a_plain_loop(stop, finish):
    rng = random.Random(0)
    for _ in range(100):
        lists = [
            list(range(100 * n, 100 * n + rng.randrange(12))) for n in range(rng.randint(1, 4))
        ]
        choices = [rng.randrange(len(lists)) for _ in range(rng.randrange(40))]
        datasets = [finish(Dataset.from_list(items)) for items in lists]
        dataset = choose(datasets, Dataset.from_tensor_slices(np.array(choices, int)), stop)
        assert ints(dataset) == in_bulk(dataset) == chosen(lists, choices, stop)


@pytest.mark.parametrize("read", [ints, in_bulk])
def test_a_bad_choice_is_an_error_in_its_place(read):
    bad = hr.InvalidArgumentError
    columns = choose(labels(2), Dataset.from_tensor_slices([1, 2, -1, 0]))
    assert read(columns) == [1, bad, bad, 0]
    rows = choose(labels(2), Dataset.from_list([1, 0.0, True, 7, 0]).map(fail_at(7)))
    assert read(rows) == [1, bad, bad, KeyError, 0]
    error = results(columns)[1]
    assert "at most 1, not 2" in str(error)
    assert "at element 1" in error.__notes__[0]


def test_only_the_chosen_elements_are_computed():
    spy = Spy()
    datasets = [Dataset.counter(start).map(spy) for start in (0, 100)]
    (batch,) = results(mix(datasets, seed=0).batch(10), 1)
    assert sorted(spy.calls) == sorted(batch)


def test_shares_follow_the_weights():
    weights = np.array([5, 0, 3, 1.99, 0.01])
    found = next(iter(mix(labels(5), weights, seed=0).batch(100_000)))
    assert np.abs(np.bincount(found) - weights * 10_000).max() < 40
    # Neighbours are as good as independent, and the first draw is as fair as any.
    assert np.mean(found[1:] == found[:-1]) == pytest.approx(((weights / 10) ** 2).sum(), abs=0.01)
    firsts = [mix(labels(2), [3, 1], seed=seed)[0] for seed in range(400)]
    assert np.mean(firsts) == pytest.approx(0.25, abs=0.07)


def test_every_element_comes_once_and_each_dataset_keeps_its_order():
    datasets = [Dataset.range(1000 * n, 1000 * n + 20 * n) for n in range(30)]
    found = ints(mix(datasets, seed=0))
    assert sorted(found, key=lambda n: n // 1000) == [n for ds in datasets for n in ints(ds)]


def test_a_tiny_weight_does_not_spin_once_the_rest_have_ended():
    datasets = [Dataset.range(3), Dataset.range(3, 5), Dataset.range(5, 6)]
    assert ints(mix(datasets, [1e300, 1, 1e-300], seed=0)) == list(range(6))


def test_stopping_on_an_empty_dataset():
    datasets = [Dataset.range(5), Dataset.counter(100)]
    stopping = mix(datasets, seed=0, stop_on_empty_dataset=True)
    assert [n for n in ints(stopping) if n < 100] == list(range(5))
    assert stopping.cardinality() == hr.UNKNOWN_CARDINALITY
    assert mix(datasets, seed=0).cardinality() == hr.INFINITE_CARDINALITY
    assert ints(mix(datasets, [1, 0])) == list(range(5))


def test_each_epoch_is_drawn_anew_unless_asked_not_to():
    fresh = mix(labels(2), seed=0).take(50)
    assert ints(fresh) != ints(fresh)
    fixed = mix(labels(2), seed=0, rerandomize_each_iteration=False).take(50)
    assert ints(fixed) == ints(fixed)
    with pytest.raises(hr.FailedPreconditionError, match="has no seed"):
        mix(labels(2)).shard(2, 0)


def test_the_order_is_the_same_in_every_release():
    assert ints(mix(labels(3), [3, 2, 1], seed=0).take(12)) == [0, 0, 0, 1, 2, 1, 0, 0, 1, 1, 1, 0]
    assert ints(mix([Dataset.range(n, n + 3) for n in (0, 3, 6)], seed=0)) == [
        0,
        1,
        3,
        6,
        7,
        8,
        2,
        4,
        5,
    ]
    assert ints(mix(labels(2), Dataset.from_list([[1, 1]] * 10), seed=0)) == [
        0,
        0,
        0,
        0,
        0,
        0,
        0,
        1,
        1,
        0,
    ]


def test_endless_datasets_mix_with_random_access():
    datasets = [Dataset.counter(n, 3) for n in range(3)]
    mixture = mix(datasets, [0.7, 0.2, 0.1], seed=0)
    expected = ints(mixture.iterator(epoch=0))
    assert ints(mixture[9999::-7].iterator(epoch=0)) == expected[::-7]
    far = mixture.skip(10**15).iterator(epoch=0)
    found = results(far, 3000)
    assert found == results(mixture[range(10**15, 10**15 + 3000)].iterator(epoch=0))
    for n in range(3):
        assert set(np.diff([value for value in found if value % 3 == n])) == {3}
    assert len(far.state_dict()["payload"]) < 200


def test_weights_may_change_from_draw_to_draw():
    weights = Dataset.from_list([[1, 0], [0, 2], [1], (1, 0)])
    assert ints(mix(labels(2), weights, seed=0)) == [0, 1, hr.InvalidArgumentError, 0]


def test_large_elements_are_mixed_without_touching_their_source():
    data = np.arange(6.0)[:, None].repeat(5000, axis=1)
    datasets = [Dataset.from_tensor_slices({"x": part}) for part in (data[:3], data[3:])]
    mixture = choose(datasets, Dataset.range(2).repeat())
    for _ in range(2):
        for element, expected in zip(mixture, data[[0, 3, 1, 4, 2, 5]], strict=True):
            assert np.array_equal(element["x"], expected)
            element["x"][:] = -1
    assert next(iter(mixture.batch(4)))["x"][:, 0].tolist() == [0, 3, 1, 4]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda two: mix([]), "must not be empty"),
        (lambda two: mix(two[0]), "must be a list, not Dataset"),
        (lambda two: mix([two[0], 3]), r"datasets\[1\]` must be a Dataset"),
        (lambda two: mix(two, [1]), "must have 2 entries, not 1"),
        (lambda two: mix(two, [1, -1]), "entry 1 is -1"),
        (lambda two: mix(two, [np.nan, 1]), "entry 0 is nan"),
        (lambda two: mix(two, [0, 0]), "an entry above 0"),
        (lambda two: mix(two, ["1", "2"]), "a list of numbers"),
        (lambda two: mix(two, [[1], [1, 2]]), "a list of numbers"),
        (lambda two: choose(two, [0, 1]), "`choice_dataset` must be a Dataset"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(hr.InvalidArgumentError, match=message):
        build(labels(2))


def test_a_checkpoint_holds_nothing_that_was_read_ahead():
    things = [Dataset.from_list([object() for _ in range(size)]) for size in (3, 40, 200)]
    for dataset in mix(things, seed=0), choose(things, Dataset.range(3).repeat(), False):
        expected, iterator = list(dataset.iterator(epoch=0)), dataset.iterator(epoch=0)
        for done in range(0, len(expected), 9):
            restored = iter(dataset)
            restored.load_state_dict(iterator.state_dict())
            assert list(restored) == expected[done:]
            assert results(iterator, 9) == expected[done : done + 9]


def test_a_checkpoint_holds_positions_for_what_was_read_ahead_of_a_shuffle():
    things = Dataset.from_list([object()] * 5000).shuffle(10, seed=0)
    iterator = iter(mix([things, things], seed=0))
    for _ in range(20):
        results(iterator, 333)
        assert len(iterator.state_dict()["payload"]) < 100_000


def test_many_datasets_that_end_resume_in_the_same_order():
    def build(finish=lambda ds: ds):
        parts = [finish(Dataset.range(n, n + n % 7)) for n in range(0, 3000, 10)]
        return mix(parts, np.arange(300) % 5 + 1, seed=0)

    expected = ints(build(lambda ds: ds.map(int)))  # These are asked for one element at a time.
    found, iterator = [], iter(build())
    for turn in range(12):
        found += ints(results(iterator, 90))
        state = iterator.state_dict()
        if turn % 2:
            iterator = iter(build())
            iterator.load_state_dict(state)
    assert found == expected
