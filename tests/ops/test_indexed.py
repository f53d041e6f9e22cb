import io
import os
import pickle
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

import headrace as hr
from headrace.formats import catalog, index, lines, mapping, small, spans
from headrace.formats.tfrecord.reading import TFRecordFormat

from conformance import source
from support import results, write_records

RECORDS = [b"%d" % n * (n % 5) for n in range(40)]


@pytest.fixture
def indexes(tmp_path, monkeypatch):
    """Lists the index files."""
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(index, "STORED_FROM_BYTES", 0)
    monkeypatch.setattr(small, "SMALL_BYTES", -1)
    return lambda: sorted((tmp_path / "cache").glob("indexes/*"))


def shards(folder):
    for name, part in {"a": RECORDS[:25], "b": [], "c": RECORDS[25:]}.items():
        if not (folder / f"{name}.tfrecord").exists():
            write_records(folder / f"{name}.tfrecord", part)
    return folder / "*.tfrecord"


def records(folder, **options):
    return hr.TFRecordDataset(shards(folder), **options)


TestShuffled = source(lambda folder: records(folder).global_shuffle(seed=0).batch(3))
TestSharded = source(lambda folder: records(folder, num_parallel_reads=2).shard(3, 1))
TestSliced = source(lambda folder: records(folder).map(len)[5:])


def test_every_way_to_a_position(tmp_path):
    dataset = records(tmp_path)
    assert (dataset[26], dataset[-1], len(dataset[:])) == (RECORDS[26], RECORDS[-1], 40)
    assert list(dataset[[39, 1, 39]]) == [RECORDS[39], RECORDS[1], RECORDS[39]]
    assert sorted(dataset.global_shuffle(0)) == sorted(RECORDS) != list(dataset.global_shuffle(0))
    assert list(map(len, dataset.split([0.75, 0.25]))) == [30, 10]
    assert list(dataset.sample(2, weights=np.arange(40) == 33)) == [RECORDS[33]] * 2
    assert dataset.materialize().size == 40
    with pytest.raises(IndexError, match="size 40"):
        dataset[40]


def test_positions_reach_through_other_stages(tmp_path):
    path = write_records(tmp_path / "a", [hr.io.encode_example({"n": n}) for n in range(10)])
    seen = []
    numbers = hr.TFRecordDataset(path).parse_example().map(lambda x: seen.append(x) or x["n"])
    assert numbers.batch(4).cardinality() == hr.UNKNOWN_CARDINALITY
    assert (numbers.batch(4)[-1].tolist(), len(seen)) == ([8, 9], 2)
    assert hr.Dataset.zip(numbers.skip(1), numbers).repeat()[10] == (2, 1)
    assert numbers.concatenate(numbers).prefetch(2)[13] == 3
    with pytest.raises(hr.FailedPreconditionError, match="stage filter"):
        numbers.filter(bool)[0]


def test_positions_follow_the_order_of_parallel_reads(tmp_path):
    rng = np.random.default_rng(0)
    for trial in range(30):
        names = [
            write_records(tmp_path / f"{trial}-{file}", [b"%d-%d" % (file, n) for n in range(size)])
            for file, size in enumerate(rng.integers(0, 6, rng.integers(1, 9)))
        ]
        dataset = hr.TFRecordDataset(names * 2, num_parallel_reads=int(rng.integers(1, 6)))
        assert list(dataset[::-1]) == list(dataset)[::-1]


def test_a_dataset_of_names_must_be_the_same_in_every_epoch(tmp_path):
    names = hr.Dataset.list_files(shards(tmp_path), shuffle=False)
    assert hr.TFRecordDataset(names.skip(1))[2] == RECORDS[27]
    with pytest.raises(hr.FailedPreconditionError, match="shuffle=False"):
        hr.TFRecordDataset(hr.Dataset.list_files(shards(tmp_path)))[0]


