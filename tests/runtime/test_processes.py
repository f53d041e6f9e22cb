import collections
import copy
import functools
import importlib
import linecache
import os
import random
import sys
import threading
import time
import traceback

import numpy as np
import psutil
import pytest

import headrace as hr
from headrace.runtime.processes.pool import POOL

from support import eventually, outcomes, plain, results, run_python
from workers import linux, on_processes, one, pids

# Functions


def test_workers_run_at_once_and_are_kept(tmp_path):
    def meet(x):
        (tmp_path / str(x)).touch()
        eventually(lambda: len(os.listdir(tmp_path)) == 3, 60)
        return os.getpid()

    assert len(set(on_processes(hr.Dataset.range(3), meet, 3)) - {os.getpid()}) == 3
    running = {child.pid for child in psutil.Process().children()}
    assert pids(hr.Dataset.range(50).repeat(2)) <= running


def test_the_budgets_bound_an_automatic_stage():
    automatic = hr.Dataset.range(50).map(lambda x: np.full(9, os.getpid()), executor="process")
    found = list(automatic.with_options(hr.Options(cpu_budget=1, ram_budget=1)))
    assert (len(found), len(np.unique(found))) == (50, 1)


def test_inner_datasets_share_their_stages_workers():
    def inner(_):
        return on_processes(hr.Dataset.range(4), lambda _: os.getpid())

    POOL.end_idle()
    assert len(set(hr.Dataset.range(8).interleave(inner, 8, num_parallel_calls=8))) <= 2


def test_each_iteration_sees_captured_values_and_the_environment_anew(tmp_path, monkeypatch):
    scale = [1]
    dataset = on_processes(
        hr.Dataset.range(1), lambda _: [scale[0], os.getenv("HEADRACE_TEST"), os.getcwd()]
    )
    assert list(dataset) == [[1, None, os.getcwd()]]
    scale[0] = 2
    monkeypatch.setenv("HEADRACE_TEST", "set")
    monkeypatch.chdir(tmp_path)
    assert list(dataset) == [[2, "set", os.getcwd()]]


def test_a_script_needs_no_guard_and_keeps_its_own_classes(tmp_path):
    (tmp_path / "script.py").write_text(
        """
import dataclasses, enum, functools
import headrace as hr
print("ran")
SCALE = 1
class Color(enum.Enum):
    RED = 1
@dataclasses.dataclass
class Point:
    x: int
    def scaled(self):
        return self.x * SCALE
@functools.cache
def factorial(n):
    return n * factorial(n - 1) if n else 1
def make(x):
    return Point(factorial(x) * SCALE), Color.RED
points = hr.Dataset.from_list([3]).map(make, executor="process")
for SCALE in 1, 10:
    ((point, color),) = points
    print(type(point) is Point, color is Color.RED, point.scaled())
"""
    )
    expected = "ran\nTrue True 6\nTrue True 600\n"
    as_script = "import runpy, sys; runpy.run_path(sys.argv[1] + '/script.py', None, '__main__')"
    assert run_python(as_script, tmp_path) == expected
    assert (
        run_python("import sys; sys.path.append(sys.argv[1]); import script", tmp_path) == expected
    )


def test_a_reloaded_module_is_reloaded_in_workers(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    source = tmp_path / "edited_module.py"
    source.write_text("def value(): return 1")
    module = importlib.import_module("edited_module")
    assert one(module.value) == 1
    source.write_text("def value(): return 200")
    assert one(importlib.reload(module).value) == 200


def test_a_module_that_workers_cannot_import_is_copied(tmp_path, monkeypatch):
    (tmp_path / "hidden.py").write_text("class Box: size = 4\ndef make(): return Box()")
    spec = importlib.util.spec_from_file_location("hidden", tmp_path / "hidden.py")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "hidden", module)
    spec.loader.exec_module(module)
    assert type(one(module.make)) is type(one(lambda: module.make())) is module.Box


def test_a_captured_memory_map_is_mapped_again(tmp_path):
    table = np.lib.format.open_memmap(tmp_path / "table.npy", "w+", np.int64, (100_000, 2))
    table[:] = np.arange(200_000).reshape(-1, 2)
    view = table[:10:-3, 1]
    assert one(lambda: view[:2].tolist()) == view[:2].tolist()
    assert one(lambda: view.base.filename) == table.filename


