"""Finds and opens files, wherever fsspec reaches."""

import hashlib
import os
from collections.abc import Iterable
from glob import has_magic
from typing import Any, BinaryIO, cast

from headrace.core.errors import InvalidArgumentError, NotFoundError

_SAMPLE_BYTES = 32 * 1024
_VERSION_KEYS = ("ETag", "etag", "LastModified", "Last-Modified", "generation", "mtime", "created")


def as_name(name: Any) -> str:
    """A path or URL as text."""
    if not isinstance(name, str | bytes | os.PathLike):
        raise InvalidArgumentError(f"A file name must be a string or a path, not {name!r}.")
    return str(os.fsdecode(name))


def locate(name: str) -> tuple[Any, str]:
    """The file system of a path or URL, and the path within it."""
    from fsspec.core import url_to_fs

    return cast(tuple[Any, str], url_to_fs(name))


def expand(patterns: Any) -> list[str]:
    """The files that one or several paths, globs or URLs name. Each glob's matches are sorted."""
    if isinstance(patterns, str | bytes | os.PathLike) or not isinstance(patterns, Iterable):
        patterns = [patterns]
    names = [name for pattern in patterns for name in _matches(as_name(pattern))]
    if not names:
        raise NotFoundError("The list of files is empty.")
    return names


def _matches(pattern: str) -> list[str]:
    system, path = locate(pattern)
    if system.isfile(path):  # Asked first, since a file's own name may look like a glob.
        paths = [path]
    elif has_magic(path):
        paths = sorted(match for match in system.glob(path) if system.isfile(match))
        if not paths:
            raise NotFoundError(f"No file matches {pattern}.")
    elif system.isdir(path):
        example = f"{pattern.rstrip('/')}/*"
        raise InvalidArgumentError(f"{pattern} is a folder. Name its files, as in {example!r}.")
    else:
        raise NotFoundError(f"{pattern} does not exist.")
    return paths if "file" in system.protocol else list(map(system.unstrip_protocol, paths))


def open_file(name: str, mode: str = "rb") -> BinaryIO:
    system, path = locate(name)
    try:
        return cast(BinaryIO, system.open(path, mode))
    except FileNotFoundError:
        missing = name if mode == "rb" else f"The folder of {name}"
        raise NotFoundError(f"{missing} does not exist.") from None


def is_local(name: str) -> bool:
    return "file" in locate(name)[0].protocol


def stamp(name: str) -> tuple[Any, ...]:
    """A file's size, and whatever its store changes with each write."""
    system, path = locate(name)
    if "file" in system.protocol:
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns
    info = system.info(path)
    return info["size"], *(str(info[key]) for key in _VERSION_KEYS if key in info)


def size_of(file: BinaryIO) -> int:
    """Leaves the file at its start."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return size


def content_digest(name: str) -> bytes:
    """A short digest of a file's size and of its start, middle and end.

    It survives a copy, which a modification time would not, and costs the same at any size.
    """
    with open_file(name) as file:
        size = size_of(file)
        digest = hashlib.blake2b(b"%d" % size, digest_size=8)
        for start in sorted({0, *(max(size - _SAMPLE_BYTES, 0) // part for part in (2, 1))}):
            file.seek(start)
            digest.update(file.read(_SAMPLE_BYTES))
    return digest.digest()
