"""`set_stats_aggregator`, and the stages that record for it. All pass their elements on."""

from collections.abc import Callable
from time import perf_counter
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks import Array, Batches, Chunk, Marker, Rows, Spans, Struct, Traced
from headrace.core.cursor import PassingCursor, UnaryCursor
from headrace.core.node import OneToOne, frozen
from headrace.core.sizing import nbytes
from headrace.core.stage import Context, Positions
from headrace.stats.aggregator import Channel


@frozen
class SetStatsAggregator(OneToOne):
    kind = "set_stats_aggregator"
    transparent = True

    channel: Channel

    def __post_init__(self) -> None:
        super().__post_init__()
        # So that a clash of tags fails now. One in an inner dataset fails when it first records.
        for node in self.input.walk():
            if isinstance(node, Recording):
                self.channel.declare(node.tag, node.unit)

    @property
    def silent(self) -> bool:
        return False

    def open(self, context: Context) -> "_AggregatingCursor":
        return _AggregatingCursor(self, context)


class _AggregatingCursor(PassingCursor[SetStatsAggregator]):
    def __init__(self, node: SetStatsAggregator, context: Context) -> None:
        recorders = tuple(dict.fromkeys([*context.scope.recorders, node.channel]))
        super().__init__(node, context, context.scope._replace(recorders=recorders))


@frozen
class Recording(OneToOne):
    """A stage that records one value for each element.

    It is not transparent, and never rewinds: a checkpoint must keep the elements that it has
    passed on downstream of it, or they would be recorded again.
    """

    unit: ClassVar[str]

    tag: str

    @property
    def silent(self) -> bool:
        return False


class _RecordingCursor(UnaryCursor[Recording]):
    steps = True

    def __init__(self, node: Recording, context: Context) -> None:
        super().__init__(node, context)
        self._recorders = context.scope.recorders

    def measure(self, fetch: Callable[[Any], Chunk], request: Any) -> Chunk:
        """Returns `fetch(request)`, and records its good elements."""
        raise NotImplementedError

    def pull(self, count: int) -> Chunk:
        return self.measure(self.input.pull, count)

    def gather(self, positions: Positions) -> Chunk:
        return self.measure(self.input.gather, positions)

    def ready(self) -> bool:
        return self.input.ready()

    def record(self, value: float, count: int = 1) -> None:
        for recorder in self._recorders:
            recorder.observe(self.node.tag, value, count, self.node.unit)


@frozen
class LatencyStats(Recording):
    kind = "latency_stats"
    unit = "microseconds"

    def open(self, context: Context) -> "_LatencyCursor":
        return _LatencyCursor(self, context)


class _LatencyCursor(_RecordingCursor):
    def measure(self, fetch: Callable[[Any], Chunk], request: Any) -> Chunk:
        start = perf_counter()
        chunk = fetch(request)
        if chunk.length:
            self.record((perf_counter() - start) * 1e6 / chunk.length, chunk.good.length)
        return chunk

    def step(self) -> Any:
        start = perf_counter()
        element = self.input.next()
        if not isinstance(element, Marker):
            self.record((perf_counter() - start) * 1e6)
        return element


@frozen
class BytesProducedStats(Recording):
    kind = "bytes_produced_stats"
    unit = "bytes"

    def open(self, context: Context) -> "_BytesCursor":
        return _BytesCursor(self, context)


class _BytesCursor(_RecordingCursor):
    def measure(self, fetch: Callable[[Any], Chunk], request: Any) -> Chunk:
        chunk = fetch(request)
        if self._recorders and (good := chunk.good).length:
            sizes = _sizes(good)
            if isinstance(sizes, int):
                self.record(sizes, good.length)
            else:
                for recorder in self._recorders:
                    recorder.observe_each(self.node.tag, sizes, self.node.unit)
        return chunk

    def step(self) -> Any:
        element = self.input.next()
        if self._recorders and not isinstance(element, Marker):
            self.record(nbytes(element))
        return element


def _sizes(chunk: Chunk) -> int | NDArray[np.int64]:
    """The bytes of each element, or one number if the form makes them all the same."""
    if chunk.length == 1 or (isinstance(chunk, Array) and not chunk.array.dtype.hasobject):
        return chunk.nbytes() // chunk.length
    if isinstance(chunk, Spans) and not chunk.values.dtype.hasobject:
        item = chunk.values[:1].nbytes
        return chunk.lengths() if item == 1 else chunk.lengths() * item
    if isinstance(chunk, Traced):
        return _sizes(chunk.records)
    if isinstance(chunk, Struct):
        return sum(map(_sizes, chunk.children))
    if isinstance(chunk, Batches):
        sizes = _sizes(chunk.elements)
        if isinstance(sizes, int):
            return sizes * chunk.size
        return np.add.reduceat(sizes, range(0, len(sizes), chunk.size))
    if isinstance(chunk, Rows):
        return np.fromiter(map(nbytes, chunk.items), np.int64, chunk.length)
    return np.array([chunk.slice(at, at + 1).nbytes() for at in range(chunk.length)])
