"""`concatenate`: the elements of several datasets, one dataset after another."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate, takewhile
from typing import Any

import numpy as np

from headrace.core.chunks import END, Indices
from headrace.core.lazy import cached_property
from headrace.core.node import INFINITE, Node, Observe, Size, frozen
from headrace.core.stage import Context, Positions, Stage
from headrace.ops.chain import ChainCursor
from headrace.ops.merging import merged_spec, sharing


@frozen
class Concatenate(Node):
    kind = "concatenate"

    parts: tuple[Node, ...]

    @staticmethod
    def of(plans: Iterable[Node], name: str | None) -> "Concatenate":
        """Takes over the parts of other concatenations, so that a long chain of them stays flat."""
        parts: list[Node] = []
        for plan in plans:
            parts += plan.parts if isinstance(plan, Concatenate) else [plan]
        return Concatenate(tuple(parts), name=name)

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.parts

    @cached_property
    def size(self) -> Size:
        sizes: list[Any] = [part.size for part in self.parts]
        return INFINITE if INFINITE in sizes else None if None in sizes else sum(sizes)

    @cached_property
    def silent(self) -> bool:
        return all(part.silent for part in self.parts)

    @cached_property
    def random_access(self) -> bool:
        return all(part.random_access for part in self.parts)

    @cached_property
    def starts(self) -> Positions:
        """For random access: the first position of each part that a position can reach."""
        sizes: list[Any] = [part.size for part in self.parts[:-1]]
        reachable = takewhile(lambda start: start < 2**64, accumulate(sizes, initial=0))
        return np.array(list(reachable), np.uint64)

    def spec(self, observe: Observe) -> Any:
        return merged_spec(self.parts, observe)

    def arguments(self) -> dict[str, Any]:
        return {"datasets": sharing(self.parts)}

    def open(self, context: Context) -> "_ConcatenateCursor":
        return _ConcatenateCursor(self, context, kept_open=len(self.parts))


class _ConcatenateCursor(ChainCursor[Concatenate]):
    steps = True

    def open_part(self, number: int) -> Stage:
        return self.context.open(self.node.parts[number], role=number)

    def has_next_part(self) -> bool:
        return self.part + 1 < len(self.node.parts)

    def place(self, position: int) -> tuple[int, int]:
        starts = self.node.starts.tolist()
        part = bisect_right(starts, position) - 1
        return part, position - starts[part]

    def places(self, positions: Positions) -> tuple[Indices, Positions]:
        parts = self.node.starts.searchsorted(positions, side="right") - 1
        return parts, positions - self.node.starts[parts]

    def step(self) -> Any:
        while (element := self.input.next()) is END and self.has_next_part():
            self._begin_part(self.part + 1)
        return element

    def rewind(self, count: int) -> bool:
        return count <= self.input.position and self.input.rewind(count)
