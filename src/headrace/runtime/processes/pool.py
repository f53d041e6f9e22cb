"""The process's workers. One is lent for a piece of work at a time, and belongs to no iterator."""

import atexit
import itertools
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import monotonic, sleep

from headrace.core.errors import Cancelled, Error
from headrace.core.stage import GRACE_SECONDS
from headrace.runtime.processes.protocol import Handle
from headrace.runtime.processes.worker import Worker

IDLE_SECONDS = 30.0


@dataclass(eq=False)
class Ticket:
    """Stands for one program, or its maker, in every worker that loads it."""

    number: int = field(default_factory=itertools.count().__next__)
    imports: Mapping[str, object] = field(default_factory=dict)
    """The version of each module that it needs."""

    maker: "Ticket | None" = None
    cancelled: bool = False


@dataclass(eq=False)
class Seat:
    """A worker, and what the pool knows of it."""

    worker: Handle
    loaded: set[Ticket] = field(default_factory=set)
    makers: set[Ticket] = field(default_factory=set)
    imports: dict[str, object] = field(default_factory=dict)
    running: Sequence[Ticket] = ()
    idle_since: float = 0.0
    littered: bool = False
    """Whether its shared memory may have been sized by a run that is over."""

    def is_stale_for(self, ticket: Ticket) -> bool:
        """Whether the parent has reloaded a module since the worker imported it."""
        return any(self.imports.get(name, new) is not new for name, new in ticket.imports.items())


class Pool:
    _watched: bool
    _patience = 20
    """A worker that keeps a live dataset may idle this many times as long, for the next epoch."""

    def __init__(self) -> None:
        self._seats: list[Seat] = []
        self._start_afresh()

    @contextmanager
    def lend(self, tickets: Sequence[Ticket]) -> Iterator[Seat]:
        """Lends a worker, or starts one. An exception ends it, since a reply may be outstanding."""
        seat = self._take(tickets)
        try:
            yield seat
        except BaseException:
            seat.worker.kill()
            self._remove(seat)
            raise
        with self._lock:
            seat.running, seat.idle_since = (), monotonic()
            self._tidy(seat)
            self._returned.notify_all()

    def cancel(self, ticket: Ticket) -> None:
        """Stops a program wherever it runs, and frees what workers hold for it."""
        with self._lock:
            ticket.cancelled = True
            for seat in self._seats:
                if ticket in seat.loaded or ticket in seat.makers:
                    self._tidy(seat)

    def settle(self, ticket: Ticket, deadline: float) -> None:
        """Waits for the workers that run a cancelled program, and kills them at the deadline."""

        def busy() -> list[Seat]:
            return [seat for seat in self._seats if ticket in seat.running]

        with self._lock:
            self._returned.wait_for(lambda: not busy(), deadline - monotonic())
            for seat in busy():
                seat.worker.kill()

    def end_idle(self, seconds: float = 0.0) -> None:
        """Ends the workers that have been idle for so long."""
        with self._lock:
            now = monotonic()
            idle = [
                seat
                for seat in self._seats
                if not seat.running
                and now - seat.idle_since >= seconds * (self._patience if seat.makers else 1)
            ]
            for seat in idle:
                seat.running = [Ticket()]  # So that nobody borrows it.
                seat.worker.dismiss()
        deadline = monotonic() + GRACE_SECONDS
        for seat in idle:
            seat.worker.kill(deadline)
            self._remove(seat)

    def _take(self, tickets: Sequence[Ticket]) -> Seat:
        with self._lock:
            seat = self._idle_seat(tickets) or self._new_seat(tickets)
            seat.running = tickets
            seat.loaded.update(tickets)
            for ticket in tickets:
                seat.imports.update(ticket.imports)
            if not self._watched:
                threading.Thread(target=self._watch, name="headrace-workers", daemon=True).start()
                self._watched = True
            return seat

    def _idle_seat(self, tickets: Sequence[Ticket]) -> Seat | None:
        if any(ticket.cancelled for ticket in tickets):
            raise Cancelled
        for seat in [s for s in self._seats if not s.running and not s.worker.alive]:
            self._remove(seat)
        idle = [s for s in self._seats if not s.running and s.worker.ready]
        fit = [s for s in idle if not any(map(s.is_stale_for, tickets))]
        makers = {ticket.maker for ticket in tickets}
        # One that has the programs or their makers, or else one that no other stage is using.
        return min(
            fit,
            key=lambda s: (
                not s.loaded.issuperset(tickets),
                -len(s.makers & makers),
                len(s.loaded),
            ),
            default=None,
        )

    def _new_seat(self, tickets: Sequence[Ticket]) -> Seat:
        """Short of descriptors or processes, the workers that there are must do."""
        while True:
            try:
                self._seats.append(seat := Seat(Worker()))
                return seat
            except OSError as error:
                if not any(seat.running for seat in self._seats):
                    raise Error(f"A worker process cannot be started: {error}") from error
            self._returned.wait()
            if idle := self._idle_seat(tickets):
                return idle

    def _tidy(self, seat: Seat) -> None:
        seat.littered |= any(ticket.cancelled for ticket in list(seat.loaded))
        for tickets in seat.loaded, seat.makers:
            for ticket in [ticket for ticket in list(tickets) if ticket.cancelled]:
                tickets.discard(ticket)
                seat.worker.forget(ticket.number)
        if seat.littered and not seat.running:
            seat.littered = False
            seat.worker.release_memory()

    def _remove(self, seat: Seat) -> None:
        with self._lock:
            self._seats = [other for other in self._seats if other is not seat]
            seat.worker.release_memory()
            seat.worker.close()
            self._returned.notify_all()

    def _watch(self) -> None:
        """Ends idle workers when their time is up, and then ends with the last of them.

        Their memory goes sooner, since an iterator may be kept long after its last element.
        """
        while True:
            with self._lock:
                if not self._seats:
                    self._watched = False
                    return
                for seat in self._seats:
                    if not seat.running and monotonic() - seat.idle_since > IDLE_SECONDS / 8:
                        seat.worker.release_memory()
            sleep(IDLE_SECONDS / 4)
            self.end_idle(IDLE_SECONDS)

    def _start_afresh(self) -> None:
        for seat in self._seats:
            seat.worker.disown()
        self._seats = []
        # Reentrant, since the garbage collector may close an iterator between any two lines here.
        self._lock = threading.RLock()
        self._returned = threading.Condition(self._lock)
        self._watched = False

    def guard_process(self) -> None:
        atexit.register(self.end_idle)
        if hasattr(os, "register_at_fork"):
            # A fork during a worker's start would inherit pipes that are not on record yet.
            os.register_at_fork(
                before=lambda: self._lock.acquire(),
                after_in_parent=lambda: self._lock.release(),
                after_in_child=self._start_afresh,
            )


# This is imported before `iterator`, so at exit the iterators close first, and leave workers idle.
POOL = Pool()
POOL.guard_process()
