"""A random-access dataset that is held open, for look-ups by index."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from headrace.core import arguments
from headrace.core.chunks import Failure
from headrace.core.errors import (
    Cancelled,
    FailedPreconditionError,
    InvalidArgumentError,
    OutOfRangeError,
)
from headrace.core.lazy import cached_property
from headrace.core.node import INFINITE, Node
from headrace.core.scope import Scope
from headrace.core.stage import Positions
from headrace.dataset.base import wrap
from headrace.ops.access_rules import indexable_size
from headrace.optimize import open_rewritten

_CLOSED = "The materialized dataset was closed."


def position_of(index: Any, size: int | float) -> int:
    """Checks an index. A negative one counts from the end."""
    number = index if type(index) is int else arguments.integer("index", index)
    position = number + size if number < 0 else number
    if 0 <= position < size and position < 2**64:
        return int(position)
    dataset = "an infinite dataset" if size == INFINITE else f"a dataset of size {size}"
    limit = " Positions end at 2**64 - 1." if 0 <= position < size else ""
    raise OutOfRangeError(f"Index {number} is out of range for {dataset}.{limit}")


def positions_of(indices: Iterable[Any], size: int | float) -> Positions:
    """As `position_of`, for a list or an array."""
    if hasattr(indices, "ndim"):
        indices = np.asarray(indices)
        if indices.ndim != 1 or indices.dtype == bool:
            raise InvalidArgumentError(
                f"Indices must be a 1-D array of integers, not {indices.dtype} of shape "
                f"{indices.shape}. For a mask, use `np.flatnonzero(mask)`."
            )
        if indices.dtype.kind in "iu" and len(indices) and indices.min() >= 0:
            position_of(indices.max(), size)
            return indices.astype(np.uint64)
        indices = indices.tolist()
    return np.array([position_of(index, size) for index in indices], np.uint64)


class Materialized:
    """One epoch of a dataset, whose elements are computed as they are asked for.

    Threads may share it. It is also a map-style dataset, as PyTorch's `DataLoader` takes.

    >>> with hr.Dataset.range(10).map(lambda x: x * x).materialize() as squares:
    ...     squares.size, squares.get(3), squares.element_spec.dtype
    (10, np.int64(9), dtype('int64'))
    >>> squares.close()  # The `with` has done so already.
    """

    def __init__(self, plan: Node, epoch: int) -> None:
        self._size = indexable_size(plan, "Indexing")
        self._reachable = min(self._size, 2**64)
        self._plan = plan
        self._epoch = epoch
        self._process = os.getpid()
        scope = Scope.start(plan, epoch)
        self._draws = list(scope.draws.items())
        self._stage = open_rewritten(plan, scope)
        self._finalizer = weakref.finalize(self, self._stage.close)

    @property
    def size(self) -> int:
        """The number of elements, or `hr.INFINITE_CARDINALITY`."""
        return wrap(self._plan).cardinality()

    @cached_property
    def element_spec(self) -> Any:
        """As `Dataset.element_spec`."""
        return wrap(self._plan).element_spec

    def get(self, index: int) -> Any:
        """Computes one element, or raises its exception. A negative index counts from the end."""
        if type(index) is not int or not 0 <= index < self._reachable:
            index = position_of(index, self._size)
        stage = self._stage
        try:
            if stage.context.cancelled:
                raise Cancelled
            element = stage.cursor.get(index)
        except Cancelled:
            raise FailedPreconditionError(_CLOSED) from None
        if type(element) is Failure:
            raise element.error
        return element

    __getitem__ = get

    def __getitems__(self, indices: Iterable[int]) -> list[Any]:
        try:
            rows = self._stage.gather(positions_of(indices, self._size)).rows()
        except Cancelled:
            raise FailedPreconditionError(_CLOSED) from None
        for row in rows:
            if type(row) is Failure:
                raise row.error
        return rows

    def __iter__(self) -> Any:
        # Python would otherwise index until an IndexError, which may be a function's own.
        return wrap(self._plan).iterator(self._epoch)

    def __len__(self) -> int:
        return len(wrap(self._plan))

    def __bool__(self) -> bool:
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        return Materialized, (self._plan, self._epoch)

    def close(self) -> None:
        """Releases any files now. Dropping the handle does the same."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _is_stale(self) -> bool:
        """True in a forked child, and once a restore has replaced an unseeded stage's seed."""
        for stage, draw in self._draws:
            if stage.seed != draw.seed:
                return True
        return self._process != os.getpid()
