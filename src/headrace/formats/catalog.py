"""The tables of many files, made side by side under one progress bar."""

import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

from headrace.core.errors import Cancelled, FailedPreconditionError
from headrace.core.stacking import object_array
from headrace.formats import files
from headrace.formats.local import Stamp
from headrace.formats.reader import Format, Report, Table
from headrace.formats.small import Run, survey
from headrace.formats.spans import SpanFormat
from headrace.runtime.fanout import map_at_once

if TYPE_CHECKING:
    from headrace.stats.progress import ProgressBar

QUIET_SECONDS = 0.5
"""How long indexing may take before a bar appears."""

_BAR_UNIT = 10**6
_BAR_SECONDS = 0.05

_Entry = tuple[Stamp, Table]


class Catalog:
    """A reader's files, each with its stamp and its table."""

    def __init__(self, form: Format, names: Sequence[str], entries: Sequence[_Entry]) -> None:
        self._parts = form, names, entries
        self.names = object_array(names)
        self.stamps = [stamp for stamp, _ in entries]
        self.tables = [table for _, table in entries]
        self.size = sum(table.size for table in self.tables)
        self.paths: list[Any] = list(map(files.local_path, names))
        self.local = None not in self.paths
        self.locate = form.locator(self.tables) if isinstance(form, SpanFormat) else None

    def __reduce__(self) -> tuple[Any, ...]:
        return Catalog, self._parts  # A locator may hold addresses, which a copy must work out.

    @staticmethod
    def of(form: Format, names: Sequence[str]) -> "Catalog":
        """Loads or builds each file's table."""
        with closing(_Work(form, names)) as work:
            entries, others = survey(form, names, work.entries)
            # Threads would only slow down the loading of stored indexes.
            local = list(filter(files.is_local, others))
            for name, entry in zip(local, files.with_files(work.stored, local), strict=True):
                entries.update({name: entry} if entry else {})
                work.show()
            others = [name for name in others if name not in entries]
            entries.update(zip(others, map_at_once(work.entry, others, work.show), strict=True))
        return Catalog(form, names, [entries[name] for name in names])


class _Scanning(Exception):
    pass


def _refuse_scan(scanned: int) -> None:
    raise _Scanning


class _Work:
    def __init__(self, form: Format, names: Sequence[str]) -> None:
        self._format = form
        self._names = names
        self._scanned: dict[str, int] = {}
        self._small_bytes = 0
        self._due = monotonic() + QUIET_SECONDS
        self._bar: ProgressBar | None = None
        self._closed = False

    def entries(self, run: Run) -> list[_Entry]:
        self._small_bytes += len(run.spans.values)
        self.show()
        return run.tables()

    def stored(self, name: str) -> _Entry | None:
        """None if the file would have to be scanned."""
        with suppress(_Scanning):
            return self.entry(name, _refuse_scan)
        return None

    def entry(self, name: str, report: Report | None = None) -> _Entry:
        try:
            with files.open_file(name) as file:
                table = self._format.table(file, name, report or partial(self._report, name))
                stamp = files.stamp_of(file)
        except FailedPreconditionError as refusal:
            raise FailedPreconditionError(f"{name} can only be read in order: {refusal}") from None
        self._report(name, stamp[0])
        return stamp, table

    def _report(self, name: str, scanned: int) -> None:
        if self._closed:
            raise Cancelled
        self._scanned[name] = scanned

    def _done(self) -> int:
        return (self._small_bytes + sum(list(self._scanned.values()))) // _BAR_UNIT

    def show(self) -> None:
        if monotonic() < self._due:
            return
        self._due = monotonic() + _BAR_SECONDS
        if self._bar:
            self._bar.show(self._done())
        elif sys.stderr and sys.stderr.isatty():
            from headrace.stats.progress import ProgressBar

            stamps = files.with_files(files.stamp, list(set(self._names)))
            total = sum(size or 0 for size, _ in stamps) // _BAR_UNIT
            self._bar = ProgressBar("Indexing (MB)", self._done(), total)

    def close(self) -> None:
        self._closed = True
        if self._bar:
            self._bar.close(self._done())
