"""What a stage on Ray does differently from one in local processes."""

import atexit
import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any, cast

import numpy as np

from headrace.core.arguments import AUTOTUNE
from headrace.core.chunks import Chunk
from headrace.core.errors import Cancelled, FailedPreconditionError
from headrace.core.seeds import counters
from headrace.core.stage import GRACE_SECONDS, Context, Positions
from headrace.runtime.cluster.actor import Actor
from headrace.runtime.cluster.session import join
from headrace.runtime.processes.pace import ProcessWindow
from headrace.runtime.processes.pool import Pool, Seat, Ticket
from headrace.runtime.processes.protocol import WorkerDied
from headrace.runtime.processes.remote import RemoteStage
from headrace.runtime.tuner import Piece

_PATIENCE_VARIABLE = "HEADRACE_RAY_WAIT_SECONDS"
_PATIENCE_SECONDS = 300.0
"""Time enough for an autoscaler to replace a node."""

_POLL_SECONDS = 0.05

_LONGER = 2.5
"""A trip to an actor costs about this many trips to a local process."""


class _Patience:
    """Times a wait without any actor. Ray cannot tell whether one will ever come."""

    def __init__(self) -> None:
        self._start = monotonic()
        self._limit = float(os.environ.get(_PATIENCE_VARIABLE, _PATIENCE_SECONDS))
        self._warned = False

    def check(self) -> None:
        waited = monotonic() - self._start
        if waited > self._limit / 10 and not self._warned:
            self._warned = True
            logging.getLogger("headrace").warning(self._report("will wait up to"))
        if waited > self._limit:
            raise FailedPreconditionError(self._report("has given up after waiting"))

    def _report(self, action: str) -> str:
        ray = join()
        total, free = ray.cluster_resources().get("CPU", 0), ray.available_resources().get("CPU", 0)
        return (
            f'`executor="ray"` {action} {self._limit:g} seconds for an actor to start. Each needs '
            f"one CPU, and the cluster has {total:g}, of which {free:g} are free. Add a node, or "
            f"free a CPU. {_PATIENCE_VARIABLE} sets how long to wait."
        )


class _ActorPool(Pool):
    """Lends only actors that have started, so that no piece waits for a CPU that never comes."""

    _patience = 1  # An idle actor holds a CPU that others may be waiting for.
    _waiting = 0
    _stopped = False

    def _new_seat(self, tickets: Sequence[Ticket]) -> Seat:
        """Asks Ray for an actor, and takes whichever is free first."""
        patience = _Patience()
        self._waiting += 1
        try:
            while not (seat := self._idle_seat(tickets)):
                if self._stopped:
                    raise Cancelled
                self._request_actors(tickets)
                if any(seat.running for seat in self._seats):
                    patience = _Patience()
                patience.check()
                self._returned.wait(_POLL_SECONDS)
            return seat
        finally:
            self._waiting -= 1

    def _request_actors(self, tickets: Sequence[Ticket]) -> None:
        """Keeps one on its way for each thread that waits."""
        idle = [seat for seat in self._seats if not seat.running]
        for seat in idle:
            seat.idle_since = monotonic()  # Or one that is slow to start would be ended as idle.
            if any(map(seat.is_stale_for, tickets)):
                self._remove(seat)  # It may hold the only CPU.
        if len(idle) < self._waiting:
            self._seats.append(Seat(Actor(), idle_since=monotonic()))
            atexit.unregister(self._stop)
            atexit.register(self._stop)  # Last, so that it runs before Ray's own handler.

    def _start_afresh(self) -> None:
        super()._start_afresh()
        self._waiting = 0

    def _stop(self) -> None:
        """Ray ends the process if a thread calls it while it shuts down."""
        with self._lock:
            self._stopped = True
            for seat in self._seats:
                seat.worker.kill()
            self._returned.wait_for(lambda: not any(s.running for s in self._seats), GRACE_SECONDS)


class ClusterWindow(ProcessWindow):
    """By default there is a worker for each CPU that the cluster has when the stage opens."""

    def __init__(self, context: Context, asked: int) -> None:
        super().__init__(context, asked)
        cpus = int(join().cluster_resources().get("CPU", 0))
        self.workers = max(cpus, 1) if asked == AUTOTUNE else asked

    def after_piece(self, piece: Piece) -> None:
        super().after_piece(piece._replace(seconds=piece.seconds / _LONGER))


@dataclass
class _Consecutive:
    """Arrives as positions, which would often be half of a request."""

    start: int
    count: int

    def __reduce__(self) -> Any:
        return counters, (self.start, self.count)


class ClusterStage(RemoteStage):
    _pool = _ActorPool()
    _pool.guard_process()

    def _exchange(self, stages: Sequence[RemoteStage], chunk: Chunk, positions: Positions) -> Chunk:
        """A death is seldom the elements' doing here, so they get a second try all together."""
        if chunk.length > 1:
            if (np.diff(positions) == 1).all():
                positions = cast(Positions, _Consecutive(positions.item(0), len(positions)))
            with suppress(WorkerDied):
                return super()._exchange(stages, chunk, positions)
        return super()._exchange(stages, chunk, positions)
