"""Random access into files.

A reader is a stream, and stays one however its dataset is used. A method that needs positions
works on a twin of the plan, in which each reader is an `IndexedFiles`. So what a plan gives and
saves never depends on whether an index happens to exist.
"""

import heapq
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from headrace.core.chunks import EMPTY, Chunk, Failure, Rows, concat, with_failures
from headrace.core.cursor import IndexedCursor
from headrace.core.errors import Error, FailedPreconditionError
from headrace.core.lazy import cached_property
from headrace.core.node import Node, frozen
from headrace.core.ragged import splits_from
from headrace.core.stage import Context, Positions
from headrace.formats import files
from headrace.formats.catalog import Catalog
from headrace.formats.ranges import RangeReader, by_file
from headrace.formats.reader import Numbers
from headrace.formats.spans import Places, SpanFormat
from headrace.ops.files import ReaderInput, ReadFiles

_BUCKETS_PER_STRETCH = 16
_DERIVED_FROM_SIZES = ("size", "random_access")


class Rounds:
    """Which element of which file comes at each position, when `slots` files take turns.

    As in `interleave`, a slot loses one round to finding its file empty. Between the rounds in
    which a file begins or ends, the order is a plain cycle.
    """

    def __init__(self, sizes: Sequence[int], slots: int) -> None:
        free = [(0, slot) for slot in range(min(slots, len(sizes)))]
        taken = (heapq.heapreplace(free, (free[0][0] + size + 1, free[0][1])) for size in sizes)
        self._first_rounds, slot_of = np.fromiter(taken, (np.int64, 2), len(sizes)).T.copy()
        spans = np.stack([self._first_rounds, self._first_rounds + np.array(sizes, np.int64)])
        rounds = np.unique(spans)
        first, stop = rounds.searchsorted(spans)
        # One entry for each file in each stretch of rounds that it takes part in.
        owners = np.arange(len(sizes)).repeat(stop - first)
        stretches = np.arange(len(owners)) + (stop - np.cumsum(stop - first))[owners]
        cycled = owners[np.lexsort((slot_of[owners], stretches))]
        self._cycled = cycled.astype(np.min_scalar_type(len(sizes)))
        held, self._widths = np.unique(stretches, return_counts=True)
        self._rounds, self._cycles = rounds[held], splits_from(self._widths)
        self._positions = splits_from(np.diff(rounds)[held] * self._widths)[:-1]
        self._ends = np.append(self._positions[1:], total := sum(sizes))
        self._shift = (total // (_BUCKETS_PER_STRETCH * len(self._ends))).bit_length()
        self._buckets = self._ends.searchsorted(np.arange(0, total, 1 << self._shift), "right")

    def _stretches_of(self, positions: Any) -> Any:
        """A search for each position would be slow, so a table has the answer for most."""
        if isinstance(positions, int):
            return self._ends.searchsorted(positions, "right")
        found = self._buckets[positions >> self._shift]
        later = (positions >= self._ends[found]).nonzero()
        found[later] = self._ends.searchsorted(positions[later], "right")
        return found

    def places(self, positions: Numbers | int) -> tuple[Any, Any]:
        """The file at each position, or at one, and the element's number in that file."""
        stretch = self._stretches_of(positions)
        rounds, turns = divmod(positions - self._positions[stretch], self._widths[stretch])
        owners = self._cycled[self._cycles[stretch] + turns]
        return owners, rounds + self._rounds[stretch] - self._first_rounds[owners]


@frozen
class IndexedFiles(ReadFiles):
    """The elements of a reader by position. The files are indexed when `size` is first asked."""

    @property
    def random_access(self) -> bool:
        return True

    @cached_property
    def catalog(self) -> Catalog:
        try:
            return Catalog.of(self.format, self.input.files)
        except FailedPreconditionError as refusal:
            raise FailedPreconditionError(
                f"Stage {self} has no random access, since {refusal}."
            ) from None

    @cached_property
    def size(self) -> int:
        return self.catalog.size

    @cached_property
    def rounds(self) -> Rounds:
        return Rounds([table.size for table in self.catalog.tables], self.cycle_length)

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"indexed": True}

    def remarks(self) -> list[str]:
        return ["reads by position"]

    def open(self, context: Context) -> "_IndexedCursor":  # type: ignore[override]
        return _IndexedCursor(self, context)


