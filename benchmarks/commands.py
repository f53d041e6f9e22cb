"""Times the `headrace` command beside a short script that does the same, start-up included.

Run `python -m benchmarks.commands 'convert-*-large'`. Where both write a file, the rows must agree.
"""

import argparse
import fnmatch
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import permutations
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import data

FORMATS = "tfrecord", "parquet", "jsonl", "csv"
ROWS = {"small": 1000, "medium": 100_000, "large": 1_000_000}
HEADRACE = [sys.executable, "-m", "headrace.cli"]

_TF = "import tensorflow as tf\n"
_TF_RECORDS = _TF + "records = tf.data.TFRecordDataset(source)\n"
_TF_PARSED = (
    _TF_RECORDS
    + """
first = tf.train.Example.FromString(next(iter(records)).numpy()).features.feature
types = {"bytes_list": tf.string, "float_list": tf.float32, "int64_list": tf.int64}
features = {k: tf.io.FixedLenFeature([], types[v.WhichOneof("kind")]) for k, v in first.items()}
batches = records.batch(8192).map(lambda b: tf.io.parse_example(b, features), 2).prefetch(2)
"""
)
_READ = {
    "tfrecord": _TF_PARSED
    + """import pyarrow as pa
table = pa.concat_tables(map(pa.table, batches.as_numpy_iterator()))
table = table.cast(pa.schema((f.name, {pa.binary(): pa.string()}.get(f.type, f.type))
                             for f in table.schema))
""",
    "parquet": "import pyarrow.parquet as pq\ntable = pq.ParquetFile(source).read()\n",
    "jsonl": "from pyarrow import json\ntable = json.read_json(source)\n",
    "csv": "from pyarrow import csv\ntable = csv.read_csv(source)\n",
}
_WRITE = {
    "tfrecord": _TF
    + """with tf.io.TFRecordWriter(target) as writer:
    for row in table.to_pylist():
        example = tf.train.Example()
        for key, value in row.items():
            feature = example.features.feature[key]
            if isinstance(value, str): feature.bytes_list.value.append(value.encode())
            elif isinstance(value, int): feature.int64_list.value.append(value)
            else: feature.float_list.value.append(value)
        writer.write(example.SerializeToString())
""",
    "parquet": "import pyarrow.parquet as pq\npq.write_table(table, target)\n",
    "jsonl": "table.to_pandas().to_json(target, orient='records', lines=True)\n",
    "csv": "from pyarrow import csv\ncsv.write_csv(table, target)\n",
}
_COUNT = "print(records.batch(8192).reduce(0, lambda count, batch: count + tf.size(batch)))\n"
_INSPECT = {
    **{kind: _READ[kind] + "print(len(table), table[:3])" for kind in ("jsonl", "csv")},
    "tfrecord": _TF_RECORDS
    + "for record in records.take(3): print(tf.train.Example.FromString(record.numpy()))\n"
    + _COUNT,
    "parquet": "import pyarrow.parquet as pq\nfile = pq.ParquetFile(source)\n"
    "print(file.metadata.num_rows, next(file.iter_batches(3)))",
}
_VERIFY = {kind: _READ[kind] + "table.validate(full=True)" for kind in FORMATS[1:]}
_VERIFY["tfrecord"] = _TF_RECORDS + _COUNT
_SAVE_OFFSETS = "array.array('q', offsets).tofile(open(target, 'wb'))"
_INDEX = {
    "tfrecord": """import array
file, offsets = open(source, "rb"), [0]
while header := file.read(8): offsets.append(file.seek(int.from_bytes(header, "little") + 8, 1))
"""
    + _SAVE_OFFSETS,
    "jsonl": "import array, itertools\n"
    "offsets = itertools.accumulate(map(len, open(source, 'rb')))\n" + _SAVE_OFFSETS,
}
_PIPELINE = """import sys, headrace as hr
dataset = hr.TFRecordDataset(sys.argv[1]).batch(8192).parse_example().prefetch()
"""
_PROFILE = _TF_PARSED + "with tf.profiler.experimental.Profile(target):\n    for _ in batches: pass"


def _files(size):
    def fill(folder):
        rng, rows = np.random.default_rng(0), ROWS[size]
        columns = {f"score_{n}": rng.integers(10**5, size=rows) / 64 for n in range(4)}
        columns |= {f"id_{n}": rng.integers(10 ** (n + 2), size=rows) for n in range(6)}
        words = np.array([f"word{n}" for n in range(5000)], object)
        columns |= {"tag": rng.choice(words, rows), "text": (rng.choice(words + " ", (6, rows)))}
        columns["text"] = columns["text"].sum(0) + "end"
        pq.write_table(pa.table(columns), folder / "rows.parquet")
        for kind in set(FORMATS) - {"parquet"}:
            _run([*HEADRACE, "convert", "rows.parquet", f"rows.{kind}"], folder)

    return data.folder(f"commands-{size}", fill)


def _cases():
    """Each name's arguments for `headrace`, input format, output format and peer's script."""
    for one, other in permutations(FORMATS, 2):
        yield f"convert-{one}-{other}", ["convert"], one, other, _READ[one] + _WRITE[other]
    for command, scripts in ("inspect", _INSPECT), ("verify", _VERIFY), ("index", _INDEX):
        for kind, script in scripts.items():
            yield f"{command}-{kind}", [command], kind, "", script
    yield "profile-tfrecord", ["profile", "pipeline.py"], "tfrecord", "", _PROFILE


def _run(command, folder):
    shutil.rmtree(cache := folder / "cache", ignore_errors=True)
    environment = os.environ | {"HEADRACE_CACHE_DIR": str(cache)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
    return time.perf_counter() - start


def _rows(name, folder):
    _run([*HEADRACE, "convert", name, "check.parquet", "--overwrite"], folder)
    table = pq.read_table(folder / "check.parquet")
    columns = [table[key].to_numpy() for key in sorted(table.column_names)]
    # Each score fits float32, and a script prints no more digits than that needs.
    return [column.astype(np.float32) if column.dtype == float else column for column in columns]


def race(arguments, source, kind, script, rounds, only):
    """The median seconds of the command, and of the script unless `only`."""
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).joinpath("pipeline.py").write_text(_PIPELINE)
        ours = [*HEADRACE, *arguments, source, *([f"ours.{kind}", "--overwrite"] if kind else [])]
        peer = [sys.executable, "-c", f"source, target = {source!r}, 'peer.{kind}'\n{script}"]
        commands = [ours] if only else [ours, peer]
        times = [[_run(command, folder) for command in commands] for _ in range(rounds)]
        if kind and not only:
            np.testing.assert_equal(_rows(f"ours.{kind}", folder), _rows(f"peer.{kind}", folder))
    return list(map(statistics.median, zip(*times, strict=True)))


def main():
    cases = {f"{name}-{size}": (size, *rest) for size in ROWS for name, *rest in _cases()}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.commands", description=__doc__)
    parser.add_argument("cases", nargs="+", help=f"globs of: {', '.join(cases)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", action="store_true", help="leave the peers out")
    options = parser.parse_args()
    for pattern in options.cases:
        for name in fnmatch.filter(cases, pattern) or parser.error(f"no case matches {pattern!r}"):
            size, arguments, one, other, script = cases[name]
            source = str(_files(size) / f"rows.{one}")
            ours, *peer = race(arguments, source, other, script, options.rounds, options.only)
            versus = "".join(
                f"  script {seconds:6.2f} s {seconds / ours:6.2f}x" for seconds in peer
            )
            print(f"{name:<34}headrace {ours:6.2f} s{versus}", flush=True)


if __name__ == "__main__":
    main()
