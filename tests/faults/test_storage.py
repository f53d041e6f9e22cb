"""Checkpoints, caches and saved datasets under kills, full disks, changing files and forgery."""

import gc
import os
import struct
import sys
import tracemalloc
import zlib

import msgpack
import numpy as np
import pytest

import headrace as hr

from fuzzing import run_capped
from support import eventually, fail_at, results, run_python

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and resource limits")

FILE = "dataset.headrace"

WRITERS = """
    import os, sys, numpy as np, headrace as hr

    def rows(number):
        return hr.Dataset.range(5).map(lambda x: np.full(150_000, number))

    def number_in(dataset):
        (number,) = set(np.concatenate(elements := list(dataset)).tolist()[::1000])
        assert len(elements) == 5
        return number

    def checkpoint(folder, number=None):
        iterator = iter(hr.Dataset.range(9).map(lambda x: np.full(9000, x)).window(4, 1))
        if number is None:
            iterator.restore(f"{folder}/state")
            return next(iterator).peek()[0]
        for _ in range(number):
            next(iterator)
        iterator.save(f"{folder}/state")

    def save(folder, number=None):
        return rows(number).save(folder) if number else number_in(hr.Dataset.load(folder))

    def keeping(kind):
        def run(folder, number=None):
            kept = getattr(rows(number or 2), kind)(folder, version=str(number or 2))
            return number_in(kept)
        return run

    cache, snapshot = keeping("cache"), keeping("snapshot")
    writer, root = globals()[sys.argv[1]], sys.argv[2]
"""
KINDS = ["checkpoint", "save", "cache", "snapshot"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_kill_at_any_step_leaves_the_old_or_the_new(tmp_path, kind):
    code = """
    import io, itertools, pathlib, shutil, signal, warnings
    warnings.simplefilter("ignore", DeprecationWarning)  # About forking beside idle threads.
    CHANGES = {"open", "mkdir", "rename", "replace", "link", "remove", "unlink", "rmdir", "fsync",
               "chmod", "utime", "flock", "write", "writelines", "flush", "close", "__exit__"}

    def die_at(step):
        steps = itertools.count()
        def watch(frame, event, function):
            if event == "c_return" and function.__name__ in CHANGES:
                owner = getattr(function, "__self__", None)
                if isinstance(owner, io.IOBase | type(os)) and next(steps) == step:
                    os.kill(os.getpid(), signal.SIGKILL)
        sys.setprofile(watch)

    os.mkdir(f"{root}/old")
    writer(f"{root}/old", 1)
    for step in itertools.count():
        shutil.copytree(f"{root}/old", folder := f"{root}/new")
        if not (child := os.fork()):
            die_at(step)
            writer(folder, 2)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        print(status, writer(folder))
        writer(folder, 3)
        assert writer(folder) in (2, 3)
        litter = pathlib.Path(folder).glob(".*/**/*")  # Of a kill, after the next write.
        assert not any(path.stat().st_size for path in litter if path.is_file())
        shutil.rmtree(folder)
        if status != -signal.SIGKILL:
            break
    """
    lines = run_python(WRITERS + code, kind, tmp_path).splitlines()
    statuses, numbers = zip(*map(str.split, lines), strict=True)
    assert statuses == ("-9",) * (len(lines) - 1) + ("0",)
    assert len(lines) > 8
    assert list(numbers) == sorted(numbers)
    assert set(numbers) == ({"2"} if kind in ("cache", "snapshot") else {"1", "2"})


@pytest.mark.parametrize("kind", KINDS)
def test_a_full_disk_leaves_the_old_and_stops_no_pass(tmp_path, kind):
    code = """
    import logging, resource
    logging.basicConfig(stream=sys.stdout)
    writer(root, 1)
    before = sorted(os.listdir(root))
    size = max(os.path.getsize(f"{at}/{name}") for at, _, names in os.walk(root) for name in names)
    for room in 0, size // 2, size - 5:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
        try:
            print("gave", writer(root, 2))
        except OSError as error:
            print("kept", writer(root), error.strerror)
        assert sorted(os.listdir(root)) == before
    """
    printed = run_python(WRITERS + code, kind, tmp_path)
    expected = ["has no room", "gave 2"] if kind in ("cache", "snapshot") else ["kept 1 File too"]
    assert [printed.count(text) for text in expected] == [3] * len(expected)


@pytest.mark.parametrize("kind", KINDS)
def test_processes_that_write_and_read_at_once_all_succeed(tmp_path, kind):
    code = """
    start, signal = os.pipe()
    for number in 1, 2, 2:
        if not os.fork():
            os.read(start, 1)
            for _ in range(8):
                assert writer(root, number) in (None, number)
                assert writer(root) in (1, 2)
            os._exit(0)
    os.write(signal, b"go!")
    print([os.wait()[1] for _ in range(3)], [name for name in os.listdir(root) if name[0] == "."])
    """
    assert run_python(WRITERS + code, kind, tmp_path, OPENBLAS_NUM_THREADS="1") == "[0, 0, 0] []\n"


def test_an_archive_that_changes_while_it_is_read_gives_right_elements_or_errors(tmp_path):
    code = """
        import itertools, os, shutil, sys, numpy as np, headrace as hr
        from support import eventually, results
        root = sys.argv[1]
        file = f"{root}/read/dataset.headrace"
        rows = lambda sign: hr.Dataset.range(2000).map(lambda x: (np.full(1000, sign * x), str(x)))
        rows(1).save(f"{root}/good")
        rows(-1).save(f"{root}/other")
        changes = {
            "emptied": lambda: os.truncate(file, 0),
            "cut": lambda: os.truncate(file, 12_000_100),
            "overwritten": lambda: shutil.copy(f"{root}/other/dataset.headrace", file),
            "replaced": lambda: rows(-1).save(f"{root}/read"),
            "removed": lambda: os.remove(file),
        }
        views = [lambda ds: ds, lambda ds: ds.global_shuffle(seed=0)]
        for (name, change), view in itertools.product(changes.items(), views):
            shutil.copytree(f"{root}/good", f"{root}/read", dirs_exist_ok=True)
            elements = iter(view(hr.Dataset.load(f"{root}/read")))
            found = results(elements, 100)
            change()
            found += results(elements)
            lost = 0
            for element, x in zip(found, view(hr.Dataset.range(2000)), strict=True):
                if isinstance(element, hr.DataLossError) and file in str(element):
                    lost += 1
                else:
                    assert (element[0] == x).all() and element[1] == str(x)
            assert bool(lost) == (name not in ("replaced", "removed")), name
            print(name)
    """
    assert len(run_python(code, tmp_path).split()) == 10


def _pipeline(folder, **options):
    numbers = hr.Dataset.range(13).shuffle(5, seed=0).map(fail_at(4), **options).ignore_errors()
    return numbers.concatenate(hr.Dataset.range(3).cache(folder)).shuffle(4, seed=1).repeat(2)


def test_a_run_resumes_at_every_element_on_other_executors(tmp_path):
    """Each process restores the last one's file twice, takes one element, and saves."""
    code = """
        import runpy, sys
        build = runpy.run_path(sys.argv[1])["_pipeline"]
        ways = [{}, {"num_parallel_calls": 3}, {"num_parallel_calls": 2, "executor": "process"}]
        for step in range(int(sys.argv[3]), int(sys.argv[4])):
            with iter(build(sys.argv[2], **ways[step % 3]).prefetch(step % 2)) as iterator:
                for _ in range(2 if step else 0):
                    iterator.restore(f"{sys.argv[2]}/state")
                    iterator.save(f"{sys.argv[2]}/state")
                print(next(iterator, "end"))
                iterator.save(f"{sys.argv[2]}/state")
    """
    printed = "".join(run_python(code, __file__, tmp_path, *steps) for steps in [(0, 15), (15, 32)])
    assert printed.split() == [*map(str, _pipeline(tmp_path / "other")), "end", "end"]


def test_a_refused_restore_leaves_the_caches_as_they_were():
    def build():
        noise = hr.Dataset.from_generator(lambda: iter(os.urandom(60)))
        return hr.Dataset.zip(hr.Dataset.range(20).shuffle(20).cache().repeat(3), noise)

    other, iterator = iter(build()), iter(build())
    results(other, 9)
    first = [pair[0] for pair in results(iterator, 25)]
    with pytest.raises(hr.FailedPreconditionError, match="replaying"):
        iterator.load_state_dict(other.state_dict())
    assert first + [pair[0] for pair in iterator] == first[:20] * 3


@pytest.mark.parametrize("taken", [10, None])
def test_a_dropped_dataset_frees_its_cache_without_the_collector(taken):
    gc.disable()
    tracemalloc.start()
    try:
        rows = hr.Dataset.range(20).map(lambda x: np.zeros(2**17)).map(lambda x: x, 2)
        dataset = rows.concatenate(hr.Dataset.range(1).map(fail_at(0))).cache()
        for _ in range(2):
            list(dataset.ignore_errors().map(len).take(taken or 99))
        assert taken or tracemalloc.get_traced_memory()[0] > 20e6
        del dataset
        eventually(lambda: tracemalloc.get_traced_memory()[0] < 3e6)
    finally:
        tracemalloc.stop()
        gc.enable()


def _nested(levels, wrap):
    value = 0
    for _ in range(levels):
        value = wrap(value)
    return value


@pytest.mark.parametrize("wrap", [lambda x: {"a": x}, lambda x: (x,), lambda x: [x]])
def test_elements_are_stored_up_to_the_limit_on_nesting(tmp_path, wrap):
    def store(levels):
        rows = hr.Dataset.range(4).map(lambda _: _nested(levels, wrap)).shuffle(3)
        first, second = iter(rows), iter(rows)
        next(first)
        yield lambda: second.load_state_dict(first.state_dict()) or next(second)
        yield lambda: rows.save(tmp_path) or hr.Dataset.load(tmp_path)[0]

    assert [round_trip() for round_trip in store(48)] == [_nested(48, wrap)] * 2
    for round_trip in store(140):
        with pytest.raises(hr.FailedPreconditionError, match="limit of 48 levels"):
            round_trip()


FORGED_VALUES = {
    "nested": b"\x92\xa4list" * 200 + b"\0",
    "nested past MessagePack": b"\x92\xa4list" * 10**6,
    "lists that claim a million items": b"\xdd\0\x0f\0\0" * 1000 + bytes(10**6),
    "a size for bytes": msgpack.packb(["bytearray", 2**40]),
    "a shape without bytes": msgpack.packb(["ndarray", "<f8", ["tuple", 2**40]]),
    "empty rows": msgpack.packb(["ndarray", "<f8", ["tuple", 2**24 + 1, 0]]),
    "empty items": msgpack.packb(["ndarray", "|V0", ["tuple", 2**40]]),
    "empty tuples": msgpack.packb(["struct", ["tuple"], ["list"], 2**24 + 1]),
    "pointers": msgpack.packb(["ndarray", "|O", ["tuple", 1], b"12345678"]),
}


def _forge_checkpoint(path, value):
    state = iter(hr.Dataset.range(3)).state_dict()
    payload = msgpack.packb(msgpack.unpackb(state["payload"]) | {"state": "?" * 9})
    payload = payload.replace(msgpack.packb("?" * 9), value)
    path.write_bytes(b"HRSTATE\0" + struct.pack("<II", 1, zlib.crc32(payload)) + payload)


def _forge_archive(folder, block, form, elements=1, compression="", size=None):
    entry = len(block), size or len(block), zlib.crc32(block), elements, 0
    notes = {"notes": ["dict", ["list"], ["list"]], "pickled": False, "compression": compression}
    manifest = msgpack.packb(notes | {"forms": [msgpack.packb(form)], "blocks": [entry]})
    footer = struct.pack("<QII", len(manifest), zlib.crc32(manifest), 1) + b"HRSTORE\0"
    folder.mkdir()
    (folder / FILE).write_bytes(block + manifest + footer)


def test_forged_sizes_are_refused_under_a_memory_cap(tmp_path):
    for name, value in FORGED_VALUES.items():
        _forge_checkpoint(tmp_path / f"{name}.state", value)
        block = struct.pack("<qq48x", 0, len(value)) + value + bytes(-len(value) % 64)
        _forge_archive(tmp_path / name, block, ["values", "|u1", []])
    column = ["array", "<i8", []]
    _forge_archive(tmp_path / "good", bytes(64), column)
    _forge_archive(tmp_path / "elements", b"", ["struct", ["tuple"]], elements=2**20 + 1)
    _forge_archive(tmp_path / "shape", bytes(64), ["array", "<i8", [2**40]])
    _forge_archive(
        tmp_path / "columns",
        bytes(64),
        _nested(49, lambda x: ["struct", ["tuple", None], x or column]),
    )
    _forge_archive(
        tmp_path / "bomb", zlib.compress(bytes(2**27), 1), ["array", "<i8", [9]], 1, "ZLIB", 64
    )
    code = """
        import pathlib
        for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
            try:
                if path.is_file():
                    iter(hr.Dataset.range(3)).restore(path)
                else:
                    list(hr.Dataset.load(path))
                print(path.name)
            except hr.DataLossError as error:
                assert "checksum" not in str(error)
    """
    warm_up = "import msgpack, headrace.core.chunks.kernels"
    assert run_capped(code, tmp_path, megabytes=100, warm_up=warm_up) == "good\n"
