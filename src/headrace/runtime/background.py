"""The base of every cursor that has a `ReadAhead`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TypeVar

from headrace.core.chunks import Chunk
from headrace.core.cursor import UnaryCursor
from headrace.core.node import Unary
from headrace.runtime.readahead import ReadAhead

_U = TypeVar("_U", bound=Unary)


class BackgroundCursor(UnaryCursor[_U]):
    """A subclass sets `ahead`, or leaves it None to run serially."""

    ahead: ReadAhead | None = None

    def pull(self, count: int) -> Chunk:
        return (self.ahead or self.input).pull(count)

    def prepare(self) -> None:
        if self.ahead:
            self.ahead.start()
        else:
            super().prepare()

    def ready(self) -> bool:
        return (self.ahead or self.input).ready()

    def paused(self) -> AbstractContextManager[Sequence[Chunk]]:
        return self.ahead.paused() if self.ahead else super().paused()

    def cancel(self) -> None:
        if self.ahead:
            self.ahead.cancel()

    def close(self, deadline: float) -> None:
        if self.ahead:
            self.ahead.close(deadline)
