"""How many workers a stage in processes has, and how large their pieces are."""

from headrace.core.arguments import AUTOTUNE
from headrace.core.stage import Context
from headrace.runtime.budget import cpu_budget
from headrace.runtime.pace import PIECE_SECONDS, Window
from headrace.runtime.tuner import Piece

_LONGER = 10
"""A trip to a process costs about this many hand-offs between threads, so pieces are longer."""

_LARGER = 4
"""Large elements that are wanted anyway travel this many requests at a time."""

_FIRST_PIECE = 32


class ProcessWindow(Window):
    """There is no search for a number of workers: whoever asks for processes can use the cores."""

    def __init__(self, context: Context, asked: int) -> None:
        self._budgeted = asked == AUTOTUNE
        workers = cpu_budget(context.scope.run.options) if self._budgeted else asked
        super().__init__(context, workers)
        self.meter.in_processes = True
        self._known_size = context.node.size or 0

    def before_delivery(self, demand: int, waiting: int) -> None:
        """The first request is shared out at once, which saves the trips of growing to it."""
        super().before_delivery(demand, waiting)
        if self._known_size:
            share = min(demand, self._known_size) // (2 * self.workers)
            self.piece, self._known_size = max(1, int(min(share, _FIRST_PIECE))), 0

    def capacity(self) -> int:
        wanted = super().capacity()
        return min(wanted, max(self._affordable(), self.piece)) if self._budgeted else wanted

    def after_piece(self, piece: Piece) -> None:
        super().after_piece(piece._replace(seconds=piece.seconds / _LONGER))
        if self.piece == self.meter.request_limit and piece.seconds < _LONGER * PIECE_SECONDS:
            self.piece = min(_LARGER * self.piece, max(self._demand // self.workers, self.piece))
        if self._budgeted:
            self.piece = max(1, min(self.piece, self._affordable() // (2 * self.workers)))
            self._claim.bytes = int(self.capacity() * self._element_bytes())