@linux
def test_a_memory_map_of_a_replaced_file_keeps_its_contents(tmp_path):
    for name, value in ("table", 1), ("newer", 2):
        np.full(10_000, value).tofile(tmp_path / name)
    table = np.memmap(tmp_path / "table", int, "r")
    os.replace(tmp_path / "newer", tmp_path / "table")
    assert one(lambda: table[-1]) == 1


def test_numerical_libraries_keep_to_one_thread():
    threadpoolctl = pytest.importorskip("threadpoolctl")
    assert one(lambda: {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}) <= {1}
    assert one(lambda: os.environ["OMP_NUM_THREADS"]) == "1"


def test_workers_time_is_measured():
    def spin(_):
        end = time.process_time() + 0.01
        while time.process_time() < end:
            pass

    iterator = iter(on_processes(hr.Dataset.range(5), spin))
    assert len(list(iterator)) == 5
    assert iterator.profile().stages[0].cpu_time >= 0.04


# Elements

Pair = collections.namedtuple("Pair", "left right")

VALUES = [
    lambda x: None,
    lambda x: (),
    lambda x: {"a": np.float16(x), "b": (int(x), [x, "text"], b"\0")},
    lambda x: {"a": 1, "b": 2} if x % 2 else {"b": 2, "a": 1},
    lambda x: (x,) * (x % 3),
    lambda x: Pair(np.array(x), np.str_("s")),
    lambda x: np.full(3, x, ">i2"),
    lambda x: np.full(x % 4, x, np.int8 if x % 5 else np.uint8),
    lambda x: np.full((x % 4, 2), x),
    lambda x: np.full((2, 3), x).T,
    lambda x: np.datetime64(int(x), "D"),
    lambda x: np.array([b"a", None, [x]], object),
    lambda x: np.ma.array([x, x], mask=[True, False]),
    lambda x: hr.Ragged([x, x], [0, 0, 2]),
    lambda x: np.full(20_000, x)[::2],
]


@pytest.mark.parametrize("make", VALUES)
def test_values_cross_in_both_directions_unchanged(make):
    numbers = hr.Dataset.range(40)
    wrapped = numbers.map(lambda x: [make(x)])
    for remote in on_processes(numbers, make), on_processes(wrapped, lambda x: x[0]):
        assert outcomes(remote) == outcomes(numbers.map(make))
        assert outcomes(remote.batch(8)) == outcomes(numbers.map(make).batch(8))


@pytest.mark.parametrize("size", [2, 50_000])
def test_a_captured_array_that_is_returned_is_not_shared(size):
    table = np.zeros(size)
    table.flags.writeable = False
    elements = list(on_processes(hr.Dataset.range(40), lambda _: {"a": table, "b": [table]}))
    for element in elements:
        element["a"] += 1
        element["b"][0] += 2
    assert {(e["a"][0], e["b"][0][0]) for e in elements} == {(1, 2)}


def test_tensors_cross():
    torch = pytest.importorskip("torch")
    tensors = [torch.arange(6).reshape(2, 3).T, torch.ones(2, dtype=torch.bfloat16)]
    found = on_processes(hr.Dataset.from_list(tensors), lambda x: x + 1, 1)
    assert plain(list(found)) == plain([x + 1 for x in tensors])


@linux
@pytest.mark.parametrize("shared", [True, False])
def test_large_arrays_cross_with_and_without_shared_memory(shared):
    code = """
        import sys, numpy as np, headrace as hr
        from headrace.runtime.processes import blocks, pool
        from workers import on_processes, shared_bytes
        pool.IDLE_SECONDS = 10_000  # Only closing is to free the memory.
        if sys.argv[1] == "False":
            blocks.Block.new = lambda: None
        other = iter(on_processes(hr.Dataset.range(1), int, 1))  # It stays open in the worker.
        next(other)
        large = hr.Dataset.range(12).map(lambda x: np.full(300_000, x))
        with iter(on_processes(large, lambda x: (x + 1, x.tobytes()), 1)) as iterator:
            found = list(iterator)
            print(shared_bytes() > 0)
        print(shared_bytes())
        for index, (array, raw) in enumerate(found):
            assert (array == index + 1).all() and raw == (array - 1).tobytes()
    """
    assert run_python(code, shared) == f"{shared}\n0\n"


