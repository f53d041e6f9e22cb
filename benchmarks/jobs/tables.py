"""The clicks as CSV, Parquet and JSON Lines, to batches of NumPy columns."""

import json
import os
from functools import partial

import numpy as np

from benchmarks import data
from benchmarks.job import Job

BATCH = 1024
SHARDS = 4
FLOATS = [f"dense_{n}" for n in range(13)]
INTS = [f"id_{n}" for n in range(27)]


def _shard(index, rows):
    """Ids have 1 to 10 digits, as in real logs."""
    import pyarrow as pa

    rng = np.random.default_rng(index)
    floats = {name: rng.normal(size=rows).round(5) for name in FLOATS}
    return pa.table(floats | {name: rng.integers(2 ** rng.integers(1, 32, rows)) for name in INTS})


def _write_csv(table, path):
    from pyarrow import csv

    csv.write_csv(table, path)


def _write_parquet(table, path):
    import pyarrow as pa
    from pyarrow import parquet

    narrow = [(name, pa.float32() if name in FLOATS else pa.int64()) for name in table.column_names]
    parquet.write_table(table.cast(pa.schema(narrow)), path)


def _write_json(table, path):
    with open(path, "w") as file:
        for batch in table.to_batches(8192):
            file.writelines(json.dumps(row) + "\n" for row in batch.to_pylist())


def _files(kind, write, rows):
    def fill(folder):
        for index in range(SHARDS):
            write(_shard(index, rows // SHARDS), folder / f"{index}.{kind}")

    return sorted(map(str, data.folder(f"table-{kind}-{rows}", fill).iterdir()))


def _headrace(reader, files):
    import headrace as hr

    return getattr(hr, reader)(files).batch(BATCH)


def _tf_data(files, parse_batches):
    import tensorflow as tf

    dtypes = [tf.float64] * len(FLOATS) + [tf.int64] * len(INTS)
    if parse_batches:
        required = [tf.constant([], dtype) for dtype in dtypes]
        lines = tf.data.Dataset.from_tensor_slices(files).flat_map(
            lambda file: tf.data.TextLineDataset(file).skip(1)
        )
        batches = lines.batch(BATCH).map(
            lambda batch: tuple(tf.io.decode_csv(batch, required)), tf.data.AUTOTUNE
        )
    else:
        batches = tf.data.experimental.CsvDataset(files, dtypes, header=True).batch(BATCH)
    named = batches.map(lambda *columns: dict(zip(FLOATS + INTS, columns, strict=True)))
    return named.prefetch(tf.data.AUTOTUNE)


def _hugging_face(builder, files, **options):
    """Streaming in Arrow format, which is far quicker than its NumPy format."""
    os.environ["HF_HUB_OFFLINE"] = "1"
    import datasets

    rows = datasets.load_dataset(
        builder, data_files=files, split="train", streaming=True, **options
    )
    for table in rows.with_format("arrow").iter(BATCH):
        yield dict(zip(table.column_names, [c.to_numpy() for c in table.columns], strict=True))


def _job(name, kind, write, rows, reader, peers, target):
    contenders = {"headrace": partial(_headrace, reader), **peers}
    return Job(name, rows, partial(_files, kind, write, rows), contenders, target)


JOBS = [
    _job(
        "csv",
        "csv",
        _write_csv,
        800_000,
        "CsvDataset",
        {
            "tf.data, CsvDataset": partial(_tf_data, parse_batches=False),
            "tf.data, decode_csv": partial(_tf_data, parse_batches=True),
        },
        target=3,
    ),
    _job(
        "parquet",
        "parquet",
        _write_parquet,
        2_000_000,
        "ParquetDataset",
        {
            "datasets": partial(_hugging_face, "parquet"),
            "datasets, 65,536 rows a read": partial(_hugging_face, "parquet", batch_size=65_536),
        },
        target=1.2,
    ),
    _job(
        "json-lines",
        "jsonl",
        _write_json,
        400_000,
        "JsonLinesDataset",
        {"datasets": partial(_hugging_face, "json")},
        target=1.5,
    ),
]
