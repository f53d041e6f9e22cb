"""Holds an operator to the engine's seven invariants. It joins in one line:

    TestShuffle = operator(lambda ds: ds.shuffle(7, seed=0))
    TestRange = source(lambda folder: hr.Dataset.range(20))

An operator is given datasets whose elements are `{"id": int64, "x": float32[3]}`, in every form
that the engine has. A source is given a folder for its files, and must write the same ones again.
"""

import gc
import itertools
import pickle
import sys
import threading
import time
import tracemalloc
from collections.abc import Mapping

import numpy as np
import psutil
import pytest

import headrace as hr
from headrace.core.chunks import END, Failure
from headrace.core.scope import Scope
from headrace.core.stage import Stage

from support import outcomes, plain, results, run_python

SIZE = 23
LIMIT = 70  # How much of an endless dataset is looked at.
FAILING = (0, 7, 8, 22)


class PlantedError(Exception):
    pass


def _element(index, width=3):
    return {"id": np.int64(index), "x": np.full(width, index, np.float32)}


def _columns():
    ids = np.arange(SIZE)
    return hr.Dataset.from_tensor_slices(
        {"id": ids, "x": ids.astype(np.float32)[:, None].repeat(3, axis=1)}
    )


def _fail(element):
    if element["id"] in FAILING:
        raise PlantedError(int(element["id"]))
    return element


def _keep_all(batch):
    return batch["id"] >= 0


INPUTS = {
    "columns": _columns,
    "rows": lambda: hr.Dataset.from_list([_element(index) for index in range(SIZE)]),
    "mapped": lambda: _columns().map(lambda element: element, num_parallel_calls=2),
    "column stream": lambda: _columns().filter(_keep_all, vectorized=True),
    "row stream": lambda: hr.Dataset.from_generator(lambda: map(_element, range(SIZE))),
    "failing": lambda: _columns().map(_fail),
    "failing stream": lambda: _columns().map(_fail).filter(_keep_all, vectorized=True),
}


def _pulled(dataset, requests):
    """The outcomes when the engine's own consumer asks in these sizes. 0 stands for `next`."""
    stage = Stage(dataset._plan, Scope.start(dataset._plan, epoch=0))
    found = []
    for count in itertools.cycle(requests):
        if count:
            rows = stage.pull(count).rows()
            assert len(rows) <= count
        else:
            rows = [row for row in [stage.next()] if row is not END]
        found += rows
        if not rows or len(found) >= LIMIT:
            stage.close()
            return _as_outcomes(found[:LIMIT])
    raise AssertionError


def _as_outcomes(rows):
    return [plain(row.error if isinstance(row, Failure) else row) for row in rows]


def _vandalize(value):
    if isinstance(value, hr.Ragged):
        _vandalize(value.values)
    elif isinstance(value, np.ndarray):
        value[...] = np.ones((), value.dtype) if value.dtype != object else None
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            _vandalize(item)
        if isinstance(value, dict | list):
            value.clear()


def _states_along(dataset):
    """The outcomes of one run, and the state before each of them and after the last."""
    with dataset.iterator(epoch=0) as iterator:
        found, states = [], [iterator.state_dict()]
        while len(found) < LIMIT and (outcome := outcomes(iterator, 1)):
            found += outcome
            states.append(iterator.state_dict())
        return found, states


def _resumed(dataset, state, count):
    with iter(dataset) as iterator:
        iterator.load_state_dict(state)
        return outcomes(iterator, count)