@linux
def test_an_iterator_that_is_kept_after_its_end_holds_no_shared_memory_for_long():
    code = """
        import numpy as np, headrace as hr
        from headrace.runtime.processes import pool
        from support import eventually
        from workers import on_processes, shared_bytes
        pool.IDLE_SECONDS, pool.Pool._patience = 0.2, 10_000
        iterator = iter(on_processes(hr.Dataset.range(3), lambda x: np.full(300_000, x), 1))
        found = list(iterator)
        eventually(lambda: not shared_bytes())
        print([array.mean().item() for array in found], len(pool.POOL._seats))
    """
    assert run_python(code) == "[0.0, 1.0, 2.0] 1\n"


def test_a_buffer_is_reused_only_once_its_last_view_is_gone():
    large = on_processes(hr.Dataset.range(300), lambda x: np.full((100, 100), x))
    kept = [array[5].data if index % 7 == 6 else None for index, array in enumerate(large)]
    assert [set(row.tolist()) for row in kept[6::7]] == [{index} for index in range(6, 300, 7)]


# Errors


class Picky(Exception):
    def __init__(self, key, *, why):
        super().__init__(f"{key} is {why}")
        self.key = key


class Prefixed(OSError):
    def __init__(self, text):
        super().__init__(f"bad {text}")


def throw(error):
    raise error


@pytest.mark.parametrize(
    "make",
    [
        lambda: Picky("k", why="wrong"),
        lambda: Prefixed("file"),
        lambda: FileNotFoundError(2, "No such file", "name"),
        lambda: UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid"),
        lambda: KeyError(object),
    ],
)
def test_an_exception_keeps_its_type_text_and_attributes(make):
    error, expected = one(lambda: throw(make())), make()
    assert (type(error), str(error), error.args) == (type(expected), str(expected), expected.args)
    assert vars(error) == vars(expected) | {"__notes__": error.__notes__}
    assert "in throw" in "".join(traceback.format_exception(error))


def test_a_traceback_shows_the_lines_of_a_notebook_cell(monkeypatch):
    text, names = "def broken(): return 1 / 0\n", {}
    monkeypatch.setitem(linecache.cache, "<cell>", (len(text), None, [text], "<cell>"))
    exec(compile(text, "<cell>", "exec"), names)
    assert text in "".join(traceback.format_exception(one(names["broken"])))


def test_an_exception_that_cannot_be_pickled_is_named():
    error = one(lambda: throw(KeyError("door", threading.Lock())), name="opener")
    assert type(error) is hr.Error
    assert "cannot be pickled: KeyError: ('door'" in str(error)
    assert "In stage map 'opener'" in error.__notes__[0]


def test_an_exit_in_a_function_reaches_the_consumer():
    with pytest.raises(SystemExit, match="7"):
        one(lambda: sys.exit(7))


def test_a_function_that_cannot_be_pickled_is_named():
    holder = {"lock": threading.Lock()}

    def guarded(x):
        return holder and x

    dataset = on_processes(hr.Dataset.range(3), guarded, name="guard")
    with pytest.raises(hr.InvalidArgumentError, match=r"'guard'.*<guarded>.holder\['lock'\]"):
        list(dataset)


class Fragile:
    """Pickles, but does not unpickle."""

    def __reduce__(self):
        return int, ("fragile",)


def test_a_function_that_cannot_be_unpickled_is_an_error():
    fragile = Fragile()
    with pytest.raises(hr.InvalidArgumentError, match=r"cannot unpickle stage map.*fragile"):
        list(on_processes(hr.Dataset.range(3), lambda x: fragile))


