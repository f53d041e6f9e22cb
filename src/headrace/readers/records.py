"""The readers of files of records."""

from typing import Any

from headrace.core import arguments
from headrace.dataset import Dataset
from headrace.formats import compression
from headrace.formats.fixed_length import FixedLengthFormat
from headrace.formats.reader import BLOCK_BYTES, MAX_RECORD_BYTES
from headrace.formats.tar.reading import TarFormat
from headrace.formats.text import TextFormat, text_encoding
from headrace.formats.tfrecord.reading import TFRecordFormat
from headrace.readers.base import block_size, file_reader


def _reading(compression_type: Any, buffer_size: Any) -> tuple[str | None, int]:
    return compression.compression_type(compression_type), block_size(buffer_size) or BLOCK_BYTES


class TFRecordDataset(Dataset):
    """The records of TFRecord files, as bytes. Every checksum is verified.

    `filenames` is a path, glob or URL, a list of them, or a dataset of names. Compression is
    recognized from each file, unless `compression_type` is "GZIP", "ZLIB", "ZSTD", "BZ2", "XZ"
    or "". `buffer_size` is the number of bytes to read at a time. `num_parallel_reads` files give
    one record each in turn; `hr.AUTOTUNE` means 16.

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
        form = TFRecordFormat(*_reading(compression_type, buffer_size))
        super().__init__(file_reader(filenames, form, num_parallel_reads, name))


class TextLineDataset(Dataset):
    """The lines of text files, blank ones included, without their line breaks or a BOM.

    They are `str`, or bytes if `encoding` is None. The other arguments are `TFRecordDataset`'s.

    >>> _ = (tmp_path / "a.txt").write_bytes(b"one\\r\\n\\r\\nthree")
    >>> list(TextLineDataset(tmp_path / "a.txt"))
    ['one', '', 'three']
    """

    def __init__(
        self,
        filenames: Any,
        compression_type: str | None = None,
        buffer_size: int | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
        *,
        encoding: str | None = "utf-8",
    ) -> None:
        form = TextFormat(text_encoding(encoding), *_reading(compression_type, buffer_size))
        super().__init__(file_reader(filenames, form, num_parallel_reads, name))


class FixedLengthRecordDataset(Dataset):
    """The runs of `record_bytes` bytes between each file's header and its footer.

    The other arguments are `TFRecordDataset`'s.

    >>> _ = (tmp_path / "a.bin").write_bytes(b"#aabbcc")
    >>> records = FixedLengthRecordDataset(tmp_path / "a.bin", 2, header_bytes=1)
    >>> len(records), list(records)
    (3, [b'aa', b'bb', b'cc'])
    """

    def __init__(
        self,
        filenames: Any,
        record_bytes: int,
        header_bytes: int | None = None,
        footer_bytes: int | None = None,
        buffer_size: int | None = None,
        compression_type: str | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
    ) -> None:
        form = FixedLengthFormat(
            arguments.integer("record_bytes", record_bytes, 1, MAX_RECORD_BYTES),
            0 if header_bytes is None else arguments.integer("header_bytes", header_bytes, 0),
            0 if footer_bytes is None else arguments.integer("footer_bytes", footer_bytes, 0),
            *_reading(compression_type, buffer_size),
        )
        super().__init__(file_reader(filenames, form, num_parallel_reads, name))


class TarDataset(Dataset):
    """The samples of tar archives, as WebDataset groups them.

    Consecutive members whose names agree up to the first dot make one dict, of `__key__` and each
    member's bytes under its extension. The arguments are `TFRecordDataset`'s.

    >>> import tarfile
    >>> _ = (tmp_path / "label").write_text("7")
    >>> with tarfile.open(tmp_path / "a.tgz", "w:gz") as archive:
    ...     archive.add(tmp_path / "label", "train/001.cls")
    >>> list(TarDataset(tmp_path / "a.tgz"))
    [{'__key__': 'train/001', 'cls': b'7'}]
    """

    def __init__(
        self,
        filenames: Any,
        compression_type: str | None = None,
        buffer_size: int | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
    ) -> None:
        form = TarFormat(*_reading(compression_type, buffer_size))
        super().__init__(file_reader(filenames, form, num_parallel_reads, name))
