"""The files that a plan reads, and the state that they are in."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from headrace.core.chunks import Array, Chunk, Rows, Struct
from headrace.core.fingerprint import digest
from headrace.core.node import Node
from headrace.core.structure import leaves
from headrace.formats import files
from headrace.ops.sources import InMemory
from headrace.runtime.fanout import map_at_once

_SAMPLED_FILES = 1024


def source_files(plan: Node) -> list[str]:
    return [name for node in plan.walk() for name in files_of(node)]


def state_of_files(names: Iterable[str]) -> bytes:
    """A time stamp can miss a quick rewrite, so unless files are many, their content is sampled."""
    distinct = sorted(set(names))

    def state(name: str) -> Any:
        with suppress(OSError):  # Reading reports it, in its place.
            return files.stamp(name), len(distinct) <= _SAMPLED_FILES and files.content_digest(name)

    return digest(ascii((distinct, map_at_once(state, distinct))), 16)


def files_of(node: Node) -> Iterable[str]:
    if node.files or not isinstance(node, InMemory):
        return node.files
    return _paths_in(node.elements)


def _paths_in(chunk: Chunk) -> Iterator[str]:
    """Takes a column for names of files, which a later stage will open, if its first is one."""
    if isinstance(chunk, Struct):
        for child in chunk.children:
            yield from _paths_in(child)
    elif chunk.length and isinstance(chunk, Rows | Array):
        rows: Any = chunk.items if isinstance(chunk, Rows) else chunk.array
        places = {at for at, leaf in leaves(rows[0]) if is_name(leaf) and os.path.isfile(leaf)}
        for row in rows if places else ():
            named = (leaf for at, leaf in leaves(row) if at in places and is_name(leaf))
            yield from map(files.as_name, named)


def is_name(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)
