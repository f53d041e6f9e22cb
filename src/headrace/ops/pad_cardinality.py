"""`pad_to_cardinality`: appends elements of zeros, and marks which elements are real."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.core.chunks import (
    EMPTY,
    END,
    Array,
    Chunk,
    Marker,
    Rows,
    Sequences,
    Struct,
    concat,
    failed,
)
from headrace.core.cursor import UnaryCursor
from headrace.core.errors import InvalidArgumentError
from headrace.core.lazy import cached_property
from headrace.core.node import INFINITE, Observe, Unary, frozen
from headrace.core.ragged import splits_from
from headrace.core.spec import Spec
from headrace.core.stage import Context, Positions
from headrace.core.structure import Layout, describe
from headrace.ops import single
from headrace.ops.calls import Locate, call_each
from headrace.ops.masks import with_mask, with_mask_column


@frozen
class PadToCardinality(Unary):
    kind = "pad_to_cardinality"

    count: int
    mask_key: str

    def __post_init__(self) -> None:
        super().__post_init__()
        size = self.input.size
        if size is None:
            raise InvalidArgumentError(
                "`pad_to_cardinality` needs a dataset of known size. Declare the size with "
                "`assert_cardinality`."
            )
        if size > self.count:
            found = "is infinite" if size == INFINITE else f"has {size} already"
            raise InvalidArgumentError(f"Cannot pad to {self.count} elements: the dataset {found}.")

    @property
    def size(self) -> int:
        return self.count

    @cached_property
    def random_access(self) -> bool:
        return self.input.random_access

    def spec(self, observe: Observe) -> Any:
        return self.marked(self.input.spec(observe), Spec((), np.bool_))

    def marked(self, element: Any, mark: Any) -> Any:
        if not isinstance(element, Mapping):
            raise InvalidArgumentError(
                f"`pad_to_cardinality` needs elements that are dicts, not {describe(element)}."
            )
        return with_mask(element, self.mask_key, mark)

    @cached_property
    def filler(self) -> Chunk:
        """One element of padding. It is made on first use, since that may run the input."""
        return _zeros(self.spec(single.observe)).lend()

    def arguments(self) -> dict[str, Any]:
        return {"cardinality": self.count, "mask_key": self.mask_key}

    def open(self, context: Context) -> "_PadCursor":
        return _PadCursor(self, context)


def _zeros(specs: Any) -> Chunk:
    """A chunk of one element. Text is empty, and so is an axis of unknown size."""
    if layout := Layout.of(specs):
        return Struct(layout, list(map(_zeros, layout.values(specs))), 1)
    shape = [size or 0 for size in specs.shape]
    if isinstance(specs.dtype, type) or specs.dtype.hasobject:
        array = np.empty((1, *shape), object)
        array.fill(specs.dtype() if isinstance(specs.dtype, type) else None)
    else:
        array = np.zeros((1, *shape), specs.dtype)
    if specs.shape[:1] == (None,):
        return Sequences.from_splits(array[0], splits_from([0]))
    return Rows(array.tolist()) if array.ndim == 1 and array.dtype.hasobject else Array(array)


class _PadCursor(UnaryCursor[PadToCardinality]):
    saved = ("input", "_padded")
    steps = True
    _padded = 0

    def pull(self, count: int) -> Chunk:
        locate = self.input.position.__add__
        chunk = self.input.pull(count)
        if chunk.length:
            return self._real(chunk, locate)
        start = self.input.position + self._padded
        count = min(count, self.node.count - start)
        if count <= 0:
            return EMPTY
        self._padded += count
        return self._padding(count, start)

    def step(self) -> Any:
        element = self.input.next()
        if element is END:
            return next(iter(self.pull(1).rows()), END)
        if isinstance(element, Marker):
            return element
        try:
            return self._mark(element)
        except InvalidArgumentError as error:
            return self.context.failure(error, self.input.position - 1)

    def gather(self, positions: Positions) -> Chunk:
        is_padding = positions >= np.uint64(self.node.input.size or 0)
        real, beyond = positions[~is_padding], positions[is_padding]
        chunk = self._real(self.input.gather(real), real.item) if len(real) else EMPTY
        if not len(beyond):
            return chunk
        chunk = concat([chunk, self._padding(len(beyond), beyond.item(0))])
        return chunk.take(is_padding.argsort(kind="stable").argsort())

    def seek(self, position: int) -> None:
        self.input.seek(int(min(position, self.node.input.size or 0)))
        self._padded = position - self.input.position

    def _mark(self, element: Any) -> Any:
        return self.node.marked(element, np.True_)

    def _real(self, chunk: Chunk, locate: Locate) -> Chunk:
        good = chunk.good
        if dicts := with_mask_column(good, self.node.mask_key, np.ones(good.length, bool)):
            return chunk.refill(dicts)
        unspread = zip(good.iter_rows())
        return chunk.refill(call_each(self.context, self._mark, chunk, locate, unspread))

    def _padding(self, count: int, position: int) -> Chunk:
        try:
            filler = self.node.filler
        except Exception as error:
            filler = failed(self.context.failure(error, position))
        return filler.take(np.zeros(count, np.intp))
