"""Reads text files line by line."""

import codecs
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, reduce
from operator import iadd
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np

from headrace.core.chunks import Blobs, Chunk, Failure, Rows, with_failures
from headrace.core.chunks.base import Indices
from headrace.core.errors import FailedPreconditionError, InvalidArgumentError
from headrace.core.sizing import nbytes
from headrace.core.spec import Spec
from headrace.core.stacking import object_array
from headrace.formats.lines import is_text, line_boundaries, line_ends
from headrace.formats.reader import BLOCK_BYTES, Block, Bookmark, Numbers, Unmade
from headrace.formats.scanner import Scanner, within_limit
from headrace.formats.spans import Places, SpanFormat, leading
from headrace.formats.streams import Stream

MAX_LINE_BYTES = 2**28

_HEAD_BYTES = 64 * 1024
# The mark of UTF-32 starts with that of UTF-16, so it comes first.
_MARKED = {
    "\ufeff".encode(encoding): encoding
    for encoding in ("utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
}
_MARK = re.compile(b"|".join(_MARKED))
_WIDE = ("utf-16", "utf-32")


def text_encoding(value: Any) -> str | None:
    """Checks the argument `encoding`, and gives the codec's own name."""
    if value is None:
        return None
    try:
        name = codecs.lookup(value).name.removesuffix("-sig")
        if name.startswith(_WIDE) or "\r\n".encode(name) == b"\r\n":
            return name
    except (LookupError, TypeError, UnicodeError):
        pass
    raise InvalidArgumentError(
        f'`encoding` must be None or an encoding of ASCII or Unicode, such as "utf-8", "cp1252" '
        f'or "utf-16", not {value!r}.'
    )


class _Lines(Rows):
    """Rows that are known to be all text or all bytes, so that none has to be inspected."""

    __slots__ = ()

    def slice(self, start: int, stop: int) -> Chunk:
        return _Lines(self.items[start:stop])

    def take(self, indices: Indices) -> Chunk:
        return _Lines(list(map(self.items.__getitem__, indices.tolist())))

    @classmethod
    def join(cls, chunks: Sequence[Self]) -> Chunk:
        items: list[Any] = reduce(iadd, [chunk.items for chunk in chunks], [])
        alike = len({type(chunk.items[0]) for chunk in chunks}) == 1
        return _Lines(items) if alike else Rows(items)

    def batches(self, size: int) -> list[Any]:
        if size >= self.length:
            return [object_array(self.items)]
        starts = range(0, self.length, size)
        return [object_array(self.items[start : start + size]) for start in starts]

    def nbytes(self) -> int:
        return nbytes(self.items[0][:0].join(self.items)) if self.items else 0


class _Dialect(NamedTuple):
    """What the start of a file says about its lines."""

    encoding: str | None
    """With its byte order."""

    start: int
    line_break: str

    @staticmethod
    def of(stream: Stream, encoding: str | None, name: str) -> "_Dialect":
        head, start = stream.peek(_HEAD_BYTES), 0
        if encoding:
            mark = _MARK.match(head)
            found, start = (_MARKED[mark[0]], mark.end()) if mark else (None, 0)
            found = found or (None if encoding.startswith(_WIDE) else _unmarked_utf16(head))
            if found and not found.startswith(encoding):
                advice = found[:6] if start else found
                raise InvalidArgumentError(
                    f'{name} is not {encoding} text, but {advice}. Pass `encoding="{advice}"`.'
                )
            encoding = found or (f"{encoding}-le" if encoding in _WIDE else encoding)
        text = head.decode(encoding or "latin-1", "replace")
        return _Dialect(encoding, start, "\r" if "\r" in text[:-1] and "\n" not in text else "\n")

    @cache  # noqa: B019
    def mark(self) -> Any:
        """The line break, as one number of the encoding's width."""
        unit = self.line_break.encode(self.encoding or "ascii")
        return np.frombuffer(unit, f"u{len(unit)}")[0]


def _unmarked_utf16(head: bytes) -> str | None:
    """Such text passes for UTF-8 if it is Latin, but every other byte is a zero."""
    if 0 not in head[:2]:
        return None
    even, odd = head[:32:2], head[1:32:2]
    for encoding, letters, zeros in ("utf-16-le", even, odd), ("utf-16-be", odd, even):
        if len(zeros) > 2 and all(letters) and not any(zeros):
            return encoding
    return None


def _split(data: Any, encoding: str | None, line_break: str) -> list[Any]:
    """The lines of a buffer. The last one may lack its line break."""
    text: Any = bytes(data) if encoding is None else str(data, encoding)
    cr, crlf, end = (mark if encoding else mark.encode() for mark in ("\r", "\r\n", line_break))
    if line_break == "\n" and cr in text:
        text = text.replace(crlf, end)
    lines: list[Any] = text.split(end)
    if last := lines.pop():
        lines.append(last.removesuffix(cr))
    return lines


def _line(span: bytes, encoding: str | None) -> Any:
    if encoding:
        return span.decode(encoding).removesuffix("\n").removesuffix("\r")
    return span.removesuffix(b"\n").removesuffix(b"\r")


def _decode_each(spans: Blobs, encoding: str | None, place: Callable[[int], str]) -> Chunk:
    """One line for each span, or a failure if it is not in the encoding."""
    lines: list[Any] = []
    failures = {}
    for slot, data in enumerate(spans.rows()):
        try:
            lines.append(_line(data, encoding))
        except UnicodeDecodeError as error:
            message = (
                f"Cannot read {place(slot)} as {encoding}: {error.reason} at its byte "
                f"{error.start + 1} ({data[error.start : error.end]!r}). Pass the file's "
                '`encoding`, such as "cp1252", or None for bytes.'
            )
            failures[slot] = Failure(InvalidArgumentError(message))
    return with_failures(Rows(lines), failures)


@dataclass(frozen=True)
class TextFormat(SpanFormat):
    kind = "TextLineDataset"

    encoding: str | None = "utf-8"
    compression: str | None = None
    block_bytes: int = BLOCK_BYTES

    @property
    def index_key(self) -> str:
        return f"{self.kind} {self.encoding} {self.compression}"

    def specs(self) -> Spec:
        return Spec((), str if self.encoding else bytes)

    def arguments(self) -> dict[str, Any]:
        return {"encoding": self.encoding}

    def blocks(self, file: BinaryIO, name: str, start: Bookmark) -> Iterator[Block]:
        stream = Stream(file, self.compression, is_text)
        return _Scanner(self.encoding, stream, name, start).blocks(self.block_bytes)

    def boundaries(self, file: BinaryIO, name: str) -> Iterator[Numbers]:
        if self.encoding and self.encoding.startswith(_WIDE):
            raise FailedPreconditionError(f"{self.encoding} text has no index")
        stream = Stream(file, self.compression, is_text)
        stream.refuse_compression()
        dialect = _Dialect.of(stream, self.encoding, name)
        return line_boundaries(
            file, "", skip_bom=bool(dialect.start), line_break=dialect.line_break
        )

    @property
    def cuts(self) -> bool:  # type: ignore[override]
        return not (self.encoding or "").startswith(_WIDE)

    def cut(self, files: Blobs) -> tuple[int, Numbers]:
        """A byte order mark, UTF-16, and lines that a CR alone may end, are left to `_Dialect`."""
        if not len(data := files.values):
            return files.length, files.ends[:0]
        returns = (data[:-1] == ord("\r")).nonzero()[0]
        lone = returns[data[returns + 1] != ord("\n")]
        sound = files.ends <= (lone[0] if len(lone) else len(data))
        if self.encoding:
            first, second = (data.take(files.starts + at, mode="clip") for at in (0, 1))
            sound &= (first > 0) & (second > 0) & (first != codecs.BOM_UTF8[0]) & (first < 0xFE)
        return leading(sound), line_ends(files)

    def decode_one(self, span: bytes) -> Any:
        try:
            return _line(span, self.encoding)
        except UnicodeDecodeError:
            return None

    def decode(self, spans: Blobs, places: Places) -> Chunk:
        data = spans.values
        if len(unended := spans.ends[data[spans.ends - 1] != ord("\n")]):
            data = np.insert(data, unended, ord("\n"))
        with suppress(UnicodeDecodeError):
            if len(lines := _split(data, self.encoding, "\n")) == spans.length:
                return _Lines(lines)
        return _decode_each(
            spans, self.encoding, lambda at: f"line {places.numbers[at] + 1} of {places.files[at]}"
        )


class _Scanner(Scanner):
    def __init__(self, encoding: str | None, stream: Stream, name: str, start: Bookmark) -> None:
        super().__init__(stream, name, start)
        self._dialect = _Dialect(encoding, 0, "\n")
        self._searched = 0  # So many bytes of `data` are known to have no line break.

    def begin(self) -> None:
        self._dialect = _Dialect.of(self.stream, self._dialect.encoding, self.name)
        self.offset = self.offset or self._dialect.start
        super().begin()

    def subject(self) -> str:
        return f"line {self.number + 1}"

    def scan(self) -> Iterator[Block]:
        mark = self._dialect.mark()
        width, start = mark.itemsize, self._searched
        stop = len(self.data) - len(self.data) % width
        ends = (self.data[start:stop].view(mark.dtype) == mark).nonzero()[0]
        splits = np.zeros(len(ends) + 1, np.int64)
        np.add(ends * width if width > 1 else ends, start + width, splits[1:])
        within_limit(splits.item(1) if len(ends) else len(self.data), MAX_LINE_BYTES)
        self._searched = stop - splits.item(-1)
        if len(ends):
            yield self._take(splits)

    def finish(self) -> Iterator[Block]:
        if len(self.data):
            yield self._take(np.array([0, len(self.data)]))

    def _take(self, splits: Numbers) -> Block:
        data, name, first = self.data, self.name, self.number + 1
        encoding, _, line_break = self._dialect

        def lines(start: int, stop: int) -> Chunk:
            try:
                text = data.data[splits.item(start) : splits.item(stop)]
                return _Lines(_split(text, encoding, line_break))
            except UnicodeDecodeError:
                spans = Blobs.from_splits(data, splits[start : stop + 1])
                return _decode_each(
                    spans, encoding, lambda at: f"line {first + start + at} of {name}"
                )

        return self.advance(Unmade(len(splits) - 1, lines), splits.item(-1))
