"""A worker's side: keeps programs, and answers requests."""

import importlib
import os
import sys
from collections import deque
from contextlib import suppress
from time import process_time
from typing import Any

import numpy as np

from headrace.core.chunks import Chunk, Failure, concat, with_failures
from headrace.core.chunks.landing import Allocator, landed
from headrace.core.errors import Cancelled
from headrace.core.stage import Positions
from headrace.runtime.processes.columns import in_columns
from headrace.runtime.processes.generators import CapturedGenerators, fresh_words, seed_globals
from headrace.runtime.processes.pickling import Packer, contents_of, culprit, redefine, unpack
from headrace.runtime.processes.protocol import Call, Load, Outcome, Program, Reply, Run


class _Maker:
    """A `ProgramMaker`, kept for later runs."""

    def __init__(self, load: Load) -> None:
        self.surroundings = load.module_path, load.folder, load.environment
        _adopt(*self.surroundings)
        importlib.invalidate_caches()
        self._make, self._classes, generators = contents_of(load.parcel)
        self._generators = CapturedGenerators(generators)

    def make(self, arguments: tuple[Any, ...]) -> Program:
        for kind, attributes in self._classes.items():  # Another stage may have changed them.
            redefine(kind, attributes)
        program: Program = self._make(*arguments)
        return _Watched(program, self._generators) if self._generators else program


class _Watched:
    """Redoes the first piece that draws from a captured generator, once that is seeded anew."""

    def __init__(self, program: Program, generators: CapturedGenerators) -> None:
        self._program, self._generators = program, generators

    def run(self, chunk: Chunk, positions: Positions) -> Chunk:
        while self._generators:
            results = self._program.run(chunk.lend(), positions)
            if not self._generators.reseed_used():
                return results
        return self._program.run(chunk, positions)

    def cancel(self) -> None:
        self._program.cancel()


class Host:
    def __init__(self) -> None:
        self._makers: dict[int, _Maker] = {}
        self._programs: dict[int, Program] = {}
        self._forgotten: deque[int] = deque(maxlen=1024)
        self._surroundings: object = None

    def answer(self, request: Load | Run, empty: Allocator = np.empty) -> Reply:
        """`empty` makes the arrays of a batch, where the reply can take them from."""
        try:
            return self._load(request) if isinstance(request, Load) else self._run(request, empty)
        except BaseException as error:  # Such as SystemExit, which is the consumer's to raise.
            return _refusal(Outcome.RAISED, error)

    def forget(self, number: int) -> bool:
        """Stops a program, or drops a maker and says so. Any thread may call this at any time."""
        self._forgotten.append(number)  # The request that names it may still be on its way.
        if program := self._programs.pop(number, None):
            program.cancel()
        return self._makers.pop(number, None) is not None

    def _load(self, request: Load) -> Reply:
        self._surroundings = None
        try:
            self._makers[request.maker] = _Maker(request)
        except Exception as error:
            return _refusal(Outcome.UNSENDABLE, error)
        # A module that seeds them as it is imported would make all workers draw alike.
        seed_globals(fresh_words())
        return Reply(Outcome.DONE, (), ())

    def _program(self, call: Call) -> Program:
        if program := self._programs.get(call.program):
            return program
        maker = self._makers[call.maker]
        if self._surroundings != maker.surroundings:
            _adopt(*maker.surroundings)
            self._surroundings = maker.surroundings
        program = self._programs[call.program] = maker.make(call.arguments)
        if call.program in self._forgotten:
            self.forget(call.program)
            raise Cancelled
        return program

    def _run(self, request: Run, empty: Allocator) -> Reply:
        programs = list(map(self._program, request.calls))
        began = process_time()
        try:
            chunk, positions = unpack(request.parcel)
        except Exception as error:
            return _refusal(Outcome.UNSENDABLE, error)
        work = _Work(programs, chunk, positions)
        step = request.stacking_step
        batch = [landed(work.pull, chunk.length, step, empty)] if step else []
        chunk = concat([*batch, work.pull(chunk.length)])
        try:
            parcel = Packer(reply=True).pack(with_failures(in_columns(chunk.good), chunk.failures))
        except Exception as error:
            if chunk.length == 1:
                error = TypeError(f"{error} (at {culprit(chunk.rows()[0], 'result')})")
            return _refusal(Outcome.UNSENDABLE, error)
        earlier = work.seconds[:-1]  # The last stage is charged for the rest, such as pickling.
        return Reply(Outcome.DONE, [*earlier, process_time() - began - sum(earlier)], parcel)


class _Work:
    """Puts the elements of a request through programs in turn."""

    def __init__(self, programs: list[Program], chunk: Chunk, positions: Positions) -> None:
        self._programs, self._chunk, self._positions = programs, chunk, positions
        self._done = 0
        self.seconds = [0.0] * len(programs)

    def pull(self, count: int) -> Chunk:
        start, stop = self._done, min(self._done + count, self._chunk.length)
        chunk, self._done = self._chunk.slice(start, stop), stop
        for index, program in enumerate(self._programs):
            began = process_time()
            if chunk.good.length:
                chunk = chunk.refill(program.run(chunk, self._positions[start:stop]))
            self.seconds[index] += process_time() - began
        return chunk


def _refusal(outcome: Outcome, error: Any) -> Reply:
    return Reply(outcome, (), Packer(reply=True).pack(Failure(error)))


def _adopt(module_path: list[str], folder: str | None, environment: dict[str, str]) -> None:
    """A worker outlasts iterations, between which the parent may have changed any of these."""
    sys.path[:] = module_path
    if folder is not None:
        with suppress(OSError):
            os.chdir(folder)
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)
