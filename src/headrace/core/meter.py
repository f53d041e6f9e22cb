"""The running measurements of a stage."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable
from threading import get_ident
from typing import Any

from headrace.core.chunks import Chunk, Rows
from headrace.core.habits import Habits
from headrace.core.node import Node

REQUEST_BYTES = 2 * 1024 * 1024
"""Requests are cut to about this size, so that large elements travel a few at a time."""

REQUEST_ELEMENTS = 8192

_REQUEST_ROWS = 1024
"""Separate objects gain nothing from longer requests, and the next may be of any size."""

_WEIGHED_EXACTLY = 128
_SAMPLE = 4
_WORTH_WEIGHING_SECONDS = 0.01

SLOW_CALL_SECONDS = 250e-6
"""Only where calls take this long is it worth asking the system how much of that was CPU time."""

_WATCHED_CALLS = 32


class Clock:
    """Time, and the part of it in which the thread was not running."""

    __slots__ = ("idle_seconds", "seconds")

    def __init__(self) -> None:
        self.seconds = 0.0
        self.idle_seconds = 0.0

    def add(self, seconds: float, cpu_seconds: float) -> None:
        self.seconds += seconds
        self.idle_seconds += seconds - cpu_seconds


class Mean:
    __slots__ = ("_count", "_sum")

    def __init__(self) -> None:
        self._sum = 0.0
        self._count = 0

    def add(self, value: float, count: int) -> None:
        self._sum += value * count
        self._count += count

    @property
    def mean(self) -> float | None:
        return self._sum / self._count if self._count else None


class Meter:
    """Adds up all the runs of one stage: every pass of a repeat, and every inner dataset."""

    def __init__(self, node: Node, interleave_depth: int) -> None:
        self.kind = node.kind
        self.name = node.name
        self.site = node.site
        self.interleave_depth = interleave_depth
        self.internal = node.internal
        self.inputs: dict[tuple[Hashable, ...], Meter] = {}
        self.elements = 0
        self.time = Clock()
        """In calls to the stage. It includes `waited`, and the inputs that those calls pulled."""

        self.background = Clock()
        """On the stage's own threads, including the inputs that those pulled."""

        self.waited = 0.0
        self.worker_cpu_seconds = 0.0
        self.began = 0.0
        self.watched_calls = 2 if node.silent else _WATCHED_CALLS
        """For how many more calls to take CPU time. Each slow one renews it."""

        self.recent_calls: deque[tuple[int, float, float, int]] = deque(maxlen=256)
        """The thread, start, duration and elements of the latest slow calls."""

        self.parallelism = 1
        self.tuned = False
        self.in_processes = False
        self.thread_utilization = Mean()
        self.buffer_utilization = Mean()
        self.buffer_size: int | None = None
        self.buffer_capacity: int | None = None
        self.tag: str | None = None
        self.team: Any = None
        """The threads that all the runs of a tuned stage share."""

        self.request_limit = 1
        """The most elements to ask for at once. It starts small, while their size is unknown."""

        self.element_bytes = 0.0
        """The recent size of an element."""

        self.habits = Habits()
        """Those of the stage's function."""

        self.calls_until_weighing = 0
        self._weighed_elements = 0
        self._weighed_bytes = 0

    def input(self, role: Hashable, node: Node, interleave_depth: int) -> Meter:
        key = role, node.kind, node.site
        return self.inputs.get(key) or self.inputs.setdefault(key, Meter(node, interleave_depth))

    def upstream(self) -> list[Meter]:
        """This meter, and those of all the stages that feed it."""
        meters = [self]
        for meter in meters:
            meters.extend(list(meter.inputs.values()))
        return meters

    def most_threads(self) -> int:
        return max(meter.parallelism for meter in self.upstream())

    def note_slow_call(self, start: float, seconds: float, elements: int) -> None:
        self.watched_calls = _WATCHED_CALLS
        if seconds > _WORTH_WEIGHING_SECONDS:  # Perhaps the elements have grown.
            self.calls_until_weighing = 0
        self.recent_calls.append((get_ident(), start, seconds, elements))

    def weigh(self, chunk: Chunk) -> None:
        """Learns the size of elements: from all of the first, and then from samples."""
        count = chunk.length
        most = _REQUEST_ROWS if isinstance(chunk.good, Rows) else REQUEST_ELEMENTS
        warm = self._weighed_elements >= _WEIGHED_EXACTLY or self._weighed_bytes > REQUEST_BYTES
        if warm and type(chunk) is Rows and count > _SAMPLE:
            chunk = Rows(chunk.items[:: count // _SAMPLE])
        size = chunk.nbytes()
        self._weighed_elements += chunk.length
        self._weighed_bytes += size
        self.element_bytes = max(size / chunk.length, self.element_bytes / 2)
        fitting = int(REQUEST_BYTES / max(self.element_bytes, 1))
        wanted = max(1, min(fitting, most))
        self.request_limit = min(wanted, 8 * max(self.request_limit, count))
        if warm and self.request_limit == wanted:
            self.calls_until_weighing = max(8, 32 // count, min(fitting // count, 512))

    @property
    def bytes(self) -> int:
        return round(self._weighed_bytes * self.elements / max(self._weighed_elements, 1))
