"""Finds and opens files, wherever fsspec reaches."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from glob import has_magic
from io import BytesIO
from time import perf_counter, thread_time
from typing import Any, BinaryIO, TypeVar, cast

from headrace.core.errors import InvalidArgumentError, NotFoundError
from headrace.formats.digests import ABSENT, LEAST_BYTES, PLAN_BYTES, digest_of
from headrace.formats.globbing import UNFINISHED, local_glob
from headrace.formats.local import LocalFile, Stamp, local_stamp, read_small
from headrace.formats.remote.file import RemoteFile
from headrace.formats.remote.store import Store, retried
from headrace.formats.remote.urls import concealed, revealed, scrubbed
from headrace.runtime.fanout import map_at_once

_NUMBERS = re.compile(r"\{(\d+)\.\.(\d+)\}")
_MOST_NUMBERED = 10**6
_ONE_READ_BYTES = 2**20
_TIMED_ONE_IN = 64
_WAIT_SECONDS = 100e-6
_WORK_SECONDS = 1e-3

_T = TypeVar("_T")


def as_name(name: Any) -> str:
    """A path or URL as text, in which no credentials show."""
    if type(name) is str and "://" not in name:
        return name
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
    ordered = sorted if isinstance(patterns, set | frozenset) else list  # Hashes vary by process.
    if not (patterns := ordered(map(as_name, patterns))):
        raise NotFoundError("The list of files is empty.")
    if all(map(os.path.isfile, patterns)):
        return list(map(os.path.abspath, patterns))
    patterns = [name for pattern in patterns for name in _numbered(pattern)]
    local = all(map(is_local, patterns))
    found = map(_matches, patterns) if local else map_at_once(_matches, patterns)
    return [name for names in found for name in names]


def _numbered(pattern: str) -> list[str]:
    """Spells out each range of numbers, such as `{000..127}`."""
    if "{" not in (whole := revealed(pattern)) or (is_local(pattern) and os.path.isfile(pattern)):
        return [pattern]
    first, *rest = _NUMBERS.split(whole)
    names = [first]
    for low, high, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        if not 0 < (int(high) + 1 - int(low)) * len(names) <= _MOST_NUMBERED:
            raise InvalidArgumentError(f"The ranges in {pattern} must span 1 to a million numbers.")
        numbers = range(int(low), int(high) + 1)
        names = [f"{name}{n:0{len(low)}}{after}" for name in names for n in numbers]
    return list(map(as_name, names))


def _matches(pattern: str) -> list[str]:
    if (path := local_path(pattern)) is not None:
        return _local_matches(pattern, path)
    # On the web, a question mark begins a query.
    globbed = has_magic(re.sub(r"^(https?://[^?]*)\?.*", r"\1", pattern).replace("***@", ""))
    if not globbed and pattern.startswith(("http://", "https://")):
        stamp(pattern)  # fsspec would take any failure to mean that there is no such file.
        return [pattern]
    (names,) = retried(pattern, partial(_remote_matches, pattern, globbed))
    return list(names)


def _no_match(pattern: str, globbed: bool) -> Exception:
    return NotFoundError(f"No file matches {pattern}." if globbed else f"{pattern} does not exist.")


def _folder_error(pattern: str) -> Exception:
    example = f"{pattern.rstrip('/')}/*"
    return InvalidArgumentError(f"{pattern} is a folder. Name its files, as in {example!r}.")


def _local_matches(pattern: str, path: str) -> list[str]:
    if os.path.exists(path):  # Asked first, since a file's own name may look like a glob.
        if os.path.isdir(path):
            raise _folder_error(pattern)
        return [os.path.abspath(path)]
    if not (found := local_glob(path)):
        raise _no_match(pattern, has_magic(path))
    return found


def _remote_matches(pattern: str, globbed: bool) -> Iterator[list[str]]:
    system, path = locate(pattern)
    system.invalidate_cache(path)
    try:
        kind = None if globbed and "http" in system.protocol else system.info(path)["type"]
    except (FileNotFoundError, NotADirectoryError):
        kind = None
    if kind == "directory":
        raise _folder_error(pattern)
    if kind:
        yield [pattern]
        return
    listed = system.glob(path, detail=True) if globbed else {}
    paths = sorted(p for p, info in listed.items() if info["type"] == "file" or system.isfile(p))
    if not (paths := [p for p in paths if not p.rpartition("/")[2].startswith(UNFINISHED)]):
        raise _no_match(pattern, globbed)
    yield [beside(pattern, system, path, other) for other in paths]


def beside(name: str, system: Any, path: str, other: str) -> str:
    """The URL of another path, given a URL and what `locate` makes of it."""
    # A host, a login or a chain of file systems lies outside the path.
    before, found, after = revealed(name).partition(path)
    return as_name(before + other + after if found else system.unstrip_protocol(other))


def open_file(name: str) -> BinaryIO:
    """For reading. A file that changes meanwhile raises a `DataLossError`.

    A remote file reports being absent when it is first used.
    """
    try:
        path = local_path(name)
        return cast(BinaryIO, RemoteFile(store_of(name)) if path is None else LocalFile(path))
    except FileNotFoundError:
        raise _no_match(name, globbed=False) from None


def read_whole(name: str) -> bytes:
    """As `open_file(name).read()`, in half the time for a small local file."""
    if small := read_small(_ONE_READ_BYTES, name):
        return small[0]
    with open_file(name) as file:
        return file.read()


def with_files(function: Callable[[str], _T], names: Sequence[str]) -> Iterator[_T]:
    """As `map`. It uses threads only while calls are slow, since quick ones just contend."""
    for start in range(0, len(names), _TIMED_ONE_IN):
        began, cpu_began = perf_counter(), thread_time()
        first = function(names[start])
        working = thread_time() - cpu_began
        slow = perf_counter() - began - working > _WAIT_SECONDS or working > _WORK_SECONDS
        yield first
        others = names[start + 1 : start + _TIMED_ONE_IN]
        yield from map_at_once(function, others) if slow else map(function, others)


def stamp(name: str) -> Stamp:
    if (path := local_path(name)) is not None:
        return local_stamp(path)
    with closing(store_of(name)) as store:
        store.read(0, 1)
        return store.size, store.version


def stamp_of(file: BinaryIO) -> Stamp:
    """That of the content which a file from `open_file` gives."""
    return cast(LocalFile | RemoteFile, file).stamp


def size_of(file: BinaryIO) -> int:
    """Leaves the file at its start."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return size


def content_digest(name: str, budget: int = LEAST_BYTES) -> bytes:
    """As `digest_of`. A file that does not exist has a digest too."""
    if small := read_small(LEAST_BYTES, name):
        return digest_of(BytesIO(small[0]))
    try:
        with open_file(name) as file:
            return digest_of(file, budget)
    except NotFoundError:
        return ABSENT


def content_digests(names: Sequence[str]) -> list[bytes]:
    """They read as much of each file as a checkpoint can afford, given the number of files."""
    budget = max(PLAN_BYTES // max(len(names), 1), LEAST_BYTES)
    return list(with_files(partial(content_digest, budget=budget), names))
