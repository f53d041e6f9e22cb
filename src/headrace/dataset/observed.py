"""Runs of a dataset that are there to be looked at: a profile's sample, and one with a bar."""

from __future__ import annotations

import threading
from collections.abc import Callable
from itertools import islice
from time import monotonic
from typing import TYPE_CHECKING, Any

from headrace.core.errors import FailedPreconditionError
from headrace.core.node import Node
from headrace.iterator import Iterator
from headrace.runtime.threads import Task
from headrace.stats.profile import Profile

if TYPE_CHECKING:
    from headrace.stats.progress import ProgressBar

OVERTIME_SECONDS = 10.0
"""How long a sample waits, once its time is up, for an element that is under way."""

_REDRAW_SECONDS = 0.1


def sample(
    plan: Node, elements: int | None, seconds: float, step: Callable[[Any], object] | None
) -> Profile:
    deadline = monotonic() + seconds
    over = threading.Event()

    def close_if_stuck() -> None:
        if not over.wait(seconds + OVERTIME_SECONDS):
            over.set()
            iterator.close()

    with Iterator(plan, epoch=0) as iterator:
        Task(close_if_stuck)
        try:
            for element in islice(iterator, elements):
                if step is not None:
                    step(element)
                if monotonic() >= deadline:
                    break
        except FailedPreconditionError:
            if not over.is_set():
                raise
        finally:
            over.set()
        return iterator.profile()


class ProgressIterator(Iterator):
    """The bar appears with the first `next`, so it starts from wherever a restore has led."""

    def __init__(self, plan: Node, epoch: int | None, description: str) -> None:
        self._description = description
        self._bar: ProgressBar | None = None
        self._drawing = threading.RLock()
        self._ended = False
        self._next_redraw = 0.0
        super().__init__(plan, epoch)

    def __next__(self) -> Any:
        if monotonic() >= self._next_redraw:
            self._redraw()
        try:
            return super().__next__()
        except StopIteration:
            self._remove_bar()
            raise

    def __del__(self) -> None:
        self._remove_bar()
        super().__del__()

    def _close(self, deadline: float) -> None:
        self._remove_bar()
        super()._close(deadline)

    def _redraw(self) -> None:
        from headrace.stats.progress import ProgressBar

        with self._drawing:
            self._next_redraw = monotonic() + _REDRAW_SECONDS
            if (stage := self._stage) is None or self._ended:
                return
            size = self._plan.size
            total = size if isinstance(size, int) else None
            self._bar = self._bar or ProgressBar(self._description, stage.position, total)
            self._bar.show(stage.position)

    def _remove_bar(self) -> None:
        """Its last state stays on the screen."""
        with self._drawing:
            bar, self._bar, self._ended = self._bar, None, True
            if bar and (stage := self._stage):
                bar.close(stage.position)
