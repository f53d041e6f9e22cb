"""`concatenate`: the elements of several datasets, one dataset after another."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, chain, takewhile
from typing import Any

import numpy as np

from headrace.core.chunks import Indices
from headrace.core.lazy import cached_property
from headrace.core.node import INFINITE, Node, Observe, Size, frozen
from headrace.core.stage import Context, Positions, Stage
from headrace.ops.chain import ChainCursor
from headrace.ops.merging import Combination, merged_spec


@frozen
class Concatenate(Combination):
    kind = "concatenate"

    parts: tuple[Node, ...]

    @staticmethod
    def of(plans: Sequence[Node], name: str | None) -> "Concatenate":
        """Takes over the parts of other concatenations, so that a long chain of them stays flat."""
        nested = [plan.parts if isinstance(plan, Concatenate) else (plan,) for plan in plans]
        node = Concatenate(nested[0] + tuple(chain(*nested[1:])), name=name)
        # Going through all the parts again at each link of a chain would take quadratic time.
        depths = [plan.depth + (not isinstance(plan, Concatenate)) for plan in plans]
        vars(node)["depth"] = max(depths)
        return node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.parts

    @cached_property
    def size(self) -> Size:
        sizes: list[Any] = [part.size for part in self.parts]
        return INFINITE if INFINITE in sizes else None if None in sizes else sum(sizes)

    def spec(self, observe: Observe) -> Any:
        return merged_spec(self.parts, observe)

    def open(self, context: Context) -> "_ConcatenateCursor":
        return _ConcatenateCursor(self, context, kept_open=len(self.parts))


class _ConcatenateCursor(ChainCursor[Concatenate]):
    def open_part(self, number: int) -> Stage:
        return self.context.open(self.node.parts[number], role=number)

    def has_next_part(self) -> bool:
        return self.part + 1 < len(self.node.parts)

    def place(self, position: int) -> tuple[int, int]:
        part = bisect_right(self._starts, position) - 1
        return part, position - self._starts[part]

    def places(self, positions: Positions) -> tuple[Indices, Positions]:
        parts = self._start_array.searchsorted(positions, side="right") - 1
        return parts, positions - self._start_array[parts]

    @cached_property
    def _starts(self) -> list[int]:
        """For random access: the first position of each part that a position can reach."""
        sizes: list[Any] = [part.size for part in self.node.parts[:-1]]
        return list(takewhile(lambda start: start < 2**64, accumulate(sizes, initial=0)))

    @cached_property
    def _start_array(self) -> Positions:
        return np.array(self._starts, np.uint64)
