import datetime
import decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import headrace as hr
from headrace import ParquetDataset
from headrace.formats.tables import parquet

from conformance import source
from support import outcomes, plain, results

NAN = np.float32("nan")
NOON = datetime.datetime(2024, 1, 2, 12)


def write(folder, columns, name="a", **options):
    pq.write_table(pa.table(columns), folder / f"{name}.parquet", **options)
    return folder / f"{name}.parquet"


def two_files(folder, **options):
    for part in range(2):
        ids = range(12 * part, 12 * part + 11)
        columns = {
            "id": ids,
            "tokens": [[n] * (n % 3) for n in ids],
            "meta": [{"tag": f"t{n}", "n": n % 7 or None} for n in ids],
        }
        write(folder, columns, part, row_group_size=4)
    return ParquetDataset(folder / "*.parquet", **options)


TestParquet = source(lambda folder: two_files(folder, num_parallel_reads=2))
TestFiltered = source(lambda folder: two_files(folder, filters=[("id", "not in", [3, 4, 13])]))
TestIndexed = source(lambda folder: two_files(folder).global_shuffle(seed=0))

CASES = [
    (pa.int8(), [1, None], [np.int8(1), None]),
    (pa.uint64(), [2**64 - 1, None], [np.uint64(2**64 - 1), None]),
    (pa.float32(), [0.5, None], [np.float32(0.5), NAN]),
    (pa.float16(), [np.float16(0.5), None], [np.float16(0.5), np.float16("nan")]),
    (pa.bool_(), [True, None], [np.True_, None]),
    (pa.string(), ["é\0", None], ["é\0", None]),
    (pa.large_binary(), [b"\xff\0", None], [b"\xff\0", None]),
    (pa.dictionary(pa.int32(), pa.string()), ["a", None], ["a", None]),
    (pa.timestamp("ms", "UTC"), [NOON, None], [np.datetime64(NOON, "ms"), None]),
    (pa.date32(), [NOON.date(), None], [np.datetime64("2024-01-02"), None]),
    (pa.duration("us"), [5, None], [np.timedelta64(5, "us"), None]),
    (pa.decimal128(5, 2), [decimal.Decimal("1.50"), None], [decimal.Decimal("1.50"), None]),
    (pa.null(), [None, None], [None, None]),
    (pa.list_(pa.float32(), 2), [[1, 2], [3, None]], [np.float32([1, 2]), np.float32([3, NAN])]),
    (
        pa.list_(pa.int32()),
        [[1], [], None, [2, None]],
        [np.int32([1]), np.int32([]), None, np.ma.array(np.int32([2, 0]), mask=[0, 1])],
    ),
    (pa.list_(pa.string()), [["a", None], None], [["a", None], None]),
    (pa.large_list(pa.list_(pa.int8())), [[[1], None], []], [[np.int8([1]), None], []]),
    (pa.list_(pa.struct({"a": pa.int8()})), [[{"a": 1}], None], [[{"a": np.int8(1)}], None]),
    (
        pa.struct({"a": pa.int8(), "b": pa.string()}),
        [{"a": 1, "b": "x"}, {}, None],
        [{"a": np.int8(1), "b": "x"}, {"a": None, "b": None}, None],
    ),
    (pa.map_(pa.string(), pa.int8()), [[("k", 1)], None], [[("k", 1)], None]),
    (pa.fixed_shape_tensor(pa.int8(), [1, 2]), [[1, 2]], [np.int8([[1, 2]])]),
]


@pytest.mark.parametrize(("kind", "values", "expected"), CASES, ids=[str(c[0]) for c in CASES])
@pytest.mark.parametrize("group", [1, 100])
def test_row_types_follow_from_the_column_alone(tmp_path, kind, values, expected, group):
    dataset = ParquetDataset(write(tmp_path, {"v": pa.array(values, kind)}, row_group_size=group))
    rows = [plain({"v": value}) for value in expected]
    assert outcomes(dataset) == [plain(dataset[n]) for n in range(len(values))] == rows


def test_batches_ignore_the_row_groups(tmp_path):
    columns = {
        "n": [1, 2, None, 4, 5, 6],
        "t": ["a", None, *"cdef"],
        "v": [[n, n] for n in range(6)],
    }
    found = [
        outcomes(ParquetDataset(write(tmp_path, columns, row_group_size=size)).batch(2))
        for size in (1, 2, 3, 6)
    ]
    assert found == [found[0]] * 4
    first, second, _ = ParquetDataset(tmp_path / "a.parquet").batch(2)
    assert type(first["n"]) is np.ndarray
    assert second["n"].tolist() == [None, 4]
    assert first["v"].tolist() == [[0, 0], [1, 1]]


