"""A small pipeline for each kind of state that a checkpoint can hold.

The stored checkpoints in tests/data are of these, so add pipelines, but change none. Their files
lie in fsspec's memory, where the names are the same on every machine.
"""

import datetime
import io
import json
import tarfile
import tempfile
import uuid
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from decimal import Decimal
from functools import cache
from pathlib import Path

import fsspec
import numpy as np
import pytest

import headrace as hr
from headrace import Dataset

from support import fail_at

Pair = namedtuple("Pair", "left right")

VALUES = [
    *(
        None,
        True,
        2**70,
        0.5,
        1j,
        "é",
        b"\0",
        bytearray(b"a"),
        Path("a"),
        [1],
        (1,),
        {1},
        Pair(1, 2),
    ),
    *(frozenset(), deque([1], 2), OrderedDict(a=1), Counter("a"), defaultdict(list, a=[1])),
    *(np.float16(1), np.eye(2), np.ones((2, 0)), np.array([b"a", None]), hr.Ragged([1], [0, 1])),
    *(
        np.ma.array([1], mask=[True]),
        np.zeros(1, [("a", ">i2")]),
        Decimal("1.10"),
        uuid.UUID(int=7),
    ),
    *(datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC), datetime.timedelta(1)),
]


def stream(count=24):
    """Has no random access, so the stages after it have to save more than a position."""
    return Dataset.range(count + 1).filter(lambda x: x != 3)


def failing():
    return stream().map(fail_at(2, 9, 17))


def sequences():
    return stream().map(lambda x: {"ids": np.arange(x % 5 + 1)})


def inner(x):
    return Dataset.range(x, x + x % 4).filter(lambda _: True)


class Counting:
    """An iterator that saves itself."""

    def __init__(self):
        self.next = 0

    def __iter__(self):
        return self

    def __next__(self):
        self.next += 1
        return self.next

    def state_dict(self):
        return {"next": self.next}

    def load_state_dict(self, state):
        self.next = state.get("next") if isinstance(state, dict) else 0


def _stored(name, data):
    fsspec.filesystem("memory").pipe(f"/stateful/{name}", data)
    return f"memory://stateful/{name}"


def _lines(name, lines):
    return _stored(name, "".join(f"{line}\n" for line in lines).encode())


@cache
def _records():
    """Written by hand, since protobuf promises no particular bytes."""
    with hr.io.TFRecordWriter(name := "memory://stateful/records") as writer:
        for number in range(24):
            writer.write(b"\n\x0c\n\n\n\x01x\x12\x05\x1a\x03\n\x01" + bytes([number]))
    return name


def _tar():
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for number in range(12):
            member = tarfile.TarInfo(f"{number}.txt")
            member.size = 1
            archive.addfile(member, io.BytesIO(bytes([number])))
    return _stored("samples.tar", data.getvalue())


def _data(name):
    return _stored(name, (Path(__file__).parent / "data" / name).read_bytes())


def _parsed(records):
    return records.parse_example({"x": hr.io.VarLenFeature(np.int64)})


def _counted_in_sql():
    pytest.importorskip("sqlalchemy")
    numbers = "SELECT 1 AS n UNION ALL SELECT n + 1 FROM t WHERE n < 9"
    return hr.SqlDataset(
        "sqlite://", f"WITH RECURSIVE t AS ({numbers}) SELECT n, n / 2.0, 'é' FROM t"
    )


_scratch = cache(tempfile.TemporaryDirectory)
_NUMBERS = [str(number) for number in range(24)]
_SUM = hr.Reducer(lambda _: 0, lambda total, x: total + x, lambda total: total)

