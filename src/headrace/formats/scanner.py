"""The loop that cuts a stream into blocks, for formats whose elements follow one another."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks import Chunk, Failure, failed
from headrace.core.errors import DataLossError
from headrace.formats.reader import (
    BLOCK_BYTES,
    FIRST_BLOCK_BYTES,
    MAX_RECORD_BYTES,
    Block,
    Bookmark,
)
from headrace.formats.streams import Stream

CUT = "the file ends inside this record"


def within_limit(length: int, limit: int = MAX_RECORD_BYTES) -> int:
    if length > limit:
        raise DataLossError(f"its length of {length} is past the limit of {limit}")
    return length


class Scanner:
    """A subclass takes whole elements off the front of `data`.

    Its methods raise a `DataLossError` with a bare cause for damage that ends the file.
    """

    def __init__(self, stream: Stream, name: str, start: Bookmark) -> None:
        self.stream = stream
        self.name = name
        # The next element: its offset in the stream, its number, and the bytes read from it on.
        self.offset: int = start.get("offset", 0)
        self.number: int = start.get("record", 0)
        self.data: NDArray[np.uint8] = np.empty(0, np.uint8)

    def begin(self) -> None:
        self.stream.skip_to(self.offset)

    def scan(self) -> Iterator[Block]:
        """Yields what `advance` gives, for all the whole elements in `data`."""
        raise NotImplementedError

    def needed(self) -> int:
        """How long `data` must get for another element, or 0 if that is unknown."""
        return 0

    def finish(self) -> Iterator[Block]:
        """Deals with what is left in `data` at the end of the file."""
        if len(self.data):
            raise DataLossError(CUT)
        return iter(())

    def hint(self) -> str:
        """A sentence to add to a report of damage."""
        return ""

    def subject(self) -> str:
        return f"record {self.number}"

    def blocks(self, block_bytes: int) -> Iterator[Block]:
        try:
            self.begin()
            wanted = min(FIRST_BLOCK_BYTES, block_bytes)
            while self._read(wanted):
                yield from self.scan()
                wanted = block_bytes
            yield from self.finish()
        except DataLossError as damage:
            yield Block(failed(self.damage(str(damage))), {}, last=True)

    def all_blocks(self) -> Iterator[Block]:
        """As `blocks`, but raises the damage that ends a file."""
        for block in self.blocks(BLOCK_BYTES):
            if not block.end:
                raise block.elements.failures[0].error
            yield block

    def advance(self, elements: Chunk, size: int) -> Block:
        """Takes elements that fill the first `size` bytes of `data`."""
        self.data = self.data[size:]
        self.offset += size
        self.number += elements.length
        last = not len(self.data) and self.stream.ended
        return Block(elements, {"offset": self.offset, "record": self.number}, last)

    def damage(self, problem: str) -> Failure:
        place = f"byte {self.offset}"
        if self.stream.remaining is None:
            place += " of the decompressed data"
        message = f"Cannot read {self.subject()} of {self.name}, at {place}: {problem}."
        return Failure(DataLossError(message + self.hint()), from_reader=True)

    def _read(self, wanted: int) -> bool:
        """Reads on into a new buffer, since earlier chunks still use the old one."""
        held, remaining, needed = len(self.data), self.stream.remaining, self.needed()
        if self.stream.ended:
            return False
        lacking = needed - held if needed else held
        if remaining is None or not needed:
            # A length is believed only as far as data arrives, so the buffer at most doubles.
            lacking = min(lacking, held)
        elif lacking > remaining and held:
            return False
        wanted = max(wanted, lacking, held // 4)  # Growing by a share keeps the copying linear.
        data = np.empty(held + (wanted if remaining is None else min(wanted, remaining)), np.uint8)
        data[:held] = self.data
        count = self.stream.read_into(data.data[held:])
        self.data = data[: held + count]
        if len(self.data) < len(data) // 4:  # A small compressed file must not pin a whole block.
            self.data = self.data.copy()
        return count > 0
