"""The base of the stages that compute each element from one input element, on threads or not."""

from functools import partial
from typing import Any, TypeVar

import numpy as np

from headrace.core.arguments import AUTOTUNE
from headrace.core.chunks import Chunk, concat
from headrace.core.node import OneToOne, frozen
from headrace.core.seeds import counters
from headrace.core.stage import Context, Positions
from headrace.runtime.background import BackgroundCursor
from headrace.runtime.readahead import ReadAhead
from headrace.runtime.team import team_for
from headrace.runtime.threads import Task


@frozen
class Elementwise(OneToOne):
    parallelism: int | None
    deterministic: bool


_E = TypeVar("_E", bound=Elementwise)


class ElementwiseCursor(BackgroundCursor[_E]):
    def __init__(self, node: _E, context: Context) -> None:
        super().__init__(node, context)
        if node.parallelism is not None:
            team = team_for(context, node.parallelism)
            self.ahead = ReadAhead(
                context, self.input, team, self._run_from, ordered=node.deterministic
            )

    def compute(self, chunk: Chunk, positions: Positions) -> Chunk:
        """Gives a result or a failure for each good element. Threads may call it at once."""
        raise NotImplementedError

    def pull(self, count: int) -> Chunk:
        if self.ahead:
            return self.ahead.pull(count)
        start = self.input.position
        return self._run_from(self.input.pull(count), start)

    def gather(self, positions: Positions) -> Chunk:
        workers = self.node.parallelism or 1
        if workers == AUTOTUNE or len(positions) == 1:
            workers = 1
        first, *others = np.array_split(positions, min(workers, len(positions)))
        tasks = [Task(partial(self._gather_here, share)) for share in others]
        return concat([self._gather_here(first), *(task.result() for task in tasks)])

    def aligned(self) -> bool:
        return (self.node.deterministic or not self.ahead) and super().aligned()

    def rewind(self, count: int) -> bool:
        return not self.ahead and self.input.rewind(count)

    def _gather_here(self, positions: Positions) -> Chunk:
        pieces: list[Any] = []
        while len(positions):
            # Inputs may be far larger than results, so they come a request at a time.
            share, positions = np.split(positions, [self.input.meter.request_limit])
            chunk = self.input.gather(share)
            pieces.append(chunk.refill(self.compute(chunk, share)))
        return concat(pieces)

    def _run_from(self, chunk: Chunk, start: int) -> Chunk:
        if not chunk.length:
            return chunk
        return chunk.refill(self.compute(chunk, counters(start, chunk.length)))
