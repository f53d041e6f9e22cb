"""One remote file's bytes by range, with retries."""

import os
import re
import threading
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from typing import Any

from headrace.core.errors import Error, InvalidArgumentError, NotFoundError
from headrace.formats.local import changed
from headrace.formats.remote.urls import scrubbed

RETRIES_VARIABLE = "HEADRACE_RETRIES"
DEFAULT_RETRIES = 6

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 10.0
_VERSION_KEYS = ("etag", "generation", "lastmodified", "last-modified", "last_modified", "mtime")

_MD5_TAG = re.compile(r'"?[0-9a-f]{32}(-\d+)?"?')
_OPAQUE_TAGS = re.compile("aws:kms|customer-algorithm|EXPRESS_ONEZONE")
"""The headers of the objects on S3 whose ETags only look like digests."""

_locks: dict[tuple[int, str], threading.RLock] = {}

Pieces = Generator[bytes, None, None]


class RemoteError(Error, OSError):
    """A store refused a request, or kept failing."""


class AccessError(RemoteError, PermissionError):
    """A store refused the credentials."""


def _retries() -> int:
    value = os.environ.get(RETRIES_VARIABLE) or str(DEFAULT_RETRIES)
    if not value.isdecimal():
        raise InvalidArgumentError(f"{RETRIES_VARIABLE} must be a whole number, not {value!r}.")
    return int(value)


def translated(error: Exception, name: str) -> Exception | None:
    """The exception to raise in place of a library's, or None if another try may succeed.

    Raise it outside the `except` block, so that it has no link to one that may hold a secret.
    """
    if isinstance(error, Error):
        return error
    if isinstance(error, FileNotFoundError):
        return NotFoundError(f"{name} does not exist.")
    message = f"Cannot reach {name}: {scrubbed(error, name)}."
    if isinstance(error, PermissionError) or "Credentials" in type(error).__name__:
        return AccessError(message)
    return RemoteError(message) if isinstance(error, ValueError | IsADirectoryError) else None


def retried(
    name: str,
    attempt: Callable[[], Iterator[Any]],
    stop: threading.Event | None = None,
) -> Generator[Any, None, None]:
    """Yields from `attempt()`, which goes on where the last failed. Progress renews the tries."""
    stop, failures = stop or threading.Event(), 0
    while not stop.is_set():
        try:
            for item in attempt():
                failures = 0
                yield item
            return
        except Exception as error:
            final, cause = translated(error, name), scrubbed(error, name)
        failures += 1
        if final or failures > _retries():
            raise final or RemoteError(f"Cannot reach {name} in {failures} tries: {cause}.")
        stop.wait(min(_FIRST_PAUSE_SECONDS * 2 ** (failures - 1), _LONGEST_PAUSE_SECONDS))
    raise RemoteError(f"{name} was closed.")


class Store:
    """Reads through any fsspec file system. Threads may share it.

    The first answer fixes `size` and `version`, and any later one must agree.
    """

    def __init__(self, name: str, system: Any, path: str) -> None:
        self.name = name
        self.size: int | None = None
        self.version: str | None = None
        self.ranged = True
        """False if the server can only send the file from its start."""

        self.marks_end = True
        """False if a dropped connection looks just like the end of the file."""

        self._system = system
        self._path = path
        self._closed = threading.Event()
        self._handles: list[Any] = []
        self._details: dict[str, str] = {}

    def read(self, start: int, stop: int) -> bytes:
        return b"".join(self.pieces(start, stop))

    def pieces(self, start: int, stop: int) -> Pieces:
        """The bytes of a range, up to the file's end. A dropped request resumes at its offset."""

        def attempt() -> Iterator[bytes]:
            nonlocal start
            while True:
                asked_from = start
                with closing(self._request(start, stop)) as answer:
                    for piece in answer:
                        start += len(piece)
                        yield piece
                if self.size is None or start >= min(stop, self.size):
                    return
                if start == asked_from:
                    raise ConnectionError(f"no data came for byte {start}")

        return retried(self.name, attempt, self._closed)

    def checksum(self) -> tuple[str, str] | None:
        """A method, and its result for all of the content, if the store is known to keep one.

        Call it after a read. Unlike `version`, it stays the same if the file is uploaded again.
        """
        details = self._details
        if "crc32c" in details:  # Google's
            return "crc32c", details["crc32c"]
        if hasattr(self._system, "call_s3"):
            bucket, key, _ = self._system.split_path(self._path)
            with suppress(Exception):  # Then the file is compared as in any other store.
                answer = self._system.call_s3("head_object", Bucket=bucket, Key=key, PartNumber=1)
                details = answer["ResponseMetadata"]["HTTPHeaders"] | {"etag": details["etag"]}
        tag = _MD5_TAG.fullmatch(details.get("etag", ""))
        if not tag or "x-amz-request-id" not in details or _OPAQUE_TAGS.search(str(details)):
            return None
        if not tag[1]:
            return "md5", tag[0]
        # The tag of an upload in parts depends on their size, which not every server tells.
        part = details.get("content-length")
        told = "x-amz-mp-parts-count" in details and part != str(self.size)
        return (f"{tag[1]} of {part}", tag[0]) if told else None

    def close(self) -> None:
        """Any thread may call it, to end the reads that are under way."""
        self._closed.set()
        with suppress(IndexError):
            while True:
                self._handles.pop().close()

    def _request(self, start: int, stop: int) -> Pieces:
        """Yields non-empty pieces of a range. It may end early."""
        with self._turn():
            try:
                handle = self._handles.pop()
            except IndexError:
                handle = self._open()
            data = self._read(handle, start, max(min(stop, self.size or 0) - start, 0))
        self._handles.append(handle)
        if self._closed.is_set():
            self.close()
        if data:
            yield data

    def _read(self, handle: Any, start: int, count: int) -> Any:
        try:
            handle.seek(start)
            return handle.read(count)
        except OSError as error:
            failure = error
        # A store may fail alike for a file that has changed, for one that is gone, and when it is
        # busy. Opening the file again raises in the first two cases, and tells them apart.
        self._handles.append(self._open())
        raise failure

    def _open(self) -> Any:
        system = self._system
        system.invalidate_cache(self._path)
        # This reader does its own reading ahead.
        handle = system.open(
            self._path, "rb", **{"cache_type": "none"} if system.async_impl else {}
        )
        self._identify(handle.seek(0, os.SEEK_END), getattr(handle, "details", {}))
        return handle

    def _turn(self) -> AbstractContextManager[Any]:
        """Only the asynchronous file systems are safe for several threads at once."""
        if self._system.async_impl:
            return nullcontext()
        return _locks.setdefault((os.getpid(), type(self._system).__name__), threading.RLock())

    def _identify(self, size: int | None, details: Mapping[str, Any]) -> None:
        found = {key.lower(): str(value) for key, value in details.items() if value}
        version = next((found[key] for key in _VERSION_KEYS if key in found), "")
        if self.version is None:
            self.size, self.version, self._details = size, version, found
        elif version != self.version or size not in (None, self.size):
            raise changed(self.name)
