import logging
import os
import shutil
import subprocess
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import headrace as hr

from conformance import operator
from support import Spy, fail_at, ints, outcomes, python_command, results, write_records


def _shared_folder():
    # The kit's new process must print no warning, and its failing inputs draw one.
    if not (log := logging.getLogger("headrace")).hasHandlers():
        log.addHandler(logging.NullHandler())
    return Path(os.environ["HEADRACE_CACHE_DIR"], "disk cache")


TestDiskCache = operator(lambda ds: ds.shuffle(9, seed=0).cache(_shared_folder()).repeat(2))


def _stamped(element):
    """Shows whether an element was computed again, and changes no value in doing so."""
    return element, os.urandom(8)


def _values(pairs):
    return [np.asarray(value).tolist() for value, _ in pairs]


def test_it_is_reused_until_a_captured_value_changes(tmp_path):
    def cached(**options):
        return hr.Dataset.range(3).map(lambda x: x * scale, **options).map(_stamped).cache(tmp_path)

    scale, kept = 1, cached()
    first = list(kept)
    assert first == list(kept) == list(cached(num_parallel_calls=2, name="scale"))
    scale = 2
    assert _values(kept) == [0, 2, 4]
    assert list(kept) == list(cached())
    assert len(os.listdir(tmp_path)) == 1


def test_it_is_rebuilt_when_data_in_memory_changes(tmp_path):
    data = np.zeros(3)
    for value in 1, 2:
        data[1] = value
        assert ints(hr.Dataset.from_tensor_slices(data).cache(tmp_path)) == [0, value, 0]


