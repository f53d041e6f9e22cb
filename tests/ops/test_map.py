import threading
import time
import traceback

import numpy as np
import pytest

import headrace as hr

from conformance import operator
from support import Spy, fail_at, ints, results


def scale(element):
    element["x"] *= 2  # In place, which must reach nothing but this element.
    return element["id"] + 1, element["x"]


def noisy(element, rng):
    return element["x"] + rng.random()


TestMap = operator(lambda ds: ds.map(scale))
TestThreads = operator(lambda ds: ds.map(scale, num_parallel_calls=3))
TestAutotune = operator(lambda ds: ds.map(scale, num_parallel_calls=hr.AUTOTUNE))
TestVectorized = operator(lambda ds: ds.map(scale, vectorized=True))
TestRandomMap = operator(lambda ds: ds.random_map(noisy, seed=1))
TestRandomMapOnThreads = operator(
    lambda ds: ds.random_map(noisy, 1, num_parallel_calls=2).repeat(2)
)
TestProcesses = operator(lambda ds: ds.map(scale, executor="process"))
TestSeededGlobals = operator(
    lambda ds: ds.map(
        lambda e: e["x"] + np.random.rand(), executor="process", seed_globals=True, seed=0
    )
)


@pytest.mark.parametrize("executor", ["thread", "process"])
@pytest.mark.parametrize("workers", [None, 3, hr.AUTOTUNE])
def test_an_exception_keeps_its_type_traceback_and_place(workers, executor):
    found = results(hr.Dataset.range(6).map(fail_at(3), workers, executor=executor, name="picky"))
    error = found.pop(3)
    assert (type(error), found) == (KeyError, [0, 1, 2, 4, 5])
    assert "raise error(int(x))" in "".join(traceback.format_exception(error))
    assert error.__notes__[0].startswith("In stage map 'picky' (test_map.py:")
    assert error.__notes__[0].endswith("at element 3.")


@pytest.mark.parametrize("executor", ["thread", "process"])
@pytest.mark.parametrize("finish", [lambda ds: ds, lambda ds: ds.prefetch(9)])
def test_stop_iteration_and_index_error_are_not_the_end(finish, executor):
    stopping = finish(hr.Dataset.range(3).map(fail_at(1, error=StopIteration), executor=executor))
    assert ints(stopping) == [0, hr.Error, 2]
    assert isinstance(results(stopping)[1].__cause__, StopIteration)
    assert ints(finish(hr.Dataset.range(3).map(fail_at(1, error=IndexError)))) == [0, IndexError, 2]


def test_the_function_runs_only_for_what_was_asked_for():
    spy = Spy()
    batches = iter(hr.Dataset.range(1000).map(spy).filter(lambda x: x % 2).batch(4))
    assert not spy.calls
    next(batches)
    assert spy.calls == list(range(8))


@pytest.mark.parametrize("finish", [lambda ds: ds, lambda ds: ds.prefetch(3)])
@pytest.mark.parametrize("pick", [lambda t: t, lambda t: t["a"], lambda t: [t["a"][:1]]])
def test_a_captured_value_that_is_returned_is_copied(pick, finish):
    table = {"a": np.zeros(10_000)}
    for element in finish(hr.Dataset.range(4).map(lambda _: pick(table))):
        array = (
            element
            if isinstance(element, np.ndarray)
            else element[{dict: "a"}.get(type(element), 0)]
        )
        array += 1
    assert not table["a"].any()


def test_a_fresh_array_is_not_copied():
    addresses = []

    def make(_):
        array = np.zeros(10_000)
        addresses.append(array.ctypes.data)
        return {"a": array}

    for dataset in hr.Dataset.range(5).map(make), hr.Dataset.range(5).map(make).prefetch(2):
        addresses.clear()
        assert [element["a"].ctypes.data for element in list(dataset)] == addresses


def test_threads_really_run_at_once():
    together = threading.Barrier(4, timeout=10)
    assert len(list(hr.Dataset.range(4).map(lambda x: together.wait(), 4))) == 4


def test_without_determinism_a_slow_element_is_overtaken():
    overtaken = threading.Event()
    dataset = hr.Dataset.range(4).map(lambda x: (x or overtaken.wait(10)) and x, 2, False)
    iterator = iter(dataset)
    first = next(iterator)
    overtaken.set()
    assert first != 0
    assert sorted([first, *iterator]) == [0, 1, 2, 3]


