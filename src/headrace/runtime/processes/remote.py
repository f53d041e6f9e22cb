"""A stage's side: has workers compute its pieces, and pins what goes wrong on single elements."""

import itertools
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any
from weakref import WeakKeyDictionary

from headrace.core.chunks import Chunk, concat, failed
from headrace.core.errors import Error, InvalidArgumentError
from headrace.core.meter import Meter
from headrace.core.stage import Context, Positions, good_positions
from headrace.runtime.processes.keeping import Residence, Version
from headrace.runtime.processes.pace import WholeBatches
from headrace.runtime.processes.pool import POOL, Seat, Ticket
from headrace.runtime.processes.protocol import (
    Call,
    Handle,
    Load,
    Outcome,
    Parcel,
    ProgramMaker,
    Reply,
    Run,
    Snapshot,
    WorkerDied,
)
from headrace.runtime.processes.worker import environment, module_path

ATTEMPTS = 3
"""How many workers an element may cost before it counts as a failure."""

_LETHAL_STREAK = 4
"""After this many such elements in a row the function is to blame, and the iteration ends."""

# All the runs of a stage share its workers, so that an interleave does not multiply them.
_allowances: WeakKeyDictionary[Meter, threading.Semaphore] = WeakKeyDictionary()


class _Unsendable(Exception):
    """Something in a piece cannot cross between the processes, because of `__cause__`."""


class Deferred(Chunk):
    """Stands for the results of a stage, which the next stage's workers will compute."""

    __slots__ = ("source", "stage")

    def __init__(self, stage: "RemoteStage", source: Chunk) -> None:
        self.stage = stage
        self.source = source
        self.length = source.length

    def nbytes(self) -> int:
        return self.source.nbytes()


