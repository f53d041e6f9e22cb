"""The compression methods: how each is named, recognized, read and written."""

import re
import sys
import zlib
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

from headrace.core import arguments

_WINDOW_BITS = 31
"""A stream may ask for 2 GiB to decompress in, as those of `zstd --long=31` do."""

_SIGNATURES = {
    "GZIP": rb"\x1f\x8b\x08",
    "ZSTD": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # A frame of data, or one to be skipped.
    "BZ2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",  # A block, or the end.
    "XZ": rb"\xfd7zXZ\x00",
}
_SIGNATURE = re.compile(b"|".join(b"(?P<%b>%b)" % (n.encode(), s) for n, s in _SIGNATURES.items()))


class Codec(NamedTuple):
    compressor: Callable[[], Any]
    decompressor: Callable[[], Any]
    """Makes an object like `bz2.BZ2Decompressor`."""

    error: type[Exception]
    """What that object raises for damage."""


def compression_type(value: Any) -> str | None:
    """Checks the argument of that name. None means to recognize it, and "" no compression."""
    name = value.upper() if isinstance(value, str) else value
    return arguments.choice("compression_type", name, (None, "", "ZLIB", *_SIGNATURES))


def recognize(head: bytes) -> str:
    """The compression that a file's first bytes announce."""
    if signature := _SIGNATURE.match(head):
        return str(signature.lastgroup)
    if len(head) > 1 and head[0] & 0x8F == 0x08 and int.from_bytes(head[:2]) % 31 == 0:
        return "ZLIB"
    return ""


def inflated(data: bytes, name: str, limit: int) -> bytes | None:
    """What one whole, intact stream holds, if that is no more than `limit` bytes."""
    method = codec(name)
    decompressor = method.decompressor()
    try:
        content: bytes = decompressor.decompress(data, limit)
    except method.error:
        return None
    return content if decompressor.eof and not decompressor.unused_data else None


@cache
def codec(name: str) -> Codec:
    """Each library is loaded when it is first needed, and Python may be built without some."""
    if name == "BZ2":
        import bz2

        return Codec(bz2.BZ2Compressor, bz2.BZ2Decompressor, OSError)
    if name == "XZ":
        import lzma

        decompress = partial(lzma.LZMADecompressor, memlimit=2**_WINDOW_BITS)
        return Codec(lzma.LZMACompressor, decompress, lzma.LZMAError)
    if name == "ZSTD":
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd

        checked: dict[int, int] = {zstd.CompressionParameter.checksum_flag: 1}
        compressor = partial(zstd.ZstdCompressor, options=checked)
        wide: dict[int, int] = {zstd.DecompressionParameter.window_log_max: _WINDOW_BITS}
        return Codec(compressor, partial(zstd.ZstdDecompressor, options=wide), zstd.ZstdError)
    from isal import igzip_lib

    bits, flag = (31, igzip_lib.DECOMP_GZIP) if name == "GZIP" else (15, igzip_lib.DECOMP_ZLIB)
    error: Any = igzip_lib.IsalError  # Its stub does not say that it is an exception.
    decompressor = partial(igzip_lib.IgzipDecompressor, flag)
    return Codec(partial(zlib.compressobj, wbits=bits), decompressor, error)


class Compressor:
    """Each method returns the bytes to write next."""

    def __init__(self, name: str) -> None:
        self._deflates = name in ("GZIP", "ZLIB")
        self._begin = codec(name).compressor
        self._stream = self._begin()

    def compress(self, data: bytes | bytearray) -> bytes:
        return bytes(self._stream.compress(data))

    def flush(self) -> bytes:
        """Makes everything so far readable. Most methods need to begin a new stream for that."""
        if self._deflates:
            return bytes(self._stream.flush(zlib.Z_SYNC_FLUSH))
        rest, self._stream = self.finish(), self._begin()
        return rest

    def finish(self) -> bytes:
        return bytes(self._stream.flush())
