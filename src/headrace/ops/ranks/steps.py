"""Refuses the plans in which one rank could run out first, and leave the others waiting."""

from headrace.core.errors import FailedPreconditionError, InvalidArgumentError
from headrace.core.node import INFINITE, Node
from headrace.ops.random_order import counts_by_data
from headrace.ops.ranks.dealing import Distribute, DistributeFiles, dealers
from headrace.runtime.ranks import find_ranks


def _endless_stages(plan: Node) -> set[Node]:
    """They include a filter or the like over endless input, whose `size` is unknown."""
    endless: set[Node] = set()
    for node in plan.sources_first():
        may_end = node.size is not None or node.kind in ("take", "take_while") or not node.inputs
        if node.size == INFINITE or (not may_end and endless.issuperset(node.inputs)):
            endless.add(node)
    return endless


def refuse_remainder(node: Distribute) -> None:
    """Unless the elements come out even, someone has to say what becomes of the last ones."""
    count = node.undealt
    if node.remainder or node.block == 1 or node.input in _endless_stages(node.input):
        return
    if count is None or count % node.block:
        amount = "an unknown number of" if count is None else str(count)
        advice = '"pad" to repeat some under a mask, ' * (not node.dealt)
        raise InvalidArgumentError(
            f"Stage {node} cannot share {amount} {'remaining ' * bool(node.dealt)}elements evenly "
            f"among {node.num_replicas} ranks, in multiples of {node.multiple_of}. Give it a "
            f'`remainder`: "drop" to leave some out, {advice}or "uneven" if the ranks never wait '
            "for each other."
        )


def _finite_dealers(plan: Node) -> list[Distribute]:
    """Those that promise equal counts, and whose end can be the end of the plan."""
    if not (promising := [node for node in dealers(plan) if node.remainder != "uneven"]):
        return []
    endless, reached = _endless_stages(plan), {plan}
    for node in reversed(list(plan.sources_first())):
        if node in reached and node not in endless:
            reached.update(node.inputs)
    return [node for node in promising if node in reached and node not in endless]


def refuse_unequal_counts(node: Node) -> None:
    """Checks a stage that is being added."""
    # The size of an `unbatch` is slow to work out, so it is left alone where nothing is dealt.
    if (node.kind in ("unbatch", "rebatch") and not dealers(node)) or not counts_by_data(node):
        return
    for dealer in _finite_dealers(node):
        if not isinstance(dealer, DistributeFiles):
            raise InvalidArgumentError(
                f"How many elements stage {node} gives depends on the data, so after {dealer} the "
                "ranks would take unequal numbers of steps. Put it before `distribute`, or after "
                '`repeat()`, or pass `remainder="uneven"` if the ranks never wait for each other.'
            )


def refuse_unequal_run(plan: Node) -> None:
    """Checks what only the finished plan shows."""
    for dealer in _finite_dealers(plan):
        if isinstance(dealer, DistributeFiles) and dealer.remainder is None:
            raise InvalidArgumentError(
                f"Stage {dealer} splits files, so the ranks would take unequal numbers of steps. "
                'Make the dataset endless with `repeat()`, or pass `remainder="uneven"`.'
            )
    for dealer in dealers(plan):
        if dealer.presumed_alone and (found := find_ranks()) and found[0] > 1:
            raise FailedPreconditionError(
                f"Stage {dealer} was built before this process joined a job of {found[0]} ranks, "
                "so each would get every element. Build it once the process group has started."
            )
