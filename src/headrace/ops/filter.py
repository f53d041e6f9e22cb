"""`filter`: keeps the elements for which a predicate holds."""

from collections.abc import Callable
from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks import Array, Chunk, Flawed, Marker, Rows, with_failures
from headrace.core.cursor import UnaryCursor
from headrace.core.errors import Cancelled, InvalidArgumentError
from headrace.core.node import Calling, frozen
from headrace.core.ownership import clone
from headrace.core.stage import Context
from headrace.ops.calls import Locate, Shortcut, call, call_each, call_on_runs, failure_at

_BOOLEANS = frozenset({bool, np.bool_})
_SPARE = 64


@frozen
class Filter(Calling):
    kind = "filter"

    predicate: Callable[..., Any]
    vectorized: bool
    shortcut: Shortcut | None = None

    def remarks(self) -> list[str]:
        return [self.shortcut.remark()] if self.shortcut else []

    def open(self, context: Context) -> "_FilterCursor":
        return _FilterCursor(self, context)


class _FilterCursor(UnaryCursor[Filter]):
    def __init__(self, node: Filter, context: Context) -> None:
        super().__init__(node, context)
        self._recorders = context.scope.recorders
        names = "filtered_elements", "dropped_elements"
        self._tags = [context.tag(name) for name in names] if self._recorders else []
        self._seen_per_kept = 1.0
        self.steps = not (node.vectorized or self._recorders)

    def step(self) -> Any:
        while not isinstance(element := self.input.next(), Marker):
            if self.context.cancelled:
                raise Cancelled
            try:
                if call(self.node.predicate, clone(element)):
                    break
            except Exception as error:
                origin = self.last_origin(getattr(error, "record", None))
                return self.context.failure(error, self.input.position - 1, origin)
        return element

    def last_origin(self, record: bytes | None) -> str | None:
        return self.input.last_origin(record)

    def pull(self, count: int) -> Chunk:
        while True:
            locate = self.input.position.__add__
            chunk = self.input.pull(self._request_for(count))
            if not chunk.length:
                return chunk
            kept = self._sift(chunk, locate)
            for recorder in self._recorders:
                recorder.count(self._tags[0], kept.good.length)
                recorder.count(self._tags[1], chunk.length - kept.length)
            self._seen_per_kept = chunk.length / max(kept.length, 1)
            if kept.length:
                return kept

    def _request_for(self, count: int) -> int:
        """Where nobody can tell, asks for enough to keep `count`, not just the shortfall."""
        shortcut = self.node.shortcut
        if shortcut and shortcut.may_run_ahead() and not self._recorders:
            return int(count * self._seen_per_kept) + _SPARE
        return count

    def _sift(self, chunk: Chunk, locate: Locate) -> Chunk:
        if self.node.vectorized:
            return _select(chunk, call_on_runs(self.context, self._on_run, chunk, locate))
        proven = self.node.shortcut(chunk.good) if self.node.shortcut else None
        if isinstance(proven, Array) and proven.array.ndim == 1:
            return _select(chunk, Array(proven.array.astype(bool, copy=False)))
        # The predicate gets copies, so what it does to them cannot change the elements.
        rows = chunk.good.lend().iter_rows()
        verdicts = call_each(self.context, self.node.predicate, chunk, locate, rows)
        if type(chunk) is Rows and type(verdicts) is Rows:
            with suppress(Exception):  # `_truths` finds out which verdict has no truth.
                return Rows(list(compress(chunk.items, verdicts.items)), chunk.ownership)
        return _select(chunk, self._truths(chunk, verdicts, locate))

    def _on_run(self, run: Chunk) -> Chunk:
        verdicts = np.asarray(call(self.node.predicate, run.stack()))
        if verdicts.shape != (run.length,):
            raise InvalidArgumentError(
                f"A vectorized predicate must give one value for each of {run.length} elements, "
                f"not an array of shape {verdicts.shape}."
            )
        return Array(verdicts.astype(bool))

    def _truths(self, chunk: Chunk, verdicts: Chunk, locate: Locate) -> Chunk:
        good = verdicts.good
        assert isinstance(good, Rows)
        if _BOOLEANS.issuperset(map(type, good.items)):
            return verdicts
        # Taking a value's truth can raise as well, as it does for an array.
        truths, failures = [], dict(verdicts.failures)
        for index, verdict in enumerate(verdicts.rows()):
            try:
                if index not in failures:
                    truths.append(bool(verdict))
            except Exception as error:
                failures[index] = failure_at(self.context, error, chunk, index, locate)
        return with_failures(Rows(truths), failures)


def _mask(verdicts: Chunk) -> NDArray[np.bool_]:
    if isinstance(verdicts, Array):
        return verdicts.array
    return np.fromiter(verdicts.rows(), bool, verdicts.length)


def _select(chunk: Chunk, verdicts: Chunk) -> Chunk:
    """Keeps every failure, and each good element whose verdict is true."""
    keep = _mask(verdicts.good)
    if isinstance(verdicts, Flawed):
        judged = chunk.good.take(verdicts.good_slots())
        chunk = chunk.refill(Flawed(judged, verdicts.failures))
    if isinstance(chunk, Flawed):
        good, keep = keep, np.ones(chunk.length, bool)
        keep[chunk.good_slots()] = good
    indices = keep.nonzero()[0]
    return chunk if len(indices) == chunk.length else chunk.take(indices)
