"""Has a map write its large results straight into the batch that follows it."""

from headrace.core.node import Node
from headrace.ops.batch import Batch
from headrace.ops.indexable import Indexable
from headrace.ops.map import Map, RandomMap


def fill_batch(node: Node) -> Node:
    if type(node) is not Batch or not isinstance(node.input, Map | RandomMap | Indexable):
        return node
    return node.with_inputs({node.input: node.input.changed(fills_batch=node.batch_size)})
