"""Puts the files of a set in place, so that no reader finds some old and some new."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from headrace.core.fingerprint import digest
from headrace.formats import files
from headrace.formats.drafts import draft_of, sync, upload
from headrace.formats.globbing import UNFINISHED

PLACEHOLDER = b"Headrace has not finished writing this set of files.\n"


def publish(staged: Sequence[Path], names: Sequence[str]) -> None:
    """Moves local files to names that share a folder: on their file system, or in a store."""
    if local := files.is_local(names[0]):
        for path in staged:
            sync(path)
    if not (len(names) > 1 and local and _switch(staged, list(map(Path, names)))):
        # Names cannot change together here, so until they all have, some hold no valid data.
        for name in names if len(names) > 1 else ():
            with draft_of(name) as file:
                file.write(PLACEHOLDER)
        for path, name in zip(staged, names, strict=True):
            os.replace(path, name) if local else upload(path, name)
    if local:
        sync(os.path.dirname(names[0]))


def _switch(staged: Sequence[Path], targets: Sequence[Path]) -> bool:
    """Changes all the targets in one step. False if the file system has no links for that.

    Each target becomes a link by way of `current`, which leads to the old files. Then `current`
    is turned to the new ones, and at last they take the place of their links.
    """
    folder, prefix = targets[0].parent, f"{UNFINISHED}{digest(targets[0].name, 8).hex()}-"
    root = folder / f"{prefix}{os.urandom(4).hex()}.switch"
    old, new, current, spare = (root / part for part in ("old", "new", "current", "spare"))

    def point(link: Path, to: str) -> None:
        os.symlink(to, spare)
        os.replace(spare, link)

    try:
        old.mkdir(parents=True)
        new.mkdir()
        point(current, old.name)
        for target in filter(Path.exists, targets):
            os.link(target.resolve(), old / target.name)
    except OSError:
        shutil.rmtree(root, ignore_errors=True)
        return False
    for path, target in zip(staged, targets, strict=True):
        os.replace(path, new / target.name)
    for made in old, new, root:
        sync(made)
    for target in targets:
        point(target, f"{root.name}/{current.name}/{target.name}")
    sync(folder)
    point(current, new.name)
    sync(root)
    for target in targets:
        os.replace(new / target.name, target)
    for finished in folder.glob(f"{prefix}*.switch"):  # Also those of writers that were killed.
        shutil.rmtree(finished, ignore_errors=True)
    return True
