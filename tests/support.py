"""Helpers that many tests share."""

import os
import subprocess
import sys
import textwrap
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np

import headrace as hr


def plain(value):
    """A value as nested tuples that compare equal only if types, dtypes and shapes all agree."""
    if isinstance(value, Exception):
        # A failure that went through a checkpoint comes back as an hr.Error that names its type.
        return "error", getattr(value, "saved_text", f"{type(value).__name__}: {value}")
    if isinstance(value, hr.Dataset):
        return "dataset", outcomes(value.iterator(epoch=0))
    if isinstance(value, hr.Ragged):
        return "ragged", plain(value.values), value.row_splits.tolist()
    if isinstance(value, np.ndarray | np.generic):
        items = value.ravel().tolist()
        items = list(map(plain, items)) if value.dtype == object else repr(items)
        return type(value).__name__, str(value.dtype), value.shape, items
    if isinstance(value, Mapping):
        return type(value).__name__, [(key, plain(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value).__name__, list(map(plain, value))
    if hasattr(value, "toarray"):
        return "sparse", plain(value.toarray())
    return type(value).__name__, repr(value)


def results(iterable, limit=10_000):
    """The elements, with each exception in its place."""
    iterator, found = iter(iterable), []
    while len(found) < limit:
        try:
            found.append(next(iterator))
        except StopIteration:
            break
        except Exception as error:
            found.append(error)
    return found


def outcomes(iterable, limit=10_000):
    return list(map(plain, results(iterable, limit)))


def ints(iterable):
    """Each element as a Python number or a list of them, and each exception as its type."""
    return [
        type(item) if isinstance(item, Exception) else np.asarray(item).tolist()
        for item in results(iterable)
    ]


def fail_at(*positions, error=KeyError):
    """A function for `map` over numbers."""

    def function(x):
        if x in positions:
            raise error(int(x))
        return x

    return function


class Spy:
    """A function for `map` that notes what it was called with."""

    def __init__(self, seconds=0.0):
        self.calls = []
        self.seconds = seconds

    def __call__(self, x):
        self.calls.append(x)
        if self.seconds:
            time.sleep(self.seconds)
        return x


def eventually(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.002)


def write_records(path, records, compression=None):
    with hr.io.TFRecordWriter(path, compression) as writer:
        for record in records:
            writer.write(record)
    return str(path)


def python_command(code, *args):
    return [sys.executable, "-c", textwrap.dedent(code), *map(str, args)]


def run_python(code, *args, **environment):
    """Runs code in a new process that can import the tests' helpers, and returns its output."""
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.getenv("PYTHONPATH")]))
    done = subprocess.run(
        python_command(code, *args),
        env=os.environ | {"PYTHONPATH": path} | environment,
        capture_output=True,
        text=True,
        timeout=150,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout
