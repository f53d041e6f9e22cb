"""Marks which elements of a padded `distribute` are real."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.core.chunks import Array, Chunk, Struct
from headrace.core.errors import InvalidArgumentError
from headrace.core.node import INFINITE, Observe, OneToOne, frozen
from headrace.core.seeds import counters
from headrace.core.spec import Spec
from headrace.core.stage import Context, Positions, UnaryCursor
from headrace.core.structure import Layout
from headrace.ops.calls import call_each
from headrace.ops.enumerate import pairs
from headrace.ops.ranks.dealing import Distribute
from headrace.runtime.processes.remote import good_positions


@frozen
class Mask(OneToOne):
    """Between it and its `Distribute` lie only the maps that run on this rank's elements."""

    kind = "distribute mask"

    key: str

    def marked(self, element: Any, mark: Any) -> Any:
        if not isinstance(element, Mapping):
            return element, mark
        if self.key in element:
            raise InvalidArgumentError(
                f"The element has a key {self.key!r} already. Choose another `mask_key`."
            )
        layout: Any = Layout.of(element)
        return layout._replace(keys=(*element, self.key)).build([*element.values(), mark])

    def spec(self, observe: Observe) -> Any:
        return self.marked(self.input.spec(observe), Spec((), np.bool_))

    def arguments(self) -> dict[str, Any]:
        return {"mask_key": self.key}

    def open(self, context: Context) -> "_MaskCursor":
        return _MaskCursor(self, context)


class _MaskCursor(UnaryCursor[Mask]):
    def __init__(self, node: Mask, context: Context) -> None:
        super().__init__(node, context)
        stage = self.input
        while not isinstance(stage.node, Distribute):
            (stage,) = stage.context.inputs
        self._dealer: Any = stage.cursor

    def pull(self, count: int) -> Chunk:
        start = self.input.position
        chunk = self.input.pull(count)
        return self._marked(chunk, counters(start, chunk.length))

    def gather(self, positions: Positions) -> Chunk:
        return self._marked(self.input.gather(positions), positions)

    def rewind(self, count: int) -> bool:
        return self.input.rewind(count)

    def _padding_from(self) -> Any:
        node = self._dealer.node
        if not node.random_access:
            return self._dealer.padding_from
        if node.undealt == INFINITE:
            return INFINITE
        return node.taken + node.share(node.undealt, "uneven")

    def _marked(self, chunk: Chunk, positions: Positions) -> Chunk:
        good, key = chunk.good, self.node.key
        if not good.length:
            return chunk
        real = good_positions(chunk, positions) < self._padding_from()
        kind = good.layout.kind if type(good) is Struct else None
        if isinstance(good, Struct) and kind is dict and key not in good.layout.keys:
            layout = Layout(dict, (*good.layout.keys, key))
            return chunk.refill(Struct(layout, [*good.children, Array(real)], good.length))
        if kind is tuple or (isinstance(good, Array) and not good.array.dtype.hasobject):
            return chunk.refill(pairs(good, Array(real)))
        each = zip(good.iter_rows(), real, strict=True)
        return chunk.refill(call_each(self.context, self.node.marked, chunk, positions.item, each))
