"""Finds out how much of the time the GIL is held, by seeing how late a sleeping thread wakes."""

import sys
from contextlib import suppress
from time import perf_counter, sleep

from headrace.runtime.threads import spawn

_NAP_SECONDS = 0.0005
_LATE_SECONDS = 0.0007
_BURST_SECONDS = 0.012
_LONGEST_REST_SECONDS = 4.0


def _times_blocked() -> int:
    """How often this thread has given up its core, where the system says so."""
    if sys.platform != "linux":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


class GilProbe:
    """Samples in short bursts, ever further apart, and only while a pipeline is doing slow work."""

    def __init__(self) -> None:
        self._due = 0.0
        self._rest = 0.05
        self._seconds = 0.0
        self._late_seconds = 0.0

    @property
    def held_share(self) -> float:
        return self._late_seconds / self._seconds if self._seconds else 0.0

    def sample_if_due(self, now: float) -> None:
        if not self._due:  # A start is not typical, and a short run is not worth a thread.
            self._due = now + self._rest
        elif now >= self._due:
            self._rest = min(2 * self._rest, _LONGEST_REST_SECONDS)
            self._due = now + self._rest
            with suppress(RuntimeError):  # The system allows no more threads.
                spawn(self._burst)

    def _burst(self) -> None:
        start = before = perf_counter()
        while before < start + _BURST_SECONDS:
            blocks = _times_blocked()
            sleep(_NAP_SECONDS)
            now = perf_counter()
            late = now - before - _NAP_SECONDS
            self._seconds += now - before
            # A thread that is late for want of a core has blocked only once, to sleep.
            if late > _LATE_SECONDS and _times_blocked() != blocks + 1:
                self._late_seconds += late
            before = now
