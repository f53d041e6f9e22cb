"""Files that change under a reader, and readers and writers that run short of something."""

import gzip
import os
import shutil
import sys
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace as hr
from headrace.formats import drafts, local, mapping

from archives import archive, frame
from support import results, run_python, write_records

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the faults are made Linux's way")

COUNT, WIDTH = 240, 100_000  # More bytes than any reader fetches ahead.


def _parquet(texts):
    sink = pa.BufferOutputStream()
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(pa.table({"n": range(len(texts)), "t": texts}), sink, 10, **options)
    return sink.getvalue().to_pybytes()


def _repeated(encode, head=b""):
    return lambda texts: head + encode(texts[0].encode()) * len(texts)


def _tar(texts):
    return archive((f"{n}.t", text.encode()) for n, text in enumerate(texts))


class Kind(NamedTuple):
    read: object
    encode: object
    indexed: bool = True


KINDS = {
    "records": Kind(hr.TFRecordDataset, _repeated(frame)),
    "lines": Kind(hr.TextLineDataset, _repeated(b"%b\n".__mod__)),
    "gzip": Kind(hr.TextLineDataset, _repeated(lambda t: gzip.compress(t + b"\n", 0)), False),
    "fixed": Kind(lambda name: hr.FixedLengthRecordDataset(name, WIDTH), _repeated(bytes)),
    "tar": Kind(hr.TarDataset, _tar),
    "csv": Kind(hr.CsvDataset, _repeated(b"1,%b\n".__mod__, b"n,t\n"), False),
    "json": Kind(hr.JsonLinesDataset, _repeated(b'{"t": "%b"}\n'.__mod__)),
    "parquet": Kind(hr.ParquetDataset, _parquet),
}


def write(path, kind, letter="a", count=COUNT):
    path.write_bytes(KINDS[kind].encode([letter * WIDTH] * count))
    os.utime(path, (ord(letter),) * 2)  # A coarse clock must not hide the next change.
    return path


def letters(iterable):
    """The letter that fills each element, and "!" for each error that names the file."""

    def letter(item):
        if isinstance(item, Exception):
            assert isinstance(item, hr.Error | OSError)
            assert "victim" in f"{item} {getattr(item, '__notes__', '')}"
            return "!"
        text = item["t"] if isinstance(item, dict) else item
        text = text.decode() if isinstance(text, bytes) else text
        assert text == text[0] * WIDTH
        return text[0]

    return "".join(map(letter, results(iterable)))


CHANGES = {
    "cut": lambda path, kind: os.truncate(path, len(KINDS[kind].encode(["a" * WIDTH] * 200))),
    "emptied": lambda path, kind: os.truncate(path, 0),
    "grown": lambda path, kind: write(path, kind, "b", COUNT + 5),
    "rewritten": lambda path, kind: write(path, kind, "b"),
    "replaced": lambda path, kind: write(path.with_name("new"), kind, "b").rename(path),
    "deleted": lambda path, kind: path.unlink(),
}


@pytest.fixture
def path(tmp_path):
    yield tmp_path / "victim"
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", KINDS)
def test_a_file_that_changes_gives_all_of_its_old_elements_or_an_error(path, kind, change):
    with iter(KINDS[kind].read(write(path, kind))) as iterator:
        next(iterator)
        CHANGES[change](path, kind)
        rest = letters(iterator)
    if change in ("replaced", "deleted"):
        assert rest == "a" * (COUNT - 1)
    else:
        assert set(rest.lstrip("a")) == {"!"}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", [kind for kind in KINDS if KINDS[kind].indexed])
def test_a_file_that_changes_under_its_index_fails_in_each_place(path, kind, change):
    dataset = KINDS[kind].read(write(path, kind, count=3))
    assert letters(dataset[::-1]) == letters(dataset[n] for n in range(3)) == "aaa"
    CHANGES[change](path, kind) if change != "cut" else os.truncate(path, WIDTH)
    assert letters(dataset[::-1]) == letters(map(dataset.__getitem__, range(3))) == "!!!"


