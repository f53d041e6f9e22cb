"""Fits a checkpoint to the ranks that restore it.

On a random-access plan, ranks in step have all saved the same position, and between them have
used up a prefix of one sequence: the input of `distribute`, or else what `rounds` makes of the
ranks that began the run. Other ranks deal from the end of that prefix on. Their own position
runs on from the saved one, so no stage downstream needs a different state.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import field, fields, replace
from typing import Any, NamedTuple, NoReturn

from headrace.core.errors import FailedPreconditionError
from headrace.core.fingerprint import last_stage
from headrace.core.node import INFINITE, Node, OneToOne, Unary, frozen
from headrace.core.stage import State
from headrace.ops.batch import Batch, Stacking
from headrace.ops.concatenate import Concatenate
from headrace.ops.enumerate import Enumerate
from headrace.ops.extent import Take
from headrace.ops.ranks.dealing import Distribute, dealers
from headrace.ops.ranks.mask import Mask
from headrace.ops.ranks.rounds import in_rounds
from headrace.ops.ranks.steps import refuse_remainder
from headrace.ops.repeat import Repeat

_SPLIT = ("num_replicas", "multiple_of", "remainder")


class Deal(NamedTuple):
    """What a checkpoint keeps of a `Distribute`."""

    num_replicas: int
    multiple_of: int
    remainder: str | None
    rank: int
    taken: int
    dealt: int
    first_split: tuple[Any, ...] = ()
    """The `split` that the run began with, once it has moved."""

    @property
    def split(self) -> tuple[Any, ...]:
        return self[: len(_SPLIT)]

    def __str__(self) -> str:
        return (
            f"rank {self.rank} of {self.num_replicas}, with multiple_of={self.multiple_of} and "
            f"remainder={self.remainder!r}"
        )


@frozen
class _Redeal(Distribute):
    """Deals the rest of a run that has moved. It stands for all the dealers of the user's plan."""

    deals: tuple[Deal, ...] = field(default=(), kw_only=True)


def deals(plan: Node) -> list[Deal]:
    found = dealers(plan)
    if found and isinstance(found[0], _Redeal):
        return list(found[0].deals)
    return [Deal(n.num_replicas, n.multiple_of, n.remainder, n.rank, 0, 0) for n in found]


def fitted(
    plan: Node, state: State, saved: Sequence[Any], adjustable: Mapping[str, int]
) -> tuple[Node, State]:
    """The plan to open and its state, for a checkpoint with these deals and `adjustable`."""
    last = last_stage(plan)
    resized = adjustable != last.adjustable()
    if saved:
        then = [Deal(*values) for values in saved]
        if not all(0 <= d.rank < d.num_replicas and min(d.taken, d.dealt) >= 0 for d in then):
            raise ValueError("the place of a rank is malformed")
        move = _Move(plan, then, state)
        if move.redealt or (resized and not move.obstacle):
            return move.plan_after(state["position"], adjustable), state
        plan = move.plan_as_saved()
    return plan, last.adjust(state, adjustable) if resized else state


