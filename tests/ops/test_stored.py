import os
import pickle
import random
import shutil
import subprocess
import tracemalloc
from collections import OrderedDict, namedtuple
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from headrace.formats.stored import archive

from conformance import source
from support import fail_at, ints, outcomes, plain, python_command, results

Pair = namedtuple("Pair", "left right")
VERSION_1 = Path(__file__).parents[1] / "data" / "stored-v1"


def _reloaded(dataset, folder, compression=None):
    dataset.save(folder, compression)
    return hr.Dataset.load(folder)


def _every_kind_of_column():
    """What tests/data/stored-v1 was saved from."""
    rows = hr.Dataset.range(12).map(
        lambda x: {
            "array": np.full((2, 2), x, np.float32),
            "arrays": np.arange(x, dtype=np.int16),
            "numbers": Pair(int(x), x / 2 > 2),
            "text": "é" * x,
            "bytes": b"\0" * x,
            "values": [None, {"a": 1.5}, np.int8(x), 2**70][x % 4],
        }
    )
    numbers = hr.Ragged(np.arange(24), np.arange(13) * 2)
    words = hr.Ragged(list("abcdefghijkl"), [0, 0, *range(2, 13)])
    return hr.Dataset.zip(rows, hr.Dataset.from_tensor_slices((numbers, words)))


TestLoad = source(lambda folder: hr.Dataset.load(VERSION_1 / "plain"))


@pytest.mark.parametrize("name", ["plain", "gzip"])
def test_format_version_1_stays_readable(name):
    loaded = hr.Dataset.load(VERSION_1 / name)
    assert outcomes(loaded) == outcomes(_every_kind_of_column())


LEAVES = [
    *(None, True, 1, -(2**63), 2**64, 0.5, 1j, "", "a\0\ud800", b"", b"a\0", [1, "a"], (), {}),
    *(np.float16(1), np.True_, np.datetime64("2020"), np.datetime64("2020-01-02"), np.str_("a")),
    *(np.array(1), np.ones(0), np.ones(2), np.ones(3), np.ones(2, ">f8"), np.ones((2, 0))),
    *(np.eye(2)[::-1], np.eye(3), np.array([b"a", "b"], object), np.ma.array([1], mask=[True])),
    *(hr.Ragged([1], [0, 0, 1]), {"a": 1, "b": 2}, {"b": 1, "a": 2}, OrderedDict(a=1), Pair(1, 2)),
    (1, 2),
    (1,),
]


def test_elements_come_back_with_their_types(tmp_path):
    pick = random.Random(0)
    groups = [[leaf] for leaf in LEAVES] + [pick.sample(LEAVES, 2) for _ in range(200)]
    groups += [LEAVES[at : at + 2] for at in range(len(LEAVES) - 1)]
    rows = [tuple(group[number % len(group)] for group in groups) for number in range(12)]
    loaded = _reloaded(hr.Dataset.from_list(rows), tmp_path)
    assert outcomes(loaded) == list(map(plain, rows))
    assert outcomes(loaded[[11, 0, 4]]) == [plain(rows[at]) for at in (11, 0, 4)]


def test_batches_and_specs_are_those_of_the_original(tmp_path):
    ragged = hr.Ragged(np.arange(9), [0, 2, 4, 9, 9])
    words = hr.Ragged(list("abcd"), [0, 1, 1, 2, 4])
    columns = hr.Dataset.from_tensor_slices({"n": ragged, "w": words, "t": list("wxyz")})
    for dataset in columns, columns.batch(2), hr.Dataset.range(4).map(np.atleast_2d):
        loaded = _reloaded(dataset, tmp_path)
        assert outcomes(loaded.batch(2)) == outcomes(dataset.batch(2))
        assert repr(loaded.element_spec) == repr(dataset.element_spec)
    empty = _reloaded(hr.Dataset.range(0), tmp_path)
    assert (list(empty), empty.element_spec) == ([], hr.Spec([], np.int64))
    hr.Dataset.range(1).save(tmp_path)
    with pytest.raises(hr.InvalidArgumentError, match="float32"):
        hr.Dataset.load(tmp_path, hr.Spec([], np.float32)).peek()


@pytest.mark.parametrize("compression", [None, "ZSTD"])
def test_many_shards_are_read_in_any_order(tmp_path, monkeypatch, compression):
    monkeypatch.setattr(archive, "SHARD_BYTES", 1)
    loaded = _reloaded(hr.Dataset.range(30_000), tmp_path, compression)
    assert len(list(tmp_path.glob("*/*.shard"))) > 3
    for view in lambda ds: ds, lambda ds: ds.global_shuffle(seed=0), lambda ds: ds.shard(7, 3):
        assert ints(view(loaded).batch(999)) == ints(view(hr.Dataset.range(30_000)).batch(999))
    assert pickle.loads(pickle.dumps(loaded))[-1] == 29_999