class RemoteStage:
    """One run of a stage in worker processes. Threads may call `run` at once."""

    _pool = POOL
    batches: WholeBatches | None = None

    def __init__(
        self,
        context: Context,
        program: ProgramMaker,
        workers: int,
        arguments: tuple[Any, ...] = (),
        residence: Residence | None = None,
    ) -> None:
        """Workers call `program` with `arguments`, which hold all that differs between runs."""
        # Here, since a fork during an import on a background thread would hang in the child.
        import_module("headrace.runtime.processes.pickling")
        self._context = context
        self._program = program
        self._arguments = arguments
        self._residence = residence or Residence()
        self._version: Version | None = None
        self._lethal: set[int] = set()
        self._allowance = _allowances.setdefault(context.meter, threading.Semaphore(workers))
        self._ticket = Ticket()
        self._packing = threading.Lock()
        self._load: Load | None = None

    def run(self, chunk: Chunk, positions: Positions) -> Chunk:
        """Gives a result or a failure for each element."""
        stages = [self]
        while isinstance(chunk, Deferred):
            stages.insert(0, chunk.stage)
            chunk = chunk.source
        good = chunk.good
        if not good.length:
            return chunk
        positions = good_positions(chunk, positions)
        with suppress(WorkerDied, _Unsendable):
            return chunk.refill(self._exchange(stages, good, positions))
        results = []
        for index in range(good.length):
            element = good.slice(index, index + 1)
            for stage in stages:
                if not element.failures:
                    element = stage._run_one(element, positions[index : index + 1])
            results.append(element)
        return chunk.refill(concat(results))

    def cancel(self) -> None:
        self._pool.cancel(self._ticket)

    def close(self, deadline: float) -> None:
        self._pool.settle(self._ticket, deadline)
        self._load = None

    def _run_one(self, element: Chunk, position: Positions) -> Chunk:
        for _ in range(ATTEMPTS):
            try:
                return self._exchange([self], element, position)
            except WorkerDied as death:
                error = Error(
                    f"{ATTEMPTS} worker processes in a row died on this element. The last {death}."
                )
            except _Unsendable as problem:
                error = InvalidArgumentError(str(problem))
                error.__cause__ = problem.__cause__
                break
        else:
            self._note_lethal(position.item(), error)
        return failed(self._context.failure(error, position.item(), element.origin(0)))

    def _note_lethal(self, position: int, error: Error) -> None:
        """Trying every element in turn would take days of restarts."""
        self._lethal.add(position)
        for first in range(position - _LETHAL_STREAK + 1, position + 1):
            if self._lethal.issuperset(range(first, first + _LETHAL_STREAK)):
                raise Error(
                    f"Worker processes die on every element of stage {self._context.node}: on "
                    f"{_LETHAL_STREAK} in a row, from element {first}."
                ) from error

    def _exchange(
        self, stages: Sequence["RemoteStage"], chunk: Chunk, positions: Positions
    ) -> Chunk:
        parcel = _packed_elements(chunk, positions)
        step = self.batches.stacking_step(chunk.length) if self.batches else 0
        with self._allowance, self._worker_with(stages) as worker:
            reply = worker.ask(Run([stage._call() for stage in stages], parcel, step))
        results: Chunk = _content(reply)
        upstream = 0.0
        for stage, seconds in zip(stages, reply.cpu_seconds, strict=True):
            meter = stage._context.meter
            meter.worker_cpu_seconds += seconds
            upstream += seconds
            if stage is not self:  # As if this thread had waited for it in a call of its own.
                meter.time.add(upstream, cpu_seconds=0.0)
        return results

    @contextmanager
    def _worker_with(self, stages: Sequence["RemoteStage"]) -> Iterator[Handle]:
        """Borrows a worker that has these stages loaded. No element is to blame until then."""
        loads = {stage: stage._load_request() for stage in stages}
        for attempt in itertools.count(1):
            with self._pool.lend([stage._ticket for stage in stages]) as seat:
                try:
                    for stage, load in loads.items():
                        stage._install(seat, load)
                except WorkerDied as death:
                    if attempt < ATTEMPTS:
                        continue
                    raise Error(
                        f"{ATTEMPTS} worker processes in a row died while starting, or loading "
                        f"stage {stage._context.node}. The last {death}."
                    ) from None
                yield seat.worker
                return

    def _call(self) -> Call:
        assert self._version
        return Call(self._ticket.number, self._version.ticket.number, self._arguments)

    def _install(self, seat: Seat, load: Load) -> None:
        assert self._version
        if self._version.ticket in seat.makers:
            return
        reply = seat.worker.ask(load)
        try:
            _content(reply)
        except _Unsendable as problem:
            raise InvalidArgumentError(
                f"A worker process cannot unpickle stage {self._context.node}: {problem.__cause__}"
            ) from problem.__cause__
        seat.makers.add(self._version.ticket)

    def _load_request(self) -> Load:
        """Pickles the program once for each run, which thus sees captured values as they are.

        It is sent only to the workers that do not have the very same from an earlier run.
        """
        from headrace.runtime.processes.pickling import Packer, culprit, digest

        with self._packing:
            if load := self._load:
                return load
            packer = Packer(program=True)
            try:
                parcel = packer.pack(self._program)
            except Exception as error:
                raise InvalidArgumentError(
                    f"Stage {self._context.node} cannot be sent to a worker process: {error} (at "
                    f"{culprit(self._program.node, 'stage')}). Create that inside the function, or "
                    'use `executor="thread"`.'
                ) from error
            surroundings = module_path(), _folder(), environment()
            version = self._residence.version_of((digest(parcel), surroundings), self._pool.cancel)
            self._version, self._ticket.maker = version, version.ticket
            self._ticket.imports = packer.imports
            self._load = load = Load(version.ticket.number, *surroundings, Snapshot(parcel))
            return load


def _packed_elements(chunk: Chunk, positions: Positions) -> Parcel:
    from headrace.runtime.processes.pickling import Packer, culprit

    try:
        return Packer().pack((chunk, positions))
    except Exception as error:
        where = culprit(chunk.slice(0, 1).lend().rows()[0], "element")
        raise _Unsendable(
            f"The element cannot be sent to a worker process: {error} (at {where})"
        ) from error


def _content(reply: Reply) -> Any:
    from headrace.runtime.processes.pickling import unpack

    try:
        content = unpack(reply.parcel) if reply.parcel else None
    except Exception as error:
        raise _Unsendable(f"A worker's result cannot be unpickled: {error}") from error
    if reply.outcome is Outcome.DONE:
        return content
    assert content is not None
    if reply.outcome is Outcome.RAISED:
        raise content.error
    problem = f"A worker cannot unpickle the element, or pickle its result: {content.error}"
    raise _Unsendable(problem) from content.error


def _folder() -> str | None:
    try:
        return os.getcwd()
    except OSError:  # It was deleted.
        return None
