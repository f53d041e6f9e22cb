"""`cache(path)` and `snapshot`: keep the first complete pass in an archive, for any process.

An archive is named after the plan's shape and its provenance, so a stale one is never looked at.
"""

import errno
import gc
import logging
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from headrace.core.chunks import Chunk
from headrace.core.codec import Encoder
from headrace.core.errors import DataLossError, FailedPreconditionError
from headrace.core.fingerprint import digest
from headrace.core.node import frozen
from headrace.core.run import Run
from headrace.core.stage import Context, Stage, State
from headrace.formats.staging import Staging
from headrace.formats.stored.archive import FILE_NAME, VERSION, Archive, ArchiveWriter
from headrace.ops.cache import Cache, CacheCursor, Collector, Filled, Store
from headrace.ops.provenance import has_effect, provenance, source_files, state_of_files
from headrace.ops.stored import Load

_log = logging.getLogger("headrace")

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

_values_before: dict[bytes, bytes] = {}
"""Leads from values that a pass changed itself, such as a count or a memo, to what they were."""


class _Entry(NamedTuple):
    """Where the archive of the plan, as it is now, belongs."""

    path: Path
    values: bytes


class DiskStore(Store):
    entry: _Entry | None = None
    checked_by: Callable[[], Run | None] | None = None

    def __reduce__(self) -> Any:
        return DiskStore, ()


_users: weakref.WeakValueDictionary[Path, DiskStore] = weakref.WeakValueDictionary()


def _is_in_use(path: Path, since: int) -> bool:
    """By another dataset of this process, or lately by another process."""
    if path in _users:
        gc.collect()  # A dataset that was dropped may linger in a cycle.
    store = _users.get(path)
    return (
        bool(store and store.entry and store.entry.path == path) or path.stat().st_mtime_ns > since
    )


def _remove(folder: Path) -> None:
    """Removes an archive, but no other file that someone has put in its folder."""
    with suppress(OSError):
        (folder / FILE_NAME).unlink(missing_ok=True)
        folder.rmdir()


class _Writer(ArchiveWriter):
    """Writes into `staging`, from where the cursor publishes the archive."""

    def __init__(self, node: "DiskCache") -> None:
        self.staging = Staging(node.folder)
        self.file = open(self.staging.folder / FILE_NAME, "wb")  # noqa: SIM115
        super().__init__(self.file, node.compression, Encoder(node.allow_pickle, node))

    def close(self) -> None:
        with suppress(OSError):  # What is still buffered is no longer wanted.
            self.file.close()
        self.staging.close()


@frozen
class DiskCache(Cache):
    store: DiskStore
    folder: Path
    compression: str
    version: str | None
    allow_pickle: bool

    replaces_stale = True

    def open(self, context: Context) -> "_DiskCacheCursor":
        return _DiskCacheCursor(self, context)


@frozen
class Snapshot(DiskCache):
    kind = "snapshot"
    replaces_stale = False


@frozen
class _Contents(Load):
    kind = "cache contents"
    internal = True

    def on_damage(self) -> None:
        """The next iteration then fills the cache anew."""
        _remove(Path(self.archive.name).parent)


