"""How many workers a stage should have, and how large a buffer. Pure functions of measurements.

Workers are found by trial. A setting is kept only if it measurably raises the rate, which is what
tells work that releases the GIL from work that holds it. Work that waits shows itself by using
little CPU, and is given threads in larger steps, up to a far higher limit.
"""

import math
from typing import NamedTuple

MOST_WORKERS = 256

CHEAP_SECONDS = 25e-6
"""Below this for an element, a function cannot be out of the GIL for long enough to gain."""

_COMPUTING_CPU_SHARE = 0.85
_WAITING_CPU_SHARE = 0.25
_STARVED_SHARE = 0.05
_LEAST_EFFICIENCY = 0.1
"""The part of a proportional gain that added workers must bring, to be kept."""

_CHANGE = 1.7
_FIRST_REST = 8


class Trial(NamedTuple):
    """What a stage did while it had a number of workers. With none, its consumer did the work."""

    workers: int
    elements: int
    busy_seconds: float
    """The time in which any piece was running."""

    work_seconds: float
    cpu_seconds: float
    """These two are summed over the pieces."""

    starved_share: float
    """The share of the consumer's time that went to waiting for the stage."""

    @property
    def rate(self) -> float:
        return self.elements / self.busy_seconds

    @property
    def cpu_per_element(self) -> float:
        return self.cpu_seconds / self.elements


class Limits(NamedTuple):
    cores: int
    most_workers: int = MOST_WORKERS
    least_workers: int = 0


class Search(NamedTuple):
    """Where the search for a number of workers stands."""

    workers: int
    """The number to use now."""

    best: Trial | None = None
    """The latest trial of the best setting. `workers` differs from it while another is tried."""

    settled: Trial | None = None
    """The best setting as it ran when the search stopped, to notice when the work changes."""

    cpu_share: float = 1.0
    """The share of its time that the work spent on a CPU, when it last ran alone."""

    rest: int = 0
    next_rest: int = _FIRST_REST


def next_search(search: Search, trial: Trial, limits: Limits) -> Search:
    best, settled = search.best, search.settled
    if best and trial.workers != best.workers:
        if not _gained(trial, best):
            rest = search.next_rest
            return Search(best.workers, best, best, search.cpu_share, rest, 2 * rest)
        search = Search(trial.workers, cpu_share=search.cpu_share)
    elif settled and _changed(trial, settled):
        return Search(limits.least_workers)
    # With several threads, time off the CPU may be a wait for the GIL or a core, and tells nothing.
    cpu_share = trial.cpu_seconds / trial.work_seconds if trial.workers <= 1 else search.cpu_share
    ceiling = _ceiling(trial, cpu_share, limits)
    if trial.workers > ceiling:
        return Search(ceiling, cpu_share=cpu_share)
    search = search._replace(best=trial, cpu_share=cpu_share)
    if search.rest or trial.workers == ceiling or trial.starved_share < _STARVED_SHARE:
        return search._replace(settled=search.settled or trial, rest=max(search.rest - 1, 0))
    growth = 8 if cpu_share < _WAITING_CPU_SHARE else 2
    return search._replace(workers=min(growth * max(trial.workers, 1), ceiling))


def _gained(trial: Trial, best: Trial) -> bool:
    growth = trial.workers / max(best.workers, 1)
    return trial.rate >= best.rate * (1 + _LEAST_EFFICIENCY * min(growth - 1, 1.5))


def _changed(trial: Trial, settled: Trial) -> bool:
    def differs(now: float, then: float) -> bool:
        return max(now, then) > _CHANGE * min(now, then) + CHEAP_SECONDS

    latencies = (t.work_seconds / t.elements for t in (trial, settled))
    return differs(trial.cpu_per_element, settled.cpu_per_element) or differs(*latencies)


def _ceiling(trial: Trial, cpu_share: float, limits: Limits) -> int:
    if trial.cpu_per_element < CHEAP_SECONDS * cpu_share:
        useful = 0
    elif cpu_share < _COMPUTING_CPU_SHARE:
        if cpu_share < _WAITING_CPU_SHARE:  # Alone, it woke on a cold core, and took more CPU.
            cpu_share = min(cpu_share, trial.cpu_seconds / trial.work_seconds)
        useful = math.ceil(limits.cores / max(cpu_share, 1e-3))  # Enough to keep the cores busy.
    else:
        useful = limits.cores
    useful = min(useful, limits.most_workers)
    return max(useful if useful > 1 else 0, limits.least_workers)


class Buffer(NamedTuple):
    """An automatic buffer's size, and what its consumer has found since that last changed."""

    size: int = 1
    was_full: bool = False
    spare_visits: int = 0
    """The visits in a row at which more than half of it was not needed."""


def next_buffer(buffer: Buffer, found: int, demand: int, most: int, least: int = 1) -> Buffer:
    """Doubles a buffer that is found empty after it was full, and halves one that stays full."""
    size = buffer.size
    if size > most:
        return Buffer(max(most, 1))
    if size < least or (not found and buffer.was_full):
        return Buffer(min(2 * size, most))
    spare = buffer.spare_visits + 1 if found - demand > size // 2 else 0
    if spare > max(1000, 16 * size) and size // 2 >= least:
        return Buffer(size // 2, was_full=True)
    return Buffer(size, buffer.was_full or found >= size, spare)
