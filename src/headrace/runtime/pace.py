"""The rules for how far a stage runs ahead, in what pieces, and on how many threads."""

from dataclasses import dataclass

from headrace.core.arguments import AUTOTUNE
from headrace.core.meter import Meter
from headrace.runtime.threads import usable_cores

PIECE_SECONDS = 0.002
"""A piece of work takes about this long: enough to hide a hand-off, too short to be waited for."""

BUFFER_BYTES = 64 * 1024 * 1024
BUFFER_ELEMENTS = 16384
"""An automatic buffer stops growing at either of these."""

_TRIAL_SECONDS = 0.02
_CHEAP_SECONDS = 20e-6
_WORTHWHILE_GAIN = 1.25
_MOST_WORKERS = 256


class Pace:
    """Sizes the work of one stage. Its methods are called under the lock of that stage's crew."""

    def __init__(self, meter: Meter, workers: int) -> None:
        self.meter = meter
        self.workers = workers
        """With none, the stage runs on its consumer's thread."""

        self.piece = 1
        """The most elements to put in one piece."""

    def capacity(self) -> int:
        """How many elements may be in progress or waiting."""
        raise NotImplementedError

    def before_delivery(self, demand: int, waiting: int) -> None:
        """The consumer asks for `demand` elements, and finds `waiting` in progress or ready."""

    def after_piece(self, count: int, seconds: float, busy_seconds: float) -> None:
        """A piece took `seconds`. Any piece was running for `busy_seconds` since the last."""
        fitting = int(PIECE_SECONDS * count / max(seconds, 1e-9))
        self.piece = max(1, min(fitting, 4 * max(count, self.piece), self.meter.request_limit))


class FixedBuffer(Pace):
    def __init__(self, meter: Meter, size: int) -> None:
        super().__init__(meter, workers=min(size, 1))
        self.size = size

    def capacity(self) -> int:
        return self.size


class GrowingBuffer(FixedBuffer):
    """Doubles when the consumer finds it empty after having found it full."""

    def __init__(self, meter: Meter) -> None:
        super().__init__(meter, size=1)
        self._was_full = False

    def before_delivery(self, demand: int, waiting: int) -> None:
        if waiting >= self.size:
            self._was_full = True
        elif not waiting and self._was_full:
            self._was_full = False
            fitting = int(BUFFER_BYTES / max(self.meter.element_bytes, 1))
            self.size = max(self.size, min(2 * self.size, fitting, BUFFER_ELEMENTS))


class Window(Pace):
    """Keeps two pieces in hand for each worker.

    Pieces start at one element and grow with what has been consumed, so a consumer that only
    takes a look sets off few calls.
    """

    def __init__(self, meter: Meter, workers: int, least_workers: int = 0) -> None:
        self._tuner = WorkerTuner(least_workers) if workers == AUTOTUNE else None
        super().__init__(meter, least_workers if self._tuner else workers)
        self._demand = 1

    def capacity(self) -> int:
        return 2 * self.workers * self.piece

    def before_delivery(self, demand: int, waiting: int) -> None:
        self._demand = demand

    def after_piece(self, count: int, seconds: float, busy_seconds: float) -> None:
        super().after_piece(count, seconds, busy_seconds)
        if self.workers:
            earned = max(self._demand, self.meter.elements // 8) // self.workers
            self.piece = max(1, min(self.piece, earned))
        if self._tuner:
            self.workers = self._tuner.observe(count, busy_seconds)


class LaneWindow(Window):
    """The buffer of each inner dataset of a parallel interleave: `size`, or one large request."""

    def __init__(self, meter: Meter, workers: int, size: int) -> None:
        super().__init__(meter, workers)
        self._size = size

    def capacity(self) -> int:
        return max(self._size, min(self._demand, 2 * self.piece)) if self.workers else 0


class Lookahead(Window):
    """Opens a parallel interleave's inputs early: a cycle of them at first, and then `extra`."""

    def __init__(self, meter: Meter, workers: int, cycle_length: int, extra: int | None) -> None:
        super().__init__(meter, workers, least_workers=1)
        self._unfilled = cycle_length
        self._extra = 2 * cycle_length if extra is None else extra

    def capacity(self) -> int:
        return self._unfilled + self._extra

    def before_delivery(self, demand: int, waiting: int) -> None:
        self._unfilled = max(self._unfilled - demand, 0)

    def after_piece(self, count: int, seconds: float, busy_seconds: float) -> None:
        super().after_piece(count, seconds, busy_seconds)
        self.piece = max(1, min(self.piece, self._extra // 2))


@dataclass
class _Trial:
    workers: int
    skip: int
    """Pieces to ignore first: a function's first call, or those begun under the last setting."""

    pieces: int = 0
    elements: int = 0
    seconds: float = 0.0


class WorkerTuner:
    """Doubles the workers for as long as that raises the measured rate.

    A cheap function is never tried on threads. One that holds the GIL gains nothing from them, so
    it returns to where it was, and is tried again at ever longer intervals.
    """

    def __init__(self, least_workers: int) -> None:
        self._least = self._best = least_workers
        self._best_rate = 0.0
        self._trial = _Trial(least_workers, skip=1)
        self._rest = 0
        self._next_rest = 16

    def observe(self, count: int, busy_seconds: float) -> int:
        """Takes in a finished piece, and returns the number of workers to use now."""
        trial = self._trial
        if trial.skip:
            trial.skip -= 1
        else:
            trial.pieces += 1
            trial.elements += count
            trial.seconds += busy_seconds
            if trial.seconds >= _TRIAL_SECONDS and trial.pieces >= 2 * max(trial.workers, 1):
                workers = self._choose(trial.workers, trial.elements / trial.seconds)
                self._trial = _Trial(workers, 0 if workers == trial.workers else trial.workers)
        return self._trial.workers

    def _choose(self, workers: int, rate: float) -> int:
        if workers != self._best and rate < _WORTHWHILE_GAIN * self._best_rate:
            self._rest, self._next_rest = self._next_rest, 2 * self._next_rest
            return self._best
        self._best, self._best_rate = workers, rate
        if max(workers, 1) / rate < _CHEAP_SECONDS:
            self._best = self._least
            return self._least
        if self._rest:
            self._rest -= 1
            return workers
        doubled = max(2 * workers, 2)
        return min(doubled, usable_cores() if workers < usable_cores() > 1 else _MOST_WORKERS)