class _Invariants:
    """The checks that need nothing but the datasets under test."""

    def variants(self, folder):
        """Maps a name to a function that builds the dataset."""
        raise NotImplementedError

    def test_output_ignores_request_sizes(self, tmp_path):
        for name, build in self.variants(tmp_path).items():
            expected = outcomes(build().iterator(epoch=0), LIMIT)
            for requests in [1], [2], [1000], [3, 0, 11, 0, 0, 1]:
                assert _pulled(build(), requests) == expected, (name, requests)
            assert outcomes(build().prefetch(5).iterator(epoch=0), LIMIT) == expected, name

    @pytest.mark.parametrize("finish", [lambda ds: ds, lambda ds: ds.prefetch(3)])
    def test_resumes_at_every_element(self, tmp_path, finish):
        for name, build in self.variants(tmp_path).items():
            expected, states = _states_along(finish(build()))
            assert expected == outcomes(build().iterator(epoch=0), LIMIT), name
            for done, state in enumerate(states):
                assert _resumed(build(), state, LIMIT - done) == expected[done:], (name, done)

    def test_resumes_again_and_again(self, tmp_path):
        for name, build in self.variants(tmp_path).items():
            expected = outcomes(build().iterator(epoch=0), LIMIT)
            state = build().iterator(epoch=0).state_dict()
            for done, outcome in enumerate(expected):
                with iter(build().prefetch(done % 3)) as iterator:
                    iterator.load_state_dict(state)
                    iterator.load_state_dict(iterator.state_dict())
                    assert outcomes(iterator, 1) == [outcome], (name, done)
                    state = iterator.state_dict()

    def test_resumes_in_a_new_process(self, tmp_path, request):
        saved = {}
        for name, build in self.variants(tmp_path).items():
            expected, states = _states_along(build())
            done = len(expected) // 2
            saved[name] = states[done], LIMIT - done, expected[done:]
        (tmp_path / "saved").write_bytes(pickle.dumps(saved))
        code = """
            import pathlib, pickle, runpy, sys
            from conformance import _resumed
            module, case, folder = sys.argv[1], sys.argv[2], pathlib.Path(sys.argv[3])
            variants = runpy.run_path(module)[case]().variants(folder)
            for name, (state, count, rest) in pickle.loads((folder / "saved").read_bytes()).items():
                assert _resumed(variants[name](), state, count) == rest, name
                print(name)
        """
        printed = run_python(code, self.module, request.node.parent.name, tmp_path)
        assert printed.splitlines() == list(saved)

    def test_size_and_random_access_agree_with_iteration(self, tmp_path):
        for name, build in self.variants(tmp_path).items():
            dataset = build()
            expected = outcomes(dataset.iterator(epoch=0), 10 * LIMIT)
            if name.startswith("failing"):
                continue
            size = dataset.cardinality()
            if size != hr.UNKNOWN_CARDINALITY:
                endless = size == hr.INFINITE_CARDINALITY
                assert len(expected) == (10 * LIMIT if endless else min(size, 10 * LIMIT)), name
            if dataset._plan.random_access and expected:
                positions = np.random.default_rng(0).integers(len(expected), size=40)
                stage = Stage(dataset._plan, Scope.start(dataset._plan, epoch=0))
                rows = stage.gather(positions.astype(np.uint64)).rows()
                stage.close()
                for position, row in zip(positions, rows, strict=True):
                    assert _as_outcomes([row]) == [expected[position]], name
                    _vandalize(row)

    def test_elements_are_the_consumers_own(self, tmp_path):
        for name, build in self.variants(tmp_path).items():
            dataset = build()
            expected = outcomes(dataset.iterator(epoch=0), LIMIT)
            for view in dataset, dataset.prefetch(4), dataset:
                with view.iterator(epoch=0) as iterator:
                    for outcome in expected:
                        (element,) = results(iterator, 1)
                        assert plain(element) == outcome, name
                        _vandalize(element)

    def test_closing_leaves_no_file_open(self, tmp_path):
        for name, build in self.variants(tmp_path).items():
            with iter(build()) as iterator:
                results(iterator, 2)
            paths = [file.path for file in psutil.Process().open_files()]
            assert not [path for path in paths if path.startswith(str(tmp_path))], name
            with pytest.raises(hr.FailedPreconditionError, match="closed"):
                next(iterator)


class _OperatorInvariants(_Invariants):
    def variants(self, folder):
        return {name: self._builder(INPUTS[name]) for name in self.inputs}

    def _builder(self, make_input):
        return lambda: self.apply(make_input())

    def test_output_ignores_the_form_of_the_input(self, tmp_path):
        variants = self.variants(tmp_path)
        good = [name for name in variants if not name.startswith("failing")]
        found = [outcomes(variants[name]().iterator(epoch=0), LIMIT) for name in good]
        assert found[0]
        assert found == [found[0]] * len(found)

    def test_failures_arrive_and_iteration_goes_on(self, tmp_path):
        for name, build in self.variants(tmp_path).items():
            if name.startswith("failing"):
                found = results(build(), 10 * LIMIT)
                planted = {error.args[0] for error in found if isinstance(error, PlantedError)}
                assert planted == set(self.failures), name
                assert not all(isinstance(item, Exception) for item in found)

    def test_memory_stays_bounded(self):
        # 200 MB pass through in all.
        large = hr.Dataset.range(2000).map(lambda index: _element(index, width=25_000))
        tracemalloc.start()
        gc.disable()  # The collector counts objects, not bytes, so no data may wait for it.
        try:
            count = sum(1 for _ in itertools.islice(self.apply(large), 2000))
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            gc.enable()
            tracemalloc.stop()
        assert count
        assert peak < 100e6

    def test_closing_stops_all_work(self):
        calls, running = [], threading.Semaphore(1000)

        def slow(index):
            with running:
                calls.append(index)
                time.sleep(0.0005)
                return _element(index)

        iterator = iter(self.apply(hr.Dataset.range(300).map(slow, 2).prefetch(50)))
        next(iterator)
        del iterator
        assert running._value == 1000
        count = len(calls)
        time.sleep(0.02)
        assert len(calls) == count


def operator(apply, *, failures=FAILING, random_access_only=False, streams=True):
    """Makes the test class of an operator.

    `failures` are the planted ones that must come out, if the operator drops some by design.
    `streams` is false for an operator whose purpose is to hold its whole input.
    """
    inputs = [name for name in INPUTS if not (random_access_only and "stream" in name)]
    members = {"failures": failures, "inputs": inputs}
    if not streams:
        members["test_memory_stays_bounded"] = None
    return _case(_OperatorInvariants, apply=staticmethod(apply), **members)


def source(build):
    """Makes the test class of a source."""

    def variants(self, folder):
        return {"source": lambda: build(folder)}

    return _case(_Invariants, variants=variants)


def _case(base, **members):
    return type("Conformance", (base,), members | {"module": sys._getframe(2).f_code.co_filename})