def _indexed(reader: ReadFiles, names: tuple[str, ...]) -> IndexedFiles:
    return IndexedFiles(
        ReaderInput(Rows(list(names)), names, site=reader.site),
        reader.make_plan,
        reader.cycle_length,
        format=reader.format,
        name=reader.name,
        site=reader.site,
    )


def with_random_access(plan: Node) -> Node:
    """The plan with its readers indexed. Another stage may still stand in the way of positions."""
    if plan.random_access:
        return plan
    twins: dict[Node, Node] = {}
    for node in plan.sources_first():
        if node.random_access:
            continue
        if isinstance(node, ReadFiles) and node.names is not None:
            twins[node] = _indexed(node, node.names)
        elif (twin := node.with_inputs(twins)) is not node:
            for derived in _DERIVED_FROM_SIZES:
                if isinstance(getattr(type(twin), derived, None), cached_property):
                    vars(twin).pop(derived, None)
            twins[node] = twin
    return twins.get(plan, plan)


def for_sharding(plan: Node) -> Node:
    """The plan with random access if that lets a shard read less, and otherwise as it is.

    A store is too slow to ask for every record. Damaged files are streamed, so that every shard
    hears of the damage.
    """
    with suppress(Error, OSError):
        twin = with_random_access(plan)
        readers = [node for node in twin.walk() if isinstance(node, IndexedFiles)]
        if (
            all(isinstance(reader.format, SpanFormat) for reader in readers)
            and all(files.is_local(name) for reader in readers for name in reader.input.files)
            and twin.random_access
            and all(table.intact for reader in readers for table in reader.catalog.tables)
        ):
            return twin
    return plan


class _IndexedCursor(IndexedCursor[IndexedFiles]):
    def __init__(self, node: IndexedFiles, context: Context) -> None:
        super().__init__(node, context)
        self._catalog = node.catalog
        self._reader = RangeReader(self._catalog)

    def gather(self, positions: Positions) -> Chunk:
        owners, numbers = self.node.rounds.places(positions.view(np.int64))
        if self._catalog.locate:
            with suppress(Error, OSError):  # Then file by file, since the others are still good.
                return self._spans(owners, numbers)
        groups = by_file(owners)
        found = concat(self._of_file(owners[slots], numbers[slots]) for _, slots in groups)
        order = np.concatenate([slots for _, slots in groups])
        return found if (order[1:] > order[:-1]).all() else found.take(order.argsort())

    def get(self, position: int) -> Any:
        form = self.node.format
        if self._catalog.local and isinstance(form, SpanFormat):
            file, number = map(int, self.node.rounds.places(position))
            table: Any = self._catalog.tables[file]
            with suppress(OSError):  # `gather` reports it.
                span = self._reader.read_one(file, *table.span(number))
                if span and (element := form.decode_one(span)) is not None:
                    return element
        return super().get(position)

    def _spans(self, owners: Numbers, numbers: Numbers) -> Chunk:
        form, locate = self.node.format, self._catalog.locate
        assert locate
        assert isinstance(form, SpanFormat)
        starts, ends = locate(owners, numbers)
        spans = self._reader.read(owners, starts, ends)
        return form.decode(spans, Places(self._catalog.names[owners], numbers, starts))

    def _of_file(self, owners: Numbers, numbers: Numbers) -> Chunk:
        """Elements that all have one owner."""
        file = owners.item(0)
        try:
            if self._catalog.locate:
                return self._spans(owners, numbers)
            with self._reader.opened(file) as opened:
                return self._catalog.tables[file].gather(opened, numbers)
        except (Error, OSError) as error:
            error.add_note(f"While reading {self._catalog.names[file]}.")
            lost = dict.fromkeys(range(len(owners)), Failure(error, from_reader=True))
            return with_failures(EMPTY, lost)

    def cancel(self) -> None:
        self._reader.cancel()

    def close(self, deadline: float) -> None:
        # The maps go with the old reader, once no thread is copying from them.
        self._reader = RangeReader(self._catalog)
