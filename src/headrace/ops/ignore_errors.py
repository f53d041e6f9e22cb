"""`ignore_errors`: drops failures, and keeps a record of them."""

import logging
from typing import Any

from headrace.core.chunks import Chunk, Failure
from headrace.core.errors import Cancelled
from headrace.core.node import Unary, frozen
from headrace.core.stage import Context, UnaryCursor

_log = logging.getLogger("headrace")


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


class _IgnoreErrorsCursor(UnaryCursor[IgnoreErrors]):
    steps = True

    def __init__(self, node: IgnoreErrors, context: Context) -> None:
        super().__init__(node, context)
        self._ignored_tag = context.tag("ignored_errors")
        self._read_tag = context.tag("read_errors")

    def pull(self, count: int) -> Chunk:
        while True:
            chunk = self.input.pull(count)
            for failure in chunk.failures.values():
                self._record(failure)
            if chunk.good.length or not chunk.length:
                return chunk.good

    def step(self) -> Any:
        while isinstance(element := self.input.next(), Failure):
            self._record(element)
            if self.context.cancelled:
                raise Cancelled
        return element

    def _record(self, failure: Failure) -> None:
        """A reader's failure may stand for any amount of lost data, so it is always logged."""
        node, error = self.node, failure.error
        for recorder in self.context.scope.recorders:
            recorder.count(self._ignored_tag, 1)
            if failure.from_reader:
                recorder.count(self._read_tag, 1)
        if failure.from_reader or node.log_warning:
            text = " ".join([str(error), *getattr(error, "__notes__", ())])
            _log.warning("Stage %s ignored %s: %s", node, type(error).__name__, text)
