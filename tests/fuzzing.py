"""What the fuzzers in tests/fuzz share.

A fuzzer is a module with a function `trial(rng)`, and a test that calls `fuzz` or `fuzz_kernels`.
By default that runs a few seeds. With HEADRACE_FUZZ_SECONDS set it runs for that much CPU time,
and HEADRACE_FUZZ_SEED gives the first seed, which also repeats a failure.
"""

import inspect
import itertools
import os
import random
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import pytest

from support import python_command, run_python

SECONDS = float(os.getenv("HEADRACE_FUZZ_SECONDS", "0"))

# For a fuzzer's `pytestmark`: a long round outlasts the time that a test may take.
marks = [pytest.mark.timeout(0)] if SECONDS else []

_EDGE_VALUES = [0, 1, 0x7F, 0x80, 0xFF, 2**15, 2**31 - 1, 2**31, 2**32 - 1, 2**63 - 1, 2**63, -1]


def fuzz(trial, rounds):
    """Calls `trial` with a seeded `random.Random`, `rounds` times unless a time is set."""
    first = int(os.getenv("HEADRACE_FUZZ_SEED", "0"))
    began, minutes = time.process_time(), 0
    for done in itertools.count(1):
        seed = first + done - 1
        try:
            trial(random.Random(seed))
        except BaseException as error:
            error.add_note(f"Repeat with HEADRACE_FUZZ_SEED={seed}")
            raise
        spent = time.process_time() - began
        finished = spent >= SECONDS if SECONDS else done == rounds
        if finished or spent // 60 > minutes:
            minutes = spent // 60
            print(f"{trial.__name__}: {done:,} trials in {spent:.0f} s", flush=True)
        if finished:
            return


def fuzz_kernels(trial, rounds):
    """Like `fuzz`, in a new process whose Numba kernels check every index.

    An index out of bounds raises IndexError, so `trial` must not swallow that.
    """
    code = """
        import runpy, sys, fuzzing
        fuzzing.fuzz(runpy.run_path(sys.argv[1])[sys.argv[2]], int(sys.argv[3]))
    """
    tests = Path(__file__).parent
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(tests), os.getenv("PYTHONPATH")])),
        "NUMBA_BOUNDSCHECK": "1",
        # Numba's cache does not tell checked kernels from unchecked ones.
        "NUMBA_CACHE_DIR": str(tests / "__pycache__" / "checked-kernels"),
    }
    with tempfile.TemporaryDirectory() as scratch:
        command = python_command(code, inspect.getfile(trial), trial.__name__, rounds)
        subprocess.run(command, env=environment, cwd=scratch, check=True)


def mutate(rng, data):
    """Returns the bytes after one to four random edits."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 3, 4])):
        at, other = rng.randint(0, len(data)), rng.randint(0, len(data))
        size = rng.choice([1, 1, 2, 4, 8, rng.randint(1, 600)])
        match rng.choice(["flip", "flip", "number", "noise", "insert", "copy", "delete", "cut"]):
            case "flip" if at < len(data):
                data[at] ^= 1 << rng.randrange(8)
            case "number":
                number = rng.choice(_EDGE_VALUES) % 256**size
                data[at : at + size] = number.to_bytes(size, "little")
            case "noise":
                data[at : at + size] = rng.randbytes(size)
            case "insert":
                data[at:at] = rng.randbytes(size)
            case "copy":
                data[at:at] = data[other : other + size]
            case "delete":
                del data[at : at + size]
            case "cut":
                del data[at:]
    return bytes(data)


def run_capped(code, *args, megabytes=300, warm_up=""):
    """Like `run_python`, with `sys` and `hr` imported, and only so much more memory to take.

    `warm_up` runs before the cap is set: the place to load libraries and kernels. The cap is on
    address space, so mapped files and the stacks of threads count too.
    """
    if sys.platform != "linux":
        pytest.skip("only Linux enforces a cap on memory")
    cap = f"""
        import pathlib, resource
        pages = int(pathlib.Path("/proc/self/statm").read_text().split()[0])
        resource.setrlimit(
            resource.RLIMIT_AS, (pages * resource.getpagesize() + {megabytes} * 2**20,) * 2
        )
    """
    parts = ["import sys, headrace as hr", warm_up, cap, code]
    # Otherwise malloc and Arrow reserve address space that they never use.
    frugal = {"MALLOC_ARENA_MAX": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
    return run_python("\n".join(map(textwrap.dedent, parts)), *args, **frugal)