@pytest.mark.parametrize("version", [None, "1"])
@pytest.mark.parametrize(
    "read",
    [
        hr.TFRecordDataset,
        lambda name: hr.Dataset.list_files(name).flat_map(hr.TFRecordDataset),
        lambda name: hr.Dataset.from_list([name]).flat_map(hr.TFRecordDataset),
    ],
)
def test_it_is_rebuilt_when_a_source_file_changes(tmp_path, read, version):
    name = write_records(tmp_path / "a", [b"a"])
    cached = read(name).map(_stamped).cache(tmp_path, version=version)
    assert list(cached) == list(cached)
    status = os.stat(name)
    write_records(name, [b"b"])
    os.utime(name, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert _values(cached) == [b"b"]


def test_a_memory_map_counts_by_its_file(tmp_path):
    for value in 1, 2:
        np.save(tmp_path / "a.npy", [value, 5])
        mapped = np.load(tmp_path / "a.npy", mmap_mode="r")
        assert ints(hr.Dataset.from_indexable(mapped[:1]).cache(tmp_path)) == [value]
        assert ints(hr.Dataset.from_indexable(mapped[1:]).cache(tmp_path)) == [5]


def test_a_function_that_keeps_count_runs_once(tmp_path):
    spy = Spy()
    for _ in range(3):
        assert ints(hr.Dataset.range(50).map(spy).cache(tmp_path)) == list(range(50))
    assert len(spy.calls) == 50


def test_a_pass_in_which_a_value_changed_is_not_kept(tmp_path, caplog):
    scale = 1
    cached = hr.Dataset.range(3).map(lambda x: x * scale).cache(tmp_path)
    for _ in cached:
        scale = 10
    assert "changed along the way" in caplog.text
    scale = 1
    assert ints(cached) == [0, 1, 2]


def test_a_version_stands_for_the_functions(tmp_path):
    def run(function, version):
        return ints(hr.Dataset.range(1, 2).map(function).cache(tmp_path, version=version))

    assert [run(int, "a"), run(np.negative, "a"), run(np.negative, "b")] == [[1], [1], [-1]]


def test_a_snapshot_keeps_earlier_results(tmp_path):
    def run(scale):
        scaled = hr.Dataset.range(3).map(lambda x: _stamped(x * scale))
        return list(scaled.snapshot(tmp_path, "GZIP"))

    assert [run(1), run(2)] == [run(1), run(2)]


def test_only_our_own_stale_files_are_removed(tmp_path):
    def run(scale):
        return ints(hr.Dataset.range(2).map(lambda x: x * scale).cache(tmp_path))

    run(1)
    other = list(hr.Dataset.range(5).map(_stamped).cache(tmp_path))
    mine = [folder / "notes" for folder in (tmp_path, *tmp_path.iterdir())]
    for path in mine:
        path.touch()
    assert run(2) == [0, 2]
    assert all(path.exists() for path in mine)
    assert len(list(tmp_path.glob("*/*.headrace"))) == 2
    assert list(hr.Dataset.range(5).map(_stamped).cache(tmp_path)) == other
    assert run(1) == run(1) == [0, 1]


def test_an_abandoned_or_failed_pass_leaves_nothing(tmp_path, caplog):
    cached = hr.Dataset.range(100).map(fail_at(99)).cache(tmp_path)
    assert ints(cached.take(50)) == list(range(50))
    assert ints(cached) == ints(cached) == [*range(99), KeyError]
    assert "an element failed" in caplog.text
    assert not os.listdir(tmp_path)


RANK = """
    import os, sys, headrace as hr
    cached = hr.Dataset.range(20_000).shuffle(99).map(lambda x: x + 1).cache(sys.argv[1])
    first = iter(cached.batch(10_000))
    total = next(first).sum()
    print(flush=True)
    input()
    print(total + sum(map(sum, first)), next(iter(cached.batch(9))).tolist())
"""


def test_ranks_that_write_at_once_all_succeed_and_a_killed_one_is_no_obstacle(tmp_path):
    def start():
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        rank = subprocess.Popen(python_command(RANK, tmp_path), **pipes)
        rank.stdout.readline()
        return rank

    with start() as killed:
        killed.kill()
    ranks = [start(), start()]
    assert len(os.listdir(tmp_path)) == 2
    for rank in ranks:
        print(file=rank.stdin, flush=True)
    printed = {rank.communicate()[0] for rank in ranks} | {start().communicate("\n")[0]}
    assert [line.split()[0] for line in printed] == [str(sum(range(20_001)))]
    assert len(os.listdir(tmp_path)) == 1


def test_ranks_with_values_of_their_own_keep_each_others_cache(tmp_path):
    def share(rank):
        return hr.Dataset.range(4).filter(lambda x: x % 2 == rank).map(_stamped).cache(tmp_path)

    slow = iter(share(0))
    first = [next(slow)]
    quick = list(share(1))
    for path in tmp_path.glob("headrace-*"):  # The clock may not have moved on yet.
        os.utime(path, (2**32, 2**32))
    assert (first + list(slow), quick) == (list(share(0)), list(share(1)))


def test_datasets_that_differ_only_in_a_function_keep_each_others_cache(tmp_path):
    both = [hr.Dataset.range(2).map(f).map(_stamped).cache(tmp_path) for f in (int, float)]
    assert list(map(list, both)) == list(map(list, both))


def test_damage_is_reported_and_then_mended(tmp_path, caplog):
    cached = hr.Dataset.range(1).map(_stamped).cache(tmp_path)
    list(cached)
    (archive,) = tmp_path.glob("*/*.headrace")
    with open(archive, "r+b") as file:
        file.write(b"?")
    assert ints(cached) == [hr.DataLossError]
    assert list(cached) == list(cached)
    archive.write_bytes(b"?")
    assert _values(hr.Dataset.range(1).map(_stamped).cache(tmp_path)) == [0]
    assert "filled anew" in caplog.text
    assert len(archive.read_bytes()) > 1


@pytest.mark.parametrize("others", [[], [".DS_Store"]])
def test_a_folder_that_has_lost_its_archive_is_filled_without_a_word(tmp_path, caplog, others):
    """That is how a process finds a cache which another is in the midst of removing."""

    def cached():
        return list(hr.Dataset.range(1).map(_stamped).cache(tmp_path))

    first = cached()
    (archive,) = tmp_path.glob("*/*.headrace")
    archive.unlink()
    for name in others:
        archive.with_name(name).touch()
    assert first != cached() == cached()
    assert not caplog.text


def test_removing_the_folder_clears_it(tmp_path):
    cached = hr.Dataset.range(1).map(_stamped).cache(tmp_path / "cache")
    first = list(cached)
    shutil.rmtree(tmp_path / "cache")
    assert first != list(cached) == list(cached)


@pytest.mark.parametrize("on_disk", [False, True])
def test_ragged_columns_stay_ragged(tmp_path, on_disk):
    rows = hr.Dataset.from_tensor_slices(hr.Ragged([1, 2, 3], [0, 1, 3]))
    cached = rows.cache(tmp_path if on_disk else "")
    assert outcomes(cached) == outcomes(rows)
    assert outcomes(cached.batch(2)) == outcomes(rows.batch(2))


@pytest.mark.parametrize("on_disk", ["the same pass", "nothing", "another pass"])
def test_a_restore_gives_the_same_rest_whatever_is_on_disk(tmp_path, on_disk):
    def cached():
        return hr.Dataset.range(40).shuffle(40).cache(tmp_path).repeat(3)

    first = iter(cached())
    results(first, 47)
    state, rest = first.state_dict(), list(first)
    assert len(state["payload"]) < 1000
    if on_disk != "the same pass":
        shutil.rmtree(tmp_path)
    if on_disk == "another pass":
        list(cached())
    second = iter(cached())
    second.load_state_dict(state)
    assert list(second) == rest


def test_a_place_in_an_unordered_pass_is_restored_only_from_that_pass(tmp_path):
    def cached():
        return iter(hr.Dataset.range(9).map(_stamped, 2, False).cache(tmp_path).repeat(2))

    first, second = cached(), cached()
    results(first, 12)
    second.load_state_dict(state := first.state_dict())
    assert list(second) == list(first)
    shutil.rmtree(tmp_path)
    with pytest.raises(hr.FailedPreconditionError, match="another order"):
        cached().load_state_dict(state)


def test_pickle_needs_consent(tmp_path):
    thirds = hr.Dataset.from_list([Fraction(1, 3)])
    with pytest.raises(hr.FailedPreconditionError, match=r"stage cache.*allow_pickle"):
        list(thirds.cache(tmp_path))
    allowed = thirds.cache(tmp_path, allow_pickle=True)
    assert list(allowed) == list(allowed) == [Fraction(1, 3)]
    with pytest.raises(hr.FailedPreconditionError, match="allow_pickle"):
        list(thirds.cache(tmp_path))
