"""Matches globs on the local file system.

The standard library and fsspec pass over a folder that they fail to list, as when descriptors run
short. That would silently lose its files.
"""

import os
import re
from collections.abc import Iterator
from fnmatch import translate
from glob import has_magic

from headrace.core.errors import NotFoundError

UNFINISHED = ".headrace-"
"""How the names of files and folders start while they are written. No glob matches them."""


def local_glob(pattern: str) -> list[str]:
    """The matching files, as sorted absolute paths. `**` spans any folders, linked ones too."""
    parts = os.path.normpath(pattern).split(os.sep)
    plain = next(n for n, part in enumerate([*parts, "*"]) if has_magic(part))
    root = os.path.abspath(os.sep.join([*parts[:plain], ""]))
    return sorted(set(_walk(root, parts[plain:], ()))) if parts[plain:] else []


def _walk(folder: str, parts: list[str], above: tuple[str, ...]) -> Iterator[str]:
    part, *rest = parts
    if part == "**":
        if (real := os.path.realpath(folder)) in above:  # A link has led round a loop.
            return
        yield from _walk(folder, rest or ["*"], ())
        part, rest, above = "*", parts, (*above, real)
    try:
        with os.scandir(folder) as listing:
            matches = re.compile(translate(part)).match
            entries = [e for e in listing if matches(e.name) and not e.name.startswith(UNFINISHED)]
    except (FileNotFoundError, NotADirectoryError):
        return
    for entry in entries:
        if rest:
            if entry.is_dir() and entry.name != "lost+found":  # Only root may list that.
                yield from _walk(entry.path, rest, above)
        elif entry.is_file():
            yield entry.path
        elif entry.is_symlink() and not os.path.exists(entry.path):
            raise NotFoundError(f"{entry.path} is a link to a file that does not exist.")
