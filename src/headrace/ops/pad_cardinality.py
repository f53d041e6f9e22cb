"""`pad_to_cardinality`: appends elements of zeros, and marks which elements are real."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.core.chunks import END, Array, Chunk, Rows, Sequences, Struct, concat, failed
from headrace.core.errors import InvalidArgumentError
from headrace.core.lazy import cached_property
from headrace.core.node import INFINITE, Observe, Unary, frozen
from headrace.core.ragged import splits_from
from headrace.core.spec import Spec
from headrace.core.stage import Context, Positions
from headrace.core.structure import Layout, describe
from headrace.ops import single
from headrace.ops.masks import with_mask, with_mask_column
from headrace.ops.positional import PositionalCursor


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


class _PadCursor(PositionalCursor[PadToCardinality]):
    saved = ("input", "_padded")
    _padded = 0

    def changed(self, element: Any, position: int) -> Any:
        return self.node.marked(element, np.True_)

    def changed_together(self, good: Chunk, positions: Positions) -> Chunk | None:
        return with_mask_column(good, self.node.mask_key, np.ones(good.length, bool))

    def pull(self, count: int) -> Chunk:
        chunk = super().pull(count)
        start = self.input.position + self._padded
        if chunk.length or (count := min(count, self.node.count - start)) <= 0:
            return chunk
        self._padded += count
        return self._padding(count, start)

    def step(self) -> Any:
        element = super().step()
        return next(iter(self.pull(1).rows()), END) if element is END else element

    def get(self, position: int) -> Any:
        real = position < (self.node.input.size or 0)
        return super().get(position) if real else self._padding(1, position).rows()[0]

    def gather(self, positions: Positions) -> Chunk:
        is_padding = positions >= np.uint64(self.node.input.size or 0)
        chunk, beyond = super().gather(positions[~is_padding]), positions[is_padding]
        if not len(beyond):
            return chunk
        chunk = concat([chunk, self._padding(len(beyond), beyond.item(0))])
        return chunk.take(is_padding.argsort(kind="stable").argsort())

    def rewind(self, count: int) -> bool:
        return not self._padded and super().rewind(count)

    def seek(self, position: int) -> None:
        self.input.seek(int(min(position, self.node.input.size or 0)))
        self._padded = position - self.input.position

    def _padding(self, count: int, position: int) -> Chunk:
        try:
            filler = self.node.filler
        except Exception as error:
            filler = failed(self.context.failure(error, position))
        return filler.take(np.zeros(count, np.intp))
