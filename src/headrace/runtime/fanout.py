"""Calls a function on many items at once, for work that is not a stage of a running plan."""

from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any, TypeVar

from headrace.runtime.threads import Task

WORKERS = 16
"""More than most machines have cores to spare, since such calls mostly wait for storage."""

_TICK_SECONDS = 0.1

_T = TypeVar("_T")
_R = TypeVar("_R")


def map_at_once(
    function: Callable[[_T], _R], items: Sequence[_T], tick: Callable[[], None] | None = None
) -> list[_R]:
    """Gives the results in order, or raises the first exception, after which no call begins.

    The caller's thread calls `tick` now and then while it waits.
    """
    if len(items) < 2 and tick is None:
        return list(map(function, items))
    results: list[Any] = [None] * len(items)
    errors: dict[int, Exception] = {}
    waiting = list(range(len(items)))[::-1]

    def work() -> None:
        while True:
            try:
                index = waiting.pop()
            except IndexError:
                return
            try:
                results[index] = function(items[index])
            except Exception as error:
                errors[index] = error
                waiting.clear()

    try:
        for task in [Task(work) for _ in range(min(WORKERS, len(items)))]:
            while not task.wait(monotonic() + _TICK_SECONDS):
                if tick:
                    tick()
            task.result()
    finally:
        waiting.clear()
    if errors:
        raise errors[min(errors)]
    return results
