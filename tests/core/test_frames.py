from collections import deque

import numpy as np
import pyarrow as pa
import pytest

import headrace as hr

from conformance import source
from support import plain

pd = pytest.importorskip("pandas")
sparse = pytest.importorskip("scipy.sparse")

BIG = 2**53 + 1
TABLE = pa.table({"id": [BIG, None, 3], "x": [[1.0], [], [2.0]], "y": [0.5, 1.5, 2.5]})
slices = hr.Dataset.from_tensor_slices

TestArrowTable = source(lambda _: slices(TABLE))


@pytest.mark.parametrize("table", [TABLE, TABLE.to_batches()[0]])
def test_an_arrow_table_gives_what_its_parquet_file_does(table, tmp_path):
    pytest.importorskip("pyarrow.parquet").write_table(TABLE, tmp_path / "a.parquet")
    assert plain(list(slices(table))) == plain(list(hr.ParquetDataset(tmp_path / "a.parquet")))


@pytest.mark.parametrize(
    "column", [TABLE["id"], TABLE["id"].chunk(0), pd.Series([BIG, None, 3], dtype="Int64")]
)
def test_integers_beside_a_missing_one_keep_their_digits(column):
    assert plain(list(slices(column))) == plain([np.int64(BIG), None, np.int64(3)])
    assert slices({"id": column}).batch(3).peek()["id"].tolist() == [BIG, None, 3]


def test_tables_and_columns_are_as_exact_in_unbatch_and_batch():
    rows = plain(list(slices(TABLE)))
    assert plain(list(hr.Dataset.from_list([TABLE]).unbatch())) == rows
    assert hr.Dataset.from_list([TABLE]).batch(1).peek().tolist() == [TABLE]
    assert hr.Dataset.from_list([TABLE["id"]]).batch(1).peek().tolist() == [[BIG, None, 3]]
    frames = hr.Dataset.from_generator(lambda: [pd.DataFrame({"id": [BIG], "x": [0.5]})])
    for dataset in frames.batch(1), frames.unbatch():
        with pytest.raises(hr.InvalidArgumentError, match="lose digits"):
            list(dataset)


def test_changing_a_data_frame_changes_no_cache():
    cached = hr.Dataset.from_generator(lambda: [pd.DataFrame({"id": [1]})]).cache()
    for frame in [*cached, *cached]:
        frame["id"] += 1
    assert cached.peek()["id"].tolist() == [1]


def test_any_sequence_is_sliced_as_a_list():
    assert plain(list(slices(deque([1, 2])))) == plain(list(slices([1, 2])))


def test_a_data_frame_gives_rows_of_one_dtype_unless_that_loses_digits():
    frame = pd.DataFrame({"id": [1, 2], "x": [0.5, 1.5]})
    assert [row.tolist() for row in slices(frame)] == [[1, 0.5], [2, 1.5]]
    frame["id"] = [1, BIG]
    with pytest.raises(hr.InvalidArgumentError, match=r"'id'.*lose digits.*dict\(frame\)"):
        slices((frame, [0, 1]))
    assert slices(dict(frame))[1]["id"].item() == BIG


@pytest.mark.parametrize("kind", ["csr_matrix", "csc_array", "coo_array"])
def test_sparse_rows_batch_back_to_the_matrix(kind):
    dense = np.array([[0, 1, 2], [0, 0, 0], [3, 0, 4], [0, 0, 0]], np.float32)
    rows = slices(getattr(sparse, kind)(dense))
    assert {type(row) for row in rows} == {sparse.coo_array}
    assert plain([row.toarray() for row in rows]) == plain(list(dense))
    assert plain(rows.batch(4).peek().toarray()) == plain(dense)
