"""The readers of files of records."""

from typing import Any

from headrace.core import arguments
from headrace.dataset import Dataset
from headrace.formats import streams
from headrace.formats.reader import BLOCK_BYTES
from headrace.formats.tfrecord.reading import TFRecordFormat
from headrace.readers.base import file_reader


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
        super().__init__(file_reader(filenames, form, num_parallel_reads, name))
