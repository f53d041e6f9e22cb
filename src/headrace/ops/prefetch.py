"""`prefetch`: produces elements on another thread while the consumer is busy."""

from headrace.core.arguments import AUTOTUNE
from headrace.core.node import OneToOne, frozen
from headrace.core.stage import Context
from headrace.runtime.background import BackgroundCursor
from headrace.runtime.pace import FixedBuffer, GrowingBuffer
from headrace.runtime.readahead import ReadAhead, Team


@frozen
class Prefetch(OneToOne):
    kind = "prefetch"
    transparent = True

    buffer_size: int

    @property
    def silent(self) -> bool:
        """Reading ahead of a prefetch would outgrow the buffer that was asked for."""
        return False

    def open(self, context: Context) -> "_PrefetchCursor":
        return _PrefetchCursor(self, context)


class _PrefetchCursor(BackgroundCursor[Prefetch]):
    def __init__(self, node: Prefetch, context: Context) -> None:
        super().__init__(node, context)
        if node.buffer_size == AUTOTUNE:
            self.ahead = ReadAhead(self.input, Team(GrowingBuffer(context.meter)))
        elif node.buffer_size:
            self.ahead = ReadAhead(self.input, Team(FixedBuffer(context.meter, node.buffer_size)))
