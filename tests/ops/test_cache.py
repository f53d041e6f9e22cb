import gc
import tracemalloc
import weakref

import numpy as np
import pytest

import headrace as hr

from conformance import operator
from support import Spy, fail_at, ints, results

TestCache = operator(lambda ds: ds.cache().repeat(3), streams=False)
TestCachedShuffle = operator(lambda ds: ds.shuffle(9, seed=0).cache().repeat(3), streams=False)


def test_the_input_runs_once_for_all_derived_datasets():
    spy = Spy()
    cached = hr.Dataset.range(3000).map(spy).cache()
    numbers = list(range(3000))
    assert np.concatenate(list(cached.batch(7))).tolist() == ints(cached) == numbers
    assert cached.repeat(2).batch(6000).peek().tolist() == numbers * 2
    assert len(spy.calls) == len(cached) == 3000


def test_an_abandoned_pass_is_never_served():
    spy = Spy()
    cached = hr.Dataset.range(5).map(spy).cache()
    assert ints(cached.take(2)) == [0, 1]
    assert cached.peek() == 0
    assert ints(cached) == ints(cached) == [0, 1, 2, 3, 4]
    assert len(spy.calls) == 2 + 1 + 5


def test_the_first_pass_to_end_is_kept():
    cached = hr.Dataset.range(50).shuffle(50, seed=0).cache()
    slow = iter(cached)
    start = [next(slow)]
    quick = ints(cached)
    assert sorted(quick) == sorted(whole := start + ints(slow))
    assert whole != quick == ints(cached)


def test_failures_come_again_in_every_pass():
    cached = hr.Dataset.range(3).map(fail_at(1)).cache()
    assert ints(cached) == ints(cached) == [0, KeyError, 2]


class PickyError(Exception):
    def __init__(self, *, code):
        super().__init__(f"code {code}")
        self.code = code


def test_a_kept_failure_keeps_its_type_and_notes_but_no_iterator():
    def fail(x):
        raise PickyError(code=x)

    cached = hr.Dataset.range(1).map(fail).cache()
    for _ in range(3):
        iterator = iter(cached)
        (error,) = results(iterator)
        assert (type(error), str(error), error.code) == (PickyError, "code 0", 0)
        assert len(error.__notes__) == 1
        error.add_note("Seen.")
        reference = weakref.ref(iterator)
        del iterator, error
        gc.collect()
        assert reference() is None


def test_what_is_kept_does_not_pin_the_blocks_it_came_in():
    def block(number):
        return hr.Dataset.from_tensor_slices(np.full((100_000, 2), number)).take(1)

    cached = hr.Dataset.range(30).flat_map(block).cache()
    tracemalloc.start()
    try:
        assert len(list(cached.batch(1))) == 30
        assert tracemalloc.get_traced_memory()[0] < 10e6
    finally:
        tracemalloc.stop()


def _noisy(spy=int):
    noise = hr.Dataset.range(40).map(spy).shuffle(40).random_map(lambda x, rng: rng.random(1000))
    return noise.cache().map(sum)


@pytest.mark.parametrize("epochs", [0, 2])
@pytest.mark.parametrize("done", [0, 17, 40])
def test_a_restore_gives_the_same_rest_and_the_same_later_epochs(epochs, done):
    original, spy = _noisy(), Spy()
    original.set_epoch(3)
    for _ in range(epochs):
        list(original)
    first = iter(original)
    results(first, done)
    state = first.state_dict()
    assert len(state["payload"]) < 1500
    rest, later = list(first), list(original)

    for restored in original, _noisy(spy):
        second = iter(restored)
        second.load_state_dict(state)
        assert list(second) == rest
        assert list(restored) == list(restored) == later
    assert len(spy.calls) <= (40 if epochs else 80)


def test_a_restore_uses_contents_that_are_there():
    spy = Spy()
    cached = hr.Dataset.range(5).map(spy).cache().repeat(2)
    first, second = iter(cached), iter(cached)
    results(first, 7)
    second.load_state_dict(first.state_dict())
    assert (ints(second), len(spy.calls)) == ([2, 3, 4], 5)


def test_a_restore_refuses_an_input_that_has_shrunk():
    def cached(size):
        return iter(hr.Dataset.from_generator(lambda: range(size)).cache().repeat(2))

    first = cached(5)
    results(first, 9)
    with pytest.raises(hr.FailedPreconditionError, match=r"after 4 elements.*only 2"):
        cached(2).load_state_dict(first.state_dict())


def test_a_place_in_contents_that_cannot_be_made_again_is_not_saved():
    iterator = iter(hr.Dataset.range(5).map(int, 2, deterministic=False).cache().repeat())
    results(iterator, 7)
    with pytest.raises(hr.FailedPreconditionError, match="deterministic=False"):
        iterator.state_dict()


def test_a_profile_shows_one_cache_in_every_pass():
    iterator = iter(hr.Dataset.range(5).cache().repeat(2))
    list(iterator)
    counts = [(stage.kind, stage.elements) for stage in iterator.profile().stages]
    assert counts == [("repeat", 10), ("cache", 10), ("range", 5)]
