"""What CSV and JSON Lines share: their text as UTF-8, its prefix, and their errors' wording."""

import codecs
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import BinaryIO

from headrace.core.chunks import EMPTY, Chunk, Failure
from headrace.core.errors import DataLossError, InvalidArgumentError
from headrace.formats.files import open_file
from headrace.formats.lines import is_text
from headrace.formats.reader import BLOCK_BYTES, Block
from headrace.formats.scanner import Scanner
from headrace.formats.streams import Stream
from headrace.runtime.errands import Errands

PREFIX_BYTES = 4 * 2**20
"""How much text decides the types. Changing it changes what datasets give."""

MAX_ROW_BYTES = 2**28

PARSE_BYTES = 2 * 2**20
"""How much one thread parses at a time."""

_MOST_THREADS = 4


class _Transcoded(Stream):
    """Offsets count UTF-8 bytes, so like compressed data it can only be read from its start."""

    def __init__(self, source: Stream, file: BinaryIO, name: str, encoding: str) -> None:
        super().__init__(file, "", is_text)
        self._pieces = self._transcode(source, name, encoding)

    @staticmethod
    def _transcode(source: Stream, name: str, encoding: str) -> Iterator[bytes]:
        def pieces() -> Iterator[bytes]:
            buffer = memoryview(bytearray(BLOCK_BYTES))
            while count := source.read_into(buffer):
                yield buffer[:count].tobytes()

        try:
            # An undecodable byte stays as it is, so that it fails its own row only.
            for text in codecs.iterdecode(pieces(), encoding, "surrogateescape"):
                yield text.encode(errors="surrogateescape")
        except UnicodeError as error:
            raise InvalidArgumentError(f"{name} is not {encoding} text: {error}.") from None


def open_text(file: BinaryIO, name: str, compression: str | None, encoding: str | None) -> Stream:
    stream = Stream(file, compression, is_text)
    return stream if encoding in (None, "utf-8") else _Transcoded(stream, file, name, encoding)


def head_of(stream: Stream, size: int) -> bytes:
    """The whole lines in the first `size` bytes, or in more if those hold hardly any."""
    head = bytearray()
    with suppress(DataLossError):  # Reading reports it, in its place.
        while len(head) < size or not (_has_lines(head) or len(head) > MAX_ROW_BYTES):
            buffer = memoryview(bytearray(size - len(head) if len(head) < size else len(head)))
            if not (count := stream.read_into(buffer)):
                return bytes(head)
            head += buffer[:count]
    return bytes(head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1])


def _has_lines(text: bytearray, count: int = 4) -> bool:
    return any(len(text.split(mark, count)) > count for mark in (b"\n", b"\r"))


def prefixes(
    names: Sequence[str], compression: str | None, encoding: str | None
) -> Iterator[tuple[str, bytes]]:
    """The whole lines in the first `PREFIX_BYTES` of the files taken together, by file."""
    left = PREFIX_BYTES
    for name in names:
        head = b""
        # Reading reports these in their place. One that may pass must not change the types.
        with suppress(InvalidArgumentError, FileNotFoundError), open_file(name) as file:
            head = head_of(open_text(file, name, compression, encoding), left)
        yield name, head
        if (left := left - len(head)) < PREFIX_BYTES // 8:
            return


def bad_row(name: str, line: int | str, problem: str) -> Failure:
    return Failure(InvalidArgumentError(f"Cannot read line {line} of {name}: {problem}"))


class RowScanner(Scanner):
    """Parses a few blocks side by side, while it cuts the next. Its `number` counts lines."""

    _parse: Callable[[], Chunk] | None = None

    def subject(self) -> str:
        return f"line {self.number + 1}"

    def cut(self, parse: Callable[[], Chunk], size: int, lines: int) -> Block:
        """In place of `advance`, for elements that `parse` will give."""
        self._parse = parse
        self.number += lines
        return self.advance(EMPTY, size)

    def blocks(self, block_bytes: int) -> Iterator[Block]:
        parsing: Errands[Block] = Errands(_MOST_THREADS)
        try:
            for number, block in enumerate(super().blocks(block_bytes)):
                parse, self._parse = self._parse, None
                if not number:  # The first waits for no other, and is often the only one.
                    yield _parsed(block, parse)
                    continue
                parsing.add(partial(_parsed, block, parse))
                if len(parsing) > min(number - 1, parsing.threads):
                    yield parsing.take()
        except Exception:  # These rows come before the read that failed.
            while parsing:
                yield parsing.take()
            raise
        while parsing:
            yield parsing.take()


def _parsed(block: Block, parse: Callable[[], Chunk] | None) -> Block:
    return block._replace(elements=parse()) if parse else block