def test_plain_iteration_builds_no_index_and_an_index_changes_no_plan(tmp_path, indexes):
    dataset = records(tmp_path)
    assert list(dataset) == RECORDS
    list(dataset.shuffle(5).skip(1).repeat(2).batch(2).take(9).shard(1, 0))
    dataset.explain()
    state = iter(dataset).state_dict()
    assert not indexes()
    dataset[0]
    assert len(indexes()) == 3
    assert dataset.cardinality() == hr.UNKNOWN_CARDINALITY
    assert iter(dataset).state_dict() == state


def test_a_shard_computes_only_its_share_and_saves_a_position(tmp_path):
    seen = []
    shard = records(tmp_path).map(lambda record: seen.append(record) or record).shard(4, 1)
    assert list(shard) == seen == RECORDS[1::4]
    assert len(shard) == 10


def test_compressed_files_are_refused_by_name_but_can_be_sharded(tmp_path):
    dataset = hr.TFRecordDataset(write_records(tmp_path / "a.gz", RECORDS, "GZIP"))
    with pytest.raises(hr.FailedPreconditionError, match=r"TFRecordDataset.*a\.gz.*GZIP"):
        dataset.global_shuffle()
    assert list(dataset.shard(4, 1)) == RECORDS[1::4]


def test_an_index_is_reused_until_its_file_changes(tmp_path, indexes, monkeypatch):
    path = write_records(tmp_path / "a", [b"one", b"three"])
    old = hr.TFRecordDataset(path)
    assert old[1] == b"three"
    with monkeypatch.context() as patch:
        patch.delattr(TFRecordFormat, "boundaries")
        assert hr.TFRecordDataset(path)[0] == b"one"
    before = os.stat(path)
    write_records(path, [b"three", b"one"])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert hr.TFRecordDataset(path)[1] == b"one"
    assert len(indexes()) == 1
    write_records(path, [])
    with pytest.raises(hr.FailedPreconditionError, match="has changed since it was indexed"):
        old[1]


def test_a_damaged_or_foreign_index_is_rebuilt(tmp_path, indexes, monkeypatch):
    path = write_records(tmp_path / "a", RECORDS[:3])
    hr.TFRecordDataset(path)[0]
    (stored,) = indexes()
    good = stored.read_bytes()
    assert np.frombuffer(good[:32], "<i8").tolist() == [0, 16, 33, 51]
    assert good[32:44] == b"HRINDEX\0\1\0\0\0"
    flipped = [good[:n] + bytes([good[n] ^ 1]) + good[n + 1 :] for n in range(0, len(good), 5)]
    for bad in b"", good[:-1], good + b"\0", *flipped:
        stored.write_bytes(bad)
        assert list(hr.TFRecordDataset(path)[:]) == RECORDS[:3]
        assert stored.read_bytes() == good
    monkeypatch.setattr(index, "VERSION", 2)
    hr.TFRecordDataset(path)[0]
    assert stored.read_bytes() != good


def test_an_index_of_version_1_is_used_as_it_is(tmp_path, indexes, monkeypatch):
    """Never write the fixture again."""
    path = write_records(tmp_path / "a", RECORDS)
    os.utime(path, (1_700_000_000,) * 2)
    hr.TFRecordDataset(path)[0]
    (stored,) = indexes()
    shutil.copy(Path(__file__).parents[1] / "data" / "records-1.index", stored)
    monkeypatch.delattr(TFRecordFormat, "boundaries")
    assert list(hr.TFRecordDataset(path)[::-1]) == RECORDS[::-1]


