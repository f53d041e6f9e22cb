"""`group_by_window`: makes a small dataset of each run of elements that share a key."""

from collections.abc import Callable, Hashable, Iterable
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np

from headrace.core import arguments
from headrace.core.chunks import Chunk
from headrace.core.chunks.pool import Pool
from headrace.core.node import INFINITE, Size, frozen
from headrace.core.stage import Context
from headrace.ops.interleave import FlatMap
from headrace.ops.keyed import Keyed, KeyedCursor
from headrace.ops.unpin import unpinned
from headrace.ops.window import Members, Present

_QUIET_REQUEST = 256

_Filling = tuple[int, list[int]]
"""The size that a group must reach, and the ids of its elements in the pool."""


@frozen
class GroupByWindow(Keyed):
    """Gives pairs of a key and a window."""

    kind = "group_by_window"

    window_size: int | Callable[[Any], Any]
    present: Present

    @property
    def size(self) -> Size:
        return INFINITE if self.input.size == INFINITE else None

    def arguments(self) -> dict[str, Any]:
        return {} if callable(self.window_size) else {"window_size": self.window_size}

    def open(self, context: Context) -> "_WindowsCursor":
        return _WindowsCursor(self, context)


@frozen
class ReduceWindows(FlatMap):
    """Calls `reduce_func` on each pair of `GroupByWindow`."""

    kind = "reduce_func"

    @property
    def size(self) -> Size:
        """As in tf.data, the windows of an endless input are taken to give elements."""
        return INFINITE if self.input.size == INFINITE else None


class _WindowsCursor(KeyedCursor[GroupByWindow, _Filling]):
    def __init__(self, node: GroupByWindow, context: Context) -> None:
        super().__init__(node, context)
        self._pool = Pool()
        self._latest_size = 1

    def request(self) -> int:
        return max(self._latest_size, _QUIET_REQUEST if self.node.input.silent else 1)

    def admit(self, chunk: Chunk) -> list[int]:
        return self._pool.add(chunk).tolist()  # type: ignore[no-any-return]

    def add(self, key: Hashable, member: int) -> bool:
        group = self.groups.get(key)
        if group is None:
            size = self.node.window_size
            if callable(size):
                size = arguments.integer("window_size_func(key)", size(key), 1)
            self._latest_size = size
            group = self.groups[key] = size, []
        group[1].append(member)
        return len(group[1]) == group[0]

    def discard(self, member: int) -> None:
        self._pool.pop(np.array([member]))

    def result(self, key: Hashable, group: _Filling) -> Any:
        members = unpinned(self._pool.pop(np.array(group[1])))
        return key, self.node.present(Members(members, site=self.node.site))

    def pack(self, groups: list[_Filling]) -> Any:
        members = [ids for _, ids in groups]
        elements = self._pool.get(np.fromiter(chain.from_iterable(members), np.int64))
        return [size for size, _ in groups], list(map(len, members)), elements

    def unpack(self, packed: Any) -> Iterable[_Filling]:
        sizes, counts, elements = packed
        ids = self.admit(elements)
        members = (ids[start:stop] for start, stop in pairwise(accumulate(counts, initial=0)))
        return zip(sizes, members, strict=True)
