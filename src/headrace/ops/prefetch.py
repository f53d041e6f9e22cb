"""`prefetch`: produces elements on another thread while the consumer is busy."""

from typing import Any

import numpy as np

from headrace.core.arguments import AUTOTUNE
from headrace.core.chunks import Chunk
from headrace.core.node import OneToOne, frozen
from headrace.core.stage import Context
from headrace.runtime.background import BackgroundCursor
from headrace.runtime.pace import AutomaticBuffer, FixedBuffer
from headrace.runtime.readahead import ReadAhead
from headrace.runtime.team import Team
from headrace.runtime.threads import Seat

_UNTUNED_SIZE = 2


@frozen
class Prefetch(OneToOne):
    kind = "prefetch"
    transparent = True

    buffer_size: int

    @property
    def silent(self) -> bool:
        """Reading ahead of a prefetch would outgrow the buffer that was asked for."""
        return False

    def open(self, context: Context) -> "PrefetchCursor":
        return PrefetchCursor(self, context)


class PrefetchCursor(BackgroundCursor[Prefetch]):
    def __init__(self, node: Prefetch, context: Context) -> None:
        size, seat = node.buffer_size, Seat()
        scope = context.scope._replace(find_seat=lambda: seat) if size else None
        super().__init__(node, context, scope)
        if size == AUTOTUNE and context.scope.run.options.autotune is False:
            size = _UNTUNED_SIZE
        if size:
            pace = AutomaticBuffer(context) if size == AUTOTUNE else FixedBuffer(context, size)
            self.ahead = ReadAhead(context, self.input, Team(pace, crew=seat))
        self._recorders = context.scope.recorders
        names = "buffer_utilization", "wait_time", "buffer_size", "buffer_capacity"
        self._tags = [context.tag(name) for name in names] if self._recorders else []

    def pull(self, count: int) -> Chunk:
        chunk = super().pull(count)
        if self._recorders and self.ahead and chunk.length:
            self._record(chunk.length, *self.ahead.last_delivery)
        return chunk

    def get(self, position: int) -> Any:
        return self.input.get(position)

    def _record(self, count: int, size: int, capacity: int, seconds: float) -> None:
        utilization, wait_time, buffer_size, buffer_capacity = self._tags
        for recorder in self._recorders:
            if count == 1:
                recorder.observe(utilization, size / capacity)
            else:
                recorder.observe_each(utilization, (size - np.arange(count)) / capacity)
            recorder.observe(wait_time, 1e6 * seconds / count, count, "microseconds")
            recorder.set(buffer_size, size - count + 1)
            recorder.set(buffer_capacity, capacity)
