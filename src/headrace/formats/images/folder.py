"""Lists the images of a folder that has one subfolder for each class."""

import os
import re
import zlib
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from headrace.core.errors import FailedPreconditionError, NotFoundError
from headrace.core.fingerprint import digest
from headrace.core.lazy import cached_property
from headrace.formats import files
from headrace.formats.remote.store import retried
from headrace.formats.remote.urls import revealed

_SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm"),
    *(".png", ".ppm", ".tif", ".tiff", ".webp"),
)
_HIDDEN = re.compile(r"(^|/)(\.|__MACOSX/)")  # Such as `.ipynb_checkpoints`, or `._cat.jpg`.


class _Entry(NamedTuple):
    path: str
    """From the root. A folder's ends in a slash."""

    size: int = 0
    version: Any = None


class Folder:
    """Its items are the files' contents, in the order of their paths."""

    def __init__(self, root: str) -> None:
        if (path := files.local_path(root)) is None:
            self._root, entries = root, list(retried(root, partial(_remote_entries, root)))
        elif os.path.isdir(path):
            self._root, entries = os.path.abspath(path), list(_local_entries(path))
        else:
            raise NotFoundError(f"There is no folder {root}.")
        self._is_local = path is not None
        inside = [
            entry for entry in entries if "/" in entry.path and not _HIDDEN.search(entry.path)
        ]
        images = [entry for entry in inside if entry.path.lower().endswith(_SUFFIXES)]
        if not images:
            raise NotFoundError(
                f"{root} has no images in folders of classes, such as 'cat/1.jpg'. For images "
                "without classes, use `Dataset.list_files` and `hr.io.read_file`."
            )
        images.sort(key=lambda entry: entry.path.replace("/", "\0"))  # Folder by folder.
        self._paths, self._sizes, versions = zip(*images, strict=True)
        self.classes = sorted({entry.path.partition("/")[0] for entry in inside})
        numbers = {name: number for number, name in enumerate(self.classes)}
        self.labels = np.array([numbers[path.partition("/")[0]] for path in self._paths], np.int64)
        # A checkpoint outlasts a copy of the folder. A cache, which compares every attribute, must
        # not outlast a change to one file.
        self.digest = digest(repr((self.classes, self._paths, self._sizes)), 8).hex()
        self._version = digest(repr(versions), 8)

    def __len__(self) -> int:
        return len(self._paths)

    def name(self, index: int) -> str:
        if self._is_local:
            return f"{self._root}/{self._paths[index]}"
        return files.as_name(f"{revealed(self._root).rstrip('/')}/{self._paths[index]}")

    def __getitem__(self, index: int) -> bytes:
        return files.read_whole(self.name(index))

    @cached_property
    def marks(self) -> bytes:
        """Four bytes for each file's path and size, by which a checkpoint can name a change."""
        entries = map("{} {}".format, self._paths, self._sizes)
        return np.array(list(map(zlib.crc32, map(os.fsencode, entries))), "<u4").tobytes()

    def refuse_change(self, saved: bytes) -> None:
        if saved == self.marks:
            return
        then, now = np.frombuffer(saved, "<u4"), np.frombuffer(self.marks, "<u4")
        if (new := np.flatnonzero(~np.isin(now, then))).size:
            detail = f"{self.name(new[0])} is new, or has changed"
        else:
            kept = int(np.isin(then, now).argmin())
            place = f"after {self.name(kept - 1)}" if kept else f"before {self.name(0)}"
            detail = f"the one that came just {place} is gone"
        raise FailedPreconditionError(
            f"The checkpoint was saved from other images ({len(then)} then, {len(now)} now): "
            f"{detail}."
        )


def _remote_entries(root: str) -> Iterator[_Entry]:
    system, path = files.locate(root)
    system.invalidate_cache(path)
    for name, info in system.find(path, detail=True).items():
        yield _Entry(name[len(path) :].lstrip("/"), info["size"], info)


def _local_entries(folder: str, prefix: str = "", above: tuple[str, ...] = ()) -> Iterator[_Entry]:
    """Unlike fsspec it follows links, but never round a loop."""
    if (real := os.path.realpath(folder)) in above or _HIDDEN.search(prefix):
        return
    yield _Entry(prefix)
    for entry in list(os.scandir(folder)):
        if entry.is_dir():
            yield from _local_entries(entry.path, f"{prefix}{entry.name}/", (*above, real))
        else:  # A broken link stays in the list, so that reading it fails in its place.
            status = entry.stat(follow_symlinks=entry.is_file())
            yield _Entry(prefix + entry.name, status.st_size, status.st_mtime_ns)
