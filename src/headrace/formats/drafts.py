"""Files that take the place of the old ones only once they are whole."""

import io
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from types import TracebackType
from typing import BinaryIO, cast

from headrace.core.errors import NotFoundError
from headrace.formats import files
from headrace.formats.globbing import UNFINISHED
from headrace.formats.remote.store import retried

_DESCRIPTORS = "/proc/self/fd"


class Draft:
    """A file that is being written. As a context, it is published unless the block fails."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file

    def publish(self) -> None:
        """Makes what was written so far the file's content. Writing may go on."""
        self.file.flush()

    def close(self) -> None:
        """Drops the draft, unless it was published."""
        with suppress(OSError):  # Whatever should last was flushed by `publish`.
            self.file.close()

    def __enter__(self) -> BinaryIO:
        return self.file

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        try:
            if kind is None:
                self.publish()
        finally:
            self.close()


def draft_of(name: str, durable: bool = False, mode: str = "wb") -> Draft:
    """For a path or a URL. A `durable` file also survives a power cut."""
    if (path := files.local_path(name)) is None:
        return _RemoteDraft(name)
    exists = os.path.lexists(path)
    if exists and os.path.exists(path) and not os.path.isfile(path):
        return Draft(open(path, "wb"))  # A pipe or a device is not replaced.
    try:
        target = os.path.realpath(path) if exists else os.path.abspath(path)
        return _LocalDraft(target, durable, mode)
    except FileNotFoundError:
        raise NotFoundError(f"The folder of {name} does not exist.") from None


def _temporary_name() -> str:
    return f"{UNFINISHED}{os.urandom(8).hex()}.partial"


class _LocalDraft(Draft):
    """Where the system can, it has no name at first, so a killed process leaves nothing behind."""

    def __init__(self, path: str, durable: bool, mode: str) -> None:
        self._target = path
        self._folder = os.path.dirname(path)
        self._durable = durable
        self._published = False
        self._temporary: str | None = None
        place: int | str
        try:
            place = os.open(self._folder, _unnamed_flags(), 0o666)
        except (AttributeError, OSError):
            place = self._temporary = os.path.join(self._folder, _temporary_name())
        super().__init__(cast(BinaryIO, open(place, mode, io.DEFAULT_BUFFER_SIZE)))  # noqa: SIM115

    def publish(self) -> None:
        super().publish()
        if self._durable:
            os.fsync(self.file.fileno())
        if self._published:
            return
        if self._temporary is None:
            try:
                self._link(self._target)
            except FileExistsError:
                self._link(temporary := os.path.join(self._folder, _temporary_name()))
                self._temporary = temporary
        if self._temporary:
            with suppress(OSError):
                shutil.copymode(self._target, self._temporary)
            os.replace(self._temporary, self._target)
        self._published, self._temporary = True, None
        if self._durable:
            sync(self._folder)

    def _link(self, path: str) -> None:
        # Only with a folder's descriptor, unused here, does `link` follow the link.
        descriptor = self.file.fileno()
        os.link(f"{_DESCRIPTORS}/{descriptor}", path, src_dir_fd=descriptor)

    def close(self) -> None:
        super().close()
        if self._temporary:
            with suppress(OSError):
                os.remove(self._temporary)


class _RemoteDraft(Draft):
    def __init__(self, name: str) -> None:
        files.locate(name)  # Refuses an unknown store before any work is done.
        self._name = name
        super().__init__(cast(BinaryIO, tempfile.NamedTemporaryFile()))  # noqa: SIM115

    def publish(self) -> None:
        super().publish()
        upload(self.file.name, self._name)


def upload(source: str | os.PathLike[str], name: str) -> None:
    """Copies a local file to a URL, where it appears whole or not at all."""

    def attempt() -> Iterator[None]:
        system, path = files.locate(name)
        if system.async_impl:  # An object store shows an upload only once it is whole.
            system.put_file(os.fspath(source), path)
        else:
            folder, slash, _ = path.rpartition("/")
            system.put_file(os.fspath(source), temporary := folder + slash + _temporary_name())
            system.mv(temporary, path)
        yield

    list(retried(name, attempt))


def sync(path: str | os.PathLike[str]) -> None:
    """Waits until a file, or a folder's list of names, would survive a power cut."""
    if sys.platform != "win32":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@cache
def _unnamed_flags() -> int:
    """Raises unless this is Linux, most of whose local file systems have files without a name."""
    os.stat(_DESCRIPTORS)
    return os.O_TMPFILE | os.O_RDWR
