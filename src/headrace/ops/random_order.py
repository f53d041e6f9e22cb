"""The stages that draw which elements come out, or when, and what sharding asks of them."""

from typing import Any, ClassVar

from headrace.core.errors import FailedPreconditionError
from headrace.core.node import Node, frozen
from headrace.core.scope import Scope
from headrace.core.seeds import Key, Randomness
from headrace.ops.batch import Batch

_SIEVES = frozenset(
    {
        "bucket_by_sequence_length",
        "filter",
        "group_by_reducer",
        "group_by_window",
        "ignore_errors",
        "pack",
        "rejection_resample",
        "take_while",
        "unique",
    }
)


@frozen
class RandomChoice(Node):
    """A stage that draws which elements come out, so that processes agree only with a seed."""

    seeds: Randomness

    @property
    def randomness(self) -> Randomness:
        return self.seeds

    @property
    def unseeded_order(self) -> bool:
        return self.seeds.given_seed is None


@frozen
class RandomOrder(RandomChoice):
    """A stage that draws which elements come when. With `reshuffle`, it does so in each epoch."""

    reshuffle_argument: ClassVar[str] = "reshuffle_each_iteration"

    reshuffle: bool

    def arguments(self) -> dict[str, Any]:
        return {"seed": self.seeds.given_seed, self.reshuffle_argument: self.reshuffle}

    def key(self, scope: Scope) -> Key:
        return scope.key(self.seeds, self.kind, every_epoch=self.reshuffle)


def counts_by_data(node: Any) -> bool:
    """Whether the values in a stage's input decide how many elements it gives, or which."""
    if node.kind == "rebatch":
        return counts_by_data(node.input)
    if node.kind == "unbatch":
        return not isinstance(node.input, Batch) and node.size is None
    if node.kind == "sliding_batch":
        return node.key is not None
    return node.kind in _SIEVES or hasattr(node, "make_plan")


def _deciding_input(node: Any) -> Any:
    if node.kind != "ignore_errors" and counts_by_data(node):
        return node.input
    return getattr(node, "choices", None)


def refuse_unseeded_order(plan: Node, shard: Node) -> None:
    """Each process would draw its own order, so the shards would overlap and leave gaps."""
    drawn: dict[Node, Node] = {}  # For each stage, one from which it has unseeded values.
    for node in plan.sources_first():
        cause = next((drawn[source] for source in node.inputs if source in drawn), None)
        if node.unseeded_order:
            problem = f"{node} has no seed"
        elif cause and (deciding := _deciding_input(node)) in drawn:
            problem = f"{drawn[deciding]} has no seed, and decides what {node} gives"
        else:
            # An interleave keeps a seed only for its inner datasets, checked as they open.
            seeds = None if hasattr(node, "make_plan") else node.randomness
            if cause or (seeds and seeds.given_seed is None):
                drawn[node] = cause or node
            continue
        raise FailedPreconditionError(
            f"Stage {shard} needs the same order in every process, but {problem}. "
            "Give it a `seed`, or put it after sharding (`list_files` takes `shuffle=False`)."
        )
