"""File readers: an interleave of files, each read through a `Format`."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import field
from functools import partial
from time import perf_counter, thread_time
from typing import Any, BinaryIO

from headrace.core.chunks import EMPTY, Chunk, Failure, failed
from headrace.core.cursor import Cursor
from headrace.core.errors import Error, FailedPreconditionError, NotFoundError
from headrace.core.lazy import cached_property
from headrace.core.node import INFINITE, Node, Observe, Size, frozen
from headrace.core.scope import Scope
from headrace.core.stage import Context, Stage, State
from headrace.formats.digests import ABSENT, OPEN_FILE_BYTES, digest_of, refuse_change
from headrace.formats.files import as_name, open_file, stamp_of, with_files
from headrace.formats.local import Stamp
from headrace.formats.reader import BLOCK_BYTES, Block, Bookmark, Count, Format
from headrace.formats.remote.file import RemoteFile
from headrace.formats.small import Run, survey
from headrace.ops.file_cycle import FileCycle
from headrace.ops.interleave import Interleave
from headrace.ops.sources import FileNames
from headrace.runtime.threads import Task

_NO_MORE = Block(EMPTY, {}, last=True)
_HAND_OFF_SECONDS = 0.001
_MOST_AT_ONCE = 4 * BLOCK_BYTES
_SMALL_FILE_BYTES = 64 * 1024
_REPLACED = b""
"""The digest of a file that is no longer under its name. No file matches it."""


@frozen
class ReaderInput(FileNames):
    """The names that a reader was given."""

    internal = True


@frozen
class ReadFiles(Interleave):
    """Reads the files that its input names, one element from each of `cycle_length` in turn."""

    format: Format = field(kw_only=True)

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self.format.kind

    @cached_property
    def silent(self) -> bool:
        return self.input.silent

    @property
    def randomness(self) -> None:
        return None

    @cached_property
    def names(self) -> tuple[str, ...] | None:
        """The files, if they are the same in every epoch and no function has to run for them."""
        source = self.input
        if isinstance(source, FileNames):
            return source.names
        if not source.silent or source.random_stages or source.size in (None, INFINITE):
            return None
        stage = Stage(source, Scope.start(source, 0))
        try:
            return tuple(map(as_name, stage.fill(int(source.size or 0)).rows()))
        finally:
            stage.close()

    @cached_property
    def size(self) -> Size:
        if not self.format.counts or self.names is None:
            return None
        counts, others = survey(self.format, self.names, Run.counts)
        try:
            counts.update(zip(others, with_files(self._count, others), strict=True))
        except (Error, OSError):  # Reading reports it, in its place.
            return None
        if None in (sizes := [counts[name][1] for name in self.names]):
            return None
        vars(self)["counts"] = counts
        return sum(filter(None, sizes))

    def _count(self, name: str) -> Count:
        with open_file(name) as file:
            return stamp_of(file), self.format.count(file, name)

    def open(self, context: Context) -> Any:
        """Once `size` has been told, the files are held to it."""
        counts = vars(self).get("counts")
        planner = partial(self.make_plan, counts=counts)  # type: ignore[call-arg]
        if isinstance(self.input, ReaderInput) and len(self.input.names) == 1:
            return planner(*self.input.names).open(context)  # As an `interleave` mostly has it.
        node = self.changed(make_plan=planner) if counts else self
        return FileCycle(node, context, self.format, counts)

    def spec(self, observe: Observe) -> Any:
        return self.format.specs() or observe(self)

    def arguments(self) -> dict[str, Any]:
        return {"num_parallel_reads": self.cycle_length, **self.format.arguments()}


def read_file(form: Format, name: Any, counts: Mapping[str, Count] | None = None) -> Node:
    name = as_name(name)
    return ReadFile(name, form, counts.get(name) if counts else None)


@frozen
class ReadFile(Node):
    kind = "file"
    internal = True

    file: str
    format: Format
    counted: Count | None

    @property
    def silent(self) -> bool:
        return True

    @property
    def files(self) -> tuple[str, ...]:
        return (self.file,)

    def open(self, context: Context) -> "_FileCursor":
        return _FileCursor(self, context)


def _is_read_failure(elements: Chunk) -> bool:
    return elements.length == 1 and any(fail.from_reader for fail in elements.failures.values())


class _FileCursor(Cursor[ReadFile]):
    """Holds one block, and has the next few read in the background if reading is slow.

    Its state is the bookmark before that block and a count of elements since, so nothing that
    was read ahead needs saving.
    """

    def __init__(self, node: ReadFile, context: Context) -> None:
        super().__init__(node, context)
        self._file: BinaryIO | None = None
        self._blocks: Iterator[Block] | None = None
        self._waiting: deque[Block] = deque()
        self._coming: Task[list[Block]] | None = None
        self._blocks_at_once = 1
        # Recording keeps the stages after this from running ahead, which leaves a core free.
        self._reads_ahead = bool(context.scope.recorders)
        self._stamp: Stamp | None = None  # Of the content that the state is about.
        self._digest: bytes | None = None
        self._start: Bookmark = {}
        self._block = Block(EMPTY, {})
        self._taken = 0  # Elements since `_start`. After a restore, this may be past the block.

    def pull(self, count: int) -> Chunk:
        while self._taken >= self._block.elements.length:
            if self._block.last:
                return EMPTY
            self._taken -= self._block.elements.length
            self._start = self._block.end
            if not self._waiting:
                self._waiting.extend(self._await(self._coming) if self._coming else self._read(1))
                self._coming = None
            self._block = self._waiting.popleft()
            if self._taken and _is_read_failure(self._block.elements):
                self._taken = 0  # It has come up since the checkpoint, so it must not be skipped.
            if self._reads_ahead:
                self.prepare()
        elements = self._block.elements
        start, self._taken = self._taken, min(self._taken + count, elements.length)
        return elements.slice(start, self._taken)

    def prepare(self) -> None:
        newest = self._waiting[-1] if self._waiting else self._block
        if self._coming is None and not newest.last and not self.context.cancelled:
            self._coming = Task(self._read_ahead)

    def _await(self, coming: Task[list[Block]]) -> list[Block]:
        start = perf_counter()
        blocks = coming.result()
        waited = perf_counter() - start
        self.context.meter.waited += waited
        # A short wait is the hand-off itself, which reading more at a time spreads thinner.
        if _HAND_OFF_SECONDS / 20 < waited < _HAND_OFF_SECONDS * len(blocks):
            size = max(blocks[0].elements.length * self.context.meter.element_bytes, BLOCK_BYTES)
            self._blocks_at_once = max(1, min(self._blocks_at_once + 1, int(_MOST_AT_ONCE / size)))
        return blocks

    def _read_ahead(self) -> list[Block]:
        start, cpu_start = perf_counter(), thread_time()
        blocks = self._read(self._blocks_at_once)
        self.context.meter.background.add(perf_counter() - start, thread_time() - cpu_start)
        return blocks

    def _read(self, count: int) -> list[Block]:
        start = perf_counter()
        blocks = [self._read_block()]
        # A block of a file in memory is read sooner than a thread hands it over.
        self._reads_ahead |= perf_counter() - start > _HAND_OFF_SECONDS
        if self._stamp and self._stamp[0] < _SMALL_FILE_BYTES:
            count = max(count, 2)  # Finding its end costs less than handing that to a thread.
        while len(blocks) < count and not blocks[-1].last and not self.context.cancelled:
            blocks.append(self._read_block())
        return blocks

    def _read_block(self) -> Block:
        node = self.node
        try:
            if self._blocks is None:
                self._blocks = node.format.blocks(self._open(), node.file, self._start)
            block = next(self._blocks, _NO_MORE)
        except (Error, OSError) as error:
            error.add_note(f"While reading {node.file}.")
            block = Block(failed(Failure(error, from_reader=True)), {}, last=True)
        if block.last or self.context.cancelled:
            self._close_file()
        return block

    def _open(self) -> BinaryIO:
        node = self.node
        self._file = file = open_file(node.file)
        stamp = stamp_of(file)
        if self._stamp not in (None, stamp):
            raise FailedPreconditionError(f"{node.file} has changed since the restore.")
        self._stamp = stamp
        if node.counted and stamp != node.counted[0]:
            if node.format.count(file, node.file) != (told := node.counted[1]):
                raise FailedPreconditionError(
                    f"{node.file} no longer has the {told} elements that went into "
                    "the dataset's length. Build the dataset again."
                )
            file.seek(0)
        return file

    def _identify(self) -> tuple[Stamp | None, bytes]:
        """The file as it is now, which may not be the one that is open."""
        try:
            with open_file(self.node.file) as file:
                return stamp_of(file), digest_of(file, OPEN_FILE_BYTES)
        except NotFoundError:
            return None, ABSENT

    def rewind(self, count: int) -> bool:
        if count > self._taken or not self._block.elements.length:
            return False
        self._taken -= count
        return True

    def state(self) -> State:
        if self._block.last and self._taken >= self._block.elements.length:
            return {}
        if self._digest is None and (self._start or self._taken):
            stamp, digest = self._identify()
            self._digest = digest if stamp == self._stamp else _REPLACED
        if 0 < self._block.elements.length <= self._taken:
            return {"start": self._block.end, "taken": 0, "digest": self._digest}
        return {"start": self._start, "taken": self._taken, "digest": self._digest}

    def restore(self, state: State) -> None:
        if not state:
            self._block = _NO_MORE
            return
        self._start, self._taken, self._digest = state["start"], state["taken"], state["digest"]
        self._block = Block(EMPTY, self._start)
        if self._digest is not None:
            self._stamp, found = self._identify()
            refuse_change(self.node.file, self._digest, found)

    def cancel(self) -> None:
        if isinstance(self._file, RemoteFile):  # A read may be waiting for the network.
            self._file.close()

    def close(self, deadline: float) -> None:
        # A read that outlasts the deadline closes the file itself.
        if self._coming is None or self._coming.wait(deadline):
            self._close_file()

    def _close_file(self) -> None:
        if self._file is not None:
            with suppress(OSError):  # Nothing was written, so nothing can be lost.
                self._file.close()
