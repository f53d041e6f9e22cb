"""The cursor of a file reader: an interleave that reads small files in runs, with no stages."""

from bisect import bisect_left
from collections.abc import Mapping
from contextlib import suppress
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np

from headrace.core.chunks import EMPTY, END, Chunk, Marker, Rows
from headrace.core.codec import Encoder, Saveable
from headrace.core.errors import Error, InvalidArgumentError
from headrace.core.stage import Context, State
from headrace.formats.digests import OPEN_FILE_BYTES, digest_of
from headrace.formats.files import as_name
from headrace.formats.reader import Count, Format
from headrace.formats.small import Run, SmallFiles
from headrace.formats.spans import SpanFormat
from headrace.ops.interleave import Interleave, InterleaveCursor
from headrace.ops.lanes import Lane

_FEW_ELEMENTS = 64
"""Of a longer file, whole rounds are taken sooner than single elements are picked."""


class _Loaded(NamedTuple):
    """A run of files, whose names are taken from the input only when their turn comes."""

    position: int
    names: list[str]
    run: Run
    splits: list[int]
    elements: Chunk


class _Stretch(Saveable):
    """What an interleave needs of a `Stage`, for consecutive files of a run."""

    __slots__ = ("at", "first", "loaded", "start", "stop")

    def __init__(self, loaded: _Loaded, first: int, count: int) -> None:
        self.loaded = loaded
        self.first = first
        self.at = self.start = loaded.splits[first]
        self.stop = loaded.splits[first + count]

    def pull(self, count: int) -> Chunk:
        start, self.at = self.at, min(self.at + count, self.stop)
        return self.loaded.elements.slice(start, self.at) if start < self.at else EMPTY

    fill = pull

    def next(self) -> Any:
        return (self.pull(1).rows() or [END])[0]

    def available(self, count: int) -> int:
        return self.stop - self.at

    def rewind(self, count: int) -> bool:
        if within := self.at - count >= self.start:
            self.at -= count
        return within

    def ready(self) -> bool:
        return True

    def last_origin(self, record: bytes | None) -> str | None:
        return self.loaded.elements.origin(self.at - 1, record)

    def save(self, encoder: Encoder) -> Any:
        """As the stage of one file, which is what a restore opens."""
        taken = self.at - self.start
        content = BytesIO(self.loaded.run.stored[self.first][0])
        digest = digest_of(content, OPEN_FILE_BYTES) if taken else None
        place = {"start": {}, "taken": taken, "digest": digest} if self.at < self.stop else {}
        return encoder.encode({"position": taken, "pending": EMPTY, "cursor": place})


class FileCycle(InterleaveCursor):
    def __init__(
        self, node: Interleave, context: Context, form: Format, counts: Mapping[str, Count] | None
    ) -> None:
        """A file that is at odds with `counts` is left to its own stage, which says so."""
        super().__init__(node, context)
        self._format = form
        self._counts = counts
        self._small = SmallFiles(form, decompress=True)
        self._loaded: _Loaded | None = None
        self._plan = node.make_plan("")  # A lane saves only its fingerprint, which has no name.
        self._begun_early = 0 if self._early else node.prefetch_input_elements or 0

    def _next_arrival(self) -> Lane | Marker:
        if not self._upcoming and (loaded := self._at_hand() or self._load()):
            return self._enter(loaded)
        arrival = super()._next_arrival()
        self._begin(self._begun_early)
        return arrival

    def _begin(self, count: int) -> None:
        """Has so many of the next files under way, or else the run that comes after fewer."""
        while len(self._upcoming) < count and not (self._at_hand() or self._load()):
            if (arrival := self._opener.open_next()) is END:
                break
            self._upcoming.append(arrival)
            if isinstance(arrival, Lane):
                arrival.prepare()

    def _at_hand(self) -> _Loaded | None:
        """The run that holds the next file."""
        loaded = self._loaded
        if loaded and self.input.position - loaded.position < len(loaded.names):
            return loaded
        self._loaded = None
        return None

    def _load(self) -> _Loaded | None:
        if not self.node.silent or self._small.rests():
            return None
        self.input.unread(ahead := self.input.fill(self._small.wanted))
        names: list[str] = []
        with suppress(InvalidArgumentError):  # Opening the file reports it.
            names.extend(map(as_name, ahead.rows()))
        if not (run := self._small.read(names)):
            return None
        del names[len(run.stored) :]
        splits = run.splits.tolist()
        told = self._counts and [self._counts[name][1] for name in names]
        if not told or told == np.diff(splits).tolist():
            assert isinstance(self._format, SpanFormat)
            with suppress(Error, OSError):  # Each file's own stage reports it.
                elements = self._format.decode(run.spans, run.places) if splits[-1] else EMPTY
                self._loaded = _Loaded(self.input.position, names, run, splits, elements)
                return self._loaded
        self._small.give_up()
        return None

    def _enter(self, loaded: _Loaded) -> Lane:
        """A lone slot takes all the files that are left of the run."""
        first = self.input.position - loaded.position
        count = len(loaded.names) - first if self.node.cycle_length == 1 else 1
        self.input.next() if count == 1 else self.input.fill(count)
        return self._lane(loaded, first, count)

    def _lane(self, loaded: _Loaded, first: int, count: int) -> Lane:
        stretch: Any = _Stretch(loaded, first, count)
        name = self._opener.kept(loaded.names[first])
        return Lane(stretch, self._plan, loaded.position + first, name)

    def _visit(self, count: int) -> Chunk:
        """Picks from the slots in turn, for as long as they hold short files of the same run."""
        cycle, loaded = self._cycle, None
        picked: list[int] = []
        while len(picked) < count and len(cycle) > 1:
            if not (lane := cycle[0]):
                if self._upcoming or not (at_hand := self._at_hand()):
                    break
                lane = cycle[0] = self._enter(at_hand)
            stretch: Any = lane.stage
            if type(stretch) is not _Stretch or stretch.stop - stretch.start > _FEW_ELEMENTS:
                break
            if stretch.loaded is not (loaded := loaded or stretch.loaded):
                break
            if stretch.at < stretch.stop:
                picked.append(stretch.at)
                stretch.at += 1
            else:
                cycle[0] = None
            cycle.rotate(-1)
        if loaded and picked:
            return loaded.elements.take(np.array(picked))
        return super()._visit(count)

    def prepare(self) -> None:
        super().prepare()
        if self.node.silent and not any(self._cycle):
            self._begin(max(self._begun_early, 1))

    def state(self) -> State:
        lane = self._cycle[0] if self._cycle and self.node.cycle_length == 1 else None
        if lane and isinstance(stretch := lane.stage, _Stretch):
            # The slot keeps only its current file, and the others go back to the input.
            loaded = self._loaded = stretch.loaded
            current = max(bisect_left(loaded.splits, stretch.at) - 1, stretch.first)
            taken = self.input.position - loaded.position
            self.input.unread(Rows(loaded.names[current + 1 : taken]))
            narrowed: Any = self._lane(loaded, current, 1)
            narrowed.stage.at, self._cycle[0] = stretch.at, narrowed
        return super().state()
