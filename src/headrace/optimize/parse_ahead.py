"""Lets a `parse_example` that feeds a prefetch use more cores."""

from headrace.core.arguments import AUTOTUNE
from headrace.core.node import Node
from headrace.ops.batch import Batch
from headrace.ops.parse import ParseExample
from headrace.ops.prefetch import Prefetch


def parse_ahead(node: Node) -> Node:
    return _with_parallel_parse(node) if isinstance(node, Prefetch) and node.buffer_size else node


def _with_parallel_parse(node: Prefetch | Batch) -> Node:
    source = node.input
    # Only over a silent input can nobody tell that parsing runs further ahead.
    if isinstance(source, ParseExample) and source.silent and not (source.parallel or source.wide):
        parallel = source.changed(parallelism=AUTOTUNE, deterministic=True, silent=False)
        return node.with_inputs({source: parallel})
    if isinstance(source, Batch):
        return node.with_inputs({source: _with_parallel_parse(source)})
    return node
