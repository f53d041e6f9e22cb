"""Helpers for tests of worker processes."""

import os
import sys

import psutil
import pytest

import headrace as hr

from support import results

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def on_processes(dataset, function, workers=2, **options):
    return dataset.map(function, workers, executor="process", **options)


def one(function, **options):
    """What a function of no arguments gives or raises in a worker."""
    (result,) = results(on_processes(hr.Dataset.range(1), lambda _: function(), 1, **options))
    return result


def pids(dataset, workers=2):
    return set(on_processes(dataset, lambda _: os.getpid(), workers))


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def shared_bytes():
    paths = [f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd")]
    return sum(os.stat(p).st_size for p in paths if "memfd:headrace" in os.path.realpath(p))
