"""Workers keep a stage between epochs, and hand large batches over without a copy."""

import os

import numpy as np
import pytest

import headrace as hr
from headrace.runtime.processes import pace

from support import results
from workers import linux, on_processes


class Table:
    """Notes each time that it is unpickled."""

    scale = 1

    def __init__(self, log):
        self.log, self.rows, self.offset = log, np.zeros((4, 10_000)), 0

    def __setstate__(self, state):
        vars(self).update(state)
        with self.log.open("a") as file:
            file.write("x")

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.scale * self.rows[index, -1] + self.offset


def in_a_worker(source, **options):
    return hr.Dataset.from_indexable(source, 1, executor="process", **options)


@pytest.mark.parametrize("seed_globals", [False, True])
def test_an_unchanged_dataset_is_sent_once(tmp_path, seed_globals):
    dataset = in_a_worker(Table(tmp_path / "log"), seed_globals=seed_globals)
    for view in dataset, dataset.global_shuffle(), dataset.repeat(3), dataset:
        assert set(view) == {0}
    assert (tmp_path / "log").read_text() == "x"


def test_every_change_between_epochs_is_seen(tmp_path):
    dataset = in_a_worker(table := Table(tmp_path / "log"))
    assert list(dataset) == [0, 0, 0, 0]
    table.rows[2, -1] = 5
    assert list(dataset) == [0, 0, 5, 0]
    table.offset = 1
    assert list(dataset) == [1, 1, 6, 1]
    table.rows = np.zeros((5, 1))
    with pytest.raises(hr.FailedPreconditionError, match=r"has 5 items.* but 4"):
        list(dataset)


def test_two_kept_datasets_each_see_their_class_and_environment(tmp_path, monkeypatch):
    class Local(Table):
        def __getitem__(self, index):
            return self.scale, os.environ["HEADRACE_TEST"]

    datasets = [in_a_worker(Local(tmp_path / "log")) for _ in range(2)]
    for number in 0, 1, 0, 1:
        Local.scale = number
        monkeypatch.setenv("HEADRACE_TEST", str(number))
        assert set(datasets[number]) == {(number, str(number))}


def test_a_worker_changes_only_its_own_copy_of_an_array():
    table = np.zeros(100_000)

    def mark(_):
        table[0] = table[0] or os.getpid()
        return table[0] == os.getpid()

    assert all(on_processes(hr.Dataset.range(500), mark))
    assert not table.any()


def is_shared(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return type(array).__name__ == "_Mapping"


@pytest.fixture
def whole_batches(monkeypatch):
    """Whatever the machine's load."""
    monkeypatch.setattr(pace, "_SLOW_BYTES_A_SECOND", 0)


@linux
@pytest.mark.usefixtures("whole_batches")
@pytest.mark.parametrize("tensors", [False, True])
def test_batches_stay_in_shared_memory_also_after_a_failure(tensors):
    convert = pytest.importorskip("torch").from_numpy if tensors else np.asarray

    def make(index):
        return {"x": convert(np.full(20_000, index)), "id": 1 // int(index != 99) * int(index)}

    batches = iter(on_processes(hr.Dataset.range(401), make, 1).batch(10))
    ids, shared = [], []
    while found := results(batches, 1):
        if not isinstance(batch := found[0], ZeroDivisionError):
            assert (batch["id"] == batch["x"].T).all()
            ids += batch["id"].tolist()
            shared.append(is_shared(batch["x"]))
    assert ids == [*range(99), *range(100, 401)]
    assert all(shared[20:])


@pytest.mark.usefixtures("whole_batches")
def test_a_view_of_a_batch_keeps_its_memory_from_reuse():
    batches = on_processes(hr.Dataset.range(800), lambda x: np.full(20_000, x)).batch(8)
    kept = [batch[3, 5:].data for number, batch in enumerate(batches) if number % 10 == 9]
    assert [set(row.tolist()) for row in kept] == [{index} for index in range(75, 800, 80)]
