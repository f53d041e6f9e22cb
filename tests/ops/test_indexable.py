import io
import os
import pickle
import random
import threading
from functools import partial

import numpy as np
import pyarrow as pa
import pytest

import headrace as hr

from conformance import source
from support import eventually, ints, outcomes, results

from_indexable = hr.Dataset.from_indexable


class Table:
    """Hands out views of its own memory, and fails at some indices."""

    def __init__(self, size=20, failing=(), error=IndexError):
        self.data, self.failing, self.error = np.arange(size)[:, None] * [1, 2], failing, error
        self.calls = []

    def __len__(self):
        return len(self.data)

    def __getitem__(self, index):
        self.calls.append(index)
        if index in self.failing:
            raise self.error(index)
        return {"x": self.data[index]}


class BulkTable(Table):
    def __getitems__(self, indices):
        self.calls.append(indices)
        if set(indices) & set(self.failing):
            raise self.error(indices)
        return [{"x": row} for row in self.data[indices]]


class Unpicklable(list):
    def __init__(self, path):
        super().__init__(path.read_text())
        self.lock = threading.Lock()


def memmap(folder):
    np.save(folder / "rows.npy", np.arange(40.0).reshape(20, 2))
    return np.load(folder / "rows.npy", mmap_mode="r")


TestOneByOne = source(lambda _: from_indexable(Table(failing=(0, 7))))
TestInBulk = source(lambda _: from_indexable(BulkTable(failing=(0, 7))))
TestParallel = source(lambda _: from_indexable(Table, 3).global_shuffle(0))
TestArray = source(lambda _: from_indexable(np.arange(40).reshape(20, 2)))


def test_a_memory_map_gives_plain_writable_arrays(tmp_path):
    rows = memmap(tmp_path)
    dataset = from_indexable(rows)
    assert outcomes(dataset) == outcomes(dataset.prefetch(4)) == outcomes(np.array(rows))
    assert all(batch.flags.writeable for batch in dataset.batch(3))


def test_indices_are_python_ints_and_only_those_needed():
    table = Table(10**5)
    results(from_indexable(table)[[5, 70, 9, 1]].batch(3), 1)
    results(from_indexable(table), 1)
    assert table.calls == [5, 70, 9, 0]
    assert set(map(type, table.calls)) == {int}


def test_getitems_gets_whole_batches():
    table = BulkTable(64)
    assert len(list(from_indexable(table).batch(16))) == 4
    assert table.calls[-1] == list(range(48, 64))


@pytest.mark.parametrize("kind", [Table, BulkTable])
@pytest.mark.parametrize("error", [IndexError, StopIteration])
def test_a_failure_names_its_index_and_is_not_the_end(kind, error):
    dataset = from_indexable(kind(9, (7,), error))[::-1]
    for found in results(dataset), results(dataset.prefetch(9)):
        assert len(found) == 9
        assert isinstance(found[1], IndexError if error is IndexError else hr.Error)
        assert "from_indexable (test_indexable.py" in found[1].__notes__[0]
        assert "at element 7" in found[1].__notes__[0]


def test_getitems_must_give_one_item_for_each_index():
    class Collating(Table):
        def __getitems__(self, indices):
            return {"x": self.data[indices]}

    with pytest.raises(hr.InvalidArgumentError, match="one item for each"):
        list(from_indexable(Collating()))


def test_it_reads_ahead_under_a_global_shuffle():
    table = Table(1000)
    with iter(from_indexable(table, 4).global_shuffle(0)) as iterator:
        next(iterator)
        eventually(lambda: len(table.calls) > 4)


def test_a_factory_is_called_once():
    made = []
    dataset = from_indexable(lambda: made.append(1) or range(5), 2)
    assert ints(dataset.repeat(2)) == [0, 1, 2, 3, 4] * 2
    assert made == [1]


def test_a_factory_travels_in_place_of_its_source(tmp_path):
    path = tmp_path / "letters"
    path.write_text("abc")
    pickled = pickle.dumps(from_indexable(partial(Unpicklable, path)))
    assert list(pickle.loads(pickled)) == ["a", "b", "c"]
    path.write_text("ab")
    with pytest.raises(hr.FailedPreconditionError, match="2 items in this process, but 3"):
        list(pickle.loads(pickled))


def test_each_worker_process_makes_its_own_source():
    class Handle:
        def __init__(self):
            self.maker, self.lock = os.getpid(), threading.Lock()

        def __len__(self):
            return 30

        def __getitem__(self, index):
            if index == 7:
                raise KeyError(index)
            return index, self.maker, os.getpid()

    dataset = from_indexable(Handle, 2, executor="process").global_shuffle(0)
    for view in dataset, dataset.map(lambda *row: row, 2, executor="process"):
        found = results(view)
        (error,) = [item for item in found if isinstance(item, KeyError)]
        assert "at element 7" in error.__notes__[-1]
        found.remove(error)
        assert sorted(index for index, _, _ in found) == [*range(7), *range(8, 30)]
        assert all(maker == reader != os.getpid() for _, maker, reader in found)


