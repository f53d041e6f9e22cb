"""What a file format must provide to become a reader."""

from collections.abc import Iterator
from typing import Any, BinaryIO, ClassVar, NamedTuple

from headrace.core.chunks import Chunk

FIRST_BLOCK_BYTES = 256 * 1024
BLOCK_BYTES = 1024 * 1024

Bookmark = dict[str, Any]
"""Plain values from which a format can go on reading a file. An empty one is the start."""


class Block(NamedTuple):
    """One or more consecutive elements of a file, and the bookmark just after them."""

    elements: Chunk
    end: Bookmark
    last: bool = False
    """True if the format already knows that nothing follows."""


class Format:
    """Turns one file into blocks. Opening, reading ahead and resuming are the engine's job."""

    kind: ClassVar[str]
    """The name of the reader."""

    def blocks(self, file: BinaryIO, name: str, start: Bookmark) -> Iterator[Block]:
        """Yields the file's elements from a bookmark on, with damage as failures among them."""
        raise NotImplementedError

    def specs(self) -> Any:
        """The specs of an element, or None if they depend on the files."""
        return None

    def arguments(self) -> dict[str, Any]:
        """As `Node.arguments`."""
        return {}
