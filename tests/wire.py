"""Writes Examples byte by byte, in every layout that protobuf accepts, and reads them with it."""

import struct

import numpy as np

from headrace.formats.example import messages

DTYPES = {"bytes": bytes, "float": np.float32, "int64": np.int64}
NUMBERS = {"bytes": 1, "float": 2, "int64": 3}


def varint(number):
    number &= 2**64 - 1
    digits = [(number >> shift) & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([digit | 0x80 for digit in digits[:-1]] + digits[-1:])


def field(number, *payloads):
    payload = b"".join(payloads)
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def values(kind, items, packed=True):
    """The inside of a list message."""
    if kind == "bytes":
        return b"".join(field(1, item) for item in items)
    raw = [struct.pack("<f", item) if kind == "float" else varint(item) for item in items]
    if packed:
        return field(1, *raw) if raw else b""
    return b"".join((b"\x0d" if kind == "float" else b"\x08") + item for item in raw)


def feature(kind, *pieces, packed=True):
    """A Feature whose list is written in these pieces."""
    return field(NUMBERS[kind], *(values(kind, piece, packed) for piece in pieces))


def entry(key, value, value_first=False):
    parts = [field(1, key.encode()), field(2, value)]
    return field(1, *(reversed(parts) if value_first else parts))


def example(*entries):
    return field(1, *entries)


def sequence_example(context=(), **lists):
    """`context` holds entries, and each of `lists` the Features of its steps."""
    entries = [entry(key, b"".join(field(1, s) for s in steps)) for key, steps in lists.items()]
    return example(*context) + field(2, *entries)


def random_values(rng, kind, count):
    if kind == "bytes":
        return [rng.randbytes(rng.choice([0, 1, 3, 9, 140])) for _ in range(count)]
    if kind == "float":
        special = [0.0, -0.0, np.inf, np.nan, 1e-45]
        return [rng.choice([*special, *[rng.gauss(0, 99)] * 9]) for _ in range(count)]
    bits = [rng.choice([1, 7, 8, 14, 30, 56, 57, 63]) for _ in range(count)]
    return [rng.getrandbits(each) * rng.choice([1, 1, -1]) for each in bits]


def array(items, kind):
    return np.array(items, object if kind == "bytes" else DTYPES[kind])


def protobuf_reads(record, name="Example"):
    """The message, or None if protobuf refuses the record."""
    from google.protobuf.message import DecodeError

    try:
        return messages.message_class(name).FromString(record)
    except DecodeError:
        return None


def stored(message):
    """The kind and the values of a Feature message. The kind is None if it has none."""
    name = message.WhichOneof("kind")
    return (name.removesuffix("_list"), list(getattr(message, name).value)) if name else (None, [])
