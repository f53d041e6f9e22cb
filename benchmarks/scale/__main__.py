"""Measures each case at its usual size and at ten times it, in a new process each.

Memory is the peak above what the process held before the run. It comes from /proc, on Linux.
"""

import argparse
import fnmatch
import importlib
import multiprocessing
import pkgutil
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import benchmarks.scale
from benchmarks.scale import Case


def all_cases() -> dict[str, Case]:
    names = [m.name for m in pkgutil.iter_modules(benchmarks.scale.__path__) if m.name[0] != "_"]
    modules = [importlib.import_module(f"benchmarks.scale.{name}") for name in names]
    return {case.name: case for module in modules for case in module.CASES}


def _megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(name: str, size: int) -> tuple[float, float]:
    case = all_cases()[name]
    case.run(case.prepare(max(case.size // 100, 1)))  # Loads the libraries and kernels.
    data = case.prepare(size)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = _megabytes("VmRSS"), time.perf_counter()
    case.run(data)
    return time.perf_counter() - start, _megabytes("VmHWM") - before


def main() -> None:
    cases = all_cases()
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("cases", nargs="*", default=["*"], help=f"globs of: {', '.join(cases)}")
    for pattern in parser.parse_args().cases:
        for name in fnmatch.filter(cases, pattern) or parser.error(f"no case matches {pattern!r}"):
            line = f"{name:<28}"
            for size in cases[name].size, 10 * cases[name].size:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    seconds, megabytes = process.submit(measure, name, size).result()
                line += f"{size:>15,}:{seconds:7.2f} s{megabytes:6.0f} MiB"
            print(line, flush=True)


if __name__ == "__main__":
    # Workers find `measure` by its module's name, and a package's `__main__` is not run again.
    importlib.import_module("benchmarks.scale.__main__").main()
