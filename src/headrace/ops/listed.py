"""Reads an inner dataset whose elements are in memory, without opening a stage for it."""

from sys import getrefcount
from typing import Any

from headrace.core.chunks import EMPTY, END, Chunk, Rows
from headrace.core.codec import Encoder, Saveable
from headrace.core.meter import Meter
from headrace.core.node import Node
from headrace.core.ownership import claim_each
from headrace.core.stage import State
from headrace.ops.merging import LARGE_ELEMENT
from headrace.ops.repeat import Repeat
from headrace.ops.sources import InMemory, row_reader

_HELD_BY_LANE = next(map(getrefcount, [object()])) + 2
"""The count of a plan that only a `Listed` and its lane hold, as `_private_items` takes it."""

_MOST_REPEATED = 1024


def can_be_listed(plan: Node) -> bool:
    """Whether it is in memory, or a few repeats of a list."""
    if isinstance(plan, Repeat) and isinstance(plan.input, InMemory):
        few = plan.count * max(plan.input.size, 1) <= _MOST_REPEATED
        return few and type(plan.input.elements) is Rows
    return isinstance(plan, InMemory)


class Listed(Saveable):
    """What an interleave needs of a `Stage`. Opening a real one costs more than a short list."""

    __slots__ = ("_elements", "_meter", "_plan", "_position", "_row")

    def __init__(self, plan: Any, meter: Meter) -> None:
        self._plan = plan
        repeats = isinstance(plan, Repeat)
        elements = Rows(plan.input.elements.items * plan.count) if repeats else plan.elements
        self._elements: Chunk = elements
        self._row = row_reader(elements)
        self._meter = meter
        self._position = 0
        meter.calls_until_weighing -= 1
        if meter.calls_until_weighing < 0 and elements.length:
            meter.weigh(elements.slice(0, 1))

    def pull(self, count: int) -> Chunk:
        return self.fill(min(count, self._meter.request_limit))

    def fill(self, count: int) -> Chunk:
        elements, start = self._elements, self._position
        if not (count := min(count, elements.length - start)):
            return EMPTY
        self._position += count
        self._meter.elements += count
        return (
            elements if count == elements.length else elements.slice(start, start + count)
        ).lend()

    def next(self) -> Any:
        if self._position == self._elements.length:
            return END
        self._position += 1
        self._meter.elements += 1
        if self._meter.element_bytes > LARGE_ELEMENT and (items := self._private_items()):
            taken, items[self._position - 1] = [items[self._position - 1]], None
            return claim_each(taken)[0]
        return self._row(self._position - 1)

    def _private_items(self) -> list[Any] | None:
        """The list of a dataset that the function made just for this lane. It need not be kept."""
        alone = next(map(getrefcount, [self._plan])) == _HELD_BY_LANE
        listed = self._plan.kind in ("from_list", "from_tensors")
        return self._elements.items if alone and listed and type(self._elements) is Rows else None

    def available(self, count: int) -> int:
        return self._elements.length - self._position

    def rewind(self, count: int) -> bool:
        return False  # It was made by a user's function, so nothing reads it ahead.

    def ready(self) -> bool:
        return True

    def last_origin(self, record: bytes | None) -> str | None:
        return self._elements.origin(self._position - 1, record)

    def save(self, encoder: Encoder) -> Any:
        return encoder.encode({"position": self._position})

    def restore(self, state: State) -> None:
        self._position = range(self._elements.length + 1).index(state["position"])
