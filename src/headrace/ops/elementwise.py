"""The base of the stages that compute each element from one input element, in parallel or not."""

from dataclasses import field, replace
from functools import partial
from time import perf_counter
from typing import Any, Self, TypeVar, cast

import numpy as np

from headrace.core.arguments import AUTOTUNE
from headrace.core.chunks import Chunk, concat
from headrace.core.chunks.landing import LARGE_ELEMENT, hot_count, landed
from headrace.core.lazy import cached_property
from headrace.core.node import Node, Numbering, OneToOne, frozen
from headrace.core.recycling import Recycler
from headrace.core.scope import Scope
from headrace.core.seeds import Key, Randomness, counters
from headrace.core.stage import Context, Positions, Stage
from headrace.ops.detached import StandIn, program_of
from headrace.ops.remote_reading import (
    Numbers,
    OutOfReach,
    RemoteReader,
    can_move_to_workers,
    read_here,
)
from headrace.runtime.background import BackgroundCursor
from headrace.runtime.cluster.stage import ClusterStage, ClusterWindow
from headrace.runtime.processes.keeping import Residence
from headrace.runtime.processes.pace import ProcessWindow, WholeBatches
from headrace.runtime.processes.remote import Deferred, RemoteStage
from headrace.runtime.readahead import ReadAhead
from headrace.runtime.team import Team, team_for
from headrace.runtime.threads import Seat, Task

EXECUTORS = ("thread", "process", "ray")

_RECYCLED_BATCHES = 8