@pytest.mark.parametrize(("make", "named"), [(threading.Lock, "['bad']"), (Fragile, "fragile")])
@pytest.mark.parametrize("outward", [True, False])
def test_an_element_that_cannot_cross_fails_alone(make, named, outward):
    def spoil(x):
        return {"bad": make() if x == 70 else x}

    numbers = hr.Dataset.range(100)
    source, function = (numbers.map(spoil), dict) if outward else (numbers, spoil)
    found = results(on_processes(source, function, name="far"))
    error = found.pop(70)
    assert [element["bad"] for element in found] == [*range(70), *range(71, 100)]
    assert type(error) is hr.InvalidArgumentError
    assert named in str(error)
    assert "'far'" in error.__notes__[0]
    assert "element 70" in error.__notes__[0]


def test_an_error_names_its_record(tmp_path):
    with hr.io.TFRecordWriter(tmp_path / "a") as writer:
        for record in b"1", b"x", b"3":
            writer.write(record)
    first, error, last = results(on_processes(hr.TFRecordDataset(tmp_path / "a"), int))
    assert (first, last) == (1, 3)
    assert f"record 1 of {tmp_path / 'a'}" in error.__notes__[0]


# Global generators


def _global_draws(*_, captured=(random.random, np.random.rand)):
    return [random.random(), np.random.rand(), *(draw() for draw in captured)]


def test_unseeded_global_generators_differ_between_workers_and_epochs():
    dataset = on_processes(hr.Dataset.range(30), functools.partial(lambda f, x: f(), _global_draws))
    assert len(set(np.ravel([*dataset, *dataset]))) == 2 * 30 * 4


@pytest.mark.parametrize("method", ["map", "random_map"])
def test_seeded_global_generators_follow_the_position(method):
    def draws(source, workers=2, seed=0):
        options = {"num_parallel_calls": workers, "executor": "process", "seed_globals": True}
        return getattr(source, method)(lambda *_: _global_draws(), seed=seed, **options)

    numbers = hr.Dataset.range(30)
    dataset = draws(numbers)
    first, second = list(dataset), list(dataset)
    assert list(draws(numbers, workers=1)) == first
    assert list(draws(numbers.shard(3, 1))) == first[1::3]
    others = [*draws(numbers, seed=1), *draws(draws(numbers))]
    assert len(set(np.ravel([*first, *second, *others]))) == 4 * 30 * 4


def test_torch_is_seeded_even_if_the_function_imports_it():
    pytest.importorskip("torch")
    POOL.end_idle()

    def draw(_):
        import torch

        return torch.rand(()).item()

    dataset = on_processes(hr.Dataset.range(3), draw, 1, seed_globals=True)
    first = list(dataset.iterator(epoch=0))
    assert list(dataset.iterator(epoch=0)) == first
    assert len({*first, *dataset.iterator(epoch=1)}) == 6


@pytest.mark.parametrize("library", ["random", "numpy", "legacy", "torch"])
def test_a_captured_generator_repeats_nothing_between_workers_or_epochs(library):
    if library == "torch":
        torch = pytest.importorskip("torch")
        draw = functools.partial(torch.rand, (), dtype=float, generator=torch.Generator())
    else:
        makers = {"random": random.Random, "legacy": np.random.RandomState}
        generator = makers.get(library, np.random.default_rng)(0)
        draw = lambda: generator.random()  # noqa: E731
    dataset = on_processes(hr.Dataset.range(40), lambda _: float(draw()))
    numbers = [*dataset, *dataset, *on_processes(hr.Dataset.range(9), lambda _: float(draw()))]
    assert len(set(numbers)) == 89


def test_a_captured_generator_that_is_only_read_keeps_its_state():
    generator = np.random.default_rng(0)
    assert one(lambda: copy.deepcopy(generator).random()) == generator.random()


@pytest.mark.parametrize("tail", [(), (2,)])
def test_arrays_of_varying_length_batch_as_they_do_on_threads(tail):
    def make(x):
        return {"ids": np.full((3 if x < 40 else x % 5, *tail), x, np.int32 if x < 90 else int)}

    numbers = hr.Dataset.range(100)
    for group in [
        lambda ds: ds.batch(8),
        lambda ds: ds.padded_batch(8, padding_values=-1),
        lambda ds: ds.shuffle(9, seed=0).ragged_batch(8),
        lambda ds: ds.ensure_spec({"ids": hr.Spec((3, *tail), np.int32)}).ragged_batch(4),
    ]:
        assert outcomes(group(on_processes(numbers, make))) == outcomes(group(numbers.map(make)))
