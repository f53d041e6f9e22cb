"""Finds and opens files, wherever fsspec reaches."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from glob import has_magic
from typing import Any, BinaryIO, cast

from headrace.core.errors import InvalidArgumentError, NotFoundError
from headrace.formats.remote.file import RemoteFile
from headrace.formats.remote.store import Store, retried
from headrace.formats.remote.urls import concealed, revealed, scrubbed
from headrace.runtime.fanout import map_at_once

_SAMPLE_BYTES = 32 * 1024
_NUMBERS = re.compile(r"\{(\d+)\.\.(\d+)\}")
_MOST_NUMBERED = 10**6


def as_name(name: Any) -> str:
    """A path or URL as text, in which no credentials show."""
    if not isinstance(name, str | bytes | os.PathLike):
        raise InvalidArgumentError(f"A file name must be a string or a path, not {name!r}.")
    text = os.fsdecode(name)
    return concealed(text) if "://" in text else str(text)


def locate(name: str) -> tuple[Any, str]:
    """The file system of a path or URL, and the path within it."""
    from fsspec.core import url_to_fs

    try:
        return cast(tuple[Any, str], url_to_fs(revealed(name)))
    except FileNotFoundError:
        error: Exception = NotFoundError(f"{name} does not exist.")
    except Exception as cause:
        kind = ImportError if isinstance(cause, ImportError) else InvalidArgumentError
        error = kind(f"Cannot open {name}: {scrubbed(cause, name)}.")
    raise error


def local_path(name: str) -> str | None:
    """None for a file that is not on this machine's own file system."""
    if ":" in name and name.startswith(("file:", "local:")):
        return locate(name)[1]
    return None if "://" in name else os.path.expanduser(name) if "~" in name else name


def is_local(name: str) -> bool:
    return local_path(name) is not None


def store_of(name: str) -> Store:
    system, path = locate(name)
    if "http" not in system.protocol:
        return Store(name, system, path)
    from headrace.formats.remote.web import WebStore

    return WebStore(name, system, path)


def expand(patterns: Any) -> list[str]:
    """The files that one or several paths, globs or URLs name. Each glob's matches are sorted."""
    if isinstance(patterns, str | bytes | os.PathLike) or not isinstance(patterns, Iterable):
        patterns = [patterns]
    patterns = [name for pattern in patterns for name in _numbered(as_name(pattern))]
    if not patterns:
        raise NotFoundError("The list of files is empty.")
    local = all(map(is_local, patterns))
    found = map(_matches, patterns) if local else map_at_once(_matches, patterns)
    return [name for names in found for name in names]


def _numbered(pattern: str) -> list[str]:
    """Spells out each range of numbers, such as `{000..127}`."""
    match = _NUMBERS.search(whole := revealed(pattern))
    if not match or (is_local(pattern) and os.path.isfile(pattern)):
        return [pattern]
    numbers = range(int(match[1]), int(match[2]) + 1)
    if not numbers or numbers.stop - numbers.start > _MOST_NUMBERED:
        raise InvalidArgumentError(f"{match[0]} in {pattern} must span 1 to a million numbers.")
    before, after, width = whole[: match.start()], whole[match.end() :], len(match[1])
    return [name for n in numbers for name in _numbered(as_name(f"{before}{n:0{width}}{after}"))]


def _matches(pattern: str) -> list[str]:
    if (path := local_path(pattern)) is not None and os.path.isfile(path):
        return [os.path.abspath(path)]
    # On the web, a question mark begins a query.
    globbed = has_magic(re.sub(r"^(https?://[^?]*)\?.*", r"\1", pattern).replace("***@", ""))
    if not globbed and pattern.startswith(("http://", "https://")):
        stamp(pattern)  # fsspec would take any failure to mean that there is no such file.
        return [pattern]
    listing = partial(_listed, pattern, globbed)
    (names,) = listing() if path is not None else retried(pattern, listing)
    return names


def _listed(pattern: str, globbed: bool) -> Iterator[list[str]]:
    system, path = locate(pattern)
    system.invalidate_cache(path)
    try:  # Asked first, since a file's own name may look like a glob.
        kind = None if globbed and "http" in system.protocol else system.info(path)["type"]
    except (FileNotFoundError, NotADirectoryError):
        kind = None
    if kind == "directory":
        example = f"{pattern.rstrip('/')}/*"
        raise InvalidArgumentError(f"{pattern} is a folder. Name its files, as in {example!r}.")
    if kind:
        yield [pattern]
        return
    if not globbed:
        raise NotFoundError(f"{pattern} does not exist.")
    listed = system.glob(path, detail=True)
    paths = sorted(p for p, info in listed.items() if info["type"] == "file" or system.isfile(p))
    if not paths:
        raise NotFoundError(f"No file matches {pattern}.")
    if is_local(pattern):
        yield paths
    else:
        # A host, a login or a chain of file systems lies outside the path.
        before, found, after = revealed(pattern).partition(path)
        yield [as_name(before + p + after if found else system.unstrip_protocol(p)) for p in paths]


def open_file(name: str, mode: str = "rb") -> BinaryIO:
    """A remote file that is opened for reading reports being absent when it is first used."""
    try:
        if (path := local_path(name)) is not None:
            return cast(BinaryIO, open(path, mode))
        if mode == "rb":
            return cast(BinaryIO, RemoteFile(store_of(name)))
        system, path = locate(name)
        return cast(BinaryIO, system.open(path, mode))
    except FileNotFoundError:
        missing = name if mode == "rb" else f"The folder of {name}"
        raise NotFoundError(f"{missing} does not exist.") from None


def stamp(name: str) -> tuple[Any, ...]:
    """A file's size, and whatever its store changes with each write."""
    if (path := local_path(name)) is not None:
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns
    with closing(store_of(name)) as store:
        store.read(0, 1)
        return store.size, store.version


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
        last = max(size - _SAMPLE_BYTES, 0) if getattr(file, "ranged", True) else 0
        for start in sorted({0, last // 2, last}):
            file.seek(start)
            digest.update(file.read(_SAMPLE_BYTES))
    return digest.digest()
