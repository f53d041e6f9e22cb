"""Tables as CSV, Parquet, JSON Lines and SQL, through each interface."""

import json
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks import data
from benchmarks.job import Job

BATCH = 1024
SHARDS = 4
FLOATS = [f"dense_{n}" for n in range(13)]
INTS = [f"id_{n}" for n in range(27)]
READERS = {"csv": "CsvDataset", "parquet": "ParquetDataset", "jsonl": "JsonLinesDataset"}


def _clicks(rng, rows):
    """Ids have 1 to 10 digits, as in real logs."""
    floats = {name: rng.normal(size=rows).round(5) for name in FLOATS}
    return floats | {name: rng.integers(2 ** rng.integers(1, 32, rows)) for name in INTS}


def _mixed(rng, rows):
    """The clicks with some floats in full, some gaps, some categories, and text that is quoted."""
    columns = _clicks(rng, rows)
    columns |= {name: rng.normal(size=rows) for name in FLOATS[:4]}
    columns |= {name: np.ma.array(columns[name], mask=rng.random(rows) < 0.1) for name in INTS[:4]}
    columns |= {name: [f"kind {n % 40}" for n in columns[name].tolist()] for name in INTS[4:10]}
    return columns | {INTS[10]: [f'"{n:x}", and more' for n in rng.integers(2**40, size=rows)]}


def _write_csv(table, path):
    from pyarrow import csv

    csv.write_csv(table, path)


def _write_parquet(table, path):
    import pyarrow as pa
    from pyarrow import parquet

    narrow = [
        field.with_type(pa.float32()) if field.name in FLOATS else field for field in table.schema
    ]
    parquet.write_table(table.cast(pa.schema(narrow)), path)


def _write_json(table, path):
    with open(path, "w") as file:
        for batch in table.to_batches(8192):
            file.writelines(json.dumps(row) + "\n" for row in batch.to_pylist())


