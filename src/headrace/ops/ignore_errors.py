"""`ignore_errors`: drops failures, and keeps a record of them."""

import logging
from typing import Any

from headrace.core.chunks import Chunk, Failure, failed
from headrace.core.cursor import UnaryCursor
from headrace.core.errors import Cancelled, FailedPreconditionError
from headrace.core.node import INFINITE, Unary, frozen
from headrace.core.stage import Context

_log = logging.getLogger("headrace")

_LONG_RUN = 1000
_RETURNS = 10
_MOST_REMEMBERED = 10**6


@frozen
class IgnoreErrors(Unary):
    kind = "ignore_errors"

    log_warning: bool

    @property
    def silent(self) -> bool:
        """Running ahead would count and log failures that the consumer never reached."""
        return False

    def open(self, context: Context) -> "_IgnoreErrorsCursor":
        return _IgnoreErrorsCursor(self, context)


class _Streak:
    """The failures since the last good element."""

    def __init__(self) -> None:
        self.last_logged: str | None = None
        self._count = 0
        self._distinct: set[int] = set()

    def add(self, error: Exception) -> None:
        self._count += 1
        if self._count > _LONG_RUN and len(self._distinct) < _MOST_REMEMBERED:
            self._distinct.add(hash(_text(error)))

    @property
    def circles(self) -> bool:
        """Whether the same failures keep coming, as when every pass of a `repeat` is lost."""
        known = len(self._distinct)
        return known < _MOST_REMEMBERED and self._count - _LONG_RUN > _RETURNS * known


def _text(error: Exception) -> str:
    return " ".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())])


def _forget_frames(error: BaseException | None) -> None:
    """They hold the failure in turn, which would leave the run's buffers to the collector."""
    while error and error.__traceback__:
        error.with_traceback(None)
        error = error.__cause__ or error.__context__


class _IgnoreErrorsCursor(UnaryCursor[IgnoreErrors]):
    steps = True

    def __init__(self, node: IgnoreErrors, context: Context) -> None:
        super().__init__(node, context)
        self._ignored_tag = context.tag("ignored_errors")
        self._read_tag = context.tag("read_errors")

    def pull(self, count: int) -> Chunk:
        streak = None
        while (chunk := self.input.pull(count)).failures:
            streak = streak or _Streak()
            for failure in chunk.failures.values():
                self._record(failure, streak)
            if chunk.good.length:
                break
            if refusal := self._refusal(failure, streak):
                return failed(refusal)
        return chunk.good

    def step(self) -> Any:
        streak = None
        while isinstance(element := self.input.next(), Failure):
            self._record(element, streak := streak or _Streak())
            if refusal := self._refusal(element, streak):
                return refusal
        return element

    def _record(self, failure: Failure, streak: _Streak) -> None:
        """A reader's failure may stand for any amount of lost data, so it is always logged."""
        node, error = self.node, failure.error
        streak.add(error)
        if notify := self.context.scope.on_ignored:
            notify(failure)
        for recorder in self.context.scope.recorders:
            recorder.count(self._ignored_tag, 1)
            if failure.from_reader:
                recorder.count(self._read_tag, 1)
        if node.log_warning or (failure.from_reader and streak.last_logged != str(error)):
            streak.last_logged = str(error)
            _log.warning("Stage %s ignored %s", node, _text(error))
        _forget_frames(error)

    def _refusal(self, latest: Failure, streak: _Streak) -> Failure | None:
        """What to give instead of waiting for ever for a good element."""
        if self.context.cancelled:
            raise Cancelled
        if not streak.circles or all(node.size != INFINITE for node in self.node.walk()):
            return None
        error = FailedPreconditionError(
            f"The endless input gives nothing but the same errors, such as {_text(latest.error)}"
        )
        return self.context.failure(error, self.input.position, from_reader=True)
