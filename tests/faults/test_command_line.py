"""`headrace` under faults: the output is the old one or the new one, and errors are one line."""

import os
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import eventually

resource = pytest.importorskip("resource")

HEADRACE = [sys.executable, "-m", "headrace.cli"]
FORMATS = ["tfrecord", "parquet", "jsonl", "csv"]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    pq.write_table(
        pa.table({"id": np.random.default_rng(0).integers(2**40, size=100_000)}), "in.parquet"
    )


def start(*arguments, **options):
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen([*HEADRACE, *arguments], **options)


def ending(process):
    errors = process.communicate(timeout=100)[1]
    return process.returncode, errors


@pytest.mark.parametrize(
    ("kind", "number", "code"),
    [
        *((kind, signal.SIGINT, 130) for kind in FORMATS),
        ("csv", signal.SIGTERM, 143),
        ("csv", signal.SIGKILL, -9),
    ],
)
def test_a_signal_during_convert_leaves_the_old_output(kind, number, code, tmp_path):
    (output := tmp_path / f"out.{kind}").write_text("old")
    process = start("convert", *["in.parquet"] * 20_000, output.name, "--overwrite")
    try:
        written = psutil.Process(process.pid).io_counters
        eventually(lambda: written().write_chars > 2 * 10**6, seconds=100)
        process.send_signal(number)
        assert ending(process) == (code, "")
    finally:
        process.kill()
    assert output.read_text() == "old"
    if number == signal.SIGKILL:  # The next run clears up.
        assert ending(start("convert", "in.parquet", output.name, "--overwrite")) == (0, "")
        assert len(output.read_text().splitlines()) == 100_001
    assert sorted(os.listdir()) == ["in.parquet", output.name]


@pytest.mark.parametrize("kind", FORMATS)
def test_a_disk_that_fills_leaves_the_old_output(kind, tmp_path):
    (output := tmp_path / f"out.{kind}").write_text("old")
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (200_000, 200_000))
    process = start("convert", "in.parquet", output.name, "--overwrite", preexec_fn=limit)
    code, errors = ending(process)
    assert (code, "Traceback" in errors) == (1, False)
    assert "File too large" in errors
    assert f"{output.name} is as it was" in errors
    assert output.read_text() == "old"
    assert sorted(os.listdir()) == ["in.parquet", output.name]


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_closed_pipe_is_silent_and_a_full_one_is_named(options):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as closed:
        assert ending(start("inspect", "in.parquet", *options, stdout=closed)) == (1, "")
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (10, 10))
    with open("result", "wb") as file:
        process = start("verify", "in.parquet", *options, stdout=file, preexec_fn=limit)
    assert ending(process) == (1, "Error: Cannot print the result: File too large.\n")


def test_ctrl_c_ends_a_profile_of_a_stuck_function(tmp_path):
    (tmp_path / "stuck.py").write_text(
        "import pathlib, time, headrace as hr\n"
        "stuck = lambda x: pathlib.Path('began').touch() or time.sleep(1000)\n"
        "dataset = hr.Dataset.range(9).map(stuck, 2).prefetch()\n"
    )
    process = start("profile", "stuck.py", "--seconds", "1000")
    try:
        eventually((tmp_path / "began").exists, seconds=100)
        process.send_signal(signal.SIGINT)
        assert ending(process) == (130, "")
    finally:
        process.kill()
