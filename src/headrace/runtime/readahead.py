"""Runs a stage ahead of its consumer. Prefetching and every parallel stage are built on this."""

import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from threading import get_ident
from time import perf_counter, thread_time
from typing import Any

from headrace.core.chunks import EMPTY, END, Chunk
from headrace.core.errors import Cancelled
from headrace.core.stage import Context, Stage
from headrace.runtime.team import Team
from headrace.runtime.threads import interrupt

Work = Callable[[Chunk, int], Chunk]
"""Gives one result for each element of a chunk, which starts at the given position."""


class _Piece:
    __slots__ = ("crash", "result")

    def __init__(self) -> None:
        self.result: Chunk | None = None
        self.crash: BaseException | None = None


class ReadAhead:
    """Pulls pieces from `source` on a team's threads, applies `work`, and delivers the results.

    One thread at a time pulls. It hands that turn on before it starts to work, so work runs in
    parallel while pieces keep their order. Without `work`, the pulling is the work.
    """

    def __init__(
        self,
        context: Context,
        source: Stage,
        team: Team,
        work: Work | None = None,
        *,
        ordered: bool = True,
    ) -> None:
        self._meter = context.meter
        self._source = source
        self._team = team
        self._pace = team.pace
        self._crew = team.crew
        self._work = work
        self._ordered = ordered
        self._pieces: deque[_Piece] = deque()
        self._held = 0  # Elements in progress or ready.
        self._stepping: set[int] = set()  # The threads that have begun a step and not ended it.
        self._pulling = False  # A step is queued or pulling.
        self._pauses = 0
        self._ended = False
        self._cancelled = False
        self.last_delivery = 0, 1, 0.0
        """The elements that were held just before it, the capacity, and the seconds waited."""

    def start(self) -> None:
        with self._crew.lock:
            self._advance()

    def ready(self) -> bool:
        """Whether `pull` would return without waiting for another thread."""
        with self._crew.lock:
            self._advance()
            return self._can_deliver()

    def has_no_workers(self) -> bool:
        return not (self._pace.workers or self._pulling or self._pieces)

    def stands_aside(self) -> bool:
        """Whether the consumer may do the work itself, unmeasured, as suits a cheap function."""
        return perf_counter() < self._team.unmeasured_until and self.has_no_workers()

    def next_here(self) -> Any:
        """`Stage.next`, while there are no workers. A chunk's cost would hide that it is cheap."""
        if self.stands_aside():
            return self._source.next()
        return self._team.run_here(self._source.next, lambda element: int(element is not END))

    def pull(self, count: int) -> Chunk:
        if self.stands_aside():
            position, chunk = self._source.position, self._source.pull(min(count, self._pace.piece))
            return self._work(chunk, position) if self._work and chunk.length else chunk
        with self._crew.lock:
            self._pace.before_delivery(count, self._held)
            self._advance()
            waited = 0.0
            if not self._can_deliver():
                start = perf_counter()
                self._crew.wait(self._can_deliver)
                waited = perf_counter() - start
                self._meter.waited += waited
                self._pace.starved_seconds += waited
                self._pace.before_delivery(count, self._held)
            if self._cancelled:
                raise Cancelled
            if piece := self._first_ready():
                return self._deliver(piece, count, waited)
            if self._ended:
                return EMPTY
        return self._run_here(min(count, self._pace.piece))

    @contextmanager
    def paused(self) -> Iterator[Sequence[Chunk]]:
        """Lets the pieces in progress finish, starts no more, and gives the undelivered results."""
        with self._crew.lock:
            self._pauses += 1
        try:
            with self._crew.lock:
                self._crew.wait(lambda: not self._stepping or self._cancelled)
                if self._cancelled:
                    raise Cancelled
                results = [self._result(piece) for piece in self._pieces]
            yield results
        finally:
            with self._crew.lock:
                self._pauses -= 1
                if self._pieces:
                    self._advance()

    def cancel(self) -> None:
        with self._crew.lock:
            self._cancelled = True
            self._crew.notify()

    def close(self, deadline: float) -> None:
        with self._crew.lock:
            self._crew.wait(lambda: not self._stepping, deadline)
            if self._stepping and isinstance(sys.exception(), KeyboardInterrupt):
                self._pass_on_interrupt()
            self._pieces.clear()
            self._work = None  # It refers back to the cursor that owns this.

    def _pass_on_interrupt(self) -> None:
        """Ctrl-C reaches only the main thread, which functions that run on would starve of the GIL.

        A thread that waits for a worker process is left alone: killing the worker frees it.
        """
        if not any(meter.in_processes for meter in self._meter.upstream()):
            for thread in self._stepping:
                interrupt(thread)

    def _first_ready(self) -> _Piece | None:
        for piece in self._pieces:
            if piece.result is not None:
                return piece
            if self._ordered:
                break
        return None

    def _can_deliver(self) -> bool:
        idle = not self._pieces and not self._pulling
        return idle or self._cancelled or self._first_ready() is not None

    @staticmethod
    def _result(piece: _Piece) -> Chunk:
        if piece.crash is not None:
            raise piece.crash
        assert piece.result is not None
        return piece.result

    def _deliver(self, piece: _Piece, count: int, waited: float) -> Chunk:
        chunk = self._result(piece)
        if chunk.length > count:
            chunk, piece.result = chunk.slice(0, count), chunk.slice(count, chunk.length)
        else:
            self._pieces.remove(piece)
        held, meter = self._held, self._meter
        capacity = max(self._pace.capacity(), held)
        self.last_delivery = held, capacity, waited
        meter.buffer_size, meter.buffer_capacity = held - chunk.length, capacity
        meter.buffer_utilization.add((held - (chunk.length - 1) / 2) / capacity, chunk.length)
        self._held -= chunk.length
        self._advance()
        return chunk

    def _room(self) -> int:
        if self._ended or self._cancelled or self._pauses:
            return 0
        return self._pace.capacity() - self._held

    def _advance(self) -> None:
        # Parallel work waits for room for a whole piece, lest it be cut ever finer.
        enough = self._pace.piece if self._work else self._pace.refill_size
        if not self._pulling and self._room() >= (enough if self._held else 1):
            self._crew.submit(self._step)
            self._pulling = True

    def _run_here(self, count: int) -> Chunk:
        """Works on the consumer's thread, which is what a pace without workers asks for."""
        if self._work is None:
            return self._team.run_here(partial(self._source.pull, count), len)
        position, chunk = self._source.position, self._source.pull(count)
        return chunk and self._team.run_here(partial(self._work, chunk, position), len)

    def _step(self) -> None:
        lock, team, work = self._crew.lock, self._team, self._work
        with lock:
            count = min(self._room(), self._pace.piece)
            if count <= 0:
                self._pulling = False
                self._crew.notify()
                return
            self._stepping.add(get_ident())
            began = None if work else team.begin_piece()
        piece, position, chunk = _Piece(), self._source.position, EMPTY
        start, cpu_start = perf_counter(), thread_time()
        try:
            chunk = self._source.pull(count)
            if work and chunk.length:
                with lock:
                    self._enqueue(piece, chunk.length)
                    began = team.begin_piece()
                chunk = work(chunk, position)
            chunk = chunk.settled()
        except BaseException as crash:  # Such as SystemExit: the consumer raises it, in position.
            piece.crash = crash
        seconds, cpu_seconds = perf_counter() - start, thread_time() - cpu_start
        with lock:
            self._meter.background.add(seconds, cpu_seconds)
            if work:
                self._meter.note_slow_call(start, seconds, chunk.length)
            if began is not None:
                team.end_piece(chunk.length, began)
            piece.result = chunk
            self._ended |= not chunk.length or piece.crash is not None
            if not work or began is None:
                self._enqueue(piece, chunk.length)
            self._stepping.remove(get_ident())
            self._advance()
            self._crew.notify()

    def _enqueue(self, piece: _Piece, count: int) -> None:
        """Gives a piece its place in the order, and passes on the turn to pull."""
        if count or piece.crash is not None:
            self._pieces.append(piece)
        self._held += count
        self._pulling = False
        self._advance()
