"""How many workers a stage in processes has, and how large their pieces are."""

from headrace.core.arguments import AUTOTUNE
from headrace.core.stage import Context
from headrace.runtime.budget import cpu_budget
from headrace.runtime.pace import Window
from headrace.runtime.tuner import Piece

_LONGER = 10
"""A trip to a process costs about this many hand-offs between threads, so pieces are longer."""


class ProcessWindow(Window):
    """There is no search for a number of workers: whoever asks for processes can use the cores."""

    def __init__(self, context: Context, asked: int) -> None:
        self._budgeted = asked == AUTOTUNE
        workers = cpu_budget(context.scope.run.options) if self._budgeted else asked
        super().__init__(context, workers)
        self.meter.in_processes = True

    def capacity(self) -> int:
        wanted = super().capacity()
        return min(wanted, max(self._affordable(), self.piece)) if self._budgeted else wanted

    def after_piece(self, piece: Piece) -> None:
        super().after_piece(piece._replace(seconds=piece.seconds / _LONGER))
        if self._budgeted:
            self.piece = max(1, min(self.piece, self._affordable() // (2 * self.workers)))
            self._claim.bytes = int(self.capacity() * self._element_bytes())
