"""Runs a per-element function once on a whole chunk, where that provably changes nothing.

The function is never called. Its bytecode (`bytecode`) is interpreted on symbols (`interpreter`,
`trace`), and each NumPy operation is replaced by its form for a batch (`rules`, `hazards`). That
gives a `program`, which is cached and run on chunks (`shortcut`, `chunks`).
"""

from dataclasses import replace

from headrace.core.node import Node
from headrace.ops.filter import Filter
from headrace.ops.map import Map
from headrace.optimize.vectorize.shortcut import Vectorizer

__all__ = ["Vectorizer", "vectorize"]


def vectorize(node: Node) -> Node:
    """Gives a `map` or `filter` a shortcut, which declines whatever it cannot prove."""
    if isinstance(node, Map | Filter) and not node.vectorized and node.shortcut is None:
        if isinstance(node, Map):
            return replace(node, shortcut=Vectorizer(node.function))
        return replace(node, shortcut=Vectorizer(node.predicate, predicate=True))
    return node
