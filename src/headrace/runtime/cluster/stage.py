"""What a stage on Ray does differently from one in local processes."""

import atexit
import warnings
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic

from headrace.core.arguments import AUTOTUNE
from headrace.core.chunks import Chunk
from headrace.core.errors import Cancelled
from headrace.core.stage import GRACE_SECONDS, Context, Positions
from headrace.runtime.cluster.actor import Actor
from headrace.runtime.cluster.session import join
from headrace.runtime.processes.pace import ProcessWindow
from headrace.runtime.processes.pool import Pool, Seat, Ticket
from headrace.runtime.processes.protocol import WorkerDied
from headrace.runtime.processes.remote import RemoteStage
from headrace.runtime.tuner import Piece

PATIENCE_SECONDS = 60.0
_POLL_SECONDS = 0.05

_LONGER = 5
"""A trip to an actor costs about this many trips to a local process."""


class _ActorPool(Pool):
    """Lends only actors that have started, so that no piece waits for a CPU that never comes."""

    _waiting = 0
    _stopped = False

    def _new_seat(self, tickets: Sequence[Ticket]) -> Seat:
        """Asks Ray for an actor, and takes whichever is free first."""
        overdue = monotonic() + PATIENCE_SECONDS
        self._waiting += 1
        try:
            while not (seat := self._idle_seat(tickets)):
                if self._stopped:
                    raise Cancelled
                idle = [s for s in self._seats if not s.running]
                for stale in [s for s in idle if any(map(s.is_stale_for, tickets))]:
                    self._remove(stale)  # It may hold the only CPU.
                if len(idle) < self._waiting:
                    self._seats.append(Seat(Actor(), idle_since=monotonic()))
                    atexit.unregister(self._stop)
                    atexit.register(self._stop)  # Last, so that it runs before Ray's own handler.
                if monotonic() > overdue and not any(s.running for s in self._seats):
                    overdue = float("inf")
                    warnings.warn("Headrace is waiting for a free CPU on Ray.", stacklevel=1)
                self._returned.wait(_POLL_SECONDS)
            return seat
        finally:
            self._waiting -= 1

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

    def before_delivery(self, demand: int, waiting: int) -> None:
        """Pieces grow as fast as what has been consumed, since small ones waste their trips."""
        super().before_delivery(max(demand, self.meter.elements), waiting)

    def after_piece(self, piece: Piece) -> None:
        super().after_piece(piece._replace(seconds=piece.seconds / _LONGER))


class ClusterStage(RemoteStage):
    _pool = _ActorPool()
    _pool.guard_process()

    def _exchange(self, stages: Sequence[RemoteStage], chunk: Chunk, positions: Positions) -> Chunk:
        """A death is seldom the elements' doing here, so they get a second try all together."""
        if chunk.length > 1:
            with suppress(WorkerDied):
                return super()._exchange(stages, chunk, positions)
        return super()._exchange(stages, chunk, positions)
