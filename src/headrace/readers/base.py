"""What all file readers share: from names and a format to a plan."""

import os
from functools import partial
from typing import Any

from headrace.core import arguments
from headrace.core.chunks import Rows
from headrace.core.node import Node
from headrace.dataset import Dataset
from headrace.dataset.elements import cycle_length_of
from headrace.formats import files
from headrace.formats.reader import Format
from headrace.ops.files import ReaderInput, ReadFiles, read_file
from headrace.ops.sources import FileNames, InMemory

_REMOTE_FILES_AHEAD = 8
"""So many files are begun before their turn, since a first answer takes a store a while."""


def block_size(buffer_size: Any) -> int:
    """Checks a reader's `buffer_size`. 0 leaves the choice to the format."""
    return max(arguments.tunable("buffer_size", buffer_size or 0, 0), 0)


def _urls_in(node: Node) -> list[Any]:
    """The elements of an in-memory source, as names, if any is a URL."""
    if isinstance(node, FileNames) and "://" not in "".join(node.names):
        return []
    rows = node.elements.lend().rows() if isinstance(node, InMemory) else []
    named = all(isinstance(row, str | bytes | os.PathLike) for row in rows)
    names = list(map(files.as_name, rows)) if named else []
    return [] if all(map(files.is_local, names)) else names


def _with_concealed_urls(source: Node) -> Node | None:
    """A plan of names whose checkpoints hold no credentials, or None if it lists no URL.

    A user's function may need the whole URL, so a plan that runs one is left alone.
    """
    if not source.silent:
        return None
    twins: dict[Node, Node] = {}
    for node in source.sources_first():
        urls = _urls_in(node)
        twins[node] = node.changed(elements=Rows(urls)) if urls else node.with_inputs(twins)
    return None if twins[source] is source else twins[source]


def file_reader(filenames: Any, form: Format, num_parallel_reads: Any, name: str | None) -> Node:
    if isinstance(filenames, Dataset):
        source = filenames._plan
    else:
        names = files.expand(filenames)
        source = ReaderInput(Rows(names), tuple(names))
    cycle = None
    if num_parallel_reads is not None:
        cycle = cycle_length_of("num_parallel_reads", num_parallel_reads)
    remote = _with_concealed_urls(source)
    early = max(cycle or 0, _REMOTE_FILES_AHEAD) if remote else cycle
    return ReadFiles(
        remote or source,
        partial(read_file, form),
        cycle_length=cycle or 1,
        parallelism=cycle or (early and 1),
        prefetch_input_elements=early,
        format=form,
        name=name,
    )
