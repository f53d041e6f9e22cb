"""A hidden folder in which files are written, until they are whole and can be moved into place."""

import errno
import os
import platform
import re
import shutil
import time
import weakref
import zlib
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from headrace.formats.drafts import sync
from headrace.formats.globbing import UNFINISHED

_NAME = re.compile(re.escape(UNFINISHED) + r"(?:([0-9a-f]{8})-)?[0-9a-f]{16}\.partial")
"""With a host it is a folder of this module, and without one the file of a draft."""

_LOCK = "lock"
_ABANDONED_SECONDS = 7 * 24 * 3600


class Staging:
    """It goes when it is closed or dropped. If its process is killed, the next one removes it."""

    def __init__(self, parent: Path) -> None:
        parent.mkdir(parents=True, exist_ok=True)
        sweep(parent)
        root = parent / f"{UNFINISHED}{_host()}-{os.urandom(8).hex()}.partial"
        self.folder = root / "files"
        self.folder.mkdir(parents=True)
        lock = open(root / "claim", "wb")  # noqa: SIM115
        self.close = weakref.finalize(self, _remove, root, lock, os.getpid())
        self.began = os.fstat(lock.fileno()).st_mtime_ns
        """By the clock of the file system."""

        if _acquire(lock):  # It gets its name only now, so that no sweep finds it free.
            os.rename(root / "claim", root / _LOCK)

    def publish(self, target: Path, name: str) -> bool:
        """Puts the one file into `target` in one step, unless another writer has been quicker."""
        for path in self.folder / name, self.folder:
            sync(path)
        try:
            os.rename(self.folder, target)
        except OSError as error:
            if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
                raise
            try:  # The folder may hold only what someone else has put there.
                os.link(self.folder / name, target / name)
            except OSError:
                return False
        sync(target.parent)
        return True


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


def sweep(parent: Path) -> None:
    """Removes what killed writers have left."""
    for name in os.listdir(parent):
        with suppress(OSError):
            if (match := _NAME.fullmatch(name)) and _is_abandoned(parent / name, match[1]):
                (shutil.rmtree if match[1] else os.remove)(parent / name)


def _is_abandoned(root: Path, host: str | None) -> bool:
    """Not every shared file system shows a lock to other machines, so theirs go by age."""
    if host == _host() and (root / _LOCK).exists():
        with open(root / _LOCK, "r+b") as lock:
            return _acquire(lock)
    touched = max(path.stat().st_mtime for path in (root, *root.rglob("*")))
    return time.time() - touched > _ABANDONED_SECONDS