def test_seeded_workers_give_the_same_items_however_they_are_reached():
    class Noise:
        def __len__(self):
            return 8

        def __getitem__(self, index):
            return random.random()

    dataset = from_indexable(Noise(), 2, executor="process", seed_globals=True, seed=0)
    first, second = list(dataset), list(dataset)
    assert len({*first, *second}) == 16
    assert [dataset[5], dataset[[5]][0], dataset[5:][0], dataset[::5][1]] == [first[5]] * 4


def test_a_torch_dataset():
    torch = pytest.importorskip("torch")
    pairs = torch.utils.data.TensorDataset(torch.arange(6), torch.arange(6.0) / 2)
    for indexable, expected in (pairs, range(6)), (torch.utils.data.Subset(pairs, [4, 1]), [4, 1]):
        ((numbers, halves),) = from_indexable(indexable).batch(6)
        assert numbers.tolist() == (2 * halves).tolist() == list(expected)


@pytest.mark.parametrize("dtype", ["float32", "uint16", "bool", "bfloat16"])
def test_a_tensor_dataset_gives_what_its_look_ups_do_and_keeps_its_data(dtype):
    torch = pytest.importorskip("torch")
    rows = torch.arange(600).reshape(3, 200).T.to(getattr(torch, dtype))
    pairs = torch.utils.data.TensorDataset(rows, torch.arange(200))
    dataset, expected = from_indexable(pairs), from_indexable([pairs[n] for n in range(200)])
    for view in (lambda ds: ds), lambda ds: ds.shuffle(9, seed=0).batch(7).to_torch():
        assert outcomes(view(dataset)) == outcomes(view(expected))
    for _, number in [*dataset, *dataset.batch(7), dataset[3]]:
        number += 1
    assert pairs.tensors[1].tolist() == list(range(200))


@pytest.mark.parametrize("form", [None, "numpy", "torch", "pandas"])
def test_a_hugging_face_dataset_gives_what_its_getitems_does(form):
    datasets = pytest.importorskip("datasets")
    pytest.importorskip("torch")
    columns = {"n": [1, 2, 3], "text": list("abc"), "ids": [[1], [2], [3, 4]]}
    table = datasets.Dataset.from_dict(columns)
    dataset = from_indexable(table.with_format(form))
    expected = from_indexable(table.with_format(form).__getitems__([0, 1, 2]))
    assert outcomes(dataset) == outcomes(expected)
    assert outcomes(dataset.batch(2)) == outcomes(expected.batch(2))
    assert list(from_indexable(table.with_format("arrow"))) == list(table)
    with pytest.raises(hr.InvalidArgumentError, match="2 values of 'n' for 1 indices"):
        list(from_indexable(table.with_transform(lambda batch: {"n": 2 * batch["n"]})))


def test_a_table_that_is_indexed_by_column_or_label_is_refused():
    frame = pytest.importorskip("pandas").DataFrame([[1, 2], [3, 4]], index=[1, 0])
    for table in frame, frame[0], pa.table({"a": [1]}), pa.record_batch({"a": [1]}):
        with pytest.raises(hr.InvalidArgumentError, match="use `from_tensor_slices`"):
            from_indexable(table)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (iter([1]), "`__len__` and `__getitem__`, or a function that makes one"),
        ("data.h5", "not str"),
        (lambda: 3, "The result of `source` must be a collection"),
        ({"x": [1]}, "use `from_tensor_slices`"),
    ],
)
def test_a_bad_source_is_refused(value, message):
    with pytest.raises(hr.InvalidArgumentError, match=message):
        from_indexable(value)


def test_a_source_whose_length_has_changed_is_refused():
    dataset = from_indexable(items := [1, 2])
    items.append(3)
    with pytest.raises(hr.FailedPreconditionError, match=r"has 3 items.* but 2"):
        list(dataset)


def test_closing_stops_the_look_ups_within_a_batch():
    class Closing(Table):
        def __getitem__(self, index):
            if index == 13:
                iterator.close()
            return super().__getitem__(index)

    iterator = iter(from_indexable(table := Closing()).batch(10))
    next(iterator)
    with pytest.raises(hr.FailedPreconditionError, match="closed"):
        next(iterator)
    assert table.calls == list(range(14))


@pytest.mark.parametrize("in_bulk", [False, True])
def test_a_damaged_image_that_was_only_opened_is_a_failure_in_its_place(in_bulk):
    pictures = pytest.importorskip("pictures")
    data = pictures.saved(pictures.photo(64, 64))

    class Opening(Table):
        def __getitem__(self, index):
            return pictures.Image.open(io.BytesIO(data[: -300 if index == 7 else None])), index

    if in_bulk:
        Opening.__getitems__ = lambda self, indices: [self[index] for index in indices]
    batches = from_indexable(Opening(9)).ignore_errors().batch(4)
    assert [labels.tolist() for _, labels in batches] == [[0, 1, 2, 3], [4, 5, 6, 8]]
