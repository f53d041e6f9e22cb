"""Keeps a cursor on one thread, whichever threads its consumer runs on.

A generator may hold what belongs to a thread: an SQLite connection, or a `with torch.no_grad()`.
"""

from collections.abc import Callable
from functools import partial
from time import perf_counter, thread_time
from typing import Any, TypeVar

from headrace.core.chunks import Chunk
from headrace.core.cursor import Cursor
from headrace.core.stage import State
from headrace.runtime.threads import Seat

_T = TypeVar("_T")


def seated(cursor: Cursor[Any]) -> Cursor[Any]:
    """For a cursor without inputs."""
    find_seat = cursor.context.scope.find_seat
    return _SeatedCursor(cursor, find_seat()) if find_seat else cursor


class _SeatedCursor(Cursor[Any]):
    steps = True

    def __init__(self, cursor: Cursor[Any], seat: Seat) -> None:
        super().__init__(cursor.node, cursor.context)
        self._cursor, self._seat = cursor, seat
        seat.keep(self)

    def pull(self, count: int) -> Chunk:
        return self._call(self._cursor.pull, count)

    def step(self) -> Any:
        return self._call(self._cursor.step)

    def state(self) -> State:
        return self._call(self._cursor.state)

    def restore(self, state: State) -> None:
        self._call(self._cursor.restore, state)

    def close(self, deadline: float) -> None:
        try:
            if self._seat.is_current() or not self._seat.is_taken():
                self._cursor.close(deadline)
            elif (task := self._seat.start(partial(self._cursor.close, deadline))).wait(deadline):
                task.result()
        finally:
            self._seat.release(self)

    def _call(self, method: Callable[..., _T], *arguments: Any) -> _T:
        if self._seat.is_current():
            return method(*arguments)
        meter, asked = self.context.meter, perf_counter()

        def measured() -> _T:
            start, cpu_start = perf_counter(), thread_time()
            result = method(*arguments)
            meter.background.add(perf_counter() - start, thread_time() - cpu_start)
            return result

        result = self._seat.start(measured).result()
        meter.waited += perf_counter() - asked
        return result
