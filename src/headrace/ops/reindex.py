"""The stages that are arithmetic on positions: slices, index lists, `global_shuffle` and `sample`.

They buffer nothing, and their input computes only the elements that they pick.
"""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from headrace.core.chunks import END, Chunk
from headrace.core.cursor import IndexedCursor
from headrace.core.errors import OutOfRangeError
from headrace.core.lazy import cached_property
from headrace.core.node import Node, SameSize, Size, frozen
from headrace.core.scope import Scope
from headrace.core.seeds import Key, counters
from headrace.core.stage import Context, Positions, Stage
from headrace.ops import draws
from headrace.ops.access_rules import finite_size
from headrace.ops.merging import request_across
from headrace.ops.permutation import Permutation
from headrace.ops.random_order import RandomOrder

Route = Callable[[Any], Any]
"""Gives, for an array of positions in a stage's output or for one int, those in its input."""

_NO_POSITIONS = counters(0, 0)
_ROUTED_SINGLY = 128  # Until then, routing ahead would cost more than it saves.
_ROUTED_AHEAD = 1024
_GATHER_SECONDS = 0.01


def strided(source: Node, start: int, step: int, positions: Any) -> Any:
    """The `Route` to `start + step * positions`, which are positions in `source`."""
    size: Any = source.size
    one = type(positions) is int
    if size > 2**64:
        last = start + max(step, 0) * (positions if one else int(positions.max()))
        if last >= 2**64:
            raise OutOfRangeError(f"Position {last} of stage {source} is beyond 2**64 - 1.")
    if one:
        return start + step * positions
    # Arithmetic modulo 2**64 is exact for a negative step too.
    return positions * np.uint64(step % 2**64) + np.uint64(start)


class RoutedCursor(IndexedCursor[Any]):
    """Only ever gathers from its input."""

    def __init__(self, node: Node, context: Context, source: Stage, route: Route) -> None:
        super().__init__(node, context)
        self.input = source
        self._route = route
        self._routed = _NO_POSITIONS
        self._routed_from = 0
        self._parallel_input: bool | None = None
        self._sources = 0
        # Of an input that is not simply in memory, the first `pull` finds out.
        self.steps = source.node.silent and not (source.node.inputs or source.node.files)

    def pull(self, count: int) -> Chunk:
        if self._parallel_input is None:
            self._look_upstream()
        meter = self.context.meter
        if self._parallel_input:
            # A parallel stage can spread only what it is asked for at once.
            quick = int(_GATHER_SECONDS * self.input.meter.elements / (meter.time.seconds or 1))
            count = max(count, min(max(quick, 4 * meter.most_threads()), meter.request_limit))
        elif self._sources > 1:
            count = max(count, request_across(self._sources, meter))
        return super().pull(count)

    def step(self) -> Any:
        if (position := self.position) >= self.node.size:
            return END
        self.position += 1
        if self.context.meter.elements < _ROUTED_SINGLY:
            return self.get(position)
        return self.input.get(self._routed_between(position, position + 1).item())

    def gather(self, positions: Positions) -> Chunk:
        return self.input.gather(self._route(positions))

    def get(self, position: int) -> Any:
        return self.input.get(int(self._route(position)))

    def read(self, start: int, stop: int) -> Chunk:
        return self.input.gather(self._routed_between(start, stop))

    def _look_upstream(self) -> None:
        source = self.input.node
        upstream = list(source.walk()) if source.inputs else [source]
        self._parallel_input = any(node.parallel for node in upstream)
        self._sources = sum(not node.inputs for node in upstream) if source.silent else 0
        # Files are read faster many places at a time, and over a network by far.
        in_bulk = source.silent and any(node.files for node in upstream)
        self.steps = not (self._parallel_input or in_bulk)

    def _routed_between(self, start: int, stop: int) -> Positions:
        if start < self._routed_from or stop > self._routed_from + len(self._routed):
            count = min(max(stop - start, _ROUTED_AHEAD), self.node.size - start)
            self._routed, self._routed_from = self._route(counters(start, count)), start
        return self._routed[start - self._routed_from : stop - self._routed_from]

    def aligned(self) -> bool:
        return True

    def prepare(self) -> None:
        """The input is never iterated, so it must not start."""


@frozen
class Reindex(SameSize):
    """Its input has random access."""

    @property
    def random_access(self) -> bool:
        return True

    def route(self, scope: Scope) -> Route:
        raise NotImplementedError

    def open(self, context: Context) -> RoutedCursor:
        return RoutedCursor(self, context, context.open(self.input), self.route(context.scope))


@frozen
class Slice(Reindex):
    kind = "slice"

    start: int
    step: int
    count: int | float

    @property
    def size(self) -> Size:
        return self.count

    def arguments(self) -> dict[str, Any]:
        return {"start": self.start, "step": self.step, "count": self.count}

    def route(self, scope: Scope) -> Route:
        return partial(strided, self.input, self.start, self.step)


def _digest(array: np.ndarray[Any, Any]) -> str:
    return hashlib.blake2b(array.data, digest_size=8).hexdigest()


@frozen
class Select(Reindex):
    kind = "select"

    indices: Positions

    @property
    def size(self) -> int:
        return len(self.indices)

    @cached_property
    def _indices_digest(self) -> str:
        return _digest(self.indices)

    def arguments(self) -> dict[str, Any]:
        return {"indices": self._indices_digest}

    def route(self, scope: Scope) -> Route:
        return self.indices.__getitem__


@frozen
class Split(Reindex):
    """One part of an order that is the same in every epoch."""

    kind = "split"

    seed: int
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    def arguments(self) -> dict[str, Any]:
        return {"seed": self.seed, "start": self.start, "stop": self.stop}

    def route(self, scope: Scope) -> Route:
        order = Permutation(Key.of("split", self.seed), finite_size(self.input, self.kind))
        return lambda positions: order(positions + self.start)


@frozen
class GlobalShuffle(RandomOrder, Reindex):
    kind = "global_shuffle"

    def route(self, scope: Scope) -> Route:
        return Permutation(self.key(scope), finite_size(self.input, self.kind))


@frozen
class Sample(RandomOrder, Reindex):
    kind = "sample"

    count: int
    weights: draws.Floats | None
    replacement: bool

    @property
    def size(self) -> int:
        return self.count

    @cached_property
    def _weights_digest(self) -> str | None:
        return None if self.weights is None else _digest(self.weights)

    def arguments(self) -> dict[str, Any]:
        return {
            "seed": self.seeds.given_seed,
            "num_samples": self.count,
            "weights": self._weights_digest,
            "replacement": self.replacement,
        }

    def route(self, scope: Scope) -> Route:
        key, size = self.key(scope), finite_size(self.input, self.kind)
        if self.weights is None:
            return partial(draws.below, key, size) if self.replacement else Permutation(key, size)
        if not self.replacement:
            return draws.weighted_order(key, self.weights)[: self.count].copy().__getitem__
        totals = draws.running_totals(self.weights)
        return lambda at: draws.weighted(totals, draws.fractions(key, at)).astype(np.uint64)