@pytest.mark.parametrize(
    "limit",
    [
        (mapping, "has_room", lambda: False),
        (mapping, "can_guard", lambda: False),
        (mapping, "_SHARED_FROM_BYTES", 0),
    ],
)
def test_spans_are_the_same_however_they_are_copied(tmp_path, monkeypatch, limit):
    many = [b"%d" % n for n in range(5000)]
    names = [write_records(tmp_path / str(n), many[n::2]) for n in range(2)]
    monkeypatch.setattr(spans, "MOST_JOINED", 0)
    monkeypatch.setattr(*limit)
    with hr.TFRecordDataset(names, num_parallel_reads=2).materialize() as handle:
        assert handle.__getitems__(range(4999, -1, -1)) == many[::-1]
        copy = pickle.dumps(handle)
    del handle
    assert pickle.loads(copy).__getitems__([4999, 0]) == [many[-1], many[0]]


def test_builders_may_race_and_need_no_cache_folder(tmp_path, indexes, monkeypatch):
    many = [b"%d" % n for n in range(20_000)]
    path = write_records(tmp_path / "a", many)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: hr.TFRecordDataset(path)[-1], range(4))) == {many[-1]}
    assert [stored.suffix for stored in indexes()] == [".index"]
    monkeypatch.setenv("HEADRACE_CACHE_DIR", path)
    assert hr.TFRecordDataset(path)[-2] == many[-2]


def test_a_bad_payload_fails_in_its_slot_and_bad_framing_at_once(tmp_path, indexes):
    path = tmp_path / "a"
    write_records(path, [b"zero", b"one", b"two"])
    data = path.read_bytes().replace(b"one", b"0ne")
    path.write_bytes(data[:-1])
    with pytest.raises(hr.DataLossError, match=r"record 2 of .* at byte 39"):
        hr.TFRecordDataset(path).global_shuffle()
    assert not indexes()
    path.write_bytes(data)
    two, error, zero = results(hr.TFRecordDataset(path)[::-1])
    assert (two, zero) == (b"two", b"zero")
    assert str(error) == str(results(hr.TFRecordDataset(path))[1])
    assert isinstance(results(hr.TFRecordDataset(path).shard(2, 0))[1], hr.DataLossError)


def test_a_lost_file_costs_only_its_own_elements(tmp_path):
    shuffled = records(tmp_path).global_shuffle(seed=0)
    (tmp_path / "a.tfrecord").unlink()
    assert sorted(shuffled.ignore_errors()) == sorted(RECORDS[25:])


def test_many_files_of_small_and_large_records_keep_none_open(tmp_path):
    content = [b"%d" % n * (1 if n % 7 else 20_000) for n in range(600)]
    names = [write_records(tmp_path / str(n), content[2 * n : 2 * n + 2]) for n in range(300)]
    with hr.TFRecordDataset(names).global_shuffle(seed=0).materialize() as handle:
        assert sorted(handle.__getitems__(range(600))) == sorted(content)
        assert not [f for f in psutil.Process().open_files() if f.path.startswith(str(tmp_path))]
        assert pickle.loads(pickle.dumps(handle)).get(5) == handle.get(5)


@pytest.mark.parametrize("terminal", [False, True])
def test_a_terminal_shows_the_progress(tmp_path, monkeypatch, terminal):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    shown = []
    show, boundaries = catalog._Work.show, TFRecordFormat.boundaries

    def slowly(*args):
        while not shown:
            os.sched_yield()
        return boundaries(*args)

    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(catalog, "QUIET_SECONDS", 0)
    monkeypatch.setattr(catalog._Work, "show", lambda work: shown.append(show(work)))
    monkeypatch.setattr(TFRecordFormat, "boundaries", slowly)
    records(tmp_path)[0]
    assert ("Indexing" in screen.getvalue()) == terminal


@pytest.mark.parametrize("block", [1, 3, 100])
def test_blank_lines_may_join_the_next_span(monkeypatch, block):
    monkeypatch.setattr(lines, "BLOCK_BYTES", block)
    for end, last in (b"c", [13]), (b" \n ", []):
        file = io.BytesIO(b"\xef\xbb\xbfa\r\n\n \nb\n\n" + end)
        found = np.concatenate(list(lines.line_boundaries(file, None, skip_blank=True)))
        assert found.tolist() == [3, 6, 11, *last]
