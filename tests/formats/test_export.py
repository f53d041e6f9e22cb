import os
import subprocess

import fsspec
import pytest

import headrace as hr

from support import fail_at, python_command

RECORDS = [b"%d" % number for number in range(10)]


@pytest.mark.parametrize("compression", [None, "GZIP"])
@pytest.mark.parametrize("known_size", [True, False])
def test_shards_hold_equal_runs_in_order(tmp_path, known_size, compression):
    records = hr.Dataset.from_list(RECORDS)
    records = records if known_size else records.filter(bool)
    names = records.to_tfrecord(tmp_path / "new" / "a.tfrecord.gz", 4, compression)
    assert sorted(os.listdir(tmp_path / "new")) == [
        f"a-0000{index}-of-00004.tfrecord.gz" for index in range(4)
    ]
    assert [len(list(hr.TFRecordDataset(name, compression or ""))) for name in names] == [
        3,
        3,
        2,
        2,
    ]
    assert list(hr.TFRecordDataset(tmp_path / "new" / "a-*")) == RECORDS


def test_dicts_become_examples(tmp_path):
    rows = [{"id": 1, "words": ["a", "b"]}, {"id": 2, "words": ["c"]}]
    assert hr.Dataset.from_list(rows).to_tfrecord(tmp_path / "a") == [str(tmp_path / "a")]
    features = {"id": hr.io.FixedLenFeature([], int), "words": hr.io.VarLenFeature(str)}
    read = hr.TFRecordDataset(tmp_path / "a").parse_example(features)
    assert [{"id": row["id"], "words": list(row["words"])} for row in read] == rows


def test_a_store_is_written_to():
    names = hr.Dataset.from_list(RECORDS).to_tfrecord("memory://export/a.tfrecord", 2)
    try:
        assert list(hr.TFRecordDataset(names)) == RECORDS
    finally:
        fsspec.filesystem("memory").rm("/export", recursive=True)


def test_a_file_is_replaced_only_on_request_and_only_by_a_whole_one(tmp_path):
    path, records = tmp_path / "a", hr.Dataset.from_list(RECORDS)
    path.write_text("mine")
    with pytest.raises(hr.FailedPreconditionError, match="overwrite=True"):
        records.to_tfrecord(path)
    with pytest.raises(KeyError):
        hr.Dataset.range(9).map(fail_at(8)).map(bytes).to_tfrecord(path, overwrite=True)
    assert (os.listdir(tmp_path), path.read_text()) == (["a"], "mine")
    records.to_tfrecord(path, overwrite=True)
    hr.TFRecordDataset(path).skip(1).to_tfrecord(path, overwrite=True)
    assert list(hr.TFRecordDataset(path)) == RECORDS[1:]


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    path = tmp_path / "a"
    with pytest.raises(hr.FailedPreconditionError, match="exists"):
        hr.Dataset.range(1).map(lambda _: bytes(path.write_text("mine"))).to_tfrecord(path)
    assert path.read_text() == "mine"


def test_shards_of_another_count_are_not_mixed_in(tmp_path):
    hr.Dataset.from_list(RECORDS).to_tfrecord(tmp_path / "a", 3)
    with pytest.raises(hr.FailedPreconditionError, match="another number of shards"):
        hr.Dataset.from_list(RECORDS).to_tfrecord(tmp_path / "a", 2, overwrite=True)


def test_what_a_killed_writer_left_goes_with_the_next_write(tmp_path):
    code = """
        import os, sys, headrace as hr
        hr.Dataset.range(9).map(lambda x: os._exit(9) if x else b"").to_tfrecord(sys.argv[1])
    """
    assert subprocess.run(python_command(code, tmp_path / "a")).returncode == 9
    assert [name[:10] for name in os.listdir(tmp_path)] == [".headrace-"]
    hr.Dataset.from_list(RECORDS).to_tfrecord(tmp_path / "a")
    assert os.listdir(tmp_path) == ["a"]


def test_bad_input(tmp_path):
    with pytest.raises(hr.InvalidArgumentError, match=r"(?s)not a value of type str.*element 1"):
        hr.Dataset.from_list([b"a", "b"]).to_tfrecord(tmp_path / "a")
    with pytest.raises(hr.InvalidArgumentError, match="infinite"):
        hr.Dataset.counter().to_tfrecord(tmp_path / "a")
    with pytest.raises(hr.InvalidArgumentError, match="is a folder"):
        hr.Dataset.from_list(RECORDS).to_tfrecord(tmp_path)
    with pytest.raises(hr.InvalidArgumentError, match="num_shards"):
        hr.Dataset.from_list(RECORDS).to_tfrecord(tmp_path / "a", 0)
    assert not os.listdir(tmp_path)
