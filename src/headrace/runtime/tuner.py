"""Gathers a stage's measurements into trials, and follows what the policy makes of them."""

from time import perf_counter
from typing import NamedTuple

from headrace.runtime.budget import Claim
from headrace.runtime.policy import MOST_WORKERS, Limits, Search, Trial, next_search

_TRIAL_SECONDS = 0.012
_SPREADING_SECONDS = 0.05
"""Threads that compute need longer, since the system takes a while to move them to idle cores."""


class Piece(NamedTuple):
    """The measurements of one finished piece of work."""

    elements: int
    seconds: float
    cpu_seconds: float
    busy_seconds: float
    """The time in which any piece was running, since the one before ended."""

    workers: int
    """The setting under which it began."""


class Tuner:
    def __init__(self, claim: Claim, least_workers: int) -> None:
        self._claim = claim
        self._least = least_workers
        self._search = Search(least_workers)
        self._warm = False
        self._begin_trial(waited=0.0)

    def _begin_trial(self, waited: float) -> None:
        self._pieces: list[Piece] = []
        self._busy = 0.0
        self._began = perf_counter()
        self._waited = waited

    def observe(self, piece: Piece, waited: float, most_workers: int) -> int:
        """Returns the workers to use now. `waited` is the consumer's waiting so far, in all."""
        workers = self._search.workers
        if piece.workers != workers or not self._warm:  # A first call may import or compile.
            self._warm = True
            if not self._pieces:
                self._begin_trial(waited)
                return workers
        self._pieces.append(piece)
        self._busy += piece.busy_seconds
        spreading = workers > 1 and piece.cpu_seconds > piece.seconds / 4
        if self._busy < (_SPREADING_SECONDS if spreading else _TRIAL_SECONDS):
            return workers
        if len(self._pieces) < max(2 * workers, 1):
            return workers
        elapsed = perf_counter() - self._began
        elements, seconds, cpu_seconds, *_ = map(sum, zip(*self._pieces, strict=True))
        starved = (waited - self._waited if workers else seconds) / elapsed
        trial = Trial(workers, elements, self._busy, seconds, cpu_seconds, starved)
        cores = self._claim.cores_for(cpu_seconds / elapsed, elapsed)
        limits = Limits(cores, min(most_workers, MOST_WORKERS), self._least)
        self._search = next_search(self._search, trial, limits)
        self._begin_trial(waited)
        return self._search.workers
