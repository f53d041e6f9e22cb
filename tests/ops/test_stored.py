import os
import pickle
import random
import shutil
import tracemalloc
from collections import OrderedDict, namedtuple
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import fsspec
import numpy as np
import pytest

import headrace as hr

from conformance import source
from support import fail_at, ints, outcomes, plain, results

Pair = namedtuple("Pair", "left right")
FILE = "dataset.headrace"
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
    expected = outcomes(_every_kind_of_column())
    assert outcomes(loaded) == outcomes(loaded[::-1])[::-1] == expected


def _kept(folder, kind, function):
    """What tests/data/stored-v1/kept was written by, with `str` for the function."""
    numbers = hr.Dataset.range(9).shuffle(9, seed=0).map(function)
    return outcomes(getattr(numbers, kind)(folder, version="1").iterator(epoch=0))


@pytest.mark.parametrize("kind", ["cache", "snapshot"])
def test_a_pass_that_version_1_kept_is_still_served(tmp_path, kind):
    shutil.copytree(VERSION_1 / "kept", tmp_path / "old")
    assert _kept(tmp_path / "old", kind, float) == _kept(tmp_path / "new", kind, str)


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


@pytest.mark.parametrize("name", ["bfloat16", "float8_e5m2", "int4", "text"])
def test_newer_dtypes_need_no_pickle(tmp_path, name):
    dtype = np.dtypes.StringDType(na_object=None)
    if name != "text":
        dtype = np.dtype(getattr(pytest.importorskip("ml_dtypes"), name))
    values = np.arange(8).reshape(4, 2).astype(dtype)
    rows = hr.Dataset.range(4).map(lambda x: values[x])
    rows.save(tmp_path)
    with iter(rows.shuffle(4, seed=0)) as first, iter(rows.shuffle(4, seed=0)) as second:
        head = next(first)
        second.load_state_dict(first.state_dict())
        for found in [head, *second], list(hr.Dataset.load(tmp_path)):
            assert {row.dtype for row in found} == {dtype}
            assert sorted(row.tolist() for row in found) == values.tolist()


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
@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_many_blocks_are_read_in_any_order(tmp_path, scheme, compression):
    loaded = _reloaded(hr.Dataset.range(30_000), f"{scheme}{tmp_path}", compression)
    assert len(loaded._plan.archive.starts) > 4
    for view in lambda ds: ds, lambda ds: ds.global_shuffle(seed=0), lambda ds: ds.shard(7, 3):
        assert ints(view(loaded).batch(999)) == ints(view(hr.Dataset.range(30_000)).batch(999))
    assert pickle.loads(pickle.dumps(loaded))[-1] == 29_999


def test_large_elements_are_read_by_index_also_once_the_file_is_gone(tmp_path):
    loaded = _reloaded(hr.Dataset.range(30).map(lambda x: (x, np.full(9000 + x, x))), tmp_path)
    order = [29, 3, 17, 3]
    expected = outcomes((np.int64(x), np.full(9000 + x, x)) for x in order)
    assert outcomes(loaded[order]) == expected
    shutil.rmtree(tmp_path)
    assert outcomes(loaded[order]) == expected


def test_blocks_of_several_forms_are_read_in_any_order(tmp_path):
    rows = hr.Dataset.range(20_000).map(lambda x: (np.int8(x % 9), x, str(x) if x < 9000 else [x]))
    loaded, picks = _reloaded(rows, tmp_path), [19_999, 3, 8999, 3, 9000, 12]
    assert outcomes(loaded[picks]) == outcomes(rows[picks])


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
    (tmp_path / "notes").write_text("mine")
    sent = pickle.dumps(old)
    new = _reloaded(old.map(np.negative), tmp_path)
    assert (ints(old), old[2], ints(new)) == ([0, 1, 2], 2, [0, -1, -2])
    assert sorted(os.listdir(tmp_path)) == [FILE, "notes"]
    with pytest.raises(hr.FailedPreconditionError, match="replaced since it was loaded"):
        pickle.loads(sent)


@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_a_failed_save_leaves_the_last_one(tmp_path, scheme):
    hr.Dataset.range(3).save(folder := f"{scheme}{tmp_path}/new/")
    with pytest.raises(KeyError):
        hr.Dataset.range(20_000).map(fail_at(19_999)).save(folder)
    assert ints(hr.Dataset.load(folder)) == [0, 1, 2]
    assert len(fsspec.open_files(folder + "*")) == 1


def test_saves_and_loads_at_once_all_succeed(tmp_path):
    def round_trip(number):
        return set(_reloaded(hr.Dataset.from_list([number] * 50), tmp_path))

    with ThreadPoolExecutor(4) as pool:
        assert set(map(len, pool.map(round_trip, range(40)))) == {1}
    assert len(os.listdir(tmp_path)) == 1


def test_a_damaged_block_costs_its_own_elements(tmp_path):
    hr.Dataset.range(20_000).save(tmp_path)
    path = tmp_path / FILE
    path.write_bytes(path.read_bytes().replace(np.int64(19_999).tobytes(), bytes(8)))
    loaded = hr.Dataset.load(tmp_path)
    good = ints(loaded.ignore_errors().batch(20_000))[0]
    assert 8000 < len(good) < 20_000
    assert good == list(range(len(good)))
    with pytest.raises(hr.DataLossError, match=r"block at byte \d+ of .*headrace is damaged"):
        loaded[-1]
    assert ints(loaded[[0, -1, 1]]) == [0, hr.DataLossError, 1]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda data: data[:-1], hr.DataLossError, "cut short"),
        (lambda data: b"", hr.DataLossError, "cut short"),
        (lambda data: data[1:], hr.DataLossError, "should take"),
        (lambda data: data[:-25] + b"?" + data[-24:], hr.DataLossError, "manifest"),
        (lambda data: data[:-12] + b"\2" + data[-11:], hr.Error, "version 2.*Upgrade"),
    ],
)
def test_a_broken_or_newer_archive_is_refused(tmp_path, change, error, message):
    (tmp_path / FILE).write_bytes(change((VERSION_1 / "plain" / FILE).read_bytes()))
    with pytest.raises(error, match=f"{FILE}.*{message}"):
        hr.Dataset.load(tmp_path)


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
        (lambda ds, path: ds.load(f"memory://{path}"), "holds no dataset"),
        (lambda ds, path: ds.save(__file__), "is a file"),
        (lambda ds, path: ds.cache("memory://a"), "local or mounted"),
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


if __name__ == "__main__":  # Writes the fixtures. Once a version is released, never run it.
    shutil.rmtree(VERSION_1)
    _every_kind_of_column().save(VERSION_1 / "plain")
    _every_kind_of_column().save(VERSION_1 / "gzip", "GZIP")
    for kind in "cache", "snapshot":
        _kept(VERSION_1 / "kept", kind, str)
