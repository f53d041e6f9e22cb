"""What a file format must provide to become a reader."""

from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks import Chunk
from headrace.core.errors import FailedPreconditionError
from headrace.formats.local import Stamp

FIRST_BLOCK_BYTES = 256 * 1024
BLOCK_BYTES = 1024 * 1024

MAX_RECORD_BYTES = 2**31 - 1
"""Also the most that a protobuf message may have."""

Bookmark = dict[str, Any]
"""Plain values from which a format can go on reading a file. An empty one is the start."""

Numbers = NDArray[np.int64]

Report = Callable[[int], None]
"""Is told how many bytes of a file have been scanned so far."""


class Unmade(Chunk):
    """Elements that are made when they are sliced, which is all that a reader does with a block.

    Python objects are made quickest a few at a time, by the thread that will use them.
    """

    __slots__ = ("_make",)

    def __init__(self, length: int, make: Callable[[int, int], Chunk]) -> None:
        self.length = length
        self._make = make

    def slice(self, start: int, stop: int) -> Chunk:
        return self._make(start, stop)

    def settled(self) -> Chunk:
        return self._make(0, self.length)


class Block(NamedTuple):
    """One or more consecutive elements of a file, and the bookmark just after them."""

    elements: Chunk
    """They may be `Unmade`, so slice or settle them before any other use."""

    end: Bookmark
    last: bool = False
    """True if the format already knows that nothing follows."""


Count = tuple[Stamp, int | None]
"""A file's stamp, and what `Format.count` gave for it."""


class Table:
    """One file's elements by number, in the order of `Format.blocks`. It holds no open file."""

    size: int
    intact = True
    """False if some element is known to be damaged."""

    def gather(self, file: BinaryIO, numbers: Numbers) -> Chunk:
        """The elements with these numbers, which are in range, in any order, and may repeat.

        `file` is opened for this call. Damage is a failure in each slot that it affects.
        """
        raise NotImplementedError


class Format:
    """Turns one file into blocks. Opening, reading ahead and resuming are the engine's job.

    Random access is optional. A format with a directory of its own overrides `count` and `table`.
    One whose elements are runs of the file's bytes derives from `SpanFormat` instead.
    """

    kind: ClassVar[str]
    """The name of the reader."""

    def blocks(self, file: BinaryIO, name: str, start: Bookmark) -> Iterator[Block]:
        """Yields the file's elements from a bookmark on, with damage as failures among them."""
        raise NotImplementedError

    counts: bool = False
    """Whether to ask `count`, for which every file has to be opened."""

    def count(self, file: BinaryIO, name: str) -> int | None:
        """The number of elements, if the file's layout tells it without a scan."""
        return None

    def table(self, file: BinaryIO, name: str, report: Report) -> Table:
        """Prepares random access, or raises a `FailedPreconditionError` that says why not."""
        raise FailedPreconditionError("this kind of file has no index")

    def specs(self) -> Any:
        """The specs of an element, or None if they depend on the files."""
        return None

    def arguments(self) -> dict[str, Any]:
        """As `Node.arguments`."""
        return {}
