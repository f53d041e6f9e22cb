"""`save` and `load`. Each save is a numbered archive in the folder, and the highest one counts."""

import os
import re
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from headrace.core.chunks import EMPTY, Chunk, Failure, concat, with_failures
from headrace.core.errors import DataLossError, NotFoundError
from headrace.core.meter import REQUEST_ELEMENTS
from headrace.core.node import Node, Observe, Unary, frozen
from headrace.core.stage import Context, IndexedCursor, Positions, Stage
from headrace.formats.stored.archive import Archive, ArchiveWriter, remove
from headrace.formats.stored.columns import Column
from headrace.ops.cache import Collector
from headrace.ops.merging import Slots, merged, take_views
from headrace.ops.sources import Source

_SAVE = "headrace-save-{:06}"
_SAVE_PATTERN = re.compile(r"headrace-save-(\d{6,})")


@frozen
class Load(Source):
    kind = "load"

    archive: Archive

    @property
    def size(self) -> int:
        return int(self.archive.starts[-1])

    @property
    def silent(self) -> bool:
        """A `shuffle` picks single elements from a silent input, each at the cost of its block."""
        return self.internal or not self.archive.compression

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
        self._starts = node.archive.starts
        self._current: tuple[int, Column] | None = None

    def read(self, start: int, stop: int) -> Chunk:
        first, last = self._starts.searchsorted([start, stop - 1], side="right").tolist()
        return concat(self._run(number, start, stop) for number in range(first - 1, last))

    def _run(self, number: int, start: int, stop: int) -> Chunk:
        base, end = self._starts[number : number + 2].tolist()
        start, stop = max(start, base) - base, min(stop, end) - base
        return self._picked(
            self._in_order, number, lambda raw: raw.slice(start, stop), stop - start
        )

    def _in_order(self, number: int) -> Column:
        if self._current is None or self._current[0] != number:
            self._current = number, self._archive.read(number)
        return self._current[1]

    def gather(self, positions: Positions) -> Chunk:
        signed = positions.view(np.int64)
        numbers = self._starts.searchsorted(signed, side="right") - 1
        indices = signed - self._starts[numbers]

        def fetch(number: int, slots: Slots) -> Chunk:
            pick = partial(take_views, indices=indices[slots])
            return self._picked(self._archive.revisit, number, pick, len(slots))

        return merged(numbers, fetch)

    def _picked(
        self, read: Callable[[int], Column], number: int, pick: Callable[[Chunk], Chunk], count: int
    ) -> Chunk:
        try:
            raw, finish = read(number)
        except DataLossError as error:
            self.node.on_damage()
            lost = {
                slot: Failure(DataLossError(*error.args), from_reader=True) for slot in range(count)
            }
            return with_failures(EMPTY, lost)
        return finish(pick(raw))


def _saves(folder: Path) -> list[int]:
    with suppress(FileNotFoundError):
        matches = map(_SAVE_PATTERN.fullmatch, os.listdir(folder))
        return sorted(int(match[1]) for match in matches if match)
    return []


def latest(folder: Path, allow_pickle: bool) -> Archive:
    while numbers := _saves(folder):
        try:
            return Archive(folder / _SAVE.format(numbers[-1]), allow_pickle)
        except DataLossError:
            if _saves(folder)[-1:] == numbers[-1:]:  # Otherwise a new save has just replaced it.
                raise
    raise NotFoundError(f"{folder} holds no dataset that `save` has completed.")


@frozen
class Save(Unary):
    """Not a stage that is opened, but what to write, and the name and place that an error gives."""

    kind = "save"

    folder: Path
    compression: str
    allow_pickle: bool


def save(node: Save, stage: Stage) -> None:
    """Writes what `stage`, the open input, gives."""
    writer = ArchiveWriter(node.folder, node.compression, node.allow_pickle, node)
    with closing(writer.staging):
        collector = Collector(stage, writer.add)
        while (chunk := stage.pull(REQUEST_ELEMENTS)).length:
            for failure in chunk.failures.values():
                raise failure.error
            collector.add(chunk)
        collector.flush()
        writer.finish(specs=_known_specs(node.input))
        while not writer.staging.publish(
            node.folder / _SAVE.format(max(_saves(node.folder), default=0) + 1)
        ):
            pass
    for number in _saves(node.folder)[:-1]:
        remove(node.folder / _SAVE.format(number))


class _Unknown(Exception):
    pass


def _known_specs(plan: Node) -> Any:
    """None if they can only be observed, which the loaded dataset can do for itself."""

    def refuse(node: Node) -> Any:
        raise _Unknown

    with suppress(_Unknown):
        return plan.spec(refuse)
    return None
