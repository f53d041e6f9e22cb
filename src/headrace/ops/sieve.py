"""The base of the stages that look at each element in turn, and pass it on unchanged or not."""

from collections.abc import Iterable
from typing import Any, ClassVar, TypeVar

import numpy as np

from headrace.core.chunks import EMPTY, END, Chunk, Failure, Marker, Rows, with_failures
from headrace.core.cursor import UnaryCursor
from headrace.core.errors import Cancelled
from headrace.core.node import Unary
from headrace.core.ownership import clone
from headrace.ops.calls import Locate

_U = TypeVar("_U", bound=Unary)


class SieveCursor(UnaryCursor[_U]):
    """Kept elements stay in the form in which they came."""

    steps = True

    calls_user: ClassVar[bool] = True
    """Whether `keeps` may change what it is shown, and so needs a copy."""

    done = False
    """Set by `keeps`, along with a false verdict, to end the dataset."""

    def keeps(self, element: Any, position: int) -> bool:
        """An exception takes the element's place."""
        raise NotImplementedError

    def pull(self, count: int) -> Chunk:
        while not self.done:
            locate = self.input.position.__add__
            chunk = self.input.pull(count)
            if not chunk.length or (chunk := self.sift(chunk, locate)).length:
                return chunk
        return EMPTY

    def step(self) -> Any:
        while not self.done:
            if self.context.cancelled:
                raise Cancelled
            position = self.input.position
            element = self.input.next()
            if isinstance(element, Marker):
                return element
            try:
                if self.keeps(clone(element) if self.calls_user else element, position):
                    return element
            except Exception as error:
                return self.context.failure(error, position, self.input.last_origin(None))
        return END

    def sift(self, chunk: Chunk, locate: Locate) -> Chunk:
        """The chunk's failures, and those of its elements that are kept."""
        if isinstance(chunk, Rows) and not self.calls_user:
            rows: Iterable[Any] = chunk.items
        else:
            rows = chunk.lend().iter_rows()
        kept: list[int] = []
        failures: dict[int, Failure] = {}
        for slot, row in enumerate(rows):
            if self.context.cancelled:
                raise Cancelled
            try:
                if type(row) is Failure:
                    failures[len(kept) + len(failures)] = row
                elif self.keeps(row, locate(slot)):
                    kept.append(slot)
                elif self.done:
                    break
            except Exception as error:
                failure = self.context.failure(error, locate(slot), chunk.origin(slot))
                failures[len(kept) + len(failures)] = failure
        if len(kept) == chunk.length:
            return chunk
        return with_failures(chunk.take(np.array(kept, np.intp)), failures)