def test_specs_size_and_lists_of_any_length(tmp_path):
    dataset = two_files(tmp_path, columns=["tokens", "meta"])
    assert len(dataset) == 22
    assert dataset.element_spec == {
        "tokens": hr.Spec([None], np.int64),
        "meta": {"tag": hr.Spec([], str), "n": hr.Spec([], np.int64)},
    }
    tokens = two_files(tmp_path, columns=["tokens"])
    assert next(iter(tokens.ragged_batch(3)))["tokens"].to_list() == [[], [1], [2, 2]]
    assert next(iter(tokens.padded_batch(3)))["tokens"].tolist() == [[0, 0], [1, 0], [2, 2]]


@pytest.mark.parametrize(
    "filters",
    [
        [("id", ">", 8), ("id", "<=", 13)],
        [[("id", "in", [9, 10])], [("id", "in", [12, 13])]],
        pc.field("meta", "tag").isin(["t9", "t10", "t12", "t13"]),
    ],
)
def test_filters_may_use_columns_that_are_not_given(tmp_path, filters):
    dataset = two_files(tmp_path, columns=["tokens"], filters=filters)
    assert [row["tokens"].tolist() for row in dataset] == [[], [10], [], [13]]
    assert [row["tokens"].tolist() for row in dataset[[3, 1, 3]]] == [[13], [10], [13]]


def test_resumes_inside_a_row_group(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_BATCH_ROWS", 300)
    dataset = ParquetDataset(write(tmp_path, {"n": range(5000)}, row_group_size=2000))
    iterator = iter(dataset)
    results(iterator, 3333)
    monkeypatch.setattr(parquet, "_BATCH_ROWS", 70)
    resumed = iter(dataset)
    resumed.load_state_dict(iterator.state_dict())
    assert [row["n"] for row in resumed] == list(range(3333, 5000))
    assert [row["n"] for row in dataset[[4999, 71, 0]]] == [4999, 71, 0]


def test_damage_costs_its_row_group_unless_a_filter_skips_it(tmp_path):
    options = {"row_group_size": 100, "write_page_checksum": True, "use_dictionary": False}
    path = write(tmp_path, {"n": range(300)}, compression="none", **options)
    data = bytearray(path.read_bytes())
    data[pq.read_metadata(path).row_group(1).column(0).data_page_offset + 300] ^= 1
    path.write_bytes(data)
    found = results(ParquetDataset(path))
    error = found.pop(100)
    assert isinstance(error, hr.DataLossError)
    assert "row group 1 of" in str(error)
    assert [row["n"] for row in found] == [*range(100), *range(200, 300)]
    assert len(list(ParquetDataset(path, filters=[("n", ">=", 200)]))) == 100
    lost, good = results(ParquetDataset(path)[[150, 250]])
    assert (type(lost), good) == (hr.DataLossError, {"n": 250})


@pytest.mark.parametrize("size", [0, 3, 100])
def test_a_cut_file(tmp_path, size):
    path = write(tmp_path, {"n": range(300)})
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(hr.DataLossError, match=r"a\.parquet"):
        list(ParquetDataset(path))


def test_defaults_and_wrong_arguments(tmp_path):
    path = write(tmp_path, {"n": [1, None]})
    assert [row["n"] for row in ParquetDataset(path, defaults={"n": -1})] == [1, -1]
    with pytest.raises(hr.InvalidArgumentError, match="`filters` must be"):
        ParquetDataset(path, filters=[("n", "~", 1)])
    with pytest.raises(hr.InvalidArgumentError, match=r"no column 'm'. It has \['n'\]"):
        list(ParquetDataset(path, ["m"]))
    for filters in [("m", "=", 1)], [("n", "=", "text")]:
        with pytest.raises(hr.InvalidArgumentError, match="`filters` does not fit"):
            list(ParquetDataset(path, filters=filters))


@pytest.mark.parametrize("has_room", [True, False])
def test_random_access_decodes_a_row_group_twice_if_there_is_room(tmp_path, monkeypatch, has_room):
    rows = {
        "n": range(40),
        "gap": [None, 1] * 20,
        "tag": pa.array(list("ab") * 20).dictionary_encode(),
    }
    pq.write_table(pa.table(rows), tmp_path / "a", row_group_size=20)
    if not has_room:
        monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path / "a" / "no folder"))
    dataset = hr.ParquetDataset(tmp_path / "a", defaults={"gap": 7})
    expected, decoded, decode = outcomes(dataset), [], pq.ParquetFile.iter_batches
    monkeypatch.setattr(
        pq.ParquetFile, "iter_batches", lambda *args: decoded.append(args[2]) or decode(*args)
    )
    assert outcomes(dataset[n] for n in range(40)) == expected
    assert len(decoded) == (4 if has_room else 40)