class _Move:
    """From the deals of a checkpoint to those of a plan. It refuses what cannot be done."""

    def __init__(self, plan: Node, then: list[Deal], state: State) -> None:
        self._plan, self._then, self._now = plan, then, deals(plan)
        self._stages, self._base = _descent(plan)
        changed = [old.split != new.split for old, new in zip(then, self._now, strict=True)]
        self.redealt = any(changed)
        self.obstacle = self._why_private(state)
        if self.obstacle and [old[:4] for old in then] != [new[:4] for new in self._now]:
            self._refuse()
        if isinstance(self._base, Distribute):
            at_odds = any(changed[1:])
        else:
            kinds = (
                {(d.num_replicas, d.rank, d.remainder) for d in ds} for ds in (then, self._now)
            )
            at_odds = max(map(len, kinds)) > 1
        if at_odds:
            self.obstacle = "To resume on other ranks, call `distribute` only once in the plan."
            if self.redealt:
                self._refuse()

    def plan_as_saved(self) -> Node:
        return self._dealing_from(self._then[0].taken, self._then[0].dealt)

    def plan_after(self, position: int, adjustable: Mapping[str, int]) -> Node:
        """Deals anew whatever the saved ranks had left at this position."""
        old = self._then[0]
        sizes = [stage.batch_size for stage in self._stages if isinstance(stage, Batch)]
        used = position * math.prod([*adjustable.values(), *sizes[len(adjustable) :]])
        if old.dealt or isinstance(self._base, Distribute):
            dealt = old.dealt + (used - old.taken) * old.num_replicas
        else:
            dealt = sum(int(min(plan.size or 0, used)) for plan in self._first_plans())
        return self._dealing_from(position * math.prod(sizes), dealt)

    def _why_private(self, state: State) -> str | None:
        """Why the state of one rank tells nothing about the others."""
        if "cursor" in state:
            return "It holds more than a position, so each rank has to restore its own."
        for node in self._plan.walk() if self._then[0].num_replicas > 1 else ():
            drawn = (part for part in (node, *node.inputs) if part.unseeded_order)
            if (unseeded := next(drawn, None)) and dealers(node):
                return f"Stage {unseeded} has no seed, so each rank has to restore its own."
        return None

    def _refuse(self) -> NoReturn:
        trios = zip(dealers(self._plan), self._then, self._now, strict=True)
        node, old, new = next(trio for trio in trios if trio[1][:4] != trio[2][:4])
        raise FailedPreconditionError(
            f"The checkpoint is of {old}, but stage {node} is {new}. {self.obstacle}"
        )

    def _first_plans(self, *, blank: bool = False) -> list[Node]:
        """The base as each rank ran it before any move. With `blank`, all its masks are false."""
        firsts = [dict(zip(_SPLIT, d.first_split or d.split, strict=True)) for d in self._then]
        splits = dict(zip(dealers(self._plan), firsts, strict=True))
        plans = []
        for rank in range(firsts[0]["num_replicas"]):
            twins: dict[Node, Node] = {}
            for node in self._base.sources_first():
                if isinstance(node, Distribute):
                    twins[node] = replace(node.with_inputs(twins), rank=rank, **splits[node])
                elif isinstance(node, Mask):
                    twins[node] = replace(node.with_inputs(twins), blank=blank)
                elif any(source in twins for source in node.inputs):
                    twins[node] = replace(node.with_inputs(twins))
            plans.append(twins[self._base])
        return plans

    def _dealing_from(self, taken: int, dealt: int) -> Node:
        if not dealt:
            return self._plan
        record = tuple(
            now._replace(taken=taken, dealt=dealt, first_split=then.first_split or then.split)
            for then, now in zip(self._then, self._now, strict=True)
        )
        model = dealers(self._base)[0]
        given = {item.name: getattr(model, item.name) for item in fields(model)}
        dealer = replace(_Redeal(**given), taken=taken, dealt=dealt, deals=record)
        if model is not self._base:
            dealer = self._over_first_plans(dealer)
        refuse_remainder(dealer)
        plan: Node = dealer
        for stage in reversed(self._stages):
            plan = replace(stage, input=plan)
        return plan

    def _over_first_plans(self, dealer: _Redeal) -> _Redeal:
        dealer = replace(dealer, input=in_rounds(self._first_plans()))
        if any(isinstance(node, Stacking) and dealers(node) for node in self._base.walk()):
            dealer = replace(dealer, multiple_of=1)  # It deals batches.
        if dealer.remainder != "pad" or dealer.undealt == INFINITE:
            return dealer
        # The mask lies upstream, so the padding has to bring its own.
        blanks = Repeat(in_rounds(self._first_plans(blank=True)), INFINITE)
        padding = Take(blanks, -dealer.undealt % dealer.block)
        return replace(dealer, input=Concatenate((dealer.input, padding)))


def _descent(plan: Node) -> tuple[list[Unary], Node]:
    """The last stages, which can go on over any rank's elements, and the base before them."""
    stages: list[Unary] = []
    last, batched = last_stage(plan), False
    while isinstance(plan, OneToOne | Batch) or (isinstance(plan, Take) and last not in stages):
        if batched and isinstance(plan, Enumerate):  # Another batch size would make it jump.
            break
        batched |= isinstance(plan, Batch)
        stages.append(plan)
        plan = plan.input
    return stages, plan
