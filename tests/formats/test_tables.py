"""What holds for every reader of tables in files."""

import json
import pickle

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv, parquet

from headrace import CsvDataset, JsonLinesDataset, ParquetDataset

from support import Spy, outcomes, run_python


def write_json(table, path):
    path.write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))


pytestmark = pytest.mark.parametrize(
    ("reader", "write"),
    [
        (CsvDataset, csv.write_csv),
        (JsonLinesDataset, write_json),
        (ParquetDataset, parquet.write_table),
    ],
)

COLUMNS = {
    "n": [1, None, 3],
    "x": [0.5, 1.0, None],
    "t": [None, "é", "c"],
    "b": [True, None, False],
}
ROWS = [
    {"n": np.int64(1), "x": np.float64(0.5), "t": None, "b": np.True_},
    {"n": None, "x": np.float64(1), "t": "é", "b": None},
    {"n": np.int64(3), "x": np.float64("nan"), "t": "c", "b": np.False_},
]


def test_formats_give_the_same_rows_also_after_pickling(tmp_path, reader, write):
    write(pa.table(COLUMNS), tmp_path / "a")
    dataset = reader(tmp_path / "a")
    assert outcomes(dataset) == outcomes(pickle.loads(pickle.dumps(dataset))) == outcomes(ROWS)


def test_inferring_the_types_does_not_make_a_cache_stale(tmp_path, reader, write, monkeypatch):
    write(pa.table(COLUMNS), tmp_path / "a")
    dataset = reader(tmp_path / "a")
    list(dataset.cache(tmp_path / "cache"))
    form, opened = type(dataset._plan.format), Spy()
    monkeypatch.setattr(form, "blocks", lambda self, file, name, start: iter([opened(name)]))
    assert outcomes(dataset.cache(tmp_path / "cache")) == outcomes(ROWS)
    assert not opened.calls


def test_peak_memory_is_a_few_blocks(tmp_path, reader, write):
    code = """
        import sys, tracemalloc
        import numba, pyarrow as pa
        from headrace.readers import tables
        from headrace.formats.tables import parquet, text
        from headrace.ops import files
        text.PARSE_BYTES = text.PREFIX_BYTES = parquet._BATCH_BYTES = files._MOST_AT_ONCE = 2**19
        dataset = getattr(tables, sys.argv[1])(sys.argv[2])
        next(iter(dataset))
        tracemalloc.start()
        count = sum(len(batch["t"]) for batch in dataset.batch(256))
        print(count, tracemalloc.get_traced_memory()[1] + pa.default_memory_pool().max_memory())
    """
    rows = 80_000  # Of 1 KB each, in one Parquet row group.
    write(pa.table({"t": [f"x{n:07}" * 125 for n in range(rows)]}), tmp_path / "a")
    count, peak = map(int, run_python(code, reader.__name__, tmp_path / "a").split())
    (tmp_path / "a").unlink()
    assert count == rows
    assert peak < 45e6  # Room for as many blocks as four threads may parse.


def test_a_small_table_loads_no_library_that_it_can_do_without(tmp_path, write, reader):
    table = pa.table({"n": [1, None], "x": [0.5, None], "t": ["a", "b"], "b": [True, None]})
    write(pa.concat_tables([table] * 20), tmp_path / "a")
    code = """
        import sys, headrace as hr
        print(next(iter(getattr(hr, sys.argv[1])(sys.argv[2]).batch(2)))["n"].tolist())
        print(*{"numba", "pandas", "pyarrow.compute"} & set(sys.modules))
    """
    printed = run_python(code, reader.__name__, tmp_path / "a").splitlines()
    assert printed == ["[1, None]", "numba" if reader is CsvDataset else ""]
