"""Keeps many kinds of pipeline busy, and fails if memory, threads or descriptors grow.

Run `python -m benchmarks.soak [MINUTES]`. One endless iterator runs throughout, and is saved now
and then. Others are started, restored, finished or dropped half used, over and over.
"""

import sys
import tempfile
import time
from collections import deque
from itertools import count, islice
from pathlib import Path

import numpy as np
import psutil

import headrace as hr
from headrace.runtime.threads import IDLE_SECONDS

_REPORTS = 10
_FEATURES = {"id": hr.io.FixedLenFeature([], np.int64), "tokens": hr.io.VarLenFeature(np.int64)}


def _sometimes_fail(example):
    if example["id"] % 997 == 0:
        raise KeyError(example["id"])
    return example


def _picture(index):
    return np.full((128, 128, 3), index % 256, np.uint8), index


def _pipelines(folder: Path):
    examples = hr.Dataset.range(4000).map(
        lambda i: hr.io.encode_example({"id": i, "tokens": np.arange(1 + i % 100)})
    )
    for shard in range(4):
        with hr.io.TFRecordWriter(folder / f"{shard}.tfrecord") as writer:
            for record in examples.shard(4, shard):
                writer.write(record)
    (folder / "table.csv").write_text("a,b\n" + "".join(f"{i},w{i}\n" for i in range(5000)))
    records = hr.TFRecordDataset(folder / "*.tfrecord", num_parallel_reads=4)
    parsed = records.shuffle(1000, seed=0).parse_example(_FEATURES)
    endless = (
        parsed.map(_sometimes_fail, hr.AUTOTUNE)
        .ignore_errors(log_warning=False)
        .repeat()
        .padded_batch(32)
        .apply(hr.latency_stats("batches"))
        .prefetch()
        .apply(hr.set_stats_aggregator(hr.StatsAggregator()))
    )
    pictures = hr.Dataset.range(512).global_shuffle(seed=0)
    return endless, [
        parsed.batch(64).prefetch(),
        hr.TFRecordDataset(folder / "*.tfrecord").global_shuffle(seed=0).batch(64).prefetch(),
        hr.CsvDataset(folder / "table.csv").cache().shuffle(500, seed=0).batch(64),
        pictures.map(_picture, 2, executor="process").batch(32).prefetch(),
        pictures.map(_picture, 4).random_map(lambda x, _, rng: x[::-1], seed=0).batch(32),
        hr.Dataset.range(100).interleave(hr.Dataset.range, 8, num_parallel_calls=4).batch(64),
        hr.Dataset.from_generator(lambda: range(2000)).map(abs, 2).batch(64).prefetch(),
    ]


def _usage() -> tuple[float, int, int]:
    """Megabytes, threads and descriptors, of this process and its workers."""
    own = psutil.Process()
    each = [
        (process.memory_info().rss / 1e6, process.num_threads(), process.num_fds())
        for process in [own, *own.children(recursive=True)]
    ]
    return tuple(map(sum, zip(*each, strict=True)))


def main(minutes: float, folder: Path) -> None:
    endless, epochs = _pipelines(folder)
    steady, start, peaks, samples = iter(endless), time.monotonic(), [], []
    print("minute  iterators      MB  threads  descriptors")
    for turn in count(1):
        deque(islice(steady, 100), 0)
        steady.save(folder / "checkpoint")
        for dataset in epochs:
            dropped, resumed = iter(dataset), iter(dataset)
            next(dropped)
            resumed.load_state_dict(dropped.state_dict())
            deque(resumed, 0)
        samples.append(_usage())
        if (elapsed := (time.monotonic() - start) / 60) >= minutes * (len(peaks) + 1) / _REPORTS:
            megabytes, _, descriptors = np.max(samples, axis=0)
            samples.clear()
            # The tuner tries more threads now and then. Only those that outlast a rest are leaks.
            time.sleep(2 * IDLE_SECONDS)
            peaks.append((megabytes, _usage()[1], descriptors))
            started = 2 * len(epochs) * turn
            print("{:6.1f}{:11,}{:8.0f}{:9.0f}{:13.0f}".format(elapsed, started, *peaks[-1]))
            if len(peaks) == _REPORTS:
                break
    early, late = np.max(peaks[1:4], axis=0), np.max(peaks[-3:], axis=0)
    if any(late > 1.05 * early):
        raise SystemExit(f"The peaks grew from {early} to {late}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(float(sys.argv[1]) if sys.argv[1:] else 20, Path(scratch))
