"""Joins the plans of all ranks into one, which gives their elements a round at a time.

Ranks in step have used up a prefix of that plan, so other ranks can deal the rest of it.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from headrace.core.chunks import Indices
from headrace.core.lazy import cached_property
from headrace.core.node import INFINITE, Node, Observe, OneToOne, Size, Unary, frozen
from headrace.core.scope import Scope
from headrace.core.seeds import Randomness
from headrace.core.stage import Context, Positions, Stage
from headrace.ops.batch import Batch
from headrace.ops.chain import ChainCursor
from headrace.ops.concatenate import Concatenate
from headrace.ops.enumerate import Enumerate
from headrace.ops.extent import Skip, Take
from headrace.ops.ranks.dealing import Distribute
from headrace.ops.reindex import Reindex, Route
from headrace.ops.repeat import Repeat


def in_rounds(plans: Sequence[Node]) -> Node:
    """`plans` are random-access, one for each rank. Common stages are widened, to run only once."""
    node, ranks = plans[0], len(plans)
    inputs = [plan.input for plan in plans if isinstance(plan, Unary)]
    if isinstance(node, Distribute) and inputs[0] is inputs[-1]:
        return replace(node, num_replicas=1, rank=0, multiple_of=node.block)
    if len({source.size for source in inputs}) == 1:
        if isinstance(node, Repeat | OneToOne) and not isinstance(node, Enumerate):
            return replace(node, input=in_rounds(inputs))
        if isinstance(node, Skip | Take):
            return replace(node, input=in_rounds(inputs), count=node.count * ranks)
        if isinstance(node, Reindex):
            return _OnRounds(in_rounds(inputs), node, ranks, site=node.site)
        if isinstance(node, Batch):
            return _batched(node, in_rounds(inputs), ranks)
    sizes: set[Any] = {0, *(plan.size for plan in plans)}
    stretches = [
        _Turns(tuple(plan for plan in plans if plan.size >= stop), start, stop, site=node.site)
        for start, stop in pairwise(sorted(sizes))
    ]
    return Concatenate(tuple(stretches), site=node.site) if stretches else node


def _batched(node: Batch, elements: Node, ranks: int) -> Node:
    """A round of batches holds the same elements as before, though not each batch does."""
    size: Any = node.input.size
    short = 0 if size == INFINITE else size % node.batch_size
    if not short:
        return replace(node, input=elements)
    count = (size - short) * ranks
    whole = replace(node, input=Take(elements, count, site=node.site))
    last = replace(node, input=Skip(elements, count, site=node.site), batch_size=short)
    return whole if node.drop_remainder else Concatenate((whole, last), site=node.site)


@frozen
class _OnRounds(Reindex):
    """Picks whole rounds as `stage` picks one rank's elements."""

    kind = "distribute"

    stage: Reindex
    ranks: int

    @property
    def size(self) -> Size:
        return self.ranks * (self.stage.size or 0)

    @property
    def randomness(self) -> Randomness | None:
        return self.stage.randomness

    def route(self, scope: Scope) -> Route:
        route, ranks = self.stage.route(scope), self.ranks
        return lambda positions: route(positions // ranks) * ranks + positions % ranks


@frozen
class _Turns(Node):
    """The rounds from `start` to `stop`, read from the ranks' own plans. It only gathers."""

    kind = "distribute"

    plans: tuple[Node, ...]
    start: int
    stop: int | float

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.plans

    @property
    def size(self) -> Size:
        return (self.stop - self.start) * len(self.plans)

    @property
    def random_access(self) -> bool:
        return True

    @cached_property
    def silent(self) -> bool:
        return self.plans[0].silent

    def spec(self, observe: Observe) -> Any:
        return self.plans[0].spec(observe)

    def open(self, context: Context) -> "_TurnsCursor":
        return _TurnsCursor(self, context, kept_open=len(self.plans))


class _TurnsCursor(ChainCursor[_Turns]):
    def open_part(self, number: int) -> Stage:
        return self.context.open(self.node.plans[number])

    def places(self, positions: Positions) -> tuple[Indices, Positions]:
        rounds, ranks = np.divmod(positions, np.uint64(len(self.node.plans)))
        return ranks, rounds + np.uint64(self.node.start)
