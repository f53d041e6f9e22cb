"""`unbatch` and `rebatch`: take batches apart, and put them together in other sizes."""

from itertools import accumulate
from typing import Any

from headrace.core.chunks import (
    EMPTY,
    Array,
    Batches,
    Chunk,
    Struct,
    Traced,
    concat,
    failed,
    from_batch,
)
from headrace.core.components import declared_specs, is_exact
from headrace.core.cursor import UnaryCursor
from headrace.core.errors import InvalidArgumentError
from headrace.core.lazy import cached_property
from headrace.core.node import INFINITE, Node, Observe, Size, Unary, frozen
from headrace.core.spec import batched
from headrace.core.stage import Context
from headrace.core.structure import leaves, map_leaves
from headrace.ops.batch import Batch, BatchCursor, runs
from headrace.ops.early import early_specs


def _leading_size(specs: Any) -> int | None:
    """The size of every batch, if `specs` tell it. It refuses any that cannot be split."""
    sizes = {}
    for path, spec in leaves(specs):
        if is_exact(spec):
            if not spec.shape:
                raise InvalidArgumentError(f"{path} is {spec}, which has no leading axis to split.")
            if spec.shape[0] is not None:
                sizes[path] = spec.shape[0]
    if len(set(sizes.values())) > 1:
        listed = " and ".join(f"{path} has {size}" for path, size in sizes.items())
        raise InvalidArgumentError(f"All components need the same leading size, but {listed}.")
    return next(iter(sizes.values()), None)


def _batch_size(plan: Node) -> int | None:
    # `batch` knows its size even past a function, where the specs are only observed.
    if type(plan) is Batch and plan.drop_remainder:
        return plan.batch_size
    return _leading_size(declared_specs(plan))


@frozen
class Unbatch(Unary):
    kind = "unbatch"

    def __post_init__(self) -> None:
        super().__post_init__()
        _leading_size(early_specs(self.input))

    @cached_property
    def size(self) -> Size:
        size = self.input.size
        each = None if size is None else _batch_size(self.input)
        if size == 0 or each == 0:
            return None if size == INFINITE else 0
        if size is None or size == INFINITE:
            return size
        return None if each is None else size * each

    def spec(self, observe: Observe) -> Any:
        return map_leaves(lambda spec: spec.with_shape(spec.shape[1:]), self.input.spec(observe))

    def open(self, context: Context) -> "_UnbatchCursor":
        return _UnbatchCursor(self, context)


class _UnbatchCursor(UnaryCursor[Unbatch]):
    _largest = 0  # The most elements in a batch so far, by which to reckon how many are needed.

    def pull(self, count: int) -> Chunk:
        while True:
            start = self.input.position
            chunk = self.input.pull(-(-count // self._largest) if self._largest else 1)
            if not chunk.length:
                return EMPTY
            pieces: list[Chunk] = []
            for first, run, failure in runs(chunk):
                pieces += [*self._split(run, start + first), failure]
            if (elements := concat(pieces)).length:
                return elements

    def _split(self, batches: Chunk, start: int) -> list[Chunk]:
        if batches.length and (elements := _merged(batches)) is not None:
            self._largest = max(self._largest, elements.length // batches.length)
            return [elements]
        pieces = []
        for position, batch in enumerate(batches.rows(), start):
            try:
                pieces.append(from_batch(batch))
            except Exception as error:
                pieces.append(failed(self.context.failure(error, position)))
        self._largest = max([self._largest, *map(len, pieces)])
        return pieces


def _merged(batches: Chunk) -> Chunk | None:
    """The elements of all the batches at once, if their form allows that."""
    if isinstance(batches, Batches):
        return batches.elements if batches.elements.columnar else None
    if isinstance(batches, Array) and batches.array.ndim > 1 and not batches.array.dtype.hasobject:
        count, size, *rest = batches.array.shape
        return Array(batches.array.reshape(count * size, *rest), batches.borrowed)
    if isinstance(batches, Struct) and not isinstance(batches, Traced):
        children = [merged for merged in map(_merged, batches.children) if merged is not None]
        if len(children) == len(batches.children) and len(set(map(len, children))) == 1:
            return batches.with_children(children, children[0].length)
    return None


@frozen
class Rebatch(Batch):
    """Batches the elements of an `Unbatch` in each of `sizes` in turn."""

    kind = "rebatch"

    sizes: tuple[int, ...]

    @cached_property
    def size(self) -> Size:
        size: Any = self.input.size
        if size is None or size == INFINITE:
            return size  # type: ignore[no-any-return]
        rounds, rest = divmod(size, sum(self.sizes))
        whole = sum(end <= rest for end in accumulate(self.sizes))
        short = rest > sum(self.sizes[:whole]) and not self.drop_remainder
        return int(rounds * len(self.sizes) + whole + short)

    def spec(self, observe: Observe) -> Any:
        if len(self.sizes) == 1:
            return super().spec(observe)
        return batched(self.input.spec(observe), None)

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"batch_size": self.sizes}

    def open(self, context: Context) -> BatchCursor:
        return super().open(context) if len(self.sizes) == 1 else _CyclingCursor(self, context)


class _CyclingCursor(BatchCursor):
    node: Rebatch
    saved = (*BatchCursor.saved, "_turn")
    _turn = 0

    def pull(self, count: int) -> Chunk:
        self._size = self.node.sizes[self._turn % len(self.node.sizes)]
        return super().pull(1)

    def _collate(self, elements: Chunk, start: int) -> Chunk:
        self._turn += 1
        return super()._collate(elements, start)

    def rewind(self, count: int) -> bool:
        return False