def test_the_options_can_waive_determinism():
    overtaken = threading.Event()
    dataset = hr.Dataset.range(4).map(lambda x: (x or overtaken.wait(10)) and x, 2)
    first = next(iterator := iter(dataset.with_options(hr.Options(deterministic=False))))
    overtaken.set()
    iterator.close()
    assert first != 0


def test_random_access_is_tuned_too():
    def wait(_):
        time.sleep(0.002)
        return threading.get_ident()

    threads = hr.Dataset.range(10_000).map(wait, hr.AUTOTUNE).global_shuffle(seed=0).batch(16)
    assert any(len(set(batch)) > 1 for batch in threads)


def test_without_determinism_a_checkpoint_loses_and_repeats_nothing():
    dataset = hr.Dataset.range(40).map(lambda x: Spy(0.004 * (x % 3 == 0))(x), 4, False)
    first, second = iter(dataset), iter(dataset)
    head = results(first, 15)
    second.load_state_dict(first.state_dict())
    assert sorted([*head, *second]) == list(range(40))


def test_a_vectorized_failure_is_pinned_on_its_element():
    def checked(batch):
        if (batch == 5).any():
            raise KeyError
        return batch * 2

    dataset = hr.Dataset.range(8).map(checked, vectorized=True).batch(7)
    assert ints(dataset) == [KeyError, [0, 2, 4, 6, 8, 12, 14]]


def test_a_vectorized_function_must_keep_the_leading_axis():
    with pytest.raises(hr.InvalidArgumentError, match="must keep the leading axis"):
        list(hr.Dataset.range(8).map(lambda x: np.tile(x, 2), vectorized=True))


def _draws(dataset, seed=0):
    return dataset.random_map(lambda *args: int(args[-1].integers(2**62)), seed=seed)


def test_random_numbers_differ_by_position_epoch_pass_seed_and_stage():
    base = hr.Dataset.range(5)
    twice = _draws(base.random_map(lambda x, rng: x, seed=0))
    epochs = _draws(base)
    found = [*epochs, *epochs, *_draws(base, 1), *_draws(base).repeat(2), *twice]
    found += base.flat_map(lambda _: _draws(base))
    assert len(set(found)) == len(found) == 55


def test_random_numbers_follow_the_position_before_sharding():
    for base in hr.Dataset.range(12), hr.Dataset.range(12).filter(lambda _: True):
        assert list(_draws(base.shard(2, 1).shard(3, 2))) == list(_draws(base))[1::2][2::3]


def test_the_generator_can_spawn():
    spawned = hr.Dataset.range(3).random_map(lambda x, rng: rng.spawn(1)[0].random(), seed=0)
    assert len(set(spawned)) == 3


def test_random_numbers_do_not_depend_on_the_executor():
    def draws(executor):
        def inner(_):
            first = hr.Dataset.range(12).shard(2, 1).random_map(lambda x, rng: rng.random(), 0)
            return first.random_map(lambda x, rng: (x, rng.random()), 0, executor=executor)

        return list(hr.Dataset.range(2).flat_map(inner).repeat(2).iterator(epoch=3))

    assert draws("process") == draws("thread")


def test_a_vectorized_function_runs_in_processes():
    doubled = hr.Dataset.range(99).map(lambda x: x[:] * 2, vectorized=True, executor="process")
    assert list(doubled) == list(range(0, 198, 2))


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"executor": "gpu"}, "`executor` must be one of 'thread', 'process', 'ray', not 'gpu'"),
        ({"seed_globals": True}, 'needs `executor="process"`'),
        ({"executor": "process", "seed_globals": 1}, "`seed_globals` must be True or False"),
        ({"executor": "process", "seed_globals": True, "seed": 0.5}, "`seed` must be an integer"),
    ],
)
@pytest.mark.parametrize("method", [hr.Dataset.map, hr.Dataset.random_map])
def test_wrong_executor_options_are_refused(method, options, problem):
    with pytest.raises(hr.InvalidArgumentError, match=problem):
        method(hr.Dataset.range(3), abs, **options)


def test_a_seed_that_would_do_nothing_is_refused():
    with pytest.raises(hr.InvalidArgumentError, match="no effect without `seed_globals=True`"):
        hr.Dataset.range(3).map(abs, seed=0)
