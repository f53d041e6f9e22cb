"""`sample_from_datasets`: a `choose_from_datasets` whose choices are drawn at random."""

from typing import Any

import numpy as np

from headrace.core.chunks import Array, Chunk
from headrace.core.cursor import IndexedCursor
from headrace.core.lazy import cached_property
from headrace.core.node import INFINITE, Observe, SameSize, Size, frozen
from headrace.core.spec import Spec
from headrace.core.stage import Context, Positions
from headrace.ops import draws
from headrace.ops.choose import Choose, ChooseCursor
from headrace.ops.merging import merged
from headrace.ops.positional import PositionalCursor
from headrace.ops.random_order import RandomOrder
from headrace.ops.schedule import Schedule
from headrace.ops.sources import Source


@frozen
class Turns(RandomOrder, Source):
    """Endless choices with fixed weights."""

    kind = "mixing_order"
    reshuffle_argument = "rerandomize_each_iteration"
    internal = True

    weights: draws.Floats

    @property
    def size(self) -> float:
        return INFINITE

    def spec(self, observe: Observe) -> Spec:
        return Spec((), np.intp)

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"weights": self.weights.tolist()}

    def open(self, context: Context) -> "_TurnsCursor":
        return _TurnsCursor(self, context)


class _TurnsCursor(IndexedCursor[Turns]):
    def __init__(self, node: Turns, context: Context) -> None:
        super().__init__(node, context)
        key = node.key(context.scope).child(int(np.count_nonzero(node.weights)))
        self.schedule = Schedule(key, node.weights)

    def read(self, start: int, stop: int) -> Chunk:
        return Array(self.schedule.between(start, stop))


@frozen
class Mix(Choose):
    """A mixture with fixed weights, all of them positive."""

    kind = "sample_from_datasets"

    choices: Turns

    @cached_property
    def size(self) -> Size:
        endless = [dataset.size == INFINITE for dataset in self.datasets]
        return INFINITE if (all if self.stop_on_empty else any)(endless) else None

    @cached_property
    def random_access(self) -> bool:
        return all(node.random_access and node.size == INFINITE for node in self.datasets)

    def open(self, context: Context) -> "_MixCursor":
        return _MixCursor(self, context)


class _MixCursor(ChooseCursor[Mix]):
    def __init__(self, node: Mix, context: Context) -> None:
        super().__init__(node, context)
        turns = self.choices.cursor
        assert isinstance(turns, _TurnsCursor)
        self._schedule = turns.schedule  # For random access, where no dataset ends.
        if not node.stop_on_empty:
            self._note_stakes(node.choices.weights)

    def gather(self, positions: Positions) -> Chunk:
        choices, ranks = self._schedule.ranks(positions)
        return merged(choices, lambda index, slots: self.inputs[index].gather(ranks[slots]))

    def get(self, position: int) -> Any:
        choice, rank = self._schedule.rank(position)
        return self.inputs[choice].get(rank)

    def seek(self, position: int) -> None:
        self.choices.seek(position)
        for stage, taken in zip(self.inputs, self._schedule.turns_before(position), strict=True):
            stage.seek(taken)

    def run_out(self) -> None:
        """Once half of the turns are wasted on datasets that have ended, starts a new order."""
        self.finished = self.node.stop_on_empty or not self.live.any()
        if not self.finished:
            weights = np.where(self.live, self.node.choices.weights, 0)
            self._note_stakes(weights)
            self.context.close(self.choices)
            self.choices = self.context.open(self.node.choices.changed(weights=weights), "choices")

    def _note_stakes(self, weights: draws.Floats) -> None:
        """As whole numbers, whose sum is the same on every machine."""
        self.stakes = (weights / weights.max() * 2**32).astype(np.int64).tolist()
        self.slack = sum(self.stakes) // 2


@frozen
class WeightedChoices(RandomOrder, SameSize):
    """One choice among `count` datasets for each list of weights in its input."""

    kind = "mixing_weights"
    reshuffle_argument = "rerandomize_each_iteration"

    count: int

    def spec(self, observe: Observe) -> Spec:
        return Spec((), np.intp)

    def open(self, context: Context) -> "_WeightedChoicesCursor":
        return _WeightedChoicesCursor(self, context)


class _WeightedChoicesCursor(PositionalCursor[WeightedChoices]):
    def __init__(self, node: WeightedChoices, context: Context) -> None:
        super().__init__(node, context)
        self._key = node.key(context.scope)

    def changed(self, element: Any, position: int) -> Any:
        checked = draws.checked_weights("weights", element, self.node.count)
        return draws.weighted(draws.running_totals(checked), draws.fractions(self._key, position))
