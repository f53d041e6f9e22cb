"""Marks which elements of a padded `distribute` are real."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.core.chunks import Array, Chunk, Struct
from headrace.core.node import Observe, OneToOne, frozen
from headrace.core.spec import Spec
from headrace.core.stage import Context, Positions
from headrace.ops.enumerate import pairs
from headrace.ops.masks import with_mask, with_mask_column
from headrace.ops.positional import PositionalCursor
from headrace.ops.ranks.dealing import Distribute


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


class _MaskCursor(PositionalCursor[Mask]):
    def __init__(self, node: Mask, context: Context) -> None:
        super().__init__(node, context)
        stage = self.input
        while not isinstance(stage.node, Distribute):
            (stage,) = stage.context.inputs
        self._dealer: Any = stage.cursor

    def changed(self, element: Any, position: int) -> Any:
        return self.node.marked(element, np.True_ if position < self._padding_from() else np.False_)

    def changed_together(self, good: Chunk, positions: Positions) -> Chunk | None:
        real = positions < self._padding_from()
        is_tuples = type(good) is Struct and good.layout.kind is tuple
        if is_tuples or (isinstance(good, Array) and not good.array.dtype.hasobject):
            return pairs(good, Array(real))
        return with_mask_column(good, self.node.key, real)

    def _padding_from(self) -> Any:
        if self.node.blank:
            return 0
        return (self._dealer.node if self.node.random_access else self._dealer).padding_from
