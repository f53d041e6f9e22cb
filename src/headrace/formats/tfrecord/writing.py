"""Writes TFRecord files."""

import os
import weakref
from collections.abc import Callable
from types import TracebackType
from typing import Self

import numpy as np

from headrace.core.errors import FailedPreconditionError, InvalidArgumentError
from headrace.formats import compression as codecs
from headrace.formats.drafts import draft_of
from headrace.formats.files import as_name
from headrace.formats.reader import BLOCK_BYTES, MAX_RECORD_BYTES
from headrace.formats.tfrecord import load_kernels

_FRAME_BYTES = 16
_CLOSED = "is closed"


class _Sink:
    """The draft and the records that wait for it. It outlives a writer that is dropped."""

    def __init__(self, name: str, compression: str | None) -> None:
        # Loaded now, because a writer that was left open is closed too late to import anything.
        self._kernels = load_kernels()
        self._compressor = codecs.Compressor(compression) if compression else None
        self._draft = draft_of(name)
        self._process = os.getpid()
        self.records: list[bytes] = []
        self.room = BLOCK_BYTES
        """How many more bytes may wait before `drain`."""

    def drain(self) -> None:
        records, self.records, self.room = self.records, [], BLOCK_BYTES
        if not records:
            return
        header, footer = bytes(self._kernels.HEADER), bytes(self._kernels.FOOTER)
        frames = bytearray().join([header, (footer + header).join(records), footer])
        lengths = np.fromiter(map(len, records), np.int64, len(records))
        self._kernels.seal(np.frombuffer(frames, np.uint8), lengths)
        self._draft.file.write(self._compressor.compress(frames) if self._compressor else frames)
        self._draft.file.flush()  # A forked child would write what is buffered a second time.

    def flush(self) -> None:
        self.drain()
        if self._compressor:
            self._draft.file.write(self._compressor.flush())
        self._draft.publish()

    def close(self) -> None:
        if os.getpid() != self._process:  # A forked child must not write its parent's records.
            return
        with self._draft as file:
            self.drain()
            if self._compressor:
                file.write(self._compressor.finish())

    def abandon(self) -> None:
        self._draft.close()


class TFRecordWriter:
    """Writes records to a TFRecord file. `options` names a compression, such as "GZIP".

    The file appears, or replaces an old one, at `close` or the first `flush`. So a writer that is
    killed, that fails, or whose `with` block raises, leaves no file that merely looks whole.

    >>> with TFRecordWriter(tmp_path / "data.tfrecord") as writer:
    ...     writer.write(b"abc")
    >>> list(hr.TFRecordDataset(tmp_path / "data.tfrecord"))
    [b'abc']
    >>> writer = TFRecordWriter(tmp_path / "log.tfrecord")
    >>> writer.write(b"so far")
    >>> writer.flush()
    >>> list(hr.TFRecordDataset(tmp_path / "log.tfrecord"))
    [b'so far']
    >>> writer.close()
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
        self._sink = _Sink(self._name, compression)
        self._close = weakref.finalize(self, self._sink.close)
        self._ended: str | None = None  # What to say of the writer from now on.

    def write(self, record: bytes | bytearray | memoryview) -> None:
        """Adds one record."""
        if type(record) is not bytes:
            if not isinstance(record, bytes | bytearray | memoryview):
                raise InvalidArgumentError(
                    f"A record must be bytes, not {type(record).__name__}. "
                    "`hr.io.encode_example` turns a mapping into one."
                )
            record = bytes(record)
        if len(record) > MAX_RECORD_BYTES:
            raise InvalidArgumentError(f"A record may have at most {MAX_RECORD_BYTES} bytes.")
        sink = self._sink
        sink.records.append(record)
        sink.room -= len(record) + _FRAME_BYTES
        if sink.room <= 0 or self._ended:
            self._run(sink.drain)

    def flush(self) -> None:
        """Puts the file in place, with all the records so far. A remote one is uploaded whole."""
        self._run(self._sink.flush)

    def close(self) -> None:
        """Finishes the file, and puts it in place."""
        if self._ended != _CLOSED:
            self._run(self._close)
            self._ended = _CLOSED

    def _run(self, step: Callable[[], None]) -> None:
        if self._ended:
            self._sink.records.clear()
            raise FailedPreconditionError(f"The writer of {self._name} {self._ended}.")
        try:
            step()
        except BaseException as error:  # Going on would leave a gap in the file.
            self._abandon("has failed, and records were lost")
            error.add_note(f"While writing {self._name}.")
            raise

    def _abandon(self, state: str) -> None:
        self._ended = state
        if self._close.detach():
            self._sink.abandon()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._abandon(_CLOSED) if kind else self.close()
