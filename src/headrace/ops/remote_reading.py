"""Has Ray's workers read files, so that the records do not pass through the trainer.

The trainer sends positions, at which a worker gathers from its own copy of the plan upstream.
Whatever a worker cannot read, the trainer does. So failures are the same as without workers, and
a node that lacks the files costs only time.
"""

from dataclasses import dataclass

from headrace.core.chunks import Array, Chunk
from headrace.core.cursor import IndexedCursor
from headrace.core.errors import InvalidArgumentError
from headrace.core.node import Node, Size, frozen
from headrace.core.options import Options
from headrace.core.run import Run
from headrace.core.scope import Scope
from headrace.core.seeds import Draw
from headrace.core.stage import Context, Positions, Stage
from headrace.ops.extent import Extent
from headrace.ops.indexed import IndexedFiles
from headrace.ops.reindex import Reindex
from headrace.ops.sources import Range, Source
from headrace.runtime.cluster.stage import ClusterStage
from headrace.runtime.processes.protocol import Load
from headrace.runtime.processes.remote import Deferred


class OutOfReach(Exception):
    """A worker could not read some of its records."""


def can_move_to_workers(plan: Node) -> bool:
    """Whether a plan reads files by position, and runs no code of the user's."""
    reads_images = False
    while True:
        if plan.kind == "ImageFolderDataset":
            reads_images = True
        elif not (isinstance(plan, Reindex | Extent) or _is_serial_parse(plan)):
            return isinstance(plan, IndexedFiles) or (reads_images and isinstance(plan, Range))
        (plan,) = plan.inputs


def _is_serial_parse(node: Node) -> bool:
    """A parallel one may give up the order, and its state is then more than a position."""
    return node.kind == "parse_example" and not node.parallel


@frozen
class Numbers(Source):
    """Counts the positions of a plan, in whose place it saves the same state."""

    kind = "positions"
    internal = True

    count: Size

    @property
    def size(self) -> Size:
        return self.count

    def open(self, context: Context) -> "_NumbersCursor":
        return _NumbersCursor(self, context)


class _NumbersCursor(IndexedCursor[Numbers]):
    def gather(self, positions: Positions) -> Chunk:
        return Array(positions).lend()


@dataclass(frozen=True)
class _Recipe:
    node: Node

    def __call__(self, draws: list[Draw], passes: tuple[int, ...]) -> "_Program":
        by_stage = dict(zip(self.node.random_stages, draws, strict=True))
        return _Program(Stage(self.node, Scope(by_stage, Run(Options()), passes)))


@dataclass(frozen=True)
class _Program:
    reader: Stage

    def run(self, chunk: Chunk, positions: Positions) -> Chunk:
        records = self.reader.gather(chunk.stack())
        if records.failures:
            raise OutOfReach
        return records

    def cancel(self) -> None:
        self.reader.cancel()


class RemoteReader(ClusterStage):
    def __init__(self, context: Context, reader: Node, workers: int) -> None:
        self._local = context.open(reader, role="reader")
        self._in_reach = True
        scope = context.scope
        draws = [scope.draws[random] for random in reader.random_stages]
        super().__init__(self._local.context, _Recipe(reader), workers, (draws, scope.passes))

    def records(self, numbers: Chunk) -> Chunk:
        self._local.meter.in_processes = self._in_reach
        if not self._in_reach:
            return self._local.gather(numbers.stack())
        self._count(numbers.length)
        return Deferred(self, numbers)

    def _count(self, elements: int) -> None:
        for meter in self._local.meter.upstream():
            meter.elements += elements

    def take_back(self, numbers: Chunk) -> Chunk:
        self._count(-numbers.length)
        records = self._local.gather(numbers.stack())
        if not records.failures:  # The fault is not in the files, so it would come again.
            self._in_reach = False
        return records

    def _load_request(self) -> Load:
        try:
            return super()._load_request()
        except InvalidArgumentError as error:  # A format that cannot be pickled.
            raise OutOfReach from error


def read_here(chunk: Chunk) -> Chunk:
    """The same deferred work, but for the reading, which is done now."""
    assert isinstance(chunk, Deferred)
    if isinstance(chunk.stage, RemoteReader):
        return chunk.stage.take_back(chunk.source)
    return Deferred(chunk.stage, read_here(chunk.source))
