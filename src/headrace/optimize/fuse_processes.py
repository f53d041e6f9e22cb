"""Runs neighbouring process stages in the same worker, with no trip back between them.

Both stay stages of the plan, so their positions, random streams and saved states are untouched.
"""

from headrace.core.node import Node
from headrace.ops.elementwise import Elementwise


def fuse_processes(node: Node) -> Node:
    if isinstance(node, Elementwise) and node.can_share_workers_with(node.input):
        return node.changed(fused=True)
    return node