PIPELINES = {
    "position": lambda: Dataset.range(30).global_shuffle(seed=0).shard(2, 1).repeat(2).batch(2),
    "sources": lambda: Dataset.zip(
        stream(),
        Dataset.counter(),
        Dataset.random(seed=0),
        Dataset.from_indexable(list(range(30))),
        Dataset.range(9).sample(30, seed=0),
    ),
    "generator": lambda: Dataset.from_generator(lambda: iter(VALUES)),
    "generator with state": lambda: Dataset.from_generator(Counting).take(12),
    "generator on its own thread": lambda: Dataset.from_generator(lambda: range(12)).map(abs, 2),
    "values": lambda: Dataset.range(len(VALUES)).map(VALUES.__getitem__).shuffle(99, seed=0),
    "shuffle of positions": lambda: Dataset.range(24).shuffle(5, seed=0),
    "shuffle of failures": lambda: failing().shuffle(9, seed=0),
    "random_map": lambda: stream().random_map(lambda x, rng: rng.integers(99), seed=0).repeat(2),
    "parallel map": lambda: stream().map(lambda x: x + 1, 2).prefetch(3),
    "extent": lambda: stream(60).skip(3).shard(2, 1).take(20).enumerate(5),
    "concatenate": lambda: stream(6).concatenate(stream(9)).repeat(2),
    "endless repeat": lambda: stream(5).repeat().take(12),
    "interleave": lambda: stream().interleave(inner, 3, 2),
    "parallel interleave": lambda: failing().interleave(inner, 3, 2, num_parallel_calls=2),
    "flat_map": lambda: stream(12).flat_map(inner),
    "sample_from_datasets": lambda: Dataset.sample_from_datasets([stream(4), stream()], seed=0),
    "choose_from_datasets": lambda: Dataset.choose_from_datasets(
        [stream(4), stream()], Dataset.range(2).repeat(12), stop_on_empty_dataset=False
    ),
    "scan": lambda: stream().scan(np.int64(0), lambda total, x: (total + x, total)),
    "take_while": lambda: stream().take_while(lambda x: x < 15),
    "unique": lambda: stream().map(lambda x: x * x % 19).unique(),
    "ignore_errors": lambda: failing().ignore_errors(),
    "rejection_resample": lambda: stream(40).rejection_resample(
        lambda x: int(x % 4 == 0), [0.5, 0.5], seed=0
    ),
    "checks": lambda: stream().ensure_spec(hr.Spec([], np.int64)).assert_cardinality(20),
    "pad_to_cardinality": lambda: (
        stream(6).assert_cardinality(6).map(lambda x: {"x": x}).pad_to_cardinality(14)
    ),
    "batch": lambda: failing().batch(3).shuffle(3, seed=0),
    "collate": lambda: failing().batch(3, collate_fn=sum, num_parallel_calls=2),
    "padded_batch": lambda: sequences().padded_batch(3),
    "ragged_batch": lambda: sequences().ragged_batch(5).unbatch().shuffle(4, seed=0),
    "rebatch": lambda: stream().batch(5).rebatch([2, 3, 1]),
    "sliding_batch": lambda: stream().sliding_batch(3, 2, key=lambda x: x // 9),
    "window": lambda: stream().window(3, 2).shuffle(3, seed=0),
    "bucket": lambda: sequences().bucket_by_sequence_length(lambda x: len(x["ids"]), [3], [2, 3]),
    "first fit": lambda: sequences().pack(7, open_rows=3),
    "concat and split": lambda: sequences().pack(7, "concat_split"),
    "group_by_window": lambda: stream().group_by_window(
        lambda x: x % 3, lambda _, window: window.batch(2), 3
    ),
    "group_by_reducer": lambda: failing().group_by_reducer(lambda x: x % 7, _SUM),
    "cache": lambda: stream(8).shuffle(4, seed=0).cache().repeat(3),
    "disk cache": lambda: stream(8).cache(_scratch().name).repeat(3),
    "distribute": lambda: failing().distribute(3, 1, remainder="pad", multiple_of=5),
    "distribute by position": lambda: Dataset.range(25).distribute(2, 1, remainder="drop"),
    "records": lambda: _parsed(hr.TFRecordDataset(_records()).shuffle(5, seed=0)).shuffle(4, 0),
    "record batches": lambda: _parsed(hr.TFRecordDataset(_records()).batch(2).shuffle(4, seed=0)),
    "indexed records": lambda: hr.TFRecordDataset(_records()).global_shuffle(seed=0),
    "lines": lambda: hr.TextLineDataset(
        [_lines("a.txt", _NUMBERS), _lines("b.txt", "abc")], buffer_size=16, num_parallel_reads=2
    ),
    "compressed lines": lambda: hr.TextLineDataset(_data("lines.txt.gz"), buffer_size=16),
    "fixed length": lambda: hr.FixedLengthRecordDataset(_stored("fixed", bytes(range(48))), 2),
    "tar": lambda: hr.TarDataset(_tar()),
    "csv": lambda: hr.CsvDataset(_lines("a.csv", ["n", *_NUMBERS]), buffer_size=16),
    "json lines": lambda: hr.JsonLinesDataset(
        _lines("a.jsonl", [json.dumps({"n": number}) for number in range(24)])
    ),
    "strings": lambda: stream().map(lambda x: np.array([str(x)], "T")).shuffle(3, seed=0),
    "sql": _counted_in_sql,
    "parquet": lambda: hr.ParquetDataset(_data("numbers.parquet")),
}
