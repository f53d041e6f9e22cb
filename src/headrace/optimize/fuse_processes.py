"""Runs neighbouring process stages in the same worker, with no trip back between them.

Both stay stages of the plan, so their positions, random streams and saved states are untouched.
On Ray, a reader of indexed files moves to the workers as well.
"""

from headrace.core.node import Node
from headrace.ops.elementwise import Elementwise


def fuse_processes(node: Node) -> Node:
    if isinstance(node, Elementwise) and (
        node.can_share_workers_with(node.input) or node.can_read_in_workers()
    ):
        return node.changed(fused=True)
    return node
