"""Writes TFRecord frames and tar archives without Headrace."""

import io
import struct
import tarfile


def _crc_of_byte(crc):
    for _ in range(8):
        crc = (crc >> 1) ^ (0x82F63B78 * (crc & 1))
    return crc


_CRC_TABLE = list(map(_crc_of_byte, range(256)))


def masked_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = (crc >> 8) ^ _CRC_TABLE[(crc ^ byte) & 0xFF]
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def header(length):
    return struct.pack("<Q", length) + masked_crc(struct.pack("<Q", length))


def frame(record):
    return header(len(record)) + record + masked_crc(record)


def archive(members, form=tarfile.PAX_FORMAT, **attributes):
    """A member's content is bytes, or a tuple of its type if it is no regular file."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w", format=form) as tar:
        for name, content in members:
            info = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                info.type, info.linkname, content = *content, "x" * 200, b""
            info.size = len(content)
            for key, value in attributes.items():
                setattr(info, key, value)
            tar.addfile(info, io.BytesIO(content))
    return data.getvalue()
