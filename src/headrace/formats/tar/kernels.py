"""The compiled loop that walks a tar archive's headers: ustar, with PAX's and GNU's additions."""

import numpy as np
from numpy.typing import NDArray

from headrace.core.jit import inline, kernel
from headrace.formats.intrinsics import Bytes, load8, load64

BLOCK = 512
MAX_EXTENSION = 2**20
"""The most bytes of a PAX header or a long name."""

# Why `scan` stopped.
NEEDS_MORE, BAD_HEADER, BAD_EXTENSION, LONG_EXTENSION, SPARSE = range(5)

_NAME_END, _SIZE, _SIZE_END, _CHECKSUM, _TYPE, _MAGIC = 100, 124, 136, 148, 156, 257
_PREFIX, _PREFIX_END = 345, 500

_SPACE, _DOT, _SLASH, _ZERO, _UNDERSCORE = b" ./0_"
_FIRST_LINK, _LAST_SPECIAL, _CONTIGUOUS, _GNU_NAME, _GNU_LINK, _GNU_SPARSE = b"167LKS"
_PAX, _SOLARIS_PAX, _GLOBAL_PAX = b"xXg"

_USTAR, _PAX_PATH, _PAX_SIZE, _PAX_SPARSE = (
    tuple(text) for text in (b"ustar\0", b"path=", b"size=", b"GNU.sparse.")
)
_HUGE = 2**52  # Beyond any limit, and far from overflowing.


@inline
def _starts_with(data: Bytes, start: int, end: int, text: tuple[int, ...]) -> bool:
    same = end - start >= len(text)
    for index in range(len(text)):
        same = same and data[start + index] == text[index]
    return same


@inline
def _digits(data: Bytes, at: int, end: int, base: int) -> tuple[int, int]:
    """The number that starts at `at`, and where it ends."""
    value = 0
    while at < end and _ZERO <= data[at] < _ZERO + base:
        value = min(value * base + (load8(data, at) - _ZERO), _HUGE)
        at += 1
    return value, at


@inline
def _field(data: Bytes, at: int, end: int) -> int:
    """A header's number, in octal or in GNU's base 256, or -1 if it is none."""
    if data[at] == 0x80:
        value = 0
        for index in range(at + 1, end):
            value = min(value * 256 + load8(data, index), _HUGE)
        return value
    while at < end and data[at] == _SPACE:
        at += 1
    value, at = _digits(data, at, end, 8)
    return value if at == end or data[at] == 0 or data[at] == _SPACE else -1


@inline
def _is_zero(data: Bytes, at: int) -> bool:
    bits = 0
    for word in range(at, at + BLOCK, 8):
        bits |= load64(data, word)
    return bits == 0


@inline
def _is_header(data: Bytes, at: int) -> bool:
    """Checks the sum of the bytes, which old archivers took as signed."""
    header = data[at : at + BLOCK]
    total, high = 8 * _SPACE, 0
    for index in range(BLOCK):
        counted = load8(header, index) * (not _CHECKSUM <= index < _TYPE)
        total += counted
        high += counted >> 7
    stated = _field(header, _CHECKSUM, _TYPE)
    return stated == total or stated == total - 256 * high


@inline
def _pax(data: Bytes, at: int, end: int) -> tuple[int, int, int, int]:
    """Reads records of "length key=value\\n". Gives the path's span, the size, and a verdict."""
    path, path_end, size = 0, 0, -1
    while at < end and data[at]:
        length, key = _digits(data, at, end, 10)
        key, value_end = key + 1, at + length - 1
        if not key < value_end < end or data[key - 1] != _SPACE:
            return 0, 0, -1, BAD_EXTENSION
        if _starts_with(data, key, value_end, _PAX_PATH):
            path, path_end = key + len(_PAX_PATH), value_end
            for index in range(path, path_end):
                if not data[index]:
                    return 0, 0, -1, BAD_EXTENSION
        elif _starts_with(data, key, value_end, _PAX_SIZE):
            size, stop = _digits(data, key + len(_PAX_SIZE), value_end, 10)
            if stop != value_end:
                return 0, 0, -1, BAD_EXTENSION
        elif _starts_with(data, key, value_end, _PAX_SPARSE):
            return 0, 0, -1, SPARSE
        at += length
    return path, path_end, size, NEEDS_MORE


