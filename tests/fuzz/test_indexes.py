"""Stored indexes with edits, some of them under a mended checksum."""

import os
import struct
import zlib
from pathlib import Path

import headrace as hr
from headrace.formats import index

import fuzzing
from archives import archive, frame
from support import results

pytestmark = fuzzing.marks

READERS = {
    hr.TFRecordDataset: lambda items: b"".join(map(frame, items)),
    hr.TextLineDataset: lambda items: b"".join(item + b"\n" for item in items),
    hr.TarDataset: lambda items: archive((f"{n}.x", item) for n, item in enumerate(items)),
}


def trial(rng):
    os.environ[index.FOLDER_VARIABLE] = "cache"
    index.STORED_FROM_BYTES = 0
    reader, encode = rng.choice(list(READERS.items()))
    Path("file").write_bytes(
        encode([b"%d" % n * rng.randrange(9) for n in range(rng.randrange(9))])
    )
    expected = list(reader("file")[::-1])
    (stored,) = Path("cache/indexes").iterdir()
    good = stored.read_bytes()
    mended = rng.random() < 0.5
    if mended:
        data = fuzzing.mutate(rng, good[:-40]) + good[-40:-4]
        stored.write_bytes(data + struct.pack("<I", zlib.crc32(data)))
    else:
        stored.write_bytes(fuzzing.mutate(rng, good))
    found = results(reader("file")[::-1])
    if stored.read_bytes() == good:
        assert found == expected
    else:  # No check short of a scan can tell such offsets from true ones, but they must be safe.
        assert mended
        assert all(
            isinstance(item, hr.DataLossError) for item in found if isinstance(item, Exception)
        )
        if reader is hr.TFRecordDataset:
            assert {item for item in found if isinstance(item, bytes)} <= set(expected)
    stored.unlink()


def test_a_damaged_index_is_rebuilt_and_a_forged_one_is_harmless():
    fuzzing.fuzz_kernels(trial, rounds=300)
