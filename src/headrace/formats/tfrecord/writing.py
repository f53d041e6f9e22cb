"""Writes TFRecord files."""

import os
import weakref
from types import TracebackType
from typing import BinaryIO, Self

import numpy as np

from headrace.core.errors import FailedPreconditionError, InvalidArgumentError
from headrace.formats import compression as codecs
from headrace.formats.files import as_name, open_file
from headrace.formats.reader import BLOCK_BYTES, MAX_RECORD_BYTES


class _Sink:
    """The open file and the records that wait for it. It outlives a writer that is dropped."""

    def __init__(self, file: BinaryIO, compression: str | None) -> None:
        # Loaded now, because a writer that was left open is closed too late to import anything.
        from headrace.formats.tfrecord import kernels

        self._kernels = kernels
        self._file = file
        self._compressor = codecs.Compressor(compression) if compression else None
        self._process = os.getpid()
        self._records: list[bytes] = []
        self._size = 0

    def add(self, record: bytes) -> None:
        self._records.append(record)
        self._size += len(record) + 16
        if self._size >= BLOCK_BYTES:
            self._drain()

    def _drain(self) -> None:
        records, self._records, self._size = self._records, [], 0
        if not records:
            return
        header, footer = bytes(self._kernels.HEADER), bytes(self._kernels.FOOTER)
        frames = bytearray().join([header, (footer + header).join(records), footer])
        lengths = np.fromiter(map(len, records), np.int64, len(records))
        self._kernels.seal(np.frombuffer(frames, np.uint8), lengths)
        self._file.write(self._compressor.compress(frames) if self._compressor else frames)

    def flush(self) -> None:
        self._drain()
        if self._compressor:
            self._file.write(self._compressor.flush())
        self._file.flush()

    def close(self) -> None:
        if os.getpid() != self._process:  # A forked child must not write its parent's records.
            return
        with self._file:
            self._drain()
            if self._compressor:
                self._file.write(self._compressor.finish())


class TFRecordWriter:
    """Writes records to a TFRecord file. `options` names a compression, such as "GZIP".

    >>> with TFRecordWriter(tmp_path / "data.tfrecord") as writer:
    ...     writer.write(b"abc")
    >>> list(hr.TFRecordDataset(tmp_path / "data.tfrecord"))
    [b'abc']
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        options: str | None = None,
        *,
        compression_type: str | None = None,
    ) -> None:
        """`compression_type` is another name for `options`, to match the readers."""
        compression = codecs.compression_type(options or compression_type)
        self._name = as_name(path)
        self._sink = _Sink(open_file(self._name, "wb"), compression)
        self._close = weakref.finalize(self, self._sink.close)

    def write(self, record: bytes | bytearray | memoryview) -> None:
        if not isinstance(record, bytes | bytearray | memoryview):
            raise InvalidArgumentError(
                f"A record must be bytes, not {type(record).__name__}. "
                "`hr.io.encode_example` turns a mapping into one."
            )
        data = bytes(record)
        if len(data) > MAX_RECORD_BYTES:
            raise InvalidArgumentError(f"A record may have at most {MAX_RECORD_BYTES} bytes.")
        self._open_sink().add(data)

    def flush(self) -> None:
        """Hands everything that was written so far to the operating system."""
        self._open_sink().flush()

    def close(self) -> None:
        self._close()

    def _open_sink(self) -> _Sink:
        if not self._close.alive:
            raise FailedPreconditionError(f"The writer of {self._name} is closed.")
        return self._sink

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.close()