@inline
def _append(names: Bytes, used: int, data: Bytes, at: int, end: int) -> int:
    while at < end and data[at]:
        names[used] = data[at]
        used, at = used + 1, at + 1
    return used


@inline
def _key_end(names: Bytes, start: int, end: int) -> int:
    """The first dot of a path's last part, or -1 if the member is no part of a sample."""
    last_part, first_part_end = start, end
    for at in range(start, end):
        if names[at] == _SLASH:
            last_part, first_part_end = at + 1, min(first_part_end, at)
    if first_part_end - start >= 4:
        edges = names[start], names[start + 1], names[first_part_end - 2], names[first_part_end - 1]
        if edges[0] == edges[1] == edges[2] == edges[3] == _UNDERSCORE:  # Metadata, as `__x__/`.
            return -1
    for at in range(last_part, end):
        if names[at] == _DOT:
            return at if at > last_part else -1
    return -1


@kernel
def scan(data: Bytes, members: NDArray[np.int64], names: Bytes) -> tuple[int, int, int, int]:
    """Notes each member of a sample whose header is in `data`, although its content may not be.

    A column of `members` is where its first header starts, and where its content starts and ends.
    `names` gets its key and its extension, each followed by a zero. A block of zeros, which ends
    an archive, is noted as a member with neither.

    Returns the number of members, the bytes of `names` used, where the headers of the first
    member not passed begin, and why the scan stopped.
    """
    if len(names) < len(data) or members.shape[1] < len(data) // BLOCK:
        raise IndexError("There is no room for the members.")
    count = used = first = position = path = path_end = 0
    stated_size = -1
    while position + BLOCK <= len(data):
        start, size, name_end, dot = position + BLOCK, 0, used + 1, used
        if not _is_zero(data, position):
            size, kind = (
                _field(data, position + _SIZE, position + _SIZE_END),
                data[position + _TYPE],
            )
            if size < 0 or not _is_header(data, position):
                return count, used, first, BAD_HEADER
            if kind == _GNU_SPARSE:
                return count, used, first, SPARSE
            if kind in (_PAX, _SOLARIS_PAX, _GLOBAL_PAX, _GNU_NAME, _GNU_LINK):
                if size > MAX_EXTENSION:
                    return count, used, first, LONG_EXTENSION
                if size + -size % BLOCK > len(data) - start:
                    break
                if size % BLOCK and data[start + size]:  # Its text goes on past its size.
                    return count, used, first, BAD_EXTENSION
                if kind != _GNU_LINK and (path or stated_size >= 0):
                    return count, used, first, BAD_EXTENSION  # Archivers differ on which prevails.
                if kind == _GNU_NAME:
                    path, path_end = start, start + size
                elif kind != _GNU_LINK:
                    path, path_end, stated_size, verdict = _pax(data, start, start + size)
                    if verdict != NEEDS_MORE:
                        return count, used, first, verdict
                    if kind == _GLOBAL_PAX and (path or stated_size >= 0):
                        return count, used, first, BAD_EXTENSION
                position = start + size + -size % BLOCK
                continue
            size = stated_size if stated_size >= 0 else size
            size = 0 if _FIRST_LINK <= kind <= _LAST_SPECIAL else size
            name_end = used
            if not path:
                path, path_end = position, position + _NAME_END
                if _starts_with(data, position + _MAGIC, start, _USTAR) and data[path + _PREFIX]:
                    name_end = _append(names, used, data, path + _PREFIX, path + _PREFIX_END)
                    names[name_end] = _SLASH
                    name_end += 1
            name_end = _append(names, name_end, data, path, path_end)
            dot = _key_end(names, used, name_end) if kind in (0, _ZERO, _CONTIGUOUS) else -1
        if dot >= 0:
            names[dot] = names[name_end] = 0
            members[0, count], members[1, count], members[2, count] = first, start, start + size
            count, used = count + 1, name_end + 1
        first = position = start + size + -size % BLOCK
        path, stated_size = 0, -1
    return count, used, first, NEEDS_MORE
