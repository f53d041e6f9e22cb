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
from headrace.core.stage import Context, State
from headrace.ops.merging import (
    LARGE_ELEMENT,
    Combination,
    Slots,
    Taken,
    merged,
    merged_spec,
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


class ChooseCursor(Cursor[_C]):
    steps = True

    def __init__(self, node: _C, context: Context) -> None:
        super().__init__(node, context)
        self.inputs = [context.open(plan, role) for role, plan in enumerate(node.datasets)]
        self.choices = context.open(node.choices, "choices")
        self.live = np.ones(len(self.inputs), bool)
        """False for each dataset that was chosen, and had ended."""

        self.finished = False
        self._exhausted: list[int] = []
        self._taken = Taken(0)
        self._reach = REQUEST_ELEMENTS

    def pull(self, count: int) -> Chunk:
        self._taken = Taken(0)
        while not self.finished:
            chunk = self.choices.pull(min(count, self._reach))
            if not chunk.length:
                break
            choices = self._leading_choices(chunk)
            served = self._servable(choices) if len(choices) else 0
            # Looking at choices that are then given back must not cost more than serving the rest.
            self._reach = 2 * served + 8 if served < chunk.length else max(self._reach, 2 * served)
            self.choices.unread(chunk.slice(max(served, 1), chunk.length))
            if not len(choices):
                return failed(self._checked(chunk.slice(0, 1).rows()[0]))
            if not served:
                self.exhaust(int(choices[0]))
            elif (elements := self._serve(chunk.slice(0, served), choices[:served])).length:
                return elements
        return EMPTY

    def step(self) -> Any:
        while not self.finished:
            choice = self._checked(self.choices.next())
            if isinstance(choice, Marker):
                return choice
            if self.live[choice]:
                if (element := self.inputs[choice].next()) is not END:
                    return element
                self.exhaust(choice)
        return END

    def rewind(self, count: int) -> bool:
        return self._taken.give_back(count)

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
        self.finished = self.node.stop_on_empty or len(self._exhausted) == len(self.inputs)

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
            if slots[0] < limit and self.live[index]:
                stage, wanted = self.inputs[index], int(slots.searchsorted(limit))
                # A silent stage reads ahead anyway, and adding to what it holds would copy that.
                large = stage.node.silent and stage.meter.element_bytes > LARGE_ELEMENT
                if (available := stage.available(1 if large else wanted)) < wanted:
                    limit = int(slots[available])
        return limit

    def _serve(self, chunk: Chunk, choices: NDArray[np.intp]) -> Chunk:
        """Meets the choices in `chunk`, except those of a dataset that has ended."""
        live = self.live[choices]
        if not (count := int(live.sum())):
            return EMPTY
        taken = self._taken = Taken(count)
        taken.note(self.choices, chunk, live.cumsum() - 1)

        def fetch(index: int, slots: Slots) -> Chunk:
            return taken.note(self.inputs[index], self.inputs[index].fill(len(slots)), slots)

        return merged(choices[live], fetch)
