"""A hidden folder in which files are written, until they are whole and can be moved into place."""

import errno
import os
import platform
import re
import shutil
import sys
import tempfile
import time
import weakref
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from headrace.formats import files
from headrace.formats.remote.store import retried

_NAME = re.compile(r"\.headrace-([0-9a-f]{8})-[0-9a-f]{16}\.partial")
_LOCK = "lock"
_ABANDONED_SECONDS = 7 * 24 * 3600


class Staging:
    """It goes when it is closed or dropped. If its process is killed, the next one removes it."""

    def __init__(self, parent: Path) -> None:
        parent.mkdir(parents=True, exist_ok=True)
        _sweep(parent)
        root = parent / f".headrace-{_host()}-{os.urandom(8).hex()}.partial"
        self.folder = root / "files"
        self.folder.mkdir(parents=True)
        lock = open(root / "claim", "wb")  # noqa: SIM115
        self.close = weakref.finalize(self, _remove, root, lock, os.getpid())
        self.began = os.fstat(lock.fileno()).st_mtime_ns
        """By the clock of the file system."""

        if _acquire(lock):  # It gets its name only now, so that no sweep finds it free.
            os.rename(root / "claim", root / _LOCK)

    def publish(self, target: Path) -> bool:
        """Makes the folder `target` in one step, unless another writer has been quicker."""
        for path in *self.folder.iterdir(), self.folder:
            sync(path)
        try:
            os.rename(self.folder, target)
        except OSError as error:
            if error.errno in (errno.EEXIST, errno.ENOTEMPTY):
                return False
            raise
        sync(target.parent)
        return True


@contextmanager
def replacing(name: str) -> Iterator[Path]:
    """Gives a local path to write, which then takes the place of a file or URL in one step."""
    local = files.local_path(name)
    target = None if local is None else Path(os.path.realpath(local))
    with closing(Staging(target.parent if target else Path(tempfile.gettempdir()))) as staging:
        yield (staged := staging.folder / "file")
        if target:
            sync(staged)
            os.replace(staged, target)
            sync(target.parent)
        else:
            _upload(staged, name)


def _upload(source: Path, name: str) -> None:
    def attempt() -> Iterator[None]:
        system, path = files.locate(name)
        system.makedirs(path.rpartition("/")[0], exist_ok=True)
        if system.async_impl:  # An object store shows an upload only once it is whole.
            system.put_file(str(source), path)
        else:
            system.put_file(str(source), partial := f"{path}.{os.urandom(8).hex()}.partial")
            system.mv(partial, path)
        yield

    list(retried(name, attempt))


def sync(path: Path) -> None:
    """Waits until a file, or a folder's list of names, would survive a power cut."""
    if sys.platform != "win32":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _host() -> str:
    return f"{zlib.crc32(platform.node().encode()):08x}"


def _acquire(lock: BinaryIO) -> bool:
    """The system frees such a lock however its holder ends."""
    with suppress(ImportError, OSError):
        import fcntl

        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _remove(root: Path, lock: BinaryIO, process: int) -> None:
    lock.close()
    if os.getpid() == process:  # A forked child leaves its parent's work alone.
        shutil.rmtree(root, ignore_errors=True)


def _sweep(parent: Path) -> None:
    for name in os.listdir(parent):
        with suppress(OSError):
            if (match := _NAME.fullmatch(name)) and _is_abandoned(parent / name, match[1]):
                shutil.rmtree(parent / name)


def _is_abandoned(root: Path, host: str) -> bool:
    """Not every shared file system shows a lock to other machines, so theirs go by age."""
    if host == _host() and (root / _LOCK).exists():
        with open(root / _LOCK, "r+b") as lock:
            return _acquire(lock)
    touched = max(path.stat().st_mtime for path in (root, *root.rglob("*")))
    return time.time() - touched > _ABANDONED_SECONDS
