"""Runs a job's contenders in turn, each in a process of its own so that none slows another."""

import multiprocessing
import os
import statistics
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from typing import Any

from benchmarks.job import Job, all_jobs


@cache
def _prepared(job_name: str) -> tuple[Job, Any]:
    job = all_jobs()[job_name]
    return job, job.prepare()


def _digest(job_name: str, contender: str) -> str:
    """Also the warm-up."""
    job, data = _prepared(job_name)
    return job.digest(job.contenders[contender](data))


def _seconds(job_name: str, contender: str) -> float:
    """From building the pipeline to its last element."""
    job, data = _prepared(job_name)
    start = time.perf_counter()
    deque(job.contenders[contender](data), maxlen=0)
    return time.perf_counter() - start


class Arena(ExitStack):
    """Keeps one process for each library, from job to job."""

    def __init__(self) -> None:
        super().__init__()
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
        self._processes: dict[str, ProcessPoolExecutor] = {}

    def _call(self, function: Any, job: Job, contender: str) -> Any:
        library = contender.split()[0].rstrip(",")
        if library not in self._processes:
            process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self._processes[library] = self.enter_context(process)
        return self._processes[library].submit(function, job.name, contender).result()

    def race(self, job: Job, rounds: int, only: str = "") -> dict[str, float]:
        """Each contender's median elements a second. Unequal outputs are an error."""
        names = [name for name in job.contenders if name.startswith(only)]
        digests = {name: self._call(_digest, job, name) for name in names}
        if len(set(digests.values())) > 1:
            raise SystemExit(f"The outputs of {job.name} differ: {digests}")
        times = [[self._call(_seconds, job, name) for name in names] for _ in range(rounds)]
        medians = map(statistics.median, zip(*times, strict=True))
        return {name: job.elements / median for name, median in zip(names, medians, strict=True)}
