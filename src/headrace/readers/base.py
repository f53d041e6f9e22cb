"""What all file readers share: from names and a format to a plan."""

from functools import partial
from typing import Any

from headrace.core.chunks import Rows
from headrace.core.node import Node
from headrace.dataset import Dataset
from headrace.dataset.elements import cycle_length_of
from headrace.formats import files
from headrace.formats.reader import Format
from headrace.ops.files import ReaderInput, ReadFile, ReadFiles

_REMOTE_FILES_AHEAD = 8
"""So many files are begun before their turn, since a first answer takes a store a while."""


def _read_file(form: Format, name: Any) -> Node:
    return ReadFile(files.as_name(name), form)


def file_reader(filenames: Any, form: Format, num_parallel_reads: Any, name: str | None) -> Node:
    if isinstance(filenames, Dataset):
        source = filenames._plan
    else:
        names = files.expand(filenames)
        source = ReaderInput(Rows(names), tuple(names))
    cycle = None
    if num_parallel_reads is not None:
        cycle = cycle_length_of("num_parallel_reads", num_parallel_reads)
    remote = any(not files.is_local(file) for node in source.walk() for file in node.files)
    early = max(cycle or 0, _REMOTE_FILES_AHEAD) if remote and source.silent else cycle
    return ReadFiles(
        source,
        partial(_read_file, form),
        cycle_length=cycle or 1,
        parallelism=cycle or (early and 1),
        prefetch_input_elements=early,
        format=form,
        name=name,
    )
