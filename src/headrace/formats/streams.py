"""A file's bytes from any offset on, decompressed if need be."""

from collections.abc import Callable, Iterator
from typing import BinaryIO

from headrace.core.errors import DataLossError, FailedPreconditionError
from headrace.formats.compression import codec, recognize
from headrace.formats.compression import compression_type as compression_type
from headrace.formats.files import size_of

_INPUT_BYTES = 128 * 1024
_OUTPUT_BYTES = 1024 * 1024


class _UndecodableError(Exception):
    pass


class Stream:
    """Reads a file from an offset in its decompressed bytes.

    Every good byte before any damage is returned first. The read after that raises.
    """

    def __init__(
        self, file: BinaryIO, compression: str | None, is_plain: Callable[[bytes], bool]
    ) -> None:
        """`is_plain` may vouch for first bytes that only happen to look compressed."""
        self._file = file
        self._file_size = size_of(file)
        if compression is None:
            head = file.read(16)
            if (compression := recognize(head)) and is_plain(head):
                compression = ""
            file.seek(0)
        self._compression = compression
        self._pieces = self._inflate() if compression else None
        self._piece = memoryview(b"")
        self._damage: DataLossError | None = None
        self._drained = False
        self.offset = 0

    @property
    def remaining(self) -> int | None:
        """How many bytes are left, if that is known."""
        return None if self._pieces else self._file_size - self.offset

    @property
    def ended(self) -> bool:
        """Whether it is known that neither bytes nor damage are left."""
        return self._drained or self.remaining == 0

    def refuse_compression(self) -> None:
        """For `Format.table`, since compressed data can only be read from its start."""
        if self._compression:
            raise FailedPreconditionError(f"it is compressed with {self._compression}")

    def peek(self, count: int) -> bytes:
        """The first bytes of an unread stream. Compressed data may give fewer than it has."""
        if self._pieces is None:
            head = self._file.read(min(count, self._file_size))
            self._file.seek(0)
            return head
        self._piece = self._piece or memoryview(next(self._pieces, b""))
        return self._piece[:count].tobytes()

    def skip_to(self, offset: int) -> None:
        if self._pieces is None:
            self.offset = self._file.seek(min(offset, self._file_size))
            return
        scratch = memoryview(bytearray(min(offset, _OUTPUT_BYTES)))
        while self.offset < offset and self.read_into(scratch[: offset - self.offset]):
            pass

    def read_into(self, buffer: memoryview) -> int:
        """Fills the buffer, unless the end or damage comes first. Returns 0 only at the end."""
        if self._damage:
            raise self._damage
        filled = 0
        try:
            while filled < len(buffer) and (count := self._read_some(buffer[filled:])):
                filled += count
                self.offset += count
            self._drained = filled < len(buffer)
        except DataLossError as damage:
            self._damage = damage
            if not filled:
                raise
        return filled

    def _read_some(self, buffer: memoryview) -> int:
        if self._pieces is None:
            return int(self._file.readinto(buffer))  # type: ignore[attr-defined]
        if not self._piece:
            self._piece = memoryview(next(self._pieces, b""))
        count = min(len(buffer), len(self._piece))
        buffer[:count], self._piece = self._piece[:count], self._piece[count:]
        return count

    def _inflate(self) -> Iterator[bytes]:
        given = 0
        try:
            for piece in self._decompress(careful_from=None):
                given += len(piece)
                yield piece
        except _UndecodableError:
            # The call that failed took its output with it. Go again, and approach byte by byte.
            careful_from = self._file.tell() - 2 * _INPUT_BYTES
            try:
                for piece in self._decompress(careful_from):
                    if len(piece) > given:
                        yield piece[given:]
                    given = max(given - len(piece), 0)
            except _UndecodableError as error:
                raise DataLossError(f"the {self._compression} data is damaged ({error})") from None

    def _decompress(self, careful_from: int | None) -> Iterator[bytes]:
        """Yields non-empty pieces. Several compressed streams may follow one another."""
        self._file.seek(0)
        decompressor, method = None, codec(self._compression)
        for data in self._inputs(careful_from):
            while True:
                if decompressor is None:
                    if not (data := data.lstrip(b"\0")):  # Archivers pad with zeros.
                        break
                    decompressor = method.decompressor()
                try:
                    piece, data = decompressor.decompress(data, _OUTPUT_BYTES), b""
                except method.error as error:
                    raise _UndecodableError(error) from None
                if piece:
                    yield piece
                if decompressor.eof:
                    data, decompressor = decompressor.unused_data, None
                elif decompressor.needs_input and len(piece) < _OUTPUT_BYTES:
                    break
        if decompressor is not None:
            raise DataLossError(f"the file ends inside its {self._compression} stream")

    def _inputs(self, careful_from: int | None) -> Iterator[bytes]:
        position = 0
        while data := self._file.read(min(_INPUT_BYTES, self._file_size - position)):
            position += len(data)
            if careful_from is None or position <= careful_from:
                yield data
            else:
                yield from (data[index : index + 1] for index in range(len(data)))
