"""The datasets that read files."""

from functools import partial
from typing import Any

from headrace.core import arguments
from headrace.core.chunks import Rows
from headrace.core.node import Node, Site
from headrace.dataset import Dataset
from headrace.dataset.elements import cycle_length_of
from headrace.formats import files, streams
from headrace.formats.reader import BLOCK_BYTES, Format
from headrace.formats.tfrecord.reading import TFRecordFormat
from headrace.ops.files import ReadFile, ReadFiles
from headrace.ops.sources import FileNames


def _read_file(form: Format, site: Site, name: Any) -> Node:
    return ReadFile(files.as_name(name), form, site=site)


def _reader(filenames: Any, form: Format, num_parallel_reads: Any, name: str | None) -> Node:
    if isinstance(filenames, Dataset):
        source = filenames._plan
    else:
        names = files.expand(filenames)
        source = FileNames(Rows(names), tuple(names))
    site = Site.of_caller()
    cycle = None
    if num_parallel_reads is not None:
        cycle = cycle_length_of("num_parallel_reads", num_parallel_reads)
    return ReadFiles(
        source,
        partial(_read_file, form, site),
        cycle_length=cycle or 1,
        parallelism=cycle,
        prefetch_input_elements=cycle,
        format=form,
        name=name,
    )


class TFRecordDataset(Dataset):
    """The records of TFRecord files, as bytes. Every checksum is verified.

    `filenames` is a path, glob or URL, a list of them, or a dataset of names. Compression is
    recognized from each file, unless `compression_type` is "GZIP", "ZLIB" or "". `buffer_size` is
    the number of bytes to read at a time. `num_parallel_reads` files give one record each in
    turn; `hr.AUTOTUNE` means 16.

    >>> with hr.io.TFRecordWriter(tmp_path / "a.tfrecord", "GZIP") as writer:
    ...     writer.write(b"first")
    >>> list(TFRecordDataset(tmp_path / "*.tfrecord"))
    [b'first']
    """

    def __init__(
        self,
        filenames: Any,
        compression_type: str | None = None,
        buffer_size: int | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
    ) -> None:
        size = 0 if buffer_size is None else arguments.tunable("buffer_size", buffer_size, 0)
        block_bytes = size if size > 0 else BLOCK_BYTES
        form = TFRecordFormat(streams.compression_type(compression_type), block_bytes)
        super().__init__(_reader(filenames, form, num_parallel_reads, name))
