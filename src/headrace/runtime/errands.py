"""Calls that background threads work through, and whose results are taken in order."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Generic, TypeVar

from headrace.core.errors import Error
from headrace.runtime.budget import machine_cores
from headrace.runtime.threads import Crew

_T = TypeVar("_T")


class Errands(Generic[_T]):
    """For calls of a millisecond or so. Rather than wait for one, the taker runs those after it.

    So no thread sleeps between two calls, to be woken late or on a core that is busy.
    """

    def __init__(self, most_threads: int) -> None:
        self.threads = max(min(machine_cores(), most_threads), 2)
        """The taker's is one of them."""

        self._crew = Crew(self.threads - 1)
        self._due: deque[Future[_T]] = deque()
        self._unclaimed: deque[tuple[Callable[[], _T], Future[_T]]] = deque()

    def __len__(self) -> int:
        return len(self._due)

    def add(self, call: Callable[[], _T]) -> None:
        self._due.append(Future())
        self._unclaimed.append((call, self._due[-1]))
        with self._crew.lock:
            self._crew.submit(partial(self._run_one, BaseException))

    def take(self) -> _T:
        """The result of the oldest call."""
        while not self._due[0].done() and self._unclaimed:
            self._run_one((Error, OSError))  # Any other may be meant for this thread, as Ctrl-C is.
        return self._due.popleft().result()

    def abandon(self, deadline: float | None = None) -> None:
        """Drops all results, and waits for the calls that have begun, at most until `deadline`."""
        while self._due:
            if not (future := self._due.pop()).cancel():
                with suppress(TimeoutError):
                    future.exception(deadline and max(deadline - monotonic(), 0))

    def _run_one(self, kept: type[BaseException] | tuple[type[BaseException], ...]) -> None:
        try:
            call, future = self._unclaimed.popleft()
        except IndexError:
            return
        try:
            if future.set_running_or_notify_cancel():
                future.set_result(call())
        except BaseException as error:
            if not future.done():
                future.set_exception(error)
            if not isinstance(error, kept):
                raise
