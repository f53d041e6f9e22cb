"""Keeps decoded rows on disk, in files without names that go with the last view of them."""

import shutil
import tempfile
import weakref
from collections.abc import Iterable

import pyarrow as pa

from headrace.formats.index import cache_folder
from headrace.formats.mapping import has_room, mapped

_FREE_TO_USED = 3
"""A process takes no more than a quarter of the room that it finds."""

_sizes: dict[int, int] = {}


def spilled(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> list[pa.RecordBatch]:
    """The same batches, mapped from a file, or none if there is no room for them."""
    try:
        (folder := cache_folder()).mkdir(parents=True, exist_ok=True)
        used = sum(list(_sizes.values()))
        if not has_room() or shutil.disk_usage(folder).free < _FREE_TO_USED * used:
            return []
        with tempfile.TemporaryFile(dir=folder) as file:
            with pa.ipc.new_stream(file, schema) as writer:
                for batch in batches:
                    writer.write_batch(batch)
            file.flush()
            data = mapped(file, file.tell())
    except OSError:
        return []
    _sizes[id(data)] = len(data)
    weakref.finalize(data, _sizes.pop, id(data))
    return list(pa.ipc.open_stream(pa.py_buffer(data)))
