"""Damaged TFRecord files, read in order and by position, against a plain reading of the format."""

import struct
from pathlib import Path

import pytest

import headrace as hr
from headrace.formats.compression import Compressor

import fuzzing
from archives import frame, header, masked_crc
from support import results

pytestmark = fuzzing.marks

DAMAGE = hr.DataLossError


def expected_of(data):
    """The records, with `DAMAGE` for each bad one, and whether the framing holds to the end."""
    found, at = [], 0
    while at < len(data):
        (length,) = struct.unpack("<Q", data[at : at + 8].ljust(8))
        start, end = at + 12, at + 12 + length
        if data[at:start] != header(length) or end + 4 > len(data):
            return [*found, DAMAGE], False
        record, at = data[start:end], end + 4
        found.append(record if data[end:at] == masked_crc(record) else DAMAGE)
    return found, True


def read(dataset):
    return [type(item) if isinstance(item, Exception) else item for item in results(dataset)]


def packed(method, data):
    compressor = Compressor(method)
    return compressor.compress(data) + compressor.finish()


def trial(rng):
    records = [rng.randbytes(rng.choice([0, 1, 7, 8, 9, 40, 300])) for _ in range(rng.randrange(9))]
    frames = list(map(frame, records))
    if rng.random() < 0.3:  # Byte edits would never find a wrong length with a right checksum.
        length = rng.choice([rng.randrange(400), 2 ** rng.randrange(65) - 1, 2**64 - 16, 2**63])
        frames.insert(rng.randint(0, len(frames)), header(length))
    data = b"".join(frames)
    data = fuzzing.mutate(rng, data) if rng.random() < 0.9 else data
    expected, framed = expected_of(data)
    method = rng.choice(["", "", "", "GZIP", "ZLIB", "ZSTD", "BZ2"])
    path = Path("records")
    path.write_bytes(packed(method, data) if method else data)
    dataset = hr.TFRecordDataset(path, method, rng.choice([1, 13, 100, None]))
    assert read(dataset) == expected
    if method:
        path.write_bytes(packed(method, b"".join(map(frame, records))))
        path.write_bytes(fuzzing.mutate(rng, path.read_bytes()))
        found = read(dataset)
        assert set(found) <= {*records, DAMAGE}
        whole = found in (records, 2 * records)  # An edit may have copied the entire stream.
        assert DAMAGE in found or whole or not path.read_bytes().strip(b"\0")
    elif framed:
        assert read(dataset[::-1]) == expected[::-1]
    else:
        with pytest.raises(DAMAGE):
            dataset[::-1]


def test_damage_costs_what_the_format_says():
    fuzzing.fuzz_kernels(trial, rounds=400)
