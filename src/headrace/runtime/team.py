"""The threads of one stage, with the pace that sizes their work."""

from collections.abc import Callable
from time import perf_counter, thread_time
from typing import NamedTuple, TypeVar

from headrace.core.arguments import AUTOTUNE
from headrace.core.stage import Context
from headrace.runtime.pace import PIECE_SECONDS, Pace, Window
from headrace.runtime.policy import CHEAP_SECONDS
from headrace.runtime.threads import Crew
from headrace.runtime.tuner import Piece

_T = TypeVar("_T")


class Start(NamedTuple):
    time: float
    cpu_time: float
    workers: int


class Team:
    """Several `ReadAhead`s may share one. Call its methods with `crew.lock` held."""

    def __init__(
        self, pace: Pace, context: Context | None = None, crew: Crew | None = None
    ) -> None:
        """With a context, the team is what the stage's profile and statistics describe."""
        self.pace = pace
        self.crew = crew or Crew(max(pace.workers, 1))
        self._meter = context.meter if context else None
        self._recorders = context.scope.recorders if context else ()
        self._tag = context.tag("thread_utilization") if context and self._recorders else ""
        self.unmeasured_until = 0.0
        """Measuring every call of a cheap function would cost more than the calls."""

        self._active = 0
        self._busy_since = 0.0
        self._follow_pace()

    def run_here(self, work: Callable[[], _T], count: Callable[[_T], int]) -> _T:
        """Does and measures a piece on this thread. Unlike the others, it takes the lock itself."""
        with self.crew.lock:
            start = self.begin_piece()
        done = 0
        try:
            done = count(result := work())
            return result
        finally:
            with self.crew.lock:
                self.end_piece(done, start)

    def begin_piece(self) -> Start:
        now = perf_counter()
        if not self._active:
            self._busy_since = now
        self._active += 1
        return Start(now, thread_time(), self.pace.workers)

    def end_piece(self, count: int, start: Start) -> None:
        now, cpu_seconds = perf_counter(), thread_time() - start.cpu_time
        if count:
            utilization = min(self._active / self.crew.size, 1.0)
            for recorder in self._recorders:
                recorder.observe(self._tag, utilization, count)
            if self._meter:
                self._meter.thread_utilization.add(utilization, count)
            busy, self._busy_since = now - self._busy_since, now
            before = self.pace.piece
            self.pace.after_piece(Piece(count, now - start.time, cpu_seconds, busy, start.workers))
            self._follow_pace()
            growing = self.pace.piece > count >= before  # Pieces grow only when measured.
            if not (self.pace.workers or growing) and now - start.time < CHEAP_SECONDS * count:
                self.unmeasured_until = now + PIECE_SECONDS
        self._active -= 1

    def _follow_pace(self) -> None:
        self.crew.size = max(self.pace.workers, 1)
        if self._meter:
            self._meter.parallelism = self.crew.size


def team_for(context: Context, workers: int, make_pace: Callable[[], Pace] | None = None) -> Team:
    """The team of a stage that was given `num_parallel_calls`.

    All the runs of a tuned stage share one, so what it has learnt outlasts a pass or an inner
    dataset, and nested interleaves add their threads, level by level, instead of multiplying
    them. A job waits only for deeper levels, never for its own, so sharing cannot deadlock.
    """
    team: Team | None = context.meter.team if workers == AUTOTUNE else None
    if team is None:
        team = Team(make_pace() if make_pace else Window(context, workers), context)
        if workers == AUTOTUNE:
            context.meter.team = team
    return team
