"""The tables of many files, made side by side under one progress bar."""

import sys
from collections.abc import Sequence
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

from headrace.core.errors import Cancelled, FailedPreconditionError
from headrace.formats import files
from headrace.formats.reader import Format, Table
from headrace.runtime.fanout import map_at_once

if TYPE_CHECKING:
    from headrace.stats.progress import ProgressBar

QUIET_SECONDS = 0.5
"""How long indexing may take before a bar appears."""

_BAR_UNIT = 10**6


class Entry(NamedTuple):
    name: str
    stamp: tuple[Any, ...]
    table: Table


def catalog(form: Format, names: Sequence[str]) -> list[Entry]:
    """Loads or builds each file's table."""
    distinct = list(dict.fromkeys(names))
    work = _Work(form, dict(zip(distinct, map_at_once(files.stamp, distinct), strict=True)))
    try:
        entries = {entry.name: entry for entry in map_at_once(work.entry, distinct, work.show)}
    finally:
        work.close()
    return [entries[name] for name in names]


class _Work:
    def __init__(self, form: Format, stamps: dict[str, tuple[Any, ...]]) -> None:
        self._format = form
        self._stamps = stamps
        self._scanned = dict.fromkeys(stamps, 0)
        self._began = monotonic()
        self._bar: ProgressBar | None = None
        self._closed = False

    def entry(self, name: str) -> Entry:
        try:
            with files.open_file(name) as file:
                table = self._format.table(file, name, partial(self._report, name))
        except FailedPreconditionError as refusal:
            raise FailedPreconditionError(f"{name} can only be read in order: {refusal}") from None
        self._report(name, self._stamps[name][0] or 0)
        return Entry(name, self._stamps[name], table)

    def _report(self, name: str, scanned: int) -> None:
        if self._closed:
            raise Cancelled
        self._scanned[name] = scanned

    def _done(self) -> int:
        return sum(self._scanned.values()) // _BAR_UNIT

    def show(self) -> None:
        if self._bar:
            self._bar.show(self._done())
        elif monotonic() - self._began > QUIET_SECONDS and sys.stderr and sys.stderr.isatty():
            from headrace.stats.progress import ProgressBar

            total = sum(stamp[0] or 0 for stamp in self._stamps.values()) // _BAR_UNIT
            self._bar = ProgressBar("Indexing (MB)", self._done(), total)

    def close(self) -> None:
        self._closed = True
        if self._bar:
            self._bar.close(self._done())
