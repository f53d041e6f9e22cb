"""`cache`: keeps the first complete pass in memory, and serves it from then on.

A checkpoint holds no contents. It holds their origin, which is all that the input's random stages
depended on in the pass that filled the cache, so that a new process can run that pass again.
"""

import copy
from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate
from operator import index
from typing import Any, NamedTuple, TypeAlias, TypeVar

from headrace.core.chunks import (
    END,
    Chunk,
    Failure,
    Rows,
    Sequences,
    Struct,
    concat,
    failed,
    with_failures,
)
from headrace.core.cursor import Cursor, IndexedCursor
from headrace.core.errors import FailedPreconditionError
from headrace.core.lazy import cached_property
from headrace.core.meter import REQUEST_ELEMENTS
from headrace.core.node import Node, Size, Unary, frozen
from headrace.core.ownership import clone
from headrace.core.seeds import Draw
from headrace.core.stage import Context, Stage, State
from headrace.ops.unpin import unpinned

Origin: TypeAlias = tuple[Any, ...]
"""The draws, passes and lineage of a scope. It is empty for an input that is not random."""


def _replica(failure: Failure) -> Failure:
    """A copy with no traceback, through which a kept error would keep its iterator alive."""
    error = failure.error
    try:
        twin = copy.copy(error)
    except Exception:  # Its constructor takes other arguments than `args`.
        twin = type(error).__new__(type(error))
    twin.args = error.args
    vars(twin).update(clone(vars(error)))
    return Failure(twin, from_reader=failure.from_reader)


def _with_replicas(chunk: Chunk) -> Chunk:
    return with_failures(chunk.good, {at: _replica(each) for at, each in chunk.failures.items()})


def _is_ragged(chunk: Chunk) -> bool:
    if isinstance(chunk, Struct):
        return any(map(_is_ragged, chunk.children))
    return isinstance(chunk, Sequences)


@frozen
class _Contents(Node):
    """A complete pass, in pieces, since joining them would need its memory twice."""

    kind = "cache contents"
    internal = True

    pieces: list[Chunk]
    starts: list[int]
    """Where each piece starts, and then where the last one ends."""

    @property
    def size(self) -> int:
        return self.starts[-1]

    @property
    def silent(self) -> bool:
        return True

    def open(self, context: Context) -> "_ContentsCursor":
        return _ContentsCursor(self, context)


class _ContentsCursor(IndexedCursor[_Contents]):
    def read(self, start: int, stop: int) -> Chunk:
        pieces, starts = self.node.pieces, self.node.starts
        chunk = concat(
            pieces[at].slice(max(start - starts[at], 0), min(stop, starts[at + 1]) - starts[at])
            for at in range(bisect_right(starts, start) - 1, bisect_right(starts, stop - 1))
        )
        return _with_replicas(chunk)


class Collector:
    """Gathers a pass into pieces of about one request each, and hands each to `keep`."""

    def __init__(self, source: Stage, keep: Callable[[Chunk], None]) -> None:
        self._meter = source.meter
        self._keep = keep
        self._recent: list[Chunk] = []
        self._rows: list[Any] = []  # These came one at a time, after `_recent`.
        self._count = 0

    def add(self, chunk: Chunk) -> Chunk:
        """Keeps the chunk, and lends it back."""
        chunk = unpinned(chunk)
        self._end_rows()
        self._recent.append(_with_replicas(chunk))
        self._added(chunk.length)
        return chunk.lend()

    def add_one(self, element: Any) -> Any:
        """Keeps the element, and gives a copy back."""
        if isinstance(element, Failure):
            self.add(failed(element))
            return element
        self._rows.append(element)
        self._added(1)
        return clone(element)

    def _added(self, count: int) -> None:
        self._count += count
        if self._count >= self._meter.request_limit:
            self.flush()

    def flush(self) -> None:
        self._end_rows()
        recent, self._recent, self._count = self._recent, [], 0
        if recent:
            self._keep(concat(recent).lend())

    def _end_rows(self) -> None:
        if self._rows:
            self._recent.append(Rows(self._rows))
            self._rows = []


class Filled(NamedTuple):
    origin: Origin
    contents: Node | None
    """None if the pass was completed before a checkpoint, and must be run again."""


class Store:
    """What all the runs of one cache share. `filled` is only ever replaced whole."""

    filled: Filled | None = None


@frozen
class Cache(Unary):
    kind = "cache"

    store: Store

    @cached_property
    def size(self) -> Size:
        return self.input.size

    @property
    def silent(self) -> bool:
        """Running ahead could complete a pass that the consumer abandons."""
        return False

    def open(self, context: Context) -> "CacheCursor[Any]":
        return CacheCursor(self, context)


def stores_of(plan: Node) -> list[Store]:
    return [node.store for node in plan.walk() if isinstance(node, Cache)]


