"""`choose_from_datasets` and `sample_from_datasets`: each element comes from a chosen dataset."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from headrace.core import arguments
from headrace.core.chunks import EMPTY, END, Array, Chunk, Marker, failed
from headrace.core.errors import InvalidArgumentError
from headrace.core.lazy import cached_property
from headrace.core.node import INFINITE, Node, Observe, Size, Unary, frozen
from headrace.core.seeds import counters
from headrace.core.spec import Spec
from headrace.core.stage import Context, Cursor, IndexedCursor, Positions, State, UnaryCursor
from headrace.ops import draws
from headrace.ops.calls import call_each
from headrace.ops.merging import Slots, Taken, merged, merged_spec, sharing, slots_by_label
from headrace.ops.reindex import RandomOrder
from headrace.ops.schedule import Schedule
from headrace.ops.sources import Source


@frozen
class Choose(Node):
    kind = "choose_from_datasets"

    datasets: tuple[Node, ...]
    choices: Node
    stop_on_empty: bool

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (*self.datasets, self.choices)

    @cached_property
    def size(self) -> Size:
        return self.choices.size if self._endless == len(self.datasets) else None

    @cached_property
    def silent(self) -> bool:
        return all(node.silent for node in self.inputs)

    @property
    def _endless(self) -> int:
        return sum(dataset.size == INFINITE for dataset in self.datasets)

    def spec(self, observe: Observe) -> Any:
        return merged_spec(self.datasets, observe)

    def arguments(self) -> dict[str, Any]:
        return {"datasets": sharing(self.inputs), "stop_on_empty_dataset": self.stop_on_empty}

    def open(self, context: Context) -> "_ChooseCursor[Any]":
        return _ChooseCursor(self, context)


_C = TypeVar("_C", bound=Choose)


class _ChooseCursor(Cursor[_C]):
    steps = True

    def __init__(self, node: _C, context: Context) -> None:
        super().__init__(node, context)
        self.inputs = [context.open(plan, role) for role, plan in enumerate(node.datasets)]
        self.choices = context.open(node.choices, "choices")
        self.exhausted: set[int] = set()
        self._ends_after = 1 if node.stop_on_empty else len(self.inputs)
        self._taken = Taken(0)

    def pull(self, count: int) -> Chunk:
        self._taken = Taken(0)
        while len(self.exhausted) < self._ends_after:
            chunk = self.choices.pull(count)
            if not chunk.length:
                break
            choices = self._leading_choices(chunk)
            served = self._servable(choices) if len(choices) else 0
            self.choices.unread(chunk.slice(max(served, 1), chunk.length))
            if not len(choices):
                return failed(self._checked(chunk.slice(0, 1).rows()[0]))
            if not served:
                self._exhaust(int(choices[0]))
            elif (elements := self._serve(chunk.slice(0, served), choices[:served])).length:
                return elements
        return EMPTY

    def step(self) -> Any:
        while len(self.exhausted) < self._ends_after:
            choice = self._checked(self.choices.next())
            if isinstance(choice, Marker):
                return choice
            if choice not in self.exhausted:
                if (element := self.inputs[choice].next()) is not END:
                    return element
                self._exhaust(choice)
        return END

    def rewind(self, count: int) -> bool:
        return self._taken.give_back(count)

    def state(self) -> State:
        return {"inputs": [*self.inputs, self.choices], "exhausted": sorted(self.exhausted)}

    def restore(self, state: State) -> None:
        self._exhaust(*state["exhausted"])
        for stage, saved in zip([*self.inputs, self.choices], state["inputs"], strict=True):
            stage.restore(saved)

    def _exhaust(self, *indices: int) -> None:
        """Notes that these datasets were chosen, and had ended."""
        self.exhausted.update(indices)

    def _index(self, choice: Any) -> int:
        return arguments.integer("choice", choice, 0, len(self.inputs) - 1)

    def _checked(self, choice: Any) -> Any:
        """The choice that was just taken, as an index or a marker."""
        try:
            return choice if isinstance(choice, Marker) else self._index(choice)
        except InvalidArgumentError as error:
            return self.context.failure(error, self.choices.position - 1)

    def _leading_choices(self, chunk: Chunk) -> NDArray[np.intp]:
        """The choices before the first that is a failure, or names no dataset."""
        if isinstance(chunk, Array) and chunk.array.ndim == 1 and chunk.array.dtype.kind in "iu":
            bad = (chunk.array < 0) | (chunk.array >= len(self.inputs))
            return chunk.array[: bad.argmax() if bad.any() else None].astype(np.intp)
        indices = []
        for choice in chunk.lend().iter_rows():
            try:
                indices.append(self._index(choice))
            except InvalidArgumentError:
                break
        return np.array(indices, np.intp)

    def _servable(self, choices: NDArray[np.intp]) -> int:
        """How many choices can be met at once. It is 0 only if the first's dataset has ended."""
        limit = len(choices)
        for index, slots in slots_by_label(choices):
            if slots[0] < limit and index not in self.exhausted:
                wanted = int(slots.searchsorted(limit))
                if (available := self.inputs[index].available(wanted)) < wanted:
                    limit = int(slots[available])
        return limit

    def _serve(self, chunk: Chunk, choices: NDArray[np.intp]) -> Chunk:
        """Meets the choices in `chunk`, except those of a dataset that has ended."""
        live = ~np.isin(choices, list(self.exhausted)) if self.exhausted else choices >= 0
        if not (count := int(live.sum())):
            return EMPTY
        taken = self._taken = Taken(count)
        taken.note(self.choices, chunk, live.cumsum() - 1)

        def fetch(index: int, slots: Slots) -> Chunk:
            return taken.note(self.inputs[index], self.inputs[index].fill(len(slots)), slots)

        return merged(choices[live], fetch)


