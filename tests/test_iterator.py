import copy
import dataclasses
import gc
import pickle
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import headrace as hr

from support import Spy, eventually, fail_at, results, run_python

FIVE = hr.Dataset.range(5)


@pytest.mark.parametrize(
    "build",
    [
        lambda: hr.Dataset.range(1.5),
        lambda: FIVE.map(abs, 2, synchronous=True),
        lambda: hr.Dataset.range(0, 5, 0),
        lambda: hr.Dataset.from_tensor_slices(3),
        lambda: hr.Dataset.from_generator(iter([1])),
        lambda: hr.Dataset.from_generator(list, output_signature=np.int64),
        lambda: hr.TFRecordDataset(__file__, "LZ77"),
        lambda: hr.TFRecordDataset(__file__, num_parallel_reads=0),
        lambda: hr.Options(cpu_budget=0),
        lambda: FIVE.map(None),
        lambda: FIVE.map(abs, 0),
        lambda: FIVE.map(abs, name=3),
        lambda: FIVE.filter(True),
        lambda: FIVE.interleave(abs, cycle_length=0),
        lambda: FIVE.interleave(abs, block_length=0),
        lambda: FIVE.shuffle(0),
        lambda: FIVE.shuffle(5, seed="a"),
        lambda: FIVE.take(-2),
        lambda: FIVE.shard(2, 2),
        lambda: FIVE.batch(0),
        lambda: FIVE.batch(True),
        lambda: FIVE.batch(2, "no"),
        lambda: FIVE.prefetch(-2),
        lambda: FIVE.apply(len),
        lambda: FIVE.with_options({}),
        lambda: FIVE.iterator(epoch=-1),
    ],
)
def test_a_wrong_argument_fails_when_the_pipeline_is_built(build):
    with pytest.raises(hr.InvalidArgumentError):
        build()


def test_len_refuses_what_it_cannot_know_and_a_dataset_is_always_true():
    unknown, endless = FIVE.filter(bool), FIVE.repeat()
    assert (unknown.cardinality(), endless.cardinality()) == (-2, -1)
    for dataset in unknown, endless:
        with pytest.raises(TypeError):
            len(dataset)
    assert FIVE.take(0)


def test_closing_from_another_thread_wakes_the_consumer_and_abandons_stuck_code():
    entered, release = threading.Event(), threading.Event()
    iterator = iter(FIVE.map(lambda _: entered.set() or release.wait(60)).prefetch(1))
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(next, iterator)
        entered.wait(60)
        iterator.close()
        assert isinstance(waiting.exception(30), hr.FailedPreconditionError)
    release.set()


def test_closing_stops_a_long_request_between_elements():
    spy = Spy(0.01)
    with iter(hr.Dataset.range(10_000).map(spy).batch(10_000).prefetch(1)) as iterator:
        iterator._stage.cursor.prepare()
        eventually(lambda: spy.calls)
    count = len(spy.calls)
    time.sleep(0.05)
    assert len(spy.calls) == count < 1000


def test_threads_end_once_no_pipeline_needs_them():
    code = """
        import threading, headrace as hr
        from support import eventually
        idle = iter(hr.Dataset.range(1000).map(abs, 4).prefetch(2))
        next(idle)
        eventually(lambda: threading.active_count() == 1)
        print(len(list(idle)))
    """
    assert run_python(code) == "999\n"


@pytest.mark.parametrize("fails", [False, True])
def test_a_dropped_dataset_frees_its_data(fails):
    data = np.arange(1000)
    alive = weakref.ref(data)
    dataset = hr.Dataset.from_tensor_slices(data).map(fail_at(1 if fails else -1), hr.AUTOTUNE)
    results(dataset.shuffle(3).batch(2).prefetch(), 5)
    del data, dataset
    eventually(lambda: gc.collect() is not None and alive() is None)


def test_an_interrupted_iterator_refuses_to_save_a_state_with_a_hole():
    iterator = iter(FIVE.filter(bool).map(fail_at(3, error=KeyboardInterrupt)).batch(4))
    with pytest.raises(KeyboardInterrupt):
        next(iterator)
    with pytest.raises(hr.FailedPreconditionError, match="KeyboardInterrupt interrupted it"):
        iterator.state_dict()


def test_saving_from_inside_next_is_refused_rather_than_wrong():
    iterator = iter(FIVE.map(lambda _: iterator.state_dict()))
    with pytest.raises(hr.FailedPreconditionError, match="signal handler"):
        next(iterator)


def test_importing_loads_no_heavy_library():
    heavy = "{'numba', 'fsspec', 'rich', 'scipy', 'pyarrow', 'google.protobuf', 'numpy.random'}"
    assert run_python(f"import sys, headrace; print({heavy} & set(sys.modules))") == "set()\n"


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_an_iterator_refuses_to_be_copied_and_goes_on(duplicate):
    numbers = iter(FIVE)
    with pytest.raises(TypeError, match="state_dict"):
        duplicate(numbers)
    assert list(numbers) == [0, 1, 2, 3, 4]


@dataclasses.dataclass(frozen=True)
class FrozenError(Exception):
    code: int


@pytest.mark.parametrize("executor", ["thread", "process"])
def test_a_frozen_exception_keeps_its_type(executor):
    def fail(x):
        raise FrozenError(x)

    failing = FIVE.map(fail, executor=executor)
    assert results(hr.Dataset.zip(failing, failing)) == list(map(FrozenError, range(5)))
    assert "at element 4" in results(failing)[4].__notes__[0]
    assert list(failing.ignore_errors().prefetch()) == []


def test_notes_do_not_pile_up_on_an_exception_that_is_raised_again():
    def fail(_, error=KeyError()):  # noqa: B008
        raise error

    (note,) = results(FIVE.map(fail))[-1].__notes__
    assert "at element 4" in note


@pytest.mark.parametrize(
    "build",
    [
        lambda function: FIVE.map(function),
        lambda function: FIVE.map(function, 2).prefetch(),
        lambda function: FIVE.interleave(
            lambda x: hr.Dataset.from_tensors(x).map(function), 2, num_parallel_calls=2
        ),
    ],
)
def test_a_function_sees_the_loops_error_state_on_every_thread(build):
    with np.errstate(divide="raise"):
        found = results(build(lambda x: 12 // x))
    assert (type(found[0]), found[1:]) == (FloatingPointError, [12, 6, 4, 3])
