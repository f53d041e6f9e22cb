"""Finds the lines of a file."""

from codecs import BOM_UTF8, utf_8_decode
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from headrace.core.chunks import Blobs
from headrace.formats.reader import BLOCK_BYTES, Numbers
from headrace.formats.streams import Stream


def is_text(head: bytes) -> bool:
    """For `Stream`: whether a file's first bytes are printable, which compressed ones are not."""
    try:
        return utf_8_decode(head.translate(None, b"\t\r\n"), None, False)[0].isprintable()
    except UnicodeDecodeError:
        return False


def line_ends(files: Blobs) -> Numbers:
    """For `SpanFormat.cut`. A file's last line may lack its line break."""
    breaks = files.values == ord("\n")
    breaks[files.ends[files.ends > 0] - 1] = True
    return np.flatnonzero(breaks) + 1


def line_boundaries(
    file: BinaryIO,
    compression: str | None,
    *,
    skip_blank: bool = False,
    skip_bom: bool = True,
    line_break: str = "\n",
) -> Iterator[Numbers]:
    """`SpanFormat.boundaries` for one element on each line, which keeps its line break, if any.

    With `skip_blank`, lines of nothing but white space belong to the span of the line after them,
    and those at the end of the file to none.
    """
    stream = Stream(file, compression, is_text)
    stream.refuse_compression()
    stream.skip_to(len(BOM_UTF8) if skip_bom and file.read(len(BOM_UTF8)) == BOM_UTF8 else 0)
    yield np.array([stream.offset])
    buffer = np.empty(BLOCK_BYTES, np.uint8)
    begun = False  # Whether the line that is still open counts already.
    while count := stream.read_into(buffer.data):
        data = buffer[:count]
        ends = np.flatnonzero(data == ord(line_break)) + 1
        if skip_blank:
            # The last stretch is the open line. It may be empty, hence the added entry.
            solid = np.logical_or.reduceat(np.append(data > ord(" "), False), np.append(0, ends))
            solid[0] |= begun
            ends, begun = ends[solid[:-1]], bool(solid[-1])
        else:
            begun = data[-1] != ord(line_break)
        yield ends + (stream.offset - count)
    if begun:
        yield np.array([stream.offset])
