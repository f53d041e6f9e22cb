"""`zip`: one element from each of several datasets, in a tuple or a mapping."""

from typing import Any

import numpy as np

from headrace.core.chunks import EMPTY, END, Chunk, Failure, Struct, with_failures
from headrace.core.cursor import Cursor
from headrace.core.lazy import cached_property
from headrace.core.node import Node, Observe, Size, frozen
from headrace.core.stage import Context, Positions, State
from headrace.core.structure import Layout
from headrace.ops.merging import Combination, Taken


@frozen
class Zip(Combination):
    """One level of a structure. A nested structure is a zip of zips."""

    kind = "zip"

    layout: Layout
    components: tuple[Node, ...]

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.components

    @cached_property
    def size(self) -> Size:
        sizes: list[Any] = [component.size for component in self.components]
        return None if None in sizes else min(sizes)

    def spec(self, observe: Observe) -> Any:
        return self.layout.build([component.spec(observe) for component in self.components])

    def arguments(self) -> dict[str, Any]:
        return {"keys": self.layout.keys, **super().arguments()}

    def open(self, context: Context) -> "_ZipCursor":
        return _ZipCursor(self, context)


def _joined(failures: list[Failure]) -> Failure:
    """An element has one slot, so its first failure speaks for the others."""
    first, *others = failures
    for other in others:
        note = f"Another component of this element failed with {other.error!r}."
        if note not in getattr(first.error, "__notes__", ()):  # A cache replays its failures.
            first.error.add_note(note)
    return Failure(first.error, from_reader=any(failure.from_reader for failure in failures))


class _ZipCursor(Cursor[Zip]):
    steps = True

    def __init__(self, node: Zip, context: Context) -> None:
        super().__init__(node, context)
        self.inputs = [context.open(plan, role) for role, plan in enumerate(node.components)]
        self._ended = False
        self._taken = Taken(0)

    def pull(self, count: int) -> Chunk:
        for stage in self.inputs:
            if self._ended or not (count := min(count, stage.available(count))):
                return EMPTY
        self._taken, slots = Taken(count), np.arange(count)
        return self._zipped([self._taken.note(s, s.fill(count), slots) for s in self.inputs])

    def step(self) -> Any:
        if self._ended:
            return END
        values = []
        for stage in self.inputs:
            if (value := stage.next()) is END:
                self._ended = True
                return END
            values.append(value)
        return self._element(values)

    def get(self, position: int) -> Any:
        return self._element([stage.get(position) for stage in self.inputs])

    def gather(self, positions: Positions) -> Chunk:
        return self._zipped([stage.gather(positions) for stage in self.inputs])

    def seek(self, position: int) -> None:
        for stage in self.inputs:
            stage.seek(position)

    def rewind(self, count: int) -> bool:
        return self._taken.give_back(count)

    def state(self) -> State:
        return {"inputs": self.inputs, "ended": self._ended}

    def restore(self, state: State) -> None:
        self._ended = state["ended"]
        for stage, saved in zip(self.inputs, state["inputs"], strict=True):
            stage.restore(saved)

    def _element(self, values: list[Any]) -> Any:
        if Failure in map(type, values):
            return _joined([value for value in values if isinstance(value, Failure)])
        return self.node.layout.build(values)

    def _zipped(self, columns: list[Chunk]) -> Chunk:
        length = columns[0].length
        failures: dict[int, list[Failure]] = {}
        for column in columns:
            for slot, failure in column.failures.items():
                failures.setdefault(slot, []).append(failure)
        if failures:
            whole = np.delete(np.arange(length), list(failures))
            columns, length = [column.take(whole) for column in columns], len(whole)
        good = Struct(self.node.layout, columns, length) if length else EMPTY
        return with_failures(good, {slot: _joined(found) for slot, found in failures.items()})
