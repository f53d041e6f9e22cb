"""How far a stage runs ahead of its consumer, and in what pieces."""

from time import monotonic

from headrace.core.arguments import AUTOTUNE
from headrace.core.stage import Context
from headrace.runtime.budget import Claim, cpu_budget
from headrace.runtime.policy import Buffer, next_buffer
from headrace.runtime.tuner import Piece, Tuner

PIECE_SECONDS = 0.002
"""A piece of work takes about this long: enough to hide a hand-off, too short to be waited for."""

BUFFER_BYTES = 32 * 1024 * 1024
BUFFER_ELEMENTS = 16384
"""An automatic buffer stops at either of these, unless that is fewer than `_FEW` elements."""

_FEW = 4
_REVIEW_SECONDS = 0.05


class Pace:
    """Sizes the work of one stage. Its methods are called under the lock of that stage's crew."""

    def __init__(self, context: Context, workers: int) -> None:
        self.meter = context.meter
        self.workers = workers
        """With none, the stage runs on its consumer's thread."""

        self.piece = 1
        """The most elements to put in one piece."""

        self.refill_size = 1
        """How much room a buffer must have for its producer to be woken."""

        self.starved_seconds = 0.0
        self._claim = Claim(context.scope.run)
        self._allowance = 0
        self._reviewed = 0.0

    def capacity(self) -> int:
        """How many elements may be in progress or waiting."""
        raise NotImplementedError

    def before_delivery(self, demand: int, waiting: int) -> None:
        """The consumer asks for `demand` elements, and finds `waiting` in progress or ready."""

    def after_piece(self, piece: Piece) -> None:
        fitting = int(self._piece_seconds() * piece.elements / max(piece.seconds, 1e-9))
        self.piece = max(1, min(fitting, 4 * self.piece, self.meter.request_limit))

    def _piece_seconds(self) -> float:
        return PIECE_SECONDS

    def _affordable(self) -> int:
        """How many elements the memory budget allows. Never none, so that progress is made."""
        if (now := monotonic()) > self._reviewed + _REVIEW_SECONDS:
            self._allowance, self._reviewed = self._claim.allowance(), now
        return max(1, int(self._allowance / self._element_bytes()))

    def _element_bytes(self) -> float:
        return max(self.meter.element_bytes, 1)


class FixedBuffer(Pace):
    def __init__(self, context: Context, size: int) -> None:
        super().__init__(context, workers=1)
        self._size = size

    def capacity(self) -> int:
        return self._size


class AutomaticBuffer(Pace):
    def __init__(self, context: Context) -> None:
        super().__init__(context, workers=1)
        self._buffer = Buffer()
        self._visited = 0.0

    def capacity(self) -> int:
        return self._buffer.size

    def before_delivery(self, demand: int, waiting: int) -> None:
        size = self._element_bytes()
        most = min(max(int(BUFFER_BYTES / size), _FEW), BUFFER_ELEMENTS, self._affordable())
        # Room for cheap elements by the piece spares each of them a hand-off between threads.
        least = min(2 * self.piece, self.meter.elements // 8)
        self._buffer = next_buffer(self._buffer, waiting, demand, most, least)
        now = monotonic()
        quick, self._visited = now - self._visited < PIECE_SECONDS / 4, now
        self.refill_size = max(1, min(self.piece, self._buffer.size // 2)) if quick else 1
        self._claim.bytes = int(self._buffer.size * size)


class Window(Pace):
    """Keeps two pieces in hand for each worker.

    Pieces start at one element and grow with what has been consumed, so a consumer that only
    takes a look sets off few calls.
    """

    def __init__(self, context: Context, workers: int, least_workers: int = 0) -> None:
        options = context.scope.run.options
        tuned = workers == AUTOTUNE and options.autotune is not False
        if workers == AUTOTUNE:
            workers = least_workers if tuned else cpu_budget(options)
        super().__init__(context, workers)
        self._tuner = Tuner(self._claim, least_workers) if tuned else None
        self._demand = 1
        self.meter.tuned = tuned

    def capacity(self) -> int:
        return 2 * self.workers * self.piece

    def before_delivery(self, demand: int, waiting: int) -> None:
        self._demand = demand

    def after_piece(self, piece: Piece) -> None:
        super().after_piece(piece)
        if self._tuner:
            affordable = self._affordable() // self._elements_per_worker()
            self.workers = self._tuner.observe(piece, self.starved_seconds, affordable)
            if self.workers:
                self.piece = max(1, min(self.piece, affordable // self.workers))
            self._claim.bytes = int(self.capacity() * self._element_bytes())
        if self.workers:
            earned = max(self._demand, self.meter.elements // 8) // self.workers
            self.piece = max(1, min(self.piece, earned))

    def _piece_seconds(self) -> float:
        """Each piece wakes the consumer, which takes a core from workers that keep all busy."""
        crowded = self.workers > 1 and not self.meter.in_processes
        return 4 * PIECE_SECONDS if crowded else PIECE_SECONDS

    def _elements_per_worker(self) -> int:
        return 2

    def _element_bytes(self) -> float:
        """A piece holds its inputs until it has its results."""
        inputs = (meter.element_bytes for meter in list(self.meter.inputs.values()))
        return max(super()._element_bytes(), *inputs, 1)


class LaneWindow(Window):
    """The buffer of each inner dataset of a parallel interleave: `size`, or one large request."""

    def __init__(self, context: Context, workers: int, size: int, lanes: int) -> None:
        super().__init__(context, workers)
        self._size = size
        self._lanes = lanes

    def capacity(self) -> int:
        if not self.workers:
            return 0
        size = max(self._size, min(self._demand, 2 * self.piece))
        return max(1, min(size, self._affordable() // self._lanes)) if self._tuner else size

    def after_piece(self, piece: Piece) -> None:
        super().after_piece(piece)
        self._claim.bytes *= self._lanes

    def _elements_per_worker(self) -> int:
        """Every open dataset gets a buffer of at least one, however few the workers are."""
        return 1 if self._affordable() >= self._lanes else self._lanes


class Lookahead(Window):
    """Opens a parallel interleave's inputs early: a cycle of them at first, and then `extra`."""

    def __init__(self, context: Context, workers: int, cycle_length: int, extra: int) -> None:
        super().__init__(context, workers, least_workers=1)
        self._unfilled = cycle_length
        self._extra = extra

    def capacity(self) -> int:
        return self._unfilled + self._extra

    def before_delivery(self, demand: int, waiting: int) -> None:
        self._unfilled = max(self._unfilled - demand, 0)

    def after_piece(self, piece: Piece) -> None:
        super().after_piece(piece)
        self.piece = max(1, min(self.piece, self._extra // 2))
