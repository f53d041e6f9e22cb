"""Helpers for tests of worker processes."""

import os
import sys
from contextlib import suppress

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
    total = 0
    for name in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):  # Another thread has just closed it.
            if "memfd:headrace" in os.readlink(path := f"/proc/self/fd/{name}"):
                total += os.stat(path).st_size
    return total
