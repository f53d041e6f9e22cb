"""Marks which elements of a padded `distribute` are real."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.core.chunks import Array, Chunk, Marker, Struct
from headrace.core.cursor import UnaryCursor
from headrace.core.errors import InvalidArgumentError
from headrace.core.node import Observe, OneToOne, frozen
from headrace.core.seeds import counters
from headrace.core.spec import Spec
from headrace.core.stage import Context, Positions
from headrace.ops.calls import call_each
from headrace.ops.enumerate import pairs
from headrace.ops.masks import with_mask, with_mask_column
from headrace.ops.ranks.dealing import Distribute
from headrace.runtime.processes.remote import good_positions


@frozen
class Mask(OneToOne):
    """Between it and its `Distribute` lie only the maps that run on this rank's elements."""

    kind = "distribute mask"

    key: str
    blank: bool = False
    """Whether every element counts as padding."""

    def marked(self, element: Any, mark: Any) -> Any:
        is_dict = type(element) is dict or isinstance(element, Mapping)
        return with_mask(element, self.key, mark) if is_dict else (element, mark)

    def spec(self, observe: Observe) -> Any:
        return self.marked(self.input.spec(observe), Spec((), np.bool_))

    def arguments(self) -> dict[str, Any]:
        return {"mask_key": self.key}

    def open(self, context: Context) -> "_MaskCursor":
        return _MaskCursor(self, context)


class _MaskCursor(UnaryCursor[Mask]):
    steps = True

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

    def step(self) -> Any:
        return self._marked_one(self.input.next(), self.input.position - 1)

    def get(self, position: int) -> Any:
        return self._marked_one(self.input.get(position), position)

    def rewind(self, count: int) -> bool:
        return self.input.rewind(count)

    def _padding_from(self) -> Any:
        if self.node.blank:
            return 0
        return (self._dealer.node if self.node.random_access else self._dealer).padding_from

    def _marked_one(self, element: Any, position: int) -> Any:
        if isinstance(element, Marker):
            return element
        try:
            real = position < self._padding_from()
            return self.node.marked(element, np.True_ if real else np.False_)
        except InvalidArgumentError as error:
            return self.context.failure(error, position)

    def _marked(self, chunk: Chunk, positions: Positions) -> Chunk:
        good = chunk.good
        if not good.length:
            return chunk
        real = good_positions(chunk, positions) < self._padding_from()
        if dicts := with_mask_column(good, self.node.key, real):
            return chunk.refill(dicts)
        is_tuples = type(good) is Struct and good.layout.kind is tuple
        if is_tuples or (isinstance(good, Array) and not good.array.dtype.hasobject):
            return chunk.refill(pairs(good, Array(real)))
        each = zip(good.iter_rows(), real, strict=True)
        return chunk.refill(call_each(self.context, self.node.marked, chunk, positions.item, each))
