"""File readers: an interleave of files, each read through a `Format`."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import field
from functools import cached_property
from time import perf_counter, thread_time
from typing import Any, BinaryIO

from headrace.core.chunks import EMPTY, Chunk, Failure, failed
from headrace.core.errors import Error, FailedPreconditionError
from headrace.core.node import INFINITE, Node, Observe, Size, frozen
from headrace.core.scope import Scope
from headrace.core.stage import Context, Cursor, Stage, State
from headrace.formats.files import as_name, content_digest, open_file
from headrace.formats.reader import Block, Bookmark, Format
from headrace.formats.remote.file import RemoteFile
from headrace.ops.interleave import Interleave
from headrace.ops.sources import FileNames
from headrace.runtime.fanout import map_at_once
from headrace.runtime.threads import Task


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
        if not self.format.counts:
            return None
        try:
            counts = [None] if self.names is None else map_at_once(self._count, self.names)
        except (Error, OSError):  # Reading reports it, in its place.
            return None
        return None if None in counts else sum(filter(None, counts))

    def _count(self, name: str) -> int | None:
        with open_file(name) as file:
            return self.format.count(file, name)

    def spec(self, observe: Observe) -> Any:
        return self.format.specs() or observe(self)

    def arguments(self) -> dict[str, Any]:
        return {"num_parallel_reads": self.cycle_length, **self.format.arguments()}


@frozen
class ReadFile(Node):
    kind = "file"

    file: str
    format: Format

    @property
    def silent(self) -> bool:
        return True

    def open(self, context: Context) -> "_FileCursor":
        return _FileCursor(self, context)


def refuse_changed_file(name: str, digest: bytes) -> None:
    try:
        problem = None if content_digest(name) == digest else "has changed"
    except (Error, OSError) as error:
        problem = f"cannot be read ({error})"
    if problem:
        raise FailedPreconditionError(f"The checkpoint was saved from {name}, which {problem}.")


class _FileCursor(Cursor[ReadFile]):
    """Holds one block, and has the next one read in the background.

    Its state is the bookmark before that block and a count of elements since, so nothing that
    was read ahead needs saving.
    """

    def __init__(self, node: ReadFile, context: Context) -> None:
        super().__init__(node, context)
        self._file: BinaryIO | None = None
        self._blocks: Iterator[Block] | None = None
        self._coming: Task[Block | None] | None = None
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
            block = self._await(self._coming) if self._coming else self._read_block()
            self._block, self._coming = block or Block(EMPTY, self._start, last=True), None
            self.prepare()
        elements = self._block.elements
        start, self._taken = self._taken, min(self._taken + count, elements.length)
        return elements.slice(start, self._taken)

    def prepare(self) -> None:
        if self._coming is None and not self._block.last and not self.context.cancelled:
            self._coming = Task(self._read_ahead)

    def _await(self, coming: Task[Block | None]) -> Block | None:
        start = perf_counter()
        block = coming.result()
        self.context.meter.waited += perf_counter() - start
        return block

    def _read_ahead(self) -> Block | None:
        start, cpu_start = perf_counter(), thread_time()
        block = self._read_block()
        self.context.meter.background.add(perf_counter() - start, thread_time() - cpu_start)
        return block

    def _read_block(self) -> Block | None:
        node = self.node
        try:
            if self._blocks is None:
                self._file = open_file(node.file)
                self._blocks = node.format.blocks(self._file, node.file, self._start)
            block = next(self._blocks, None)
        except (Error, OSError) as error:
            error.add_note(f"While reading {node.file}.")
            block = Block(failed(Failure(error, from_reader=True)), {}, last=True)
        if block is None or block.last or self.context.cancelled:
            self._close_file()
        return block

    def rewind(self, count: int) -> bool:
        if count > self._taken or not self._block.elements.length:
            return False
        self._taken -= count
        return True

    def state(self) -> State:
        if self._block.last and self._taken >= self._block.elements.length:
            return {}
        if self._digest is None and (self._start or self._taken):
            self._digest = content_digest(self.node.file)
        return {"start": self._start, "taken": self._taken, "digest": self._digest}

    def restore(self, state: State) -> None:
        if not state:
            self._block = Block(EMPTY, {}, last=True)
            return
        self._start, self._taken, self._digest = state["start"], state["taken"], state["digest"]
        self._block = Block(EMPTY, self._start)
        if self._digest is not None:
            refuse_changed_file(self.node.file, self._digest)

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
