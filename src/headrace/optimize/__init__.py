"""Plan-to-plan rewrites, which change how fast a plan runs and nothing else.

A rewrite takes a node whose inputs are rewritten already. What it returns must give the same
elements, failures and saved state, so that a checkpoint restores with rewrites on or off.
"""

from collections.abc import Callable

from headrace.core.node import Node
from headrace.core.scope import Scope
from headrace.core.stage import Stage
from headrace.optimize.drop_idle import drop_idle
from headrace.optimize.fill_batch import fill_batch
from headrace.optimize.fuse_processes import fuse_processes
from headrace.optimize.keep_packed import keep_packed
from headrace.optimize.parse_ahead import parse_ahead
from headrace.optimize.vectorize import vectorize
from headrace.runtime.allocator import keep_freed_blocks

REWRITES: tuple[Callable[[Node], Node], ...] = (
    drop_idle,
    vectorize,
    keep_packed,
    parse_ahead,
    fill_batch,
    fuse_processes,
)


def rewrite(plan: Node) -> Node:
    """The plan as it will run."""
    return plan if plan.merged_options().rewrites is False else _rewritten(plan)


def open_rewritten(plan: Node, scope: Scope) -> Stage:
    """Opens a plan with the rewrites that its options allow, for its inner datasets as well."""
    keep_freed_blocks()
    if scope.run.options.rewrites is False:
        return Stage(plan, scope)
    scope.run.rewrite = _rewritten
    return Stage(_rewritten(plan), scope)


def _rewritten(plan: Node) -> Node:
    done: dict[Node, Node] = {}
    for original in plan.sources_first():
        node = original.with_inputs(done)
        for apply in REWRITES:
            node = apply(node)
        done[original] = node
    return done[plan]
