"""`choose_from_datasets`: each element comes from a chosen dataset."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from headrace.core import arguments
from headrace.core.chunks import EMPTY, END, Array, Chunk, Marker, failed
from headrace.core.cursor import Cursor
from headrace.core.errors import InvalidArgumentError
from headrace.core.lazy import cached_property
from headrace.core.meter import REQUEST_ELEMENTS
from headrace.core.node import INFINITE, Node, Observe, Size, frozen
from headrace.core.stage import Context, Stage, State
from headrace.ops.merging import (
    LARGE_ELEMENT,
    Combination,
    Slots,
    Taken,
    merged,
    merged_spec,
    request_across,
    slots_by_label,
)


@frozen
class Choose(Combination):
    kind = "choose_from_datasets"

    datasets: tuple[Node, ...]
    choices: Node
    stop_on_empty: bool

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (*self.datasets, self.choices)

    @cached_property
    def size(self) -> Size:
        endless = all(dataset.size == INFINITE for dataset in self.datasets)
        return self.choices.size if endless else None

    @cached_property
    def random_access(self) -> bool:
        return False

    def spec(self, observe: Observe) -> Any:
        return merged_spec(self.datasets, observe)

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"stop_on_empty_dataset": self.stop_on_empty}

    def open(self, context: Context) -> "ChooseCursor[Any]":
        return ChooseCursor(self, context)


_C = TypeVar("_C", bound=Choose)


_INTEGERS = (int, np.int64)


def _supply(stage: Stage, wanted: int) -> tuple[int, bool]:
    """How many elements a stage can give at once, and whether they are known to be its last."""
    silent, meter = stage.node.silent, stage.meter
    held = stage.available(1 if silent else wanted)
    # Adding to what a stage holds copies that, which is worth it only for small elements.
    while silent and 0 < held < min(wanted, meter.request_limit):
        if meter.element_bytes > LARGE_ELEMENT:
            break
        if held == (held := stage.available(wanted)):
            return held, True
    return held, not held


class ChooseCursor(Cursor[_C]):
    steps = True

    def __init__(self, node: _C, context: Context) -> None:
        super().__init__(node, context)
        self.inputs = [context.open(plan, role) for role, plan in enumerate(node.datasets)]
        self.choices = context.open(node.choices, "choices")
        self.live = np.ones(len(self.inputs), bool)
        """False for each dataset that was chosen, and had ended."""

        self.stakes = [1] * len(self.inputs)
        self.slack = 1 if node.stop_on_empty else len(self.inputs)
        """Each dataset that ends takes its stake from it. Once none is left, `run_out` acts."""

        self.finished = False
        self._exhausted: list[int] = []
        self._taken = Taken(0)
        self._following: list[int] = []  # Of the latest chunk, after each dataset that ended in it.
        self._reach = REQUEST_ELEMENTS

    def pull(self, count: int) -> Chunk:
        self._taken = Taken(0)
        if self.node.silent:
            count = max(count, request_across(len(self.inputs), self.context.meter))
        read = Stage.fill if self.choices.node.silent else Stage.pull
        while not self.finished and (chunk := read(self.choices, min(count, self._reach))).length:
            choices = self._leading_choices(chunk)
            served, endings = self._servable(choices) if len(choices) else (0, [])
            # Looking at choices that are then given back must not cost more than serving the rest.
            self._reach = 2 * served + 8 if served < chunk.length else max(self._reach, 2 * served)
            self.choices.unread(chunk.slice(max(served, 1), chunk.length))
            if not len(choices):
                return failed(self._checked(chunk.slice(0, 1).rows()[0]))
            if not served:
                self.exhaust(int(choices[0]))
            elif elements := self._serve(chunk.slice(0, served), choices[:served], endings):
                return elements
        return EMPTY

    def step(self) -> Any:
        inputs = self.inputs
        while not self.finished:
            choice = self.choices.next()
            plain = type(choice) in _INTEGERS and 0 <= choice < len(inputs)
            if not plain and isinstance(choice := self._checked(choice), Marker):
                return choice
            if self.live[choice]:
                if (element := inputs[choice].next()) is not END:
                    return element
                self.exhaust(int(choice))
        return END

    def rewind(self, count: int) -> bool:
        if not self._taken.give_back(count):
            return False
        for _ in range(sum(following < count for following in self._following)):
            index = self._exhausted.pop()
            self.live[index] = True
            self.slack += self.stakes[index]
        return True

    def state(self) -> State:
        return {"inputs": [*self.inputs, self.choices], "exhausted": self._exhausted}

    def restore(self, state: State) -> None:
        for index in state["exhausted"]:
            self.exhaust(index)
        for stage, saved in zip([*self.inputs, self.choices], state["inputs"], strict=True):
            stage.restore(saved)

    def exhaust(self, index: int) -> None:
        self.live[index] = False
        self._exhausted.append(index)
        self.slack -= self.stakes[index]
        if self.slack <= 0:
            self.run_out()

    def run_out(self) -> None:
        self.finished = True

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

    def _servable(self, choices: NDArray[np.intp]) -> tuple[int, list[Slots]]:
        """How many choices can be met at once, and in order, the unmet slots of each dataset that
        ends among them. The count is 0 only if the first choice ends a dataset and the slack.
        """
        limit, endings = len(choices), []
        for index, slots in slots_by_label(choices):
            if slots[0] < limit and self.live[index]:
                wanted = int(slots.searchsorted(limit))
                held, last = _supply(self.inputs[index], wanted)
                if held < wanted and last and self.stakes[index] < self.slack:
                    endings.append(slots[held:])
                elif held < wanted:
                    limit = int(slots[held])
        endings.sort(key=lambda slots: slots.item(0))
        slack = self.slack
        for count, slots in enumerate(endings):
            slack -= self.stakes[choices[slots[0]]]
            if slack <= 0 or slots[0] >= limit:
                return min(limit, int(slots[0])), endings[:count]
        return limit, endings

    def _serve(self, chunk: Chunk, choices: NDArray[np.intp], endings: list[Slots]) -> Chunk:
        """Meets the choices in `chunk`, except those of a dataset that has ended."""
        live = self.live[choices]
        for slots in endings:
            live[slots[slots < len(live)]] = False
            self.exhaust(int(choices[slots[0]]))
        totals = live.cumsum()
        if not (count := int(totals[-1])):
            return EMPTY
        self._following = [count - totals.item(slots[0]) for slots in endings]
        taken = self._taken = Taken(count)
        taken.note(self.choices, chunk, totals - 1)

        def fetch(index: int, slots: Slots) -> Chunk:
            return taken.note(self.inputs[index], self.inputs[index].fill(len(slots)), slots)

        return merged(choices[live], fetch)
