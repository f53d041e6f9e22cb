"""Puts a `Distribute` as far upstream as it can go, so that a rank works only on what it keeps."""

from collections.abc import Callable
from dataclasses import replace

from headrace.core.errors import InvalidArgumentError
from headrace.core.node import INFINITE, Node, OneToOne, Unary
from headrace.ops.checks import EnsureSpec
from headrace.ops.collate import Collate
from headrace.ops.elementwise import Elementwise
from headrace.ops.extent import Skip, Take
from headrace.ops.interleave import Interleave
from headrace.ops.repeat import Repeat
from headrace.ops.shuffle import Shuffle
from headrace.ops.stats import Recording

Deal = Callable[[Node], Node]

_HOLDERS = ("cache", "snapshot")


def _is_map(node: Node) -> bool:
    return isinstance(node, Elementwise) and not isinstance(node, Collate)


def _may_follow(node: Node) -> bool:
    """Whether a stage gives the same for an element, whichever others it sees."""
    passes_on = isinstance(node, OneToOne) and node.transparent
    return passes_on or _is_map(node) or isinstance(node, EnsureSpec | Recording)


def before_maps(plan: Node, deal: Deal, *, in_order: bool = False) -> Node:
    """`deal(plan)`, with the last maps moved after it. With `in_order`, they must keep order.

    In a stream, maps are fetched from beyond the stages that never look at an element as well,
    unless they draw random numbers, which go by position.
    """
    moved: list[Unary] = []
    blind: list[Unary] = []
    crossed, node = 0, plan
    while isinstance(node, Unary):
        if (_is_map(node) and not node.randomness) if blind else _may_follow(node):
            moved.append(node)
            crossed, plan = len(blind), node.input
        elif isinstance(node, Shuffle | Repeat | Take | Skip) and (blind or not node.random_access):
            blind.append(node)
        else:
            break
        node = node.input
    for stage in reversed(blind[:crossed]):
        plan = replace(stage, input=plan)
    plan = deal(plan)
    for stage in reversed(moved):
        ordered = stage.changed(deterministic=True) if in_order and _is_map(stage) else stage
        plan = replace(ordered, input=plan)
    return plan


def before_readers(plan: Node, deal: Deal, num_replicas: int) -> Node:
    """The plan with `deal` applied to the names that each of its first readers opens."""
    twins: dict[Node, Node] = {}
    for node in plan.sources_first():
        split = [source in twins for source in node.inputs]
        if any(split):
            if node.kind in _HOLDERS or node.random_access:
                raise InvalidArgumentError(
                    f'`by="file"` must come before stage {node}, which is built on all the files.'
                )
            if any(source.size != INFINITE for source in node.inputs if source not in twins):
                raise InvalidArgumentError(
                    f'`by="file"` cannot split stage {node}, since one of its inputs reads no '
                    "files. Distribute each input by itself."
                )
            twins[node] = replace(node.with_inputs(twins))
        elif isinstance(node, Interleave):
            count = node.input.size
            if node.random_access or (count is not None and count < num_replicas):
                problem = "reads by position" if node.random_access else f"has only {count}"
                raise InvalidArgumentError(
                    f'`by="file"` needs to give files to {num_replicas} ranks, but stage {node} '
                    f'{problem}. Use `by="element"`.'
                )
            twins[node] = replace(node, input=deal(node.input))
    if plan not in twins:
        raise InvalidArgumentError('`by="file"` needs a file reader or an `interleave` upstream.')
    return twins[plan]
