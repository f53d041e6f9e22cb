"""How many workers a stage in processes has, and how large their pieces are."""

from collections.abc import Callable

from headrace.core.arguments import AUTOTUNE
from headrace.core.chunks import Chunk
from headrace.core.chunks.landing import LARGE_ELEMENT, hot_count
from headrace.core.node import INFINITE
from headrace.core.stage import Context, Stage
from headrace.runtime.budget import cpu_budget
from headrace.runtime.pace import PIECE_SECONDS, Window
from headrace.runtime.processes.keeping import Residence
from headrace.runtime.tuner import Piece

_LONGER = 20
"""A trip to a process costs about this many hand-offs between threads, so pieces are longer."""

_LARGER = 4
"""Large elements that are wanted anyway travel this many requests at a time."""

_FIRST_PIECE = 32

_SLOW_BYTES_A_SECOND = 500e6
"""Below this rate of results, stacking them takes too little of the trainer's time to matter."""

_LARGEST_WHOLE_BATCH = 512 * 1024 * 1024

_HUGE_ELEMENT = 64 * 1024 * 1024
"""Beyond this, memory for a worker's second element costs more than the pause that it saves."""


class ProcessWindow(Window):
    """There is no search for a number of workers: whoever asks for processes can use the cores."""

    whole_batches = False
    """Whether each piece is to be one batch, which a worker then stacks in shared memory."""

    def __init__(
        self, context: Context, asked: int, batch_size: int = 0, residence: Residence | None = None
    ) -> None:
        """`batch_size` is that of the next stage, if it stacks these elements."""
        self._batch_size = batch_size
        self._residence = residence or Residence()
        self._budgeted = asked == AUTOTUNE
        workers = cpu_budget(context.scope.run.options) if self._budgeted else asked
        super().__init__(context, workers)
        self.meter.in_processes = True
        self._known_size = context.node.size or 0
        self._one_trip = False
        self._size = self._left = context.node.size or INFINITE

    def before_delivery(self, demand: int, waiting: int) -> None:
        """The first request is shared out at once, which saves the trips of growing to it.

        If it is known to be quick, it goes to one worker, with nothing else to hold it up.
        """
        # Small pieces waste their trips, so they may grow as fast as what has been consumed.
        super().before_delivery(max(demand, self.meter.elements), waiting)
        self._left = self._size - self.meter.elements % self._size - waiting
        if self._known_size:
            wanted, self._known_size = int(min(demand, self._known_size)), 0
            self._one_trip = wanted < self._residence.elements_a_second * PIECE_SECONDS
            share = min(wanted // (2 * self.workers), _FIRST_PIECE)
            self.piece = wanted if self._one_trip else max(share, 1)

    def capacity(self) -> int:
        wanted = self.piece if self._one_trip else super().capacity()
        if self.meter.element_bytes > _HUGE_ELEMENT:
            wanted = self.workers
        return min(wanted, max(self._affordable(), self.piece)) if self._budgeted else wanted

    def after_piece(self, piece: Piece) -> None:
        speed = piece.elements / max(piece.seconds, 1e-9)
        if not self._one_trip:  # That one is slowed by loading the stage.
            self._residence.elements_a_second = speed
        self._one_trip = False
        super().after_piece(piece._replace(seconds=piece.seconds / _LONGER))
        if self.piece == self.meter.request_limit and piece.seconds < _LONGER * PIECE_SECONDS:
            self.piece = min(_LARGER * self.piece, max(self._demand // self.workers, self.piece))
        # They shrink towards the end, so that the workers finish together.
        self.piece = int(min(self.piece, max(self._left / self.workers, _FIRST_PIECE)))
        self.whole_batches = self._suits_whole_batches(speed)
        if self.whole_batches:
            self.piece = self._batch_size
        if self._budgeted:
            self.piece = max(1, min(self.piece, self._affordable() // (2 * self.workers)))
            self._claim.bytes = int(self.capacity() * self._element_bytes())

    def _suits_whole_batches(self, speed: float) -> bool:
        size, count = self.meter.element_bytes, self._batch_size
        if size < LARGE_ELEMENT or count < 2:
            return False
        # Once it holds it stays, since a change of course costs a few batches that are copied.
        return (
            (self.whole_batches or self.workers * speed * size > _SLOW_BYTES_A_SECOND)
            and count * self._element_bytes() <= _LARGEST_WHOLE_BATCH
            and 2 * self.workers * count <= self._affordable()
        )


class WholeBatches:
    """Stands between a stage and its input, and ends each piece where a batch will end."""

    def __init__(self, source: Stage, window: ProcessWindow, size: int, singly: bool) -> None:
        """`singly` tells whether the stage loses nothing by computing a few elements at a time."""
        self._source, self._window, self._size, self._singly = source, window, size, singly
        self._taken = self._delivered = self._boundary = 0

    @property
    def position(self) -> int:
        return self._source.position

    def pull(self, count: int) -> Chunk:
        if self._window.whole_batches and count >= self._size:
            chunk = self._source.fill((self._boundary - self._taken - 1) % self._size + 1)
        else:
            chunk = self._source.pull(count)
        self._taken += chunk.length
        return chunk

    def deliver(self, pull: Callable[[int], Chunk], count: int) -> Chunk:
        """A batch asks for what it lacks, so this follows the shifts that failures cause."""
        self._boundary = self._delivered + count
        chunk = pull(count)
        self._delivered += chunk.length
        return chunk

    def stacking_step(self, count: int) -> int:
        """As that of `Run`, for a piece of so many elements."""
        if not self._window.whole_batches or count != self._size:
            return 0
        return hot_count(self._window.meter.element_bytes) if self._singly else count
