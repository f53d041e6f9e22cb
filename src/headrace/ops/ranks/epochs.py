"""Keeps ranks in the same epoch, although each counts its passes by itself.

One rank may look at a batch that the others do not, so such a pass does not count. Of a pass that
is abandoned later, nobody knows whether all ranks made it, so the user has to name the next epoch.
"""

import sys
from contextlib import suppress
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from headrace.core.cursor import Cursor
from headrace.core.errors import FailedPreconditionError
from headrace.core.node import INFINITE, Node, OneToOne, frozen
from headrace.core.seeds import Randomness
from headrace.core.stage import Context, Stage
from headrace.ops.extent import Take
from headrace.ops.ranks.resuming import deals

_unsettled: "WeakKeyDictionary[Randomness, Pass]" = WeakKeyDictionary()


def set_epoch(plan: Node, epoch: int) -> None:
    for random in plan.random_stages:
        random.iterations = epoch
        _unsettled.pop(random, None)


def _ranks(plan: Node) -> list[tuple[int, int]]:
    return [(deal.num_replicas, deal.rank) for deal in deals(plan)]


class Pass:
    """An iteration over a distributed plan. It outlives its iterator, and holds none of it."""

    ended = False
    _is_finalizing = staticmethod(sys.is_finalizing)

    def __init__(self, stage: Stage, *, restored: bool) -> None:
        self._start, self._meter, self._restored = stage.position, stage.meter, restored
        self.ranks = _ranks(stage.node)
        self._cut, node = INFINITE, stage.node
        while isinstance(node, Take | OneToOne):
            self._cut = min(self._cut, node.count if isinstance(node, Take) else INFINITE)
            node = node.input
        self._share = INFINITE if node.size is None else node.size
        self._epochs: WeakKeyDictionary[Randomness, int] = WeakKeyDictionary()
        for random, draw in stage.context.scope.draws.items():
            self._epochs[random], _unsettled[random] = draw.iteration, self

    def settle(self) -> None:
        """Counts the pass or takes it back. If it can do neither, the next one is refused."""
        if self._is_finalizing():  # The modules that this needs may be gone.
            return
        taken = self._meter.elements
        position = self._start + taken
        whole = position >= self._share or (self.ended and position < self._cut)
        if not whole and taken > (0 if self._restored else 1):
            return
        for random, epoch in list(self._epochs.items()):
            if _unsettled.get(random) is self:
                with suppress(KeyError):  # The collector may be closing the iterator meanwhile.
                    del _unsettled[random]
                if not whole and not self._restored:
                    random.iterations = epoch


def is_in_doubt(plan: Node) -> bool:
    """Whether a pass that this rank abandoned has left the next epoch unknown."""
    for random in plan.random_stages:
        if last := _unsettled.get(random):
            last.settle()
    left = filter(None, map(_unsettled.get, plan.random_stages))
    return any(last.ranks == _ranks(plan) for last in left)


@frozen
class UnknownEpoch(Node):
    """Runs in place of a plan that is in doubt. It fails late, as a restore may name the epoch."""

    kind = "distribute"

    def open(self, context: Context) -> Cursor[Any]:
        return _RefusingCursor(self, context)


class _RefusingCursor(Cursor[UnknownEpoch]):
    def pull(self, count: int) -> NoReturn:
        self.state()

    def state(self) -> NoReturn:
        raise FailedPreconditionError(
            "The last pass over this distributed dataset stopped short of the rank's share, so "
            "the ranks may disagree on the epoch. Call `set_epoch(epoch)` on every rank first."
        )
