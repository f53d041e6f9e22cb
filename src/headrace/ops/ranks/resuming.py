"""Fits a checkpoint to the ranks that restore it.

On a random-access plan, ranks in step have all saved the same position, and between them have
used up a prefix of the input. Other ranks deal from the end of that prefix on. Their own position
runs on from the saved one, so no stage downstream needs a different state.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from headrace.core.errors import FailedPreconditionError
from headrace.core.fingerprint import last_stage
from headrace.core.node import Node, OneToOne, Unary
from headrace.core.stage import State
from headrace.ops.batch import Batch
from headrace.ops.extent import Take
from headrace.ops.ranks.dealing import Distribute, dealers
from headrace.ops.ranks.steps import refuse_remainder


class Deal(NamedTuple):
    """What a checkpoint keeps of a `Distribute`."""

    num_replicas: int
    multiple_of: int
    remainder: str | None
    rank: int
    taken: int
    dealt: int

    @staticmethod
    def of(node: Distribute) -> "Deal":
        return Deal(*(getattr(node, name) for name in Deal._fields))

    def __str__(self) -> str:
        return (
            f"rank {self.rank} of {self.num_replicas}, with multiple_of={self.multiple_of} and "
            f"remainder={self.remainder!r}"
        )


def deals(plan: Node) -> list[Deal]:
    return list(map(Deal.of, dealers(plan)))


def _descent(plan: Node) -> tuple[list[Unary], Node]:
    """The last stages that only group or change elements in order, and the one before them."""
    stages: list[Unary] = []
    last = last_stage(plan)
    while isinstance(plan, OneToOne | Batch) or (isinstance(plan, Take) and last not in stages):
        stages.append(plan)
        plan = plan.input
    return stages, plan


def fitted(
    plan: Node, state: State, saved: Sequence[Any], adjustable: Mapping[str, int]
) -> tuple[Node, State]:
    """The plan to open and its state, for a checkpoint with these deals and `adjustable`."""
    stages, base = _descent(plan)
    last = last_stage(plan)
    resized = adjustable != last.adjustable()
    by_position = "cursor" not in state
    for node, values in zip(dealers(plan), saved, strict=True):
        then, now = Deal(*values), Deal.of(node)
        taken, dealt = then.taken, then.dealt
        if node is base and by_position and (resized or then[:3] != now[:3]):
            sizes = [stage.batch_size for stage in stages if isinstance(stage, Batch)]
            old_sizes = [*adjustable.values(), *sizes[len(adjustable) :]]
            dealt += (state["position"] * math.prod(old_sizes) - taken) * then.num_replicas
            taken, resized = state["position"] * math.prod(sizes), False
        elif then[:3] != now[:3] or (then.rank != now.rank and not by_position):
            reason = (
                f"Stage {base} is in the way. To resume on other ranks, put it before `distribute`."
                if by_position
                else "It holds more than a position, so each rank has to restore its own."
            )
            raise FailedPreconditionError(
                f"The checkpoint is of {then}, but stage {node} is {now}. {reason}"
            )
        if dealt:
            moved = replace(node, taken=taken, dealt=dealt)
            refuse_remainder(moved)
            plan = moved
            for stage in reversed(stages):
                plan = replace(stage, input=plan)
    return plan, last.adjust(state, adjustable) if resized else state
