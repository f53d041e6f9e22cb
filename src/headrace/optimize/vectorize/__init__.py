"""Runs a per-element function once on a whole chunk, where that provably changes nothing.

The function is never called. Its bytecode (`bytecode`) is interpreted on symbols (`interpreter`,
`trace`), and each NumPy operation is replaced by its form for a batch (`rules`, `hazards`). That
`proof` gives a `program`, which the `shortcut` caches and runs on `chunks`.
"""

from headrace.core.node import Node
from headrace.ops.bucket import BucketByLength
from headrace.ops.filter import Filter
from headrace.ops.map import Map
from headrace.optimize.vectorize.shortcut import Vectorizer

__all__ = ["Vectorizer", "vectorize"]


def vectorize(node: Node) -> Node:
    """Gives a stage's function a shortcut, which declines whatever it cannot prove."""
    if isinstance(node, BucketByLength) and not node.shortcut:
        return node.changed(shortcut=Vectorizer(node.length_of, source=node.input))
    if not isinstance(node, Map | Filter) or node.vectorized or node.shortcut:
        return node
    function = node.function if isinstance(node, Map) else node.predicate
    return node.changed(shortcut=Vectorizer(function, isinstance(node, Filter), node.input))
