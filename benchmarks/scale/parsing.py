"""Examples with very many features, and with very many bytes."""

from functools import partial

import numpy as np

import headrace as hr
from benchmarks import data
from benchmarks.scale import Case

_RECORDS = 128


def _wide(count: int) -> tuple[list[str], dict]:
    example = {f"user/history/{n}": [n, float(n), b"%d" % n][n % 3] for n in range(count)}
    files = data.tfrecords(f"wide-{count}", lambda _: [hr.io.encode_example(example)] * _RECORDS, 1)
    dtypes = np.int64, np.float32, bytes
    return files, {key: hr.io.FixedLenFeature([], dtypes[n % 3]) for n, key in enumerate(example)}


def _parse_wide(prepared: tuple[list[str], dict], batch_first: bool) -> None:
    records, features = hr.TFRecordDataset(prepared[0]), prepared[1]
    if batch_first:
        batches = records.batch(64).parse_example(features)
    else:
        batches = records.parse_example(features).batch(64)
    sizes = [(len(batch), len(batch["user/history/0"])) for batch in batches]
    assert sizes == [(len(features), 64)] * (_RECORDS // 64)


def _large(size: int) -> tuple[bytes, int]:
    """A third each of bytes, of floats, and of integers that take four bytes."""
    count = size // 12
    lists = {"b": bytes(4 * count), "f": np.ones(count, np.float32), "i": np.full(count, 2**27)}
    return b"".join(hr.io.encode_example({key: lists[key]}) for key in lists), count


def _parse_large(prepared: tuple[bytes, int]) -> None:
    record, count = prepared
    features = {
        "b": hr.io.FixedLenFeature([], bytes),
        "f": hr.io.VarLenFeature(np.float32),
        "i": hr.io.VarLenFeature(np.int64),
    }
    example = hr.io.parse_single_example(record, features)
    assert list(map(len, example.values())) == [4 * count, count, count]


CASES = [
    Case("features-batch-then-parse", 5000, partial(_parse_wide, batch_first=True), _wide),
    Case("features-parse-then-batch", 5000, partial(_parse_wide, batch_first=False), _wide),
    Case("example-bytes", 100_000_000, _parse_large, _large),
]