@frozen
class Elementwise(OneToOne):
    parallelism: int | None
    deterministic: bool | None
    executor: str = field(default="thread", kw_only=True)

    global_seeds: Randomness | None = field(default=None, kw_only=True)
    """Set if workers are to seed the global random generators for each element."""

    fused: bool = field(default=False, kw_only=True)
    """Whether this stage's workers do its input's work as well, where they can."""

    fills_batch: int = field(default=0, kw_only=True)
    """The size of the batch that each request is for, into which large results can go at once."""

    residence: Residence = field(default_factory=Residence, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.randomness:
            _ = self.ordinal  # Now, while the stages before it know theirs, so nothing recurses.

    @property
    def singly(self) -> bool:
        """Whether the elements of a chunk are computed one by one, so that it may be cut up."""
        return True

    @property
    def parallel(self) -> bool:
        return self.parallelism is not None or self.executor != "thread"

    def can_share_workers_with(self, other: Node) -> bool:
        return (
            isinstance(other, Elementwise)
            and self.executor == other.executor != "thread"
            and (self.parallelism or AUTOTUNE) == (other.parallelism or AUTOTUNE)
        )

    def can_read_in_workers(self) -> bool:
        return self.executor == "ray" and can_move_to_workers(self.input)

    def remarks(self) -> list[str]:
        if self.executor == "thread":
            return []
        workers = "Ray actors" if self.executor == "ray" else "worker processes"
        if self.fused and self.can_read_in_workers():
            return [f"runs in {workers}, which read the files themselves"]
        return [
            f"runs in the same {workers} as {self.input}" if self.fused else f"runs in {workers}"
        ]

    @property
    def randomness(self) -> Randomness | None:
        return self.global_seeds

    @cached_property
    def ordinal(self) -> int:
        """Keeps apart the streams of successive random maps that were given the same seed."""
        source = self.input
        while len(source.inputs) == 1:
            if isinstance(source, Elementwise) and source.randomness:
                return source.ordinal + 1
            (source,) = source.inputs
        stages = (node for node in source.walk() if isinstance(node, Elementwise))
        return len({stage.randomness for stage in stages if stage.randomness})

    def key(self, scope: Scope) -> Key:
        """The stream of a stage that has `randomness`. Index it by `unsharded` positions."""
        assert self.randomness
        return scope.key(self.randomness, "random_map").child(self.ordinal, scope.lineage)

    @cached_property
    def numbering(self) -> Numbering:
        return self.input.numbering

    def unsharded(self, positions: Positions) -> Positions:
        stride, offset = (np.uint64(n % 2**64) for n in self.numbering)
        return positions * stride + offset

    def arguments(self) -> dict[str, Any]:
        return {"seed": self.randomness.given_seed} if self.randomness else {}

    def detached(self) -> Self:
        """The stage as a worker gets it: serial, without the plan, and alike in every epoch."""
        stand_in = StandIn(self.numbering, site=self.site)
        uncounted = Randomness(0)
        seeds: Any = {k: uncounted for k, v in vars(self).items() if isinstance(v, Randomness)}
        node = replace(self, input=stand_in, parallelism=None, executor="thread", **seeds)
        vars(node)["ordinal"] = self.ordinal
        return node


_E = TypeVar("_E", bound=Elementwise)


class ElementwiseCursor(BackgroundCursor[_E]):
    """With worker processes, each of them opens a cursor of its own, and calls its `compute`."""

    _team: Team | None = None
    _remote: RemoteStage | None = None
    _reader: RemoteReader | None = None
    _batches: WholeBatches | None = None
    _recycler: Recycler | None = None

    def __init__(self, node: _E, context: Context) -> None:
        reader = node.input if node.fused and node.can_read_in_workers() else None
        numbered = node.changed(input=Numbers(reader.size, site=reader.site)) if reader else node
        scope = context.scope._replace(find_seat=Seat) if node.parallel else None
        super().__init__(numbered, context, scope)
        self._ordered = context.scope.keeps_order(node.deterministic)
        if node.executor != "thread":
            self._open_workers(reader)
        elif node.parallelism is not None:
            self._team = team_for(context, node.parallelism)
        if self._team:
            source = cast(Stage, self._batches or self.input)
            self.ahead = ReadAhead(
                context, source, self._team, self._run_from, ordered=self._ordered
            )
        if node.fused and node.can_share_workers_with(node.input):
            # The input stays a stage, with its own position and state, but leaves its work undone.
            assert isinstance(self.input.cursor, ElementwiseCursor)
            self.input.cursor.ahead = None

    def compute(self, chunk: Chunk, positions: Positions) -> Chunk:
        """Gives a result or a failure for each good element. Threads may call it at once."""
        raise NotImplementedError

    def pull(self, count: int) -> Chunk:
        if self._batches:
            return self._batches.deliver(self._pull, count)
        size = self.context.meter.element_bytes
        if size < LARGE_ELEMENT or count == 1 or not (self.node.fills_batch and self.node.singly):
            return self._pull(count)
        self._recycler = self._recycler or Recycler(int(_RECYCLED_BATCHES * count * size))
        return landed(self._pull, count, hot_count(size), self._recycler.array)

    def gather(self, positions: Positions) -> Chunk:
        if self._remote and not self.ahead:
            return self._apply(self.input.gather(positions), positions)
        team = self._team
        if team is None or len(positions) == 1:
            return self._gather_here(positions)
        start = perf_counter()
        # Under the team's eye, so that the tuner learns from random access too.
        first, *others = [
            partial(team.run_here, partial(self._gather_here, share), len)
            for share in np.array_split(positions, min(team.crew.size, len(positions)))
        ]
        tasks = list(map(Task, others))
        pieces = [first(), *(task.result() for task in tasks)]
        team.pace.starved_seconds += perf_counter() - start
        return concat(pieces)

    def aligned(self) -> bool:
        return (self._ordered or not self.ahead) and super().aligned()

    def rewind(self, count: int) -> bool:
        return not self.ahead and self.input.rewind(count)

    def cancel(self) -> None:
        super().cancel()
        for remote in filter(None, [self._reader, self._remote]):
            remote.cancel()

    def close(self, deadline: float) -> None:
        super().close(deadline)
        for remote in filter(None, [self._reader, self._remote]):
            remote.close(deadline)

    def _open_workers(self, reader: Node | None) -> None:
        node, context = self.node, self.context
        asked, on_ray = node.parallelism or AUTOTUNE, node.executor == "ray"
        size = 0 if on_ray else node.fills_batch
        local = partial(ProcessWindow, context, asked, size, node.residence)
        self._team = team_for(
            context, asked, partial(ClusterWindow, context, asked) if on_ray else local
        )
        pace = cast(ProcessWindow, self._team.pace)
        program, arguments = program_of(cast(Elementwise, context.node), context.scope)
        remote = ClusterStage if on_ray else RemoteStage
        self._remote = remote(context, program, pace.workers, arguments, node.residence)
        self._reader = RemoteReader(context, reader, pace.workers) if reader else None
        if size:
            self._batches = self._remote.batches = WholeBatches(self.input, pace, size, node.singly)

    def _pull(self, count: int) -> Chunk:
        if self.ahead:
            return self.ahead.pull(count)
        start = self.input.position
        return self._run_from(self.input.pull(count), start)

    def _gather_here(self, positions: Positions) -> Chunk:
        pieces: list[Any] = []
        while len(positions):
            # Inputs may be far larger than results, so they come a request at a time.
            share, positions = np.split(positions, [self.input.meter.request_limit])
            pieces.append(self._apply(self.input.gather(share), share))
        return concat(pieces)

    def _run_from(self, chunk: Chunk, start: int) -> Chunk:
        if not chunk.length:
            return chunk
        return self._apply(chunk, counters(start, chunk.length))

    def _apply(self, chunk: Chunk, positions: Positions) -> Chunk:
        if self._remote is None:
            return chunk.refill(self.compute(chunk, positions))
        if self._reader:
            chunk = self._reader.records(chunk)
        if not self.ahead:
            return Deferred(self._remote, chunk)
        try:
            return self._remote.run(chunk, positions)
        except OutOfReach:
            return self._remote.run(read_here(chunk), positions)