class _DiskCacheCursor(CacheCursor[DiskCache]):
    _writer: _Writer | None = None
    _entry: _Entry
    _changes_itself: bool | None = None

    def pull(self, count: int) -> Chunk:
        chunk = super().pull(count)
        if self._writer and self._changes_itself is None:
            # Only the pipeline has run since the values were read.
            self._changes_itself = self._values()[0] != self._entry.values
        return chunk

    def _values(self) -> tuple[bytes, list[str] | tuple[str, ...]]:
        node = self.node
        if node.version is not None:
            return node.version.encode(), source_files(node.input)
        try:
            return provenance(node.input)
        except RecursionError:
            raise FailedPreconditionError(
                f"Stage {node} cannot tell when its input changes, since a function there holds "
                "a value that is nested too deeply. Pass `version`."
            ) from None

    def _locate(self) -> _Entry:
        node = self.node
        values, names = self._values()
        stages = [(s.kind, s.arguments(), s.files) for s in node.input.walk() if has_effect(s)]
        shape = digest(repr((VERSION, stages, bool(self._unordered()))), 8)
        key = digest(repr((_values_before.get(values, values), state_of_files(names))), 16)
        return _Entry(node.folder / f"headrace-{node.kind}-{shape.hex()}-{key.hex()}", values)

    def _refresh(self) -> None:
        """Brings the store up to date with the disk, and once in each iteration with the plan."""
        store, run = self.node.store, self.context.scope.run
        if not (store.entry and store.checked_by and store.checked_by() is run):
            entry, filled = self._locate(), store.filled
            moved = store.entry and store.entry.path != entry.path
            if moved or (filled and filled.contents and not (entry.path / FILE_NAME).exists()):
                store.filled = None
            store.entry, store.checked_by = entry, weakref.ref(run)
            _users[entry.path] = store
        if not (store.filled and store.filled.contents):
            self._adopt(store.entry.path)

    def _adopt(self, path: Path) -> None:
        """Serves an archive, unless a checkpoint has asked for the order of another pass."""
        store = self.node.store
        try:
            archive = Archive(str(path / FILE_NAME), self.node.allow_pickle)
        except FileNotFoundError:  # Never written, or just removed as stale by another process.
            return
        except DataLossError as error:
            _log.warning("Stage %s is filled anew: %s", self.node, error)
            _remove(path)
            return
        if store.filled is None or store.filled.origin == archive.notes["origin"]:
            store.filled = Filled(archive.notes["origin"], _Contents(archive, site=self.node.site))
            with suppress(OSError):  # This tells a writer that it is in use.
                os.utime(path)

    def _begin(self) -> Stage:
        self._refresh()
        return super()._begin()

    def _collect(self, source: Stage) -> Collector:
        node = self.node
        assert node.store.entry
        self._entry = node.store.entry
        _log.info("Stage %s is writing %s.", node, self._entry.path)
        with self._unless_full():
            self._writer = _Writer(node)
        return Collector(source, self._write)

    def _write(self, piece: Chunk) -> None:
        if self._writer and piece.failures:
            self._give_up("an element failed. To leave those out, put `ignore_errors` before it")
        if self._writer:
            with self._unless_full():
                self._writer.add(piece)

    @contextmanager
    def _unless_full(self) -> Iterator[None]:
        """The elements are good all the same, so a full disk does not stop them."""
        try:
            yield
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            self._give_up(f"{self.node.folder} has no room for it ({error.strerror})")

    def _give_up(self, reason: str) -> None:
        _log.warning("Stage %s will not keep this pass, since %s.", self.node, reason)
        self._drop_writer()

    def _complete(self) -> None:
        if self._collector:
            self._collector.flush()
        if self._writer and (values := self._values()[0]) != self._entry.values:
            if self._changes_itself is not False:
                before = self._entry.values
                _values_before[values] = _values_before.get(before, before)
            else:
                self._give_up(
                    "a value that its input depends on changed along the way. If that does not "
                    "affect the elements, pass `version`"
                )
        writer, self._writer, self._collector = self._writer, None, None
        if writer:
            with closing(writer), self._unless_full():
                self._publish(writer)
        self._refresh()
        super()._complete()

    def _publish(self, writer: _Writer) -> None:
        """Of passes that run side by side, in any process, the first to end is the one kept."""
        path, store = self._entry.path, self.node.store
        writer.finish(origin=self._origin)
        writer.file.close()
        if not writer.staging.publish(path, FILE_NAME):
            self._refresh()
            if store.entry == self._entry and store.filled == (self._origin, None):
                self._adopt(writer.staging.folder)  # Its map outlasts its file.
        elif self.node.replaces_stale:
            for other in path.parent.glob(path.name[:-32] + "[0-9a-f]" * 32):
                with suppress(OSError):
                    if other != path and not _is_in_use(other, writer.staging.began):
                        _remove(other)

    def _place_in(self, contents: Stage) -> State:
        checksum = contents.node.arguments()["checksum"] if self._unordered() else None
        return {"served": contents.position, "checksum": checksum}

    def restore(self, state: State) -> None:
        self._refresh()
        if checksum := state.get("checksum"):
            filled = self.node.store.filled
            if not (
                filled and filled.contents and checksum in filled.contents.arguments().values()
            ):
                raise FailedPreconditionError(
                    f"Cannot restore stage {self.node}: the pass that it was serving is gone, and "
                    f"{self._unordered()} would give another order."
                )
        super().restore(state)

    def close(self, deadline: float) -> None:
        self._collector = None  # It refers back to this cursor.
        self._drop_writer()

    def _drop_writer(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            writer.close()
