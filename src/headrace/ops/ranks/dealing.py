"""Deals elements to ranks, one of each round.

A block is `multiple_of` rounds. The last block may be short, and `remainder` says what becomes
of it. Padding goes through that block again, so a stream needs to remember nothing earlier.
"""

from dataclasses import field
from typing import Any, ClassVar
from weakref import WeakSet

import numpy as np

from headrace.core.chunks import EMPTY, Chunk, concat
from headrace.core.cursor import Cursor, UnaryCursor
from headrace.core.lazy import cached_property
from headrace.core.node import INFINITE, Node, Numbering, Size, frozen
from headrace.core.stage import Context
from headrace.ops.extent import Extent
from headrace.ops.random_order import refuse_unseeded_order
from headrace.ops.reindex import RoutedCursor, strided

REMAINDERS = ("drop", "pad", "uneven")


@frozen
class Distribute(Extent):
    """It has no `arguments`, since `resuming` decides which of them a checkpoint may change."""

    kind = "distribute"

    shares_seeds: ClassVar[bool] = False
    """Whether the ranks run copies of one plan, and so agree even on seeds that were drawn."""

    num_replicas: int
    rank: int
    remainder: str | None
    multiple_of: int = 1

    presumed_alone: bool = field(default=False, kw_only=True)
    """No ranks were given, and no job was found."""

    taken: int = field(default=0, kw_only=True)
    dealt: int = field(default=0, kw_only=True)
    """In a run that came from other ranks, own position `taken` begins at the input's `dealt`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self._needs_seeds:
            refuse_unseeded_order(self.input, self)

    @property
    def _needs_seeds(self) -> bool:
        return self.num_replicas > 1 and not self.shares_seeds

    @property
    def block(self) -> int:
        return self.num_replicas * self.multiple_of

    def share(self, count: int, remainder: str | None) -> int:
        """How many elements this rank gets when `count` are dealt."""
        if remainder == "uneven":
            return -((self.rank - count) // self.num_replicas)
        blocks = -(-count // self.block) if remainder == "pad" else count // self.block
        return blocks * self.multiple_of

    @cached_property
    def undealt(self) -> Any:
        """The `Size` of the input, from `dealt` on."""
        return None if self.input.size is None else max(self.input.size - self.dealt, 0)

    @cached_property
    def size(self) -> Size:
        if self.undealt in (None, INFINITE):
            return self.input.size
        return self.taken + self.share(self.undealt, self.remainder)

    @cached_property
    def padding_from(self) -> Any:
        """For random access: the position of the first repeated element."""
        if self.undealt == INFINITE:
            return INFINITE
        return self.taken + self.share(self.undealt, "uneven")

    @property
    def numbering(self) -> Numbering:
        stride, offset = self.input.numbering
        first = self.dealt + self.rank - self.taken * self.num_replicas
        return Numbering(stride * self.num_replicas, offset + stride * first)

    def remarks(self) -> list[str]:
        how = "reads only its own elements" if self.random_access else "reads every element"
        return [f"rank {self.rank} of {self.num_replicas} {how}"]

    def open(self, context: Context) -> Cursor[Any]:
        scope = context.scope._replace(dealt=True) if self.num_replicas > 1 else context.scope
        scope = scope._replace(shard=self) if self._needs_seeds else scope
        if self.random_access:
            return RoutedCursor(self, context, context.open(self.input, scope=scope), self._route)
        return StreamCursor(self, context, scope)

    def _route(self, positions: Any) -> Any:
        own = positions - self.taken
        places = strided(self.input, self.dealt + self.rank, self.num_replicas, own)
        if self.remainder == "pad" and self.undealt < INFINITE and self.undealt % self.block:
            short = int(self.undealt % self.block)
            last = int(self.dealt + self.undealt) - short
            return np.where(places < last, places, last + (places - last) % short)
        return places


@frozen
class DistributeFiles(Distribute):
    """Deals the names that a reader or an interleave opens."""

    def share(self, count: int, remainder: str | None) -> int:
        return super().share(count, "uneven")

    def remarks(self) -> list[str]:
        return [f"rank {self.rank} of {self.num_replicas} reads only its own files"]


_undistributed: WeakSet[Node] = WeakSet()
"""Plans that need no second search. Each `filter` that is added asks about all before it."""


def dealers(plan: Node) -> list[Distribute]:
    """Each `Distribute` of a plan, depth first from the output."""
    seen: dict[Node, None] = {}
    stack = [plan]
    while stack:
        if (node := stack.pop()) not in seen and node not in _undistributed:
            seen[node] = None
            stack.extend(reversed(node.inputs))
    if not (found := [node for node in seen if isinstance(node, Distribute)]):
        _undistributed.add(plan)
    return found


class StreamCursor(UnaryCursor[Distribute]):
    """Holds a block back until it is whole. A reader's failure is not dealt: all ranks get it."""

    saved = ("input", "_unfinished", "_given", "padding_from")
    _unfinished = EMPTY
    _given = 0
    padding_from: int | float = INFINITE
    """The position of the first repeated element. It is set before that is given out."""

    def pull(self, count: int) -> Chunk:
        node, given = self.node, self._given
        affordable = max(self.input.meter.request_limit // node.block, 1)
        blocks = min(-(-count // node.multiple_of), affordable)
        wanted = blocks * node.block - self._unfinished.length
        chunk = self.input.fill(wanted)
        pieces, start = [], 0
        for at, failure in chunk.failures.items():
            if failure.from_reader:
                pieces += [self._deal(chunk.slice(start, at)), chunk.slice(at, at + 1)]
                start = at + 1
        pieces.append(self._deal(chunk.slice(start, chunk.length) if start else chunk))
        if chunk.length < wanted and self._unfinished.length:
            pieces.append(self._deal_last(given + sum(map(len, pieces))))
        result = concat(pieces)
        self._given += result.length
        return result

    def _deal(self, chunk: Chunk) -> Chunk:
        """This rank's part of the blocks that `chunk` completes."""
        chunk = concat([self._unfinished, chunk])
        whole = chunk.length - chunk.length % self.node.block
        self._unfinished = chunk.slice(whole, chunk.length) if whole < chunk.length else EMPTY
        own = np.arange(self.node.rank, whole, self.node.num_replicas)
        return chunk.take(own) if whole else EMPTY

    def _deal_last(self, position: int) -> Chunk:
        node, short, self._unfinished = self.node, self._unfinished, EMPTY
        self.padding_from = position + node.share(short.length, "uneven")
        rounds = np.arange(node.share(short.length, node.remainder))
        return short.lend().take((rounds * node.num_replicas + node.rank) % short.length)