_C = TypeVar("_C", bound=Cache)


class CacheCursor(Cursor[_C]):
    """Chooses between the contents and the input when it is first asked for elements."""

    steps = True

    def __init__(self, node: _C, context: Context) -> None:
        super().__init__(node, context)
        self._source: Stage | None = None
        self._origin: Origin = ()
        self._collector: Collector | None = None
        self._pieces: list[Chunk] = []
        self._may_be_ragged = True

    def pull(self, count: int) -> Chunk:
        chunk = (self._source or self._begin()).pull(count)
        if not chunk.length:
            self._complete()
        elif self._collector:
            return self._collector.add(chunk)
        return chunk

    def step(self) -> Any:
        source = self._source or self._begin()
        if self._collector and self._may_be_ragged:
            # Only a chunk shows which arrays are to make a `Ragged` when a later pass is batched.
            chunk = self.pull(1)
            self._may_be_ragged = bool(chunk.failures) or _is_ragged(chunk)
            return chunk.rows()[0] if chunk.length else END
        element = source.next()
        if element is END:
            self._complete()
        elif self._collector:
            return self._collector.add_one(element)
        return element

    def prepare(self) -> None:
        (self._source or self._begin()).cursor.prepare()

    def _begin(self) -> Stage:
        filled = self.node.store.filled
        self._origin = filled.origin if filled else self._own_origin()
        if filled and filled.contents:
            self._source = self.context.open(filled.contents, "contents")
        else:
            self._source = self._open_input()
            self._collector = self._collect(self._source)
        return self._source

    def _collect(self, source: Stage) -> Collector:
        return Collector(source, self._pieces.append)

    def _own_origin(self) -> Origin:
        scope = self.context.scope
        draws = tuple(tuple(scope.draws[stage]) for stage in self.node.input.random_stages)
        return (draws, scope.passes, scope.lineage) if draws else ()

    def _open_input(self) -> Stage:
        scope = self.context.scope
        if self._origin:
            draws, passes, lineage = self._origin
            each = zip(self.node.input.random_stages, draws, strict=True)
            by_stage = {stage: Draw(*draw) for stage, draw in each}
            scope = scope._replace(draws=by_stage, passes=passes, lineage=lineage)
        return self.context.open(self.node.input, scope=scope)

    def _complete(self) -> None:
        """Of passes that run side by side, the first to end is the one that is kept."""
        store, collector, self._collector = self.node.store, self._collector, None
        contents = None
        if collector:
            collector.flush()
            pieces, self._pieces = self._pieces, []
            contents = _Contents(pieces, [0, *accumulate(map(len, pieces))], site=self.node.site)
        if store.filled in (None, (self._origin, None)):
            store.filled = Filled(self._origin, contents)

    def state(self) -> State:
        filled, source = self.node.store.filled, self._source
        state: State = {"filled": filled and filled.origin, "origin": self._origin}
        if source is None or not source.position:
            return state
        if source.node is self.node.input:
            return state | {"input": source}
        return state | self._place_in(source)

    def _place_in(self, contents: Stage) -> State:
        if unordered := self._unordered():
            raise FailedPreconditionError(
                f"Cannot save a place in stage {self.node}: a restore would fill it anew, and "
                f"{unordered} would give another order. Leave out `deterministic=False`."
            )
        return {"served": contents.position}

    def _unordered(self) -> Node | None:
        return next(filter(self._is_unordered, self.node.input.walk()), None)

    def _is_unordered(self, node: Node) -> bool:
        parallel = getattr(node, "parallelism", None) is not None
        return parallel and not self.context.scope.keeps_order(vars(node).get("deterministic"))

    def restore(self, state: State) -> None:
        store, origin = self.node.store, state["filled"]
        for draws, _, _ in filter(None, (origin, state["origin"])):
            if len([Draw(*map(index, draw)) for draw in draws]) != len(
                self.node.input.random_stages
            ):
                raise ValueError("the seeds of a cache are not those of its input")
        if self.node.input.random_stages and origin != (store.filled and store.filled.origin):
            store.filled = None if origin is None else Filled(origin, None)
        if "input" in state:
            # The start of this pass is gone, so it is left to the next one to fill the cache.
            self._origin = state["origin"]
            self._source = self._open_input()
            self._source.restore(state["input"])
        elif "served" in state:
            self._skip(state["served"])

    def _skip(self, count: int) -> None:
        if count < 0:
            raise ValueError(f"{count} elements cannot have been served")
        source = self._begin()
        if source.node is not self.node.input:
            source.seek(int(min(count, source.node.size or 0)))
        while (left := count - source.position) > 0:
            if not self.pull(min(left, REQUEST_ELEMENTS)).length:
                raise FailedPreconditionError(
                    f"Cannot restore stage {self.node}: it was saved after {count} elements, but "
                    f"its input now has only {source.position}."
                )
