"""Measures new processes: the time and memory to a first batch, and the memory of a long read.

Run `python -m benchmarks.footprint`. It reads peak memory from /proc, so it needs Linux.
"""

import os
import statistics
import subprocess
import sys
import time

from benchmarks import data
from benchmarks.jobs.clicks import Clicks

_REPORT = """
print(digest, next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""

_HEADRACE = """
import sys, numpy as np, headrace as hr
features = {f"dense_{n}": hr.io.FixedLenFeature([], np.float32) for n in range(13)}
features |= {f"id_{n}": hr.io.FixedLenFeature([], np.int64) for n in range(27)}
records = hr.TFRecordDataset(sys.argv[1:])
"""

_FIRST_BATCH = {
    "headrace": _HEADRACE
    + """
digest = next(iter(records.batch(1024).parse_example(features).prefetch()))["id_0"].sum()
""",
    "tf.data": """
import sys, tensorflow as tf
features = {f"dense_{n}": tf.io.FixedLenFeature([], tf.float32) for n in range(13)}
features |= {f"id_{n}": tf.io.FixedLenFeature([], tf.int64) for n in range(27)}
batches = tf.data.TFRecordDataset(sys.argv[1:]).batch(1024)
parsed = batches.map(lambda batch: tf.io.parse_example(batch, features))
digest = next(iter(parsed.prefetch(tf.data.AUTOTUNE)))["id_0"].numpy().sum()
""",
}

_WHOLE_READ = (
    _HEADRACE
    + """
batches = records.shuffle(10_000, seed=0).parse_example(features).batch(1024).prefetch()
digest = sum(len(batch["id_0"]) for batch in batches)
"""
)


def _run(code, files):
    """Returns what the code computed, its seconds up to then, and its peak megabytes."""
    start = time.perf_counter()
    command = [sys.executable, "-u", "-c", code + _REPORT, *files]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        digest, kilobytes = process.stdout.readline().split()
        return int(digest), time.perf_counter() - start, int(kilobytes) * 1024 / 1e6


def first_batch(files):
    rounds = [[_run(code, files) for code in _FIRST_BATCH.values()] for _ in range(6)][1:]
    medians = []
    for name, runs in zip(_FIRST_BATCH, zip(*rounds, strict=True), strict=True):
        medians.append([statistics.median(column) for column in zip(*runs, strict=True)])
        print(f"start  {name:<10}{medians[-1][1]:6.2f} s {medians[-1][2]:6.0f} MB")
    (digest, seconds, peak), (peer_digest, peer_seconds, peer_peak) = medians
    if digest != peer_digest:
        raise SystemExit("The first batches differ.")
    print(f"  {seconds / peer_seconds:.2f} of the time (target 0.25)")
    print(f"  {peak / peer_peak:.2f} of the memory (target 0.5)")


def long_read(files):
    def join(folder, gigabytes):
        with open(folder / "all.tfrecord", "wb") as joined, open(files[0], "rb") as shard:
            frames = shard.read()
            while joined.tell() < gigabytes * 1e9:
                joined.write(frames)

    for gigabytes in 0.5, 5:
        folder = data.folder(f"long-{gigabytes}", lambda path, size=gigabytes: join(path, size))
        path = folder / "all.tfrecord"
        count, seconds, peak = _run(_WHOLE_READ, [str(path)])
        size = os.path.getsize(path) / 1e9
        print(f"read   {size:4.1f} GB, {count:>9,} records {seconds:6.1f} s {peak:6.0f} MB")
        path.unlink()
        folder.rmdir()


if __name__ == "__main__":
    shards = Clicks().files()
    first_batch(shards)
    long_read(shards)