@pytest.mark.parametrize("size", [0, 4096, 999_900])
def test_a_mapped_file_that_is_cut_is_an_error_and_no_crash(path, size):
    path.write_bytes(b"123456789\n" * 100_000)
    code = """
        import os, sys, headrace as hr
        with hr.TextLineDataset(sys.argv[1]).materialize() as lines:
            print(*lines.__getitems__([0, 99_999]), sys.argv[1] in open("/proc/self/maps").read())
            os.truncate(sys.argv[1], int(sys.argv[2]))
            try:
                lines.__getitems__([0, 99_999])
            except hr.FailedPreconditionError as error:
                print(error)
    """
    before, after = run_python(code, path, size).splitlines()
    assert before.startswith("123456789 123456789")
    assert before.endswith("True") == mapping.can_guard()
    assert after.startswith(f"{path} has changed since it was indexed")


@pytest.mark.parametrize("kind", ["fixed", "parquet"])
def test_a_file_is_held_to_the_length_that_was_told(path, kind):
    dataset = KINDS[kind].read(write(path, kind, count=3))
    assert len(dataset) == 3
    write(path, kind, "b", 3)
    assert letters(dataset) == "bbb"
    write(path, kind, "c", 2)
    assert letters(dataset) == "!"


@pytest.mark.parametrize("change", ["replaced", "deleted"])
def test_a_place_in_an_old_file_is_not_resumed_in_a_new_one(path, change):
    dataset = hr.TextLineDataset(write(path, "lines", count=3))
    with iter(dataset) as first, iter(dataset) as second:
        next(first)
        CHANGES[change](path, "lines")
        with pytest.raises(hr.FailedPreconditionError, match="victim"):
            second.load_state_dict(first.state_dict())


def test_a_file_that_is_replaced_just_after_a_restore_is_an_error(path):
    dataset = hr.TextLineDataset(write(path, "lines", count=3))
    with iter(dataset) as first, iter(dataset) as second:
        next(first)
        second.load_state_dict(first.state_dict())
        CHANGES["replaced"](path, "lines")
        assert letters(second) == "!"


def test_a_restore_notices_one_changed_byte_anywhere_and_accepts_a_copy(path):
    dataset = hr.TextLineDataset(write(path, "lines"))
    state, content = iter(dataset).state_dict(), path.read_bytes()
    for offset in 1, 777_777, 13_000_001, len(content) - 50_000:
        path.write_bytes(content[:offset] + b"b" + content[offset + 1 :])
        with pytest.raises(hr.FailedPreconditionError, match="victim, which has changed"):
            iter(dataset).load_state_dict(state)
    path.unlink()
    path.write_bytes(content)
    iter(dataset).load_state_dict(state)


@pytest.mark.parametrize("kind", KINDS)
def test_a_failure_just_after_a_restore_is_not_skipped(path, kind, monkeypatch):
    def fail(*_):
        raise hr.DataLossError("victim")

    dataset = KINDS[kind].read(write(path, kind, count=12))
    with iter(dataset) as first, iter(dataset) as second:
        next(first)
        second.load_state_dict(first.state_dict())
        monkeypatch.setattr(local._Watched, "readinto", fail)
        assert letters(second) == "!"


@pytest.mark.parametrize("kind", ["records", "gzip", "fixed", "tar", "json", "parquet"])
def test_ignoring_a_damaged_file_ends_and_repeats_for_ever(path, kind):
    other = write(path.with_name("other"), kind, "b", 2)
    os.truncate(write(path, kind, count=3), 2 * WIDTH + 5000)
    dataset = KINDS[kind].read([other, path, other])
    once = letters(dataset.ignore_errors())
    assert once.replace("a", "") == "bbbb"
    for endless in dataset.ignore_errors().repeat(), dataset.repeat().ignore_errors():
        assert letters(endless.take(3 * len(once))) == once * 3


