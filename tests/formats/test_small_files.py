"""Small files are read in runs, which must give just what reading each by itself does."""

import gzip
import os
import random
import re
from itertools import islice

import pytest

import headrace as hr
from headrace.formats import files, small
from headrace.ops import files as file_ops

from archives import archive, frame
from support import results

PLACE = re.compile(r"(?:line |record |/)\d+\b")
TEXTS = [b"", b"a", b"\n", b"a\r\nb\r", b"a\rb\rc", b"\xef\xbb\xbfa\n", b"\xff\n", b"a\0b\0c\0\n\0"]


def _lines(rng):
    lines = [rng.choice(["", "é", "some words"]).encode() for _ in range(rng.choice([1, 3, 99]))]
    return rng.choice([b"\n", b"\r\n"]).join(lines) + rng.choice([b"", b"\n"])


def _records(rng):
    return b"".join(frame(rng.randbytes(rng.randrange(9))) for _ in range(rng.choice([0, 2, 70])))


def _fixed(rng):
    return b"#" + rng.randbytes(3 * rng.choice([0, 1, 4, 70])) + b"##"


def _tar(rng):
    members = [(rng.choice(["1.a", "1.b", "2.a", "no dot"]), b"x") for _ in range(rng.randrange(4))]
    return archive(members) * rng.choice([1, 2])


KINDS = {
    "text": (hr.TextLineDataset, _lines),
    "bytes": (lambda *given, **more: hr.TextLineDataset(*given, encoding=None, **more), _lines),
    "records": (hr.TFRecordDataset, _records),
    "fixed": (lambda names, **more: hr.FixedLengthRecordDataset(names, 3, 1, 2, **more), _fixed),
    "tar": (hr.TarDataset, _tar),
}


def spoiled(rng, data):
    at = rng.randrange(len(data) + 1)
    changed = data[:at] + rng.randbytes(1) + data[at + 1 :]
    packed = gzip.compress(data, mtime=0)
    return rng.choice([data[:at], changed, packed, packed * 2, packed[:-1], *rng.sample(TEXTS, 3)])


def write(folder, kind, count, odd):
    rng, names = random.Random(kind), [str(folder / f"{n:03}") for n in range(count)]
    for name in names:
        with open(name, "wb") as file:
            data = KINDS[kind][1](rng)
            file.write(spoiled(rng, data) if rng.random() < odd else data)
    return names


def outcomes(iterable, count=10**6):
    """Of an error, only the place: in a run, that of a tar sample has its byte too."""
    found = results(iterable, count)
    return [(*PLACE.findall(str(x)),) if isinstance(x, Exception) else x for x in found]


def one_by_one(monkeypatch, run):
    with monkeypatch.context() as patch:
        patch.setattr(small, "SMALL_BYTES", -1)
        return run()


@pytest.mark.parametrize("slots", [None, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_runs_give_what_single_files_do_and_resume_anywhere(tmp_path, monkeypatch, kind, slots):
    names = write(tmp_path, kind, 200, odd=0.2)
    os.remove(names[50])
    dataset = KINDS[kind][0](
        hr.Dataset.from_list(names).shuffle(5, 0, False), num_parallel_reads=slots
    )
    expected = one_by_one(monkeypatch, lambda: outcomes(dataset))
    assert outcomes(dataset) == expected
    first, done, rng = iter(dataset), 0, random.Random(0)
    while done < len(expected):
        step = rng.choice([0, 1, 3, len(expected) // 10])
        with iter(dataset) as second:
            second.load_state_dict(first.state_dict())
            assert outcomes(first, step) == outcomes(second, step) == expected[done : done + step]
        done += step


@pytest.mark.parametrize("slots", [None, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_runs_are_indexed_as_single_files_are(tmp_path, monkeypatch, kind, slots):
    names = write(tmp_path, kind, 60, odd=0)

    def indexed():
        dataset = KINDS[kind][0](names + names[:5], num_parallel_reads=slots)[:]
        return outcomes(dataset[::-1]), outcomes(map(dataset.__getitem__, range(len(dataset))))

    assert indexed() == one_by_one(monkeypatch, indexed)


@pytest.mark.parametrize("slots", [None, 3])
def test_small_files_open_no_stage_and_records_keep_their_origin(tmp_path, monkeypatch, slots):
    for n in range(40):
        records = [hr.io.encode_example({"n": n}), b"\xff" if n == 30 else b""]
        (tmp_path / f"{n:02}").write_bytes(gzip.compress(b"".join(map(frame, records))))
    monkeypatch.delattr(file_ops.ReadFile, "open")
    features = {"n": hr.io.FixedLenFeature([], int, -1)}
    dataset = hr.TFRecordDataset(tmp_path / "*", num_parallel_reads=slots).parse_example(features)
    (error,) = (found for found in results(dataset) if isinstance(found, Exception))
    assert f"record 1 of {tmp_path}/30" in f"{error} {error.__notes__}"


def test_a_checkpoint_in_a_run_is_small_and_tied_to_its_file(tmp_path):
    for n in range(300):
        (tmp_path / f"{n:03}").write_text(f"{n:099}\n" * 10)
    names = hr.Dataset.from_list(files.expand(tmp_path / "*"))  # So only a lane checks its file.
    with iter(hr.TextLineDataset(names)) as iterator:
        list(islice(iterator, 1005))
        (tmp_path / "100").write_text(f"{0:099}\n" * 10)
        state = iterator.state_dict()
        assert next(iterator) == f"{100:099}"
    assert len(state["payload"]) < 1000
    with pytest.raises(hr.FailedPreconditionError, match="100, which has changed"):
        iter(hr.TextLineDataset(names)).load_state_dict(state)


@pytest.mark.parametrize("size", [100_000, small.SMALL_BYTES, small.SMALL_BYTES + 1])
def test_files_around_the_limit_resume(tmp_path, size):
    for name in "ab":
        (tmp_path / name).write_text(("123456789\n" * size)[:size])
    dataset = hr.TextLineDataset(tmp_path / "*")
    with iter(dataset) as first, iter(dataset) as second:
        next(first)
        second.load_state_dict(first.state_dict())
        assert list(second) == list(first)


def test_small_files_are_held_to_the_length_that_was_told(tmp_path):
    for name in "abcd":
        (tmp_path / name).write_text(name * 2)
    dataset = hr.FixedLengthRecordDataset(tmp_path / "*", 1)
    assert len(dataset) == 8
    (tmp_path / "c").write_text("c")
    found = results(dataset)
    assert isinstance(found.pop(4), hr.FailedPreconditionError)
    assert b"".join(found) == b"aabbdd"


def test_slow_files_are_read_side_by_side_and_in_order(tmp_path, monkeypatch):
    names = write(tmp_path, "text", 150, odd=0.05)
    expected = outcomes(hr.TextLineDataset(names))
    monkeypatch.setattr(files, "_WORK_SECONDS", -1)
    assert outcomes(hr.TextLineDataset(names)) == expected
