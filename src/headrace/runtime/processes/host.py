"""A worker's side: keeps programs, and answers requests."""

import importlib
import os
import sys
from contextlib import suppress
from time import process_time
from typing import Any

import numpy as np

from headrace.core.chunks import Chunk, Failure, with_failures
from headrace.core.errors import Cancelled
from headrace.core.stage import Positions
from headrace.runtime.processes.columns import in_columns
from headrace.runtime.processes.generators import seed_globals
from headrace.runtime.processes.pickling import Packer, culprit, unpack
from headrace.runtime.processes.protocol import Load, Outcome, Program, Reply, Run


class Host:
    def __init__(self) -> None:
        self._programs: dict[int, Program] = {}

    def answer(self, request: Load | Run) -> Reply:
        try:
            return self._load(request) if isinstance(request, Load) else self._run(request)
        except BaseException as error:  # Such as SystemExit, which is the consumer's to raise.
            return _refusal(Outcome.RAISED, error)

    def forget(self, program: int) -> None:
        """Stops a program and drops it. Another thread may call this during `answer`."""
        if forgotten := self._programs.pop(program, None):
            forgotten.cancel()

    def _load(self, request: Load) -> Reply:
        _follow_parent(request)
        try:
            make = unpack(request.parcel)
        except Exception as error:
            return _refusal(Outcome.UNSENDABLE, error)
        self._programs[request.program] = make()
        # A module that seeds them as it is imported would make all workers draw alike.
        seed_globals(np.frombuffer(os.urandom(24), np.uint64).tolist())
        return Reply(Outcome.DONE, (), ())

    def _run(self, request: Run) -> Reply:
        began, seconds = process_time(), []
        try:
            chunk, positions = unpack(request.parcel)
        except Exception as error:
            return _refusal(Outcome.UNSENDABLE, error)
        for number in request.programs:
            chunk = self._apply(number, chunk, positions)
            seconds.append(process_time() - began)
        try:
            parcel = Packer(reply=True).pack(with_failures(in_columns(chunk.good), chunk.failures))
        except Exception as error:
            if chunk.length == 1:
                error = TypeError(f"{error} (at {culprit(chunk.rows()[0], 'result')})")
            return _refusal(Outcome.UNSENDABLE, error)
        seconds[-1] = process_time() - began
        return Reply(Outcome.DONE, np.diff([0, *seconds]).tolist(), parcel)

    def _apply(self, number: int, chunk: Chunk, positions: Positions) -> Chunk:
        if (program := self._programs.get(number)) is None:
            raise Cancelled
        return chunk.refill(program.run(chunk, positions)) if chunk.good.length else chunk


def _refusal(outcome: Outcome, error: Any) -> Reply:
    return Reply(outcome, (), Packer(reply=True).pack(Failure(error)))


def _follow_parent(request: Load) -> None:
    """A worker outlasts iterations, between which the parent may have changed any of these."""
    sys.path[:] = request.module_path
    importlib.invalidate_caches()
    if request.folder is not None:
        with suppress(OSError):
            os.chdir(request.folder)
    for name in os.environ.keys() - request.environment.keys():
        del os.environ[name]
    os.environ.update(request.environment)