@frozen
class Turns(RandomOrder, Source):
    """Endless choices with fixed weights."""

    kind = "mixing_order"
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

    def gather(self, positions: Positions) -> Chunk:
        return Array(self.schedule.choices(positions))


@frozen
class Mix(Choose):
    """A mixture with fixed weights, all of them positive."""

    kind = "sample_from_datasets"

    choices: Turns

    @cached_property
    def size(self) -> Size:
        needed = len(self.datasets) if self.stop_on_empty else 1
        return INFINITE if self._endless >= needed else None

    @cached_property
    def random_access(self) -> bool:
        return all(node.random_access and node.size == INFINITE for node in self.datasets)

    def open(self, context: Context) -> "_MixCursor":
        return _MixCursor(self, context)


class _MixCursor(_ChooseCursor[Mix]):
    def gather(self, positions: Positions) -> Chunk:
        choices, ranks = self._schedule().ranks(positions)
        return merged(choices, lambda index, slots: self.inputs[index].gather(ranks[slots]))

    def seek(self, position: int) -> None:
        self.choices.seek(position)
        for stage, taken in zip(self.inputs, self._schedule().turns_before(position), strict=True):
            stage.seek(taken)

    def _schedule(self) -> Schedule:
        cursor = self.choices.cursor
        assert isinstance(cursor, _TurnsCursor)
        return cursor.schedule

    def _exhaust(self, *indices: int) -> None:
        """Starts a new order without them, since the rest may be chosen once in a billion turns."""
        super()._exhaust(*indices)
        if 0 < len(self.exhausted) < self._ends_after:
            weights = self.node.choices.weights.copy()
            weights[list(self.exhausted)] = 0
            self.context.close(self.choices)
            self.choices = self.context.open(replace(self.node.choices, weights=weights), "choices")


@frozen
class WeightedChoices(RandomOrder, Unary):
    """One choice among `count` datasets for each list of weights in its input."""

    kind = "mixing_weights"

    count: int

    @cached_property
    def size(self) -> Size:
        return self.input.size

    def spec(self, observe: Observe) -> Spec:
        return Spec((), np.intp)

    def open(self, context: Context) -> "_WeightedChoicesCursor":
        return _WeightedChoicesCursor(self, context)


class _WeightedChoicesCursor(UnaryCursor[WeightedChoices]):
    def __init__(self, node: WeightedChoices, context: Context) -> None:
        super().__init__(node, context)
        self._key = node.key(context.scope)

    def pull(self, count: int) -> Chunk:
        start = self.input.position
        chunk = self.input.pull(count)
        positions = np.delete(counters(start, chunk.length), list(chunk.failures))
        pairs = zip(chunk.good.iter_rows(), draws.fractions(self._key, positions), strict=True)
        return chunk.refill(call_each(self.context, self._choose, chunk, start.__add__, pairs))

    def _choose(self, weights: Any, uniform: float) -> Any:
        checked = draws.checked_weights("weights", weights, self.node.count)
        return draws.weighted(draws.running_totals(checked), uniform)
