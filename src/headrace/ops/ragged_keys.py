"""Keeps a feature of variable length ragged in a batch, also after a function has had it.

A function sees and returns plain arrays. Their lengths cannot say how to batch them, since the
type of a batch would then vary with the data. So the plan says it, by the feature's key.
"""

from typing import Any

from headrace.core.chunks import Chunk, Rows, Struct
from headrace.core.components import as_ragged, split
from headrace.core.lazy import cached_property
from headrace.core.node import Node, Observe, frozen
from headrace.core.stacking import as_array, stack
from headrace.core.structure import Layout
from headrace.ops.batch import Batch, Stacking
from headrace.ops.bucket import BucketByLength
from headrace.ops.checks import EnsureSpec
from headrace.ops.interleave import Interleave
from headrace.ops.keyed import Keyed
from headrace.ops.map import Map, RandomMap
from headrace.ops.pack import Pack
from headrace.ops.parse import ParseExample
from headrace.ops.scan import Scan
from headrace.ops.unbatch import Unbatch
from headrace.ops.window import Window

_SETS_SHAPES = BucketByLength | EnsureSpec | Interleave | Keyed | Pack | Stacking | Unbatch | Window


def batch_of(plan: Node, size: int, drop_remainder: bool, name: str | None) -> Batch:
    """The stage of `batch`."""
    # Inferring features reads files, which must wait for the run.
    ragged = any(parse.features is None or parse.ragged_keys for parse in _hidden_parses(plan))
    return (_RaggedKeysBatch if ragged else Batch)(plan, size, drop_remainder, name=name)


def _hidden_parses(plan: Node) -> list[ParseExample]:
    """The stages that parsed the plan's elements, if a function has had those since."""
    nodes = [plan]
    for node in nodes:
        if not isinstance(node, _SETS_SHAPES | ParseExample):
            nodes += [source for source in node.inputs if source not in nodes]
    hidden = any(isinstance(node, Map | RandomMap | Scan) for node in nodes)
    return [node for node in nodes if hidden and isinstance(node, ParseExample)]


@frozen
class _RaggedKeysBatch(Batch):
    @cached_property
    def _keys(self) -> set[str]:
        return {key for parse in _hidden_parses(self.input) for key in parse.ragged_keys}

    def member_spec(self, observe: Observe) -> Any:
        def loosened(specs: Any, key: Any) -> Any:
            if layout := Layout.of(specs):
                return layout.build(loosened(specs[key], key) for key in layout.keys)
            return (
                specs.with_shape([None]) if key in self._keys and len(specs.shape) == 1 else specs
            )

        return loosened(self.input.spec(observe), None)

    def collate(self, elements: Chunk) -> Chunk:
        if not self._keys:
            return super().collate(elements)
        return Rows([self._stack(elements, None, "element")])

    def _stack(self, column: Chunk, key: Any, path: str) -> Any:
        if not (column.columnar or isinstance(column, Rows | Struct)):
            column = Rows(column.rows())
        layout, parts = split(column, path)
        if layout:
            pairs = zip(layout.keys, parts, strict=True)
            return layout.build(self._stack(part, k, path + layout.step(k)) for k, part in pairs)
        if key in self._keys and as_array(column.lend().slice(0, 1).rows()[0], path).ndim == 1:
            return as_ragged(column, path)
        return stack(column.items, path) if type(column) is Rows else column.stack()
