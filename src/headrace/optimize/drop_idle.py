"""Drops the stages that do nothing and save nothing."""

from headrace.core.node import Node
from headrace.ops.options import WithOptions


def drop_idle(node: Node) -> Node:
    return node.input if isinstance(node, WithOptions) else node
