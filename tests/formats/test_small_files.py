"""Small files, which are read in runs. tests/fuzz compares those with reading each by itself."""

import gzip
from itertools import islice

import pytest

import headrace as hr
from headrace.formats import files, small
from headrace.ops import files as file_ops

from archives import frame
from support import results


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


@pytest.mark.parametrize("slots", [None, 2])
@pytest.mark.parametrize("buffer_size", [None, 1], ids=["in runs", "singly"])
def test_a_reader_that_is_begun_early_keeps_its_order(tmp_path, slots, buffer_size):
    for name in "abcdef":
        (tmp_path / name).write_text(f"{name}\n")
    reader = hr.TextLineDataset(tmp_path / "*", buffer_size=buffer_size, num_parallel_reads=slots)
    assert "".join(hr.Dataset.range(2).interleave(lambda _: reader, 1, 1, 1)) == "abcdef" * 2


def test_small_files_are_held_to_the_length_that_was_told(tmp_path):
    for name in "abcd":
        (tmp_path / name).write_text(name * 2)
    dataset = hr.FixedLengthRecordDataset(tmp_path / "*", 1)
    assert len(dataset) == 8
    (tmp_path / "c").write_text("c")
    found = results(dataset)
    assert isinstance(found.pop(4), hr.FailedPreconditionError)
    assert b"".join(found) == b"aabbdd"
