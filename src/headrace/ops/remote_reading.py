"""Has Ray's workers read indexed files, so that the records do not pass through the trainer.

The stages between the reader and the workers only pick positions, so they run as ever, on the
records' numbers. Whatever a worker cannot read, the trainer does. So failures are the same as
without workers, and a node that lacks the files costs only time.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from headrace.core.chunks import Chunk
from headrace.core.errors import InvalidArgumentError
from headrace.core.node import Node, frozen
from headrace.core.scope import Scope
from headrace.core.stage import Context, Positions, Stage
from headrace.ops.extent import Extent
from headrace.ops.indexed import IndexedFiles
from headrace.ops.reindex import Reindex
from headrace.ops.sources import Range
from headrace.runtime.cluster.stage import ClusterStage
from headrace.runtime.processes.protocol import Load
from headrace.runtime.processes.remote import Deferred


class OutOfReach(Exception):
    """A worker could not read some of its records."""


@frozen
class _Numbers(Range):
    internal = True


class Split(NamedTuple):
    reader: IndexedFiles
    numbers: Node
    """Gives the position in `reader` of each element, and saves the same state as the plan."""


def split_off_reader(plan: Node) -> Split | None:
    if isinstance(plan, IndexedFiles):
        return Split(plan, _Numbers(0, plan.size, 1, np.dtype(np.uint64), site=plan.site))
    if isinstance(plan, Reindex | Extent) and (split := split_off_reader(plan.input)):
        return split._replace(numbers=plan.changed(input=split.numbers))
    return None


@dataclass(frozen=True)
class _Recipe:
    node: IndexedFiles

    def __call__(self) -> "_Program":
        return _Program(Stage(self.node, Scope.start(self.node, 0)))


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
    def __init__(self, context: Context, reader: IndexedFiles, workers: int) -> None:
        self._local = context.open(reader, role="reader")
        self._in_reach = True
        super().__init__(self._local.context, _Recipe(reader), workers)

    def records(self, numbers: Chunk) -> Chunk:
        self._local.meter.in_processes = self._in_reach
        if not self._in_reach:
            return self._local.gather(numbers.stack())
        self._local.meter.elements += numbers.length
        return Deferred(self, numbers)

    def take_back(self, numbers: Chunk) -> Chunk:
        self._local.meter.elements -= numbers.length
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