def test_with_few_descriptors_the_output_is_right_or_an_error(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        for n in range(3):
            (tmp_path / folder / f"{n}.txt").write_text(f"{folder * 999}\n" * 300)
    code = """
        import errno, os, resource, sys, headrace as hr

        def resumed(lines):
            with iter(lines) as first, iter(lines) as second:
                head = next(first)
                second.load_state_dict(first.state_dict())
                return [head, *second]

        def run(use):
            return sorted(use(hr.TextLineDataset(sys.argv[1] + "/**/*.txt", num_parallel_reads=3)))

        uses = [iter, resumed, lambda ds: ds.global_shuffle(0), lambda ds: ds[::2]]
        expected = {use: run(use) for use in uses}
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        for spare in 0, 1, 2, 4, 30:
            hoard = []
            try:
                while True:
                    hoard.append(os.dup(0))
            except OSError:
                for _ in range(spare):
                    os.close(hoard.pop())
            for use in uses:
                try:
                    print("right" if run(use) == expected[use] else "wrong", end=" ")
                except OSError as error:
                    print(errno.errorcode[error.errno], end=" ")
            list(map(os.close, hoard))
    """
    found = run_python(code, tmp_path).split()
    assert (found[:4], found[-4:]) == (["EMFILE"] * 4, ["right"] * 4)
    assert set(found) == {"EMFILE", "right"}


def test_a_full_disk_costs_no_old_file_and_no_index_is_needed(tmp_path):
    (tmp_path / "lines").write_text("".join(f"{n}\n" for n in range(100_000)))
    code = """
        import os, resource, sys, headrace as hr
        os.chdir(sys.argv[1])
        old = hr.Dataset.from_list([b"old"] * 2)
        old.to_tfrecord("one"), old.to_tfrecord("set", 2), list(hr.TFRecordDataset("one"))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        writer, new = hr.io.TFRecordWriter("one"), hr.Dataset.from_list([b"", bytes(2**21)])
        for step in (
            lambda: new.to_tfrecord("set", 2, overwrite=True),
            lambda: writer.write(bytes(2**21)),
            lambda: writer.write(b"more"),
            writer.close,
        ):
            try:
                step()
            except Exception as error:
                print(type(error).__name__)
        print(*hr.TFRecordDataset(["one", "set-*"]), hr.TextLineDataset("lines")[-1])
        print(*sorted(os.listdir()), os.listdir("cache/indexes"))
    """
    assert run_python(code, tmp_path, HEADRACE_CACHE_DIR="cache").splitlines() == [
        *["OSError"] * 2,
        *["FailedPreconditionError"] * 2,
        "b'old' b'old' b'old' b'old' 99999",
        "cache lines one set-00000-of-00002 set-00001-of-00002 []",
    ]


def test_a_read_only_cache_folder_is_read_but_not_needed(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text("".join(f"{name}{n}\n" for n in range(100_000)))
    code = """
        import os, sys, headrace as hr
        print(hr.TextLineDataset(sys.argv[1] + "/a")[-1])

        def refuse(event, args):  # Permissions would not stop root.
            if event == "open" and "cache" in str(args[0]) and args[2] & (os.O_RDWR | os.O_WRONLY):
                raise PermissionError(args[0])

        sys.addaudithook(refuse)
        print(hr.TextLineDataset(sys.argv[1] + "/[ab]")[-1])
    """
    found = run_python(code, tmp_path, HEADRACE_CACHE_DIR=str(tmp_path / "cache"))
    assert found.split() == ["a99999", "b99999"]
    assert len(os.listdir(tmp_path / "cache" / "indexes")) == 1


KILL_AT_EACH_STEP = """
    import itertools, os, shutil, signal, sys, threading, headrace as hr
    from headrace.formats import index, publishing

    def write_set(value):
        hr.Dataset.from_list([value] * 2).to_tfrecord("data/a", 2, overwrite=True)

    def write_file(value):
        with hr.io.TFRecordWriter("data/a") as writer:
            writer.write(value * 2**20)
            writer.write(value * 2**20)

    def write_index(value):
        if value == b"o":
            write_file(value)
        else:
            hr.TFRecordDataset("data/a")[1]

    def read():
        try:
            records = hr.TFRecordDataset("data/*")
            return b"".join(record[:1] for record in records[:]).decode()
        except hr.NotFoundError:
            return "none"
        except hr.DataLossError as error:
            return "unfinished" if "the writer was stopped" in str(error) else "damaged"

    def kill_at(step):
        steps = itertools.count()

        def watch(frame, event, function):
            name = getattr(function, "__name__", "") if event == "c_return" else ""
            if name in ("write", "open", "mkdir", "link", "symlink", "replace", "rmdir"):
                if next(steps) == step:
                    os.kill(os.getpid(), signal.SIGKILL)

        threading.setprofile(watch)
        sys.setprofile(watch)

    folder, write, situation = sys.argv[1], globals()[sys.argv[2]], sys.argv[3]
    os.chdir(folder)
    os.fsync = lambda descriptor: None  # It makes no difference to a kill, and takes time.
    if situation == "no links":
        publishing._switch = lambda *_: False
    for step in itertools.count():
        os.mkdir("data")
        write(b"o")
        read()
        shutil.rmtree(index.cache_folder(), ignore_errors=True)
        if situation == "fresh":
            shutil.rmtree("data"), os.mkdir("data")
        if not (child := os.fork()):
            kill_at(step)
            write(b"n")
            os._exit(0)
        status = os.waitpid(child, 0)[1]
        print(read())
        write(b"r")
        assert read() == ("oo" if write is write_index else "rr")
        assert not [name for name in os.listdir("data") if name.endswith(".switch")]
        shutil.rmtree("data")
        if not status:
            break
"""


@pytest.mark.parametrize(
    ("write", "situation", "states"),
    [
        ("write_set", "replacing", ["oo", "nn"]),
        ("write_set", "fresh", ["none", "nn"]),
        ("write_set", "no links", ["oo", "unfinished", "nn"]),
        ("write_file", "replacing", ["oo", "nn"]),
        ("write_file", "fresh", ["none", "nn"]),
        ("write_index", "replacing", ["oo"]),
    ],
)
def test_a_kill_at_any_step_leaves_the_old_or_the_new(tmp_path, write, situation, states):
    settings = {"HEADRACE_CACHE_DIR": "cache", "PYTHONWARNINGS": "ignore::DeprecationWarning"}
    found = run_python(KILL_AT_EACH_STEP, tmp_path, write, situation, **settings).split()
    assert len(found) > 4
    assert [state for state, _ in groupby(found)] == states


@pytest.mark.parametrize("unnamed", [True, False])
def test_a_writer_whose_block_fails_leaves_the_old_file_alone(tmp_path, monkeypatch, unnamed):
    if not unnamed:
        monkeypatch.setattr(drafts, "_unnamed_flags", lambda: os.O_RDWR)  # Fails on a folder.
    target = tmp_path / "a"
    target.write_text("mine")
    target.chmod(0o640)
    (tmp_path / "link").symlink_to(target)
    with suppress(KeyError), hr.io.TFRecordWriter(target) as writer:
        writer.write(bytes(2**21))
        assert hr.Dataset.list_files(tmp_path / "*").cardinality() == 2
        raise KeyError
    assert (sorted(os.listdir(tmp_path)), target.read_text()) == (["a", "link"], "mine")
    write_records(tmp_path / "link", [b"new"])
    assert (list(hr.TFRecordDataset(target)), target.stat().st_mode & 0o777) == ([b"new"], 0o640)
