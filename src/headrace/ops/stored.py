"""`save` and `load`."""

import posixpath
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from operator import methodcaller
from pathlib import Path
from time import monotonic
from typing import Any

from headrace.core.chunks import EMPTY, Chunk, with_failures
from headrace.core.codec import Encoder
from headrace.core.cursor import IndexedCursor
from headrace.core.errors import DataLossError, Error
from headrace.core.lazy import cached_property
from headrace.core.meter import REQUEST_ELEMENTS
from headrace.core.node import Node, Observe, Unary, frozen
from headrace.core.stage import Context, Positions, Stage
from headrace.formats import files
from headrace.formats.drafts import draft_of
from headrace.formats.staging import sweep
from headrace.formats.stored.archive import Archive, ArchiveWriter, Block
from headrace.ops.cache import Collector
from headrace.ops.merging import Slots, merged
from headrace.ops.sources import Source
from headrace.runtime.errands import Errands

_KEPT_BLOCKS = 32
_MOST_THREADS = 4
_BYTES_AHEAD = 10 * 2**20


@frozen
class Load(Source):
    kind = "load"

    archive: Archive

    @property
    def size(self) -> int:
        return self.archive.starts[-1]

    @property
    def silent(self) -> bool:
        """A `shuffle` picks single elements from a silent input, each at the cost of its block."""
        return self.internal or self.archive.plain

    def spec(self, observe: Observe) -> Any:
        specs = self.archive.notes.get("specs")
        return observe(self) if specs is None else specs

    def arguments(self) -> dict[str, Any]:
        return {"size": self.size, "checksum": f"{self.archive.checksum:08x}"}

    def on_damage(self) -> None:
        """Is called when a block fails its checksum."""

    def open(self, context: Context) -> "_LoadCursor":
        return _LoadCursor(self, context)


class _LoadCursor(IndexedCursor[Load]):
    def __init__(self, node: Load, context: Context) -> None:
        super().__init__(node, context)
        self._archive = node.archive
        self._kept = lru_cache(_KEPT_BLOCKS)(node.archive.read)
        self._current: tuple[int, Block] | None = None
        self._asked = range(0)  # The blocks that are coming.

    @cached_property
    def _coming(self) -> Errands[Block]:
        return Errands(_MOST_THREADS)

    def pull(self, count: int) -> Chunk:
        """Stops at the end of a block, so that nothing has to be joined."""
        start, starts = self.position, self._archive.starts
        if start >= starts[-1]:
            return EMPTY
        number = bisect_right(starts, start) - 1
        base, end = starts[number : number + 2]
        # Nobody can tell if it runs ahead, even where it does not count as silent.
        self.position = stop = min(start + count, end) if self.node.silent else end
        pick = methodcaller("slice", start - base, stop - base)
        return self._picked(partial(self._in_order, number), pick, range(start, stop))

    def _in_order(self, number: int) -> Block:
        """Reads further ahead with each block, but only one if they are large."""
        if self._current is None or self._current[0] != number:
            coming, archive = self._coming, self._archive
            if self._asked.start != number:
                coming.abandon(monotonic())
                self._asked = range(number, number)
            stop = min(number + len(self._asked) + 2, archive.reach(number, _BYTES_AHEAD))
            for later in range(self._asked.stop, stop):
                coming.add(partial(archive.read, later))
            self._asked = range(number + 1, max(stop, self._asked.stop))
            self._current = number, coming.take()
        return self._current[1]

    def gather(self, positions: Positions) -> Chunk:
        signed = positions.view("int64")
        numbers, indices = self._archive.places(signed)

        def of_form(_: int, slots: Slots) -> Chunk:
            return self._archive.gather(numbers[slots], indices[slots])

        def of_block(number: int, slots: Slots) -> Chunk:
            pick = methodcaller("take", indices[slots])
            return self._picked(partial(self._kept, number), pick, signed[slots].tolist())

        if self._archive.plain and not self._archive.changed:
            with suppress(Error):  # Block by block, damage costs only the elements that it hits.
                if len(positions) == 1:
                    return self._archive.gather(numbers, indices)
                return merged(self._archive.forms[numbers], of_form)
        return merged(numbers, of_block)

    def _picked(
        self, read: Callable[[], Block], pick: Callable[[Chunk], Chunk], positions: Sequence[int]
    ) -> Chunk:
        try:
            form, leaves = read()
            return self._archive.elements(form, list(map(pick, leaves)), len(positions))
        except Error as error:
            if isinstance(error, DataLossError):
                self.node.on_damage()
            fail = partial(self.context.failure, from_reader=True)
            lost = [fail(type(error)(*error.args), position) for position in positions]
            return with_failures(EMPTY, dict(enumerate(lost)))

    def close(self, deadline: float) -> None:
        if self._asked:
            self._coming.abandon(deadline)


@frozen
class Save(Unary):
    """Not a stage that is opened, but what to write, and the name and place that an error gives."""

    kind = "save"

    file: str
    compression: str
    allow_pickle: bool


def save(node: Save, stage: Stage) -> None:
    """Writes what `stage`, the open input, gives."""
    _prepare_folder_of(node.file)
    with draft_of(node.file, durable=True) as file:
        writer = ArchiveWriter(file, node.compression, Encoder(node.allow_pickle, node))
        collector = Collector(stage, writer.add)
        while (chunk := stage.pull(REQUEST_ELEMENTS)).length:
            for failure in chunk.failures.values():
                raise failure.error
            collector.add(chunk)
        collector.flush()
        writer.finish(specs=_known_specs(node.input))


def _prepare_folder_of(name: str) -> None:
    system, path = files.locate(name)
    if not system.async_impl:  # An object store has none, and would make a bucket.
        system.makedirs(posixpath.dirname(path), exist_ok=True)
    if files.is_local(name):
        sweep(Path(path).parent)


class _Unknown(Exception):
    pass


def _known_specs(plan: Node) -> Any:
    """None if they can only be observed, which the loaded dataset can do for itself."""

    def refuse(node: Node) -> Any:
        raise _Unknown

    with suppress(_Unknown):
        return plan.spec(refuse)
    return None