def _files(kind, columns, rows):
    def fill(folder):
        import pyarrow as pa

        write = {"csv": _write_csv, "parquet": _write_parquet, "jsonl": _write_json}[kind]
        for index in range(SHARDS):
            table = pa.table(columns(np.random.default_rng(index), rows // SHARDS))
            write(table, folder / f"{index}.{kind}")

    return sorted(map(str, data.folder(f"table{columns.__name__}-{kind}-{rows}", fill).iterdir()))


def _headrace(kind, columns, finish, files):
    import headrace as hr

    defaults = dict.fromkeys(INTS[:4], 0) if columns is _mixed else None
    return finish(getattr(hr, READERS[kind])(files, defaults=defaults))


def _tf_data(files, columns, parse_batches):
    import tensorflow as tf

    defaults = [tf.constant([0], tf.float64)] * 13 + [tf.constant([0], tf.int64)] * 27
    if columns is _mixed:
        defaults[17:24] = [tf.constant([""])] * 7
    if parse_batches:
        lines = tf.data.Dataset.from_tensor_slices(files).flat_map(
            lambda file: tf.data.TextLineDataset(file).skip(1)
        )
        batches = lines.batch(BATCH).map(
            lambda batch: tuple(tf.io.decode_csv(batch, defaults)), tf.data.AUTOTUNE
        )
    else:
        batches = tf.data.experimental.CsvDataset(files, defaults, header=True).batch(BATCH)
    named = batches.map(lambda *columns: dict(zip(FLOATS + INTS, columns, strict=True)))
    return named.prefetch(tf.data.AUTOTUNE)


def _hugging_face(kind, files, **options):
    os.environ["HF_HUB_OFFLINE"] = "1"
    import datasets

    datasets.disable_progress_bars()
    builder = kind.removesuffix("l")
    folder = data.folder("datasets", lambda path: None)
    return datasets.load_dataset(
        builder, data_files=files, split="train", cache_dir=folder, **options
    )


def _as_numpy(table):
    arrays = [column.to_numpy() for column in table.columns]
    return dict(zip(table.column_names, arrays, strict=True))


def _streamed(kind, files, **options):
    """In Arrow format, which is far quicker than its NumPy format."""
    rows = _hugging_face(kind, files, streaming=True, **options)
    return map(_as_numpy, rows.with_format("arrow").iter(BATCH))


def _sketch(read, files):
    """Two threads have Arrow read a file each, and the batches are views."""
    with ThreadPoolExecutor(2) as pool:
        left = {}
        for tables in pool.map(read, files):
            for table in tables:
                columns, start = _as_numpy(table), 0
                if left:
                    start = BATCH - len(left[INTS[0]])
                    left = {key: np.append(left[key], columns[key][:start]) for key in columns}
                    if start > len(table):
                        continue
                    yield left
                stop = len(table) - (len(table) - start) % BATCH
                for at in range(start, stop, BATCH):
                    yield {key: column[at : at + BATCH] for key, column in columns.items()}
                left = {key: c[stop:] for key, c in columns.items()} if stop < len(table) else {}
        if left:
            yield left


def _read_parquet(file):
    import pyarrow as pa
    from pyarrow import parquet

    return [pa.table(batch) for batch in parquet.ParquetFile(file).iter_batches(use_threads=False)]


def _read_json(file):
    from pyarrow import json

    return [json.read_json(file, json.ReadOptions(use_threads=False))]


def _batched(rows):
    return rows.batch(BATCH)


def _job(name, kind, columns, rows, peers, target=1, finish=_batched, **options):
    contenders = {"headrace": partial(_headrace, kind, columns, finish), **peers}
    return Job(name, rows, partial(_files, kind, columns, rows), contenders, target, **options)


def _csv_job(name, columns, rows, target):
    peers = {
        "tf.data, CsvDataset": partial(_tf_data, columns=columns, parse_batches=False),
        "tf.data, decode_csv": partial(_tf_data, columns=columns, parse_batches=True),
    }
    return _job(name, "csv", columns, rows, peers, target)


def _order(size):
    return np.random.default_rng(0).permutation(size)


def _rounded(row):
    """Hugging Face gives Python's numbers, and reads floats through pandas."""
    return np.array(list(row.values()), np.float32)


def _width_jobs(kind):
    def one_by_one(files):
        return _hugging_face(kind, files, streaming=True)

    def tensors(files):
        import torch

        for batch in _streamed(kind, files):
            yield {key: torch.tensor(column) for key, column in batch.items()}

    def to_torch(rows):
        return rows.batch(BATCH).to_torch()

    streamed = {"datasets": partial(_streamed, kind)}
    return [
        _job(f"{kind}-small", kind, _clicks, 1000, streamed),
        _job(
            f"{kind}-rows",
            kind,
            _clicks,
            20_000,
            {"datasets": one_by_one},
            1,
            iter,
            canonical=_rounded,
        ),
        _job(f"{kind}-torch", kind, _clicks, 20_000, {"datasets": tensors}, 1, to_torch),
    ]


def _indexed_jobs(kind, rows):
    """The warm-up makes our index, and the copy in Arrow's format that Hugging Face maps."""

    def look_up(dataset):
        return map(dataset.__getitem__, _order(rows)[:2000].tolist())

    def shuffled(files):
        picked = _hugging_face(kind, files).select(_order(rows), keep_in_memory=True)
        return map(_as_numpy, picked.with_format("arrow").iter(BATCH))

    peer = {"datasets": lambda files: look_up(_hugging_face(kind, files))}
    single = _job(f"{kind}-indexed", kind, _clicks, rows, peer, 1, look_up, canonical=_rounded)
    return [
        replace(single, elements=2000),
        _job(
            f"{kind}-shuffled",
            kind,
            _clicks,
            rows,
            {"datasets": shuffled},
            1,
            lambda dataset: dataset[_order(rows)].batch(BATCH),
        ),
    ]


def _database(rows):
    def fill(folder):
        with closing(sqlite3.connect(folder / "rows.db")) as connection, connection:
            connection.execute("CREATE TABLE rows (id INTEGER PRIMARY KEY, score REAL, tag TEXT)")
            values = ((n, n / 7, f"tag {n % 99}") for n in range(rows))
            connection.executemany("INSERT INTO rows VALUES (?, ?, ?)", values)

    return data.folder(f"table-sql-{rows}", fill) / "rows.db"


def _sql_job(name, rows, finish):
    query = "SELECT * FROM rows ORDER BY id"

    def ours(path):
        import headrace as hr

        return finish(hr.SqlDataset(f"sqlite:///{path}", query))

    def tf_data(path):
        import tensorflow as tf

        types = tf.int64, tf.float64, tf.string
        return finish(tf.data.experimental.SqlDataset("sqlite", str(path), query, types))

    def canonical(output):
        leaves = output.values() if isinstance(output, dict) else (x.numpy() for x in output)
        return [leaf.encode() if isinstance(leaf, str) else leaf for leaf in leaves]

    contenders = {"headrace": ours, "tf.data": tf_data}
    return Job(name, rows, partial(_database, rows), contenders, 1, canonical=canonical)


JOBS = [
    _csv_job("csv", _clicks, 400_000, 3),
    _csv_job("csv-mixed", _mixed, 200_000, 3),
    _csv_job("csv-mixed-small", _mixed, 1000, 1),
    _job(
        "parquet",
        "parquet",
        _clicks,
        2_000_000,
        {
            "datasets": partial(_streamed, "parquet"),
            "datasets, 65,536 rows a read": partial(_streamed, "parquet", batch_size=65_536),
            "sketch": partial(_sketch, _read_parquet),
        },
        1.2,
    ),
    _job(
        "json-lines",
        "jsonl",
        _clicks,
        200_000,
        {"datasets": partial(_streamed, "jsonl"), "sketch": partial(_sketch, _read_json)},
        1.5,
    ),
    *(job for kind in READERS for job in _width_jobs(kind)),
    *_indexed_jobs("parquet", 100_000),
    *_indexed_jobs("jsonl", 100_000),
    _sql_job("sql", 200_000, _batched),
    _sql_job("sql-rows", 5000, iter),
]