def test_neither_saving_nor_loading_holds_the_data(tmp_path):
    tracemalloc.start()
    try:
        loaded = _reloaded(hr.Dataset.range(600).map(lambda x: np.full(12_500, x)), tmp_path)
        assert sum(row[0] for row in loaded.global_shuffle(seed=0)) == sum(range(600))
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_a_save_replaces_the_last_one_and_nothing_else(tmp_path):
    old = _reloaded(hr.Dataset.range(3), tmp_path)
    mine = [tmp_path / "manifest", tmp_path / "headrace-save-000001" / "notes"]
    for path in mine:
        path.write_text("mine")
    new = _reloaded(old.map(np.negative), tmp_path)
    assert (ints(old), ints(new)) == ([0, 1, 2], [0, -1, -2])
    assert [path.read_text() for path in mine] == ["mine", "mine"]
    assert len(list(tmp_path.glob("*/*.shard"))) == 1


def test_a_failed_or_killed_save_leaves_the_last_one(tmp_path):
    hr.Dataset.range(3).save(tmp_path)
    with pytest.raises(KeyError):
        hr.Dataset.range(99).map(fail_at(90)).save(tmp_path)
    code = """
        import os, sys, headrace as hr
        hr.Dataset.range(20_000).map(lambda x: x < 19_999 or os._exit(9)).save(sys.argv[1])
    """
    assert subprocess.run(python_command(code, tmp_path)).returncode == 9
    assert len(os.listdir(tmp_path)) == 2
    assert ints(hr.Dataset.load(tmp_path)) == [0, 1, 2]
    assert ints(_reloaded(hr.Dataset.range(1), tmp_path)) == [0]
    assert os.listdir(tmp_path) == ["headrace-save-000002"]


def test_saves_and_loads_at_once_all_succeed(tmp_path):
    def round_trip(number):
        return set(_reloaded(hr.Dataset.from_list([number] * 50), tmp_path))

    with ThreadPoolExecutor(4) as pool:
        assert set(map(len, pool.map(round_trip, range(40)))) == {1}
    assert len(os.listdir(tmp_path)) == 1


def test_a_damaged_block_costs_its_own_elements(tmp_path):
    hr.Dataset.range(20_000).save(tmp_path)
    (shard,) = tmp_path.glob("*/*.shard")
    shard.write_bytes(shard.read_bytes().replace(np.int64(19_999).tobytes(), bytes(8)))
    loaded = hr.Dataset.load(tmp_path)
    good = ints(loaded.ignore_errors().batch(20_000))[0]
    assert 8000 < len(good) < 20_000
    assert good == list(range(len(good)))
    with pytest.raises(hr.DataLossError, match=r"00000\.shard is damaged: the block at byte"):
        loaded[-1]


@pytest.mark.parametrize(
    ("name", "change", "error", "message"),
    [
        ("00000.shard", lambda data: data[:-1], hr.DataLossError, "should have"),
        ("00000.shard", None, hr.DataLossError, "is missing"),
        ("manifest", lambda data: data[:-1] + b"?", hr.DataLossError, "damaged"),
        ("manifest", lambda data: b"", hr.DataLossError, "damaged"),
        ("manifest", lambda data: data[:8] + b"\2" + data[9:], hr.Error, "version 2.*Upgrade"),
    ],
)
def test_a_broken_or_newer_archive_is_refused(tmp_path, name, change, error, message):
    shutil.copytree(VERSION_1 / "plain", tmp_path / "copy")
    (path,) = tmp_path.rglob(name)
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    with pytest.raises(error, match=message):
        hr.Dataset.load(tmp_path / "copy")


def test_a_checkpoint_is_of_one_content(tmp_path):
    first = iter(_reloaded(hr.Dataset.range(5), tmp_path))
    results(first, 2)
    second = iter(_reloaded(hr.Dataset.range(1, 6), tmp_path))
    with pytest.raises(hr.FailedPreconditionError, match="no stage load"):
        second.load_state_dict(first.state_dict())


def test_pickle_needs_consent_both_to_save_and_to_load(tmp_path):
    thirds = hr.Dataset.from_list([Fraction(1, 3)])
    with pytest.raises(hr.FailedPreconditionError, match=r"Fraction that stage save.*allow_pickle"):
        thirds.save(tmp_path)
    thirds.save(tmp_path, allow_pickle=True)
    with pytest.raises(hr.FailedPreconditionError, match="allow_pickle"):
        hr.Dataset.load(tmp_path)
    assert list(hr.Dataset.load(tmp_path, allow_pickle=True)) == [Fraction(1, 3)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds, path: ds.load(path / "nothing"), "holds no dataset"),
        (lambda ds, path: ds.save(__file__), "is a file"),
        (lambda ds, path: ds.save("memory://a"), "local or mounted"),
        (lambda ds, path: ds.save(path, "SNAPPY"), "GZIP"),
        (lambda ds, path: ds.save(path, shard_func=int), "Leave out `shard_func`"),
        (lambda ds, path: ds.repeat().save(path), "infinite"),
        (lambda ds, path: ds.repeat().cache(path), "infinite"),
        (lambda ds, path: ds.cache(path, version=2), "must be a string"),
        (lambda ds, path: ds.cache(version="2"), "give a `filename`"),
    ],
)
def test_a_wrong_argument_is_refused(tmp_path, call, message):
    with pytest.raises(hr.InvalidArgumentError, match=message):
        call(hr.Dataset.range(3), tmp_path)
    assert not os.listdir(tmp_path)
