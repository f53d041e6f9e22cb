"""A saved dataset gives the right elements or an error. One that was sealed again does no harm."""

import struct
import zlib
from functools import cache
from pathlib import Path

import msgpack
import numpy as np

import headrace as hr

import fuzzing
from mutating import mutate_packed
from stateful import VALUES
from support import plain, results

pytestmark = fuzzing.marks

FIXTURES = Path(__file__).parents[1] / "data" / "stored-v1"
FILE = "dataset.headrace"
FOOTER = struct.Struct("<QII8s")


@cache
def _good(number):
    """The bytes of an archive, and its elements."""
    datasets = [
        hr.Dataset.load(FIXTURES / "plain"),
        hr.Dataset.from_list(VALUES),
        hr.Dataset.from_tensor_slices({"x": np.eye(5), "none": np.ones((5, 0))}),
    ]
    compression = [None, None, "GZIP", "ZSTD", "XZ", "BZ2"][number // 3]
    datasets[number % 3].save("good", compression)
    return Path("good", FILE).read_bytes(), list(map(plain, datasets[number % 3]))


def _resealed(rng, data):
    size, _, *rest = FOOTER.unpack(data[-FOOTER.size :])
    packed = data[-FOOTER.size - size : -FOOTER.size]
    manifest, body = msgpack.unpackb(packed), data[: -FOOTER.size - size]
    target = rng.choice(["manifest", "form", "block", "block"])
    if target == "form":
        manifest["forms"][0] = mutate_packed(rng, manifest["forms"][0])
    elif target == "block":
        (entry,) = manifest["blocks"]
        changed = fuzzing.mutate(rng, body)
        # Any other size is mostly refused before a column is looked at.
        body = changed if rng.random() < 0.1 else changed.ljust(len(body), b"\0")[: len(body)]
        entry[0], entry[2] = len(body), zlib.crc32(body)
    packed = mutate_packed(rng, packed) if target == "manifest" else msgpack.packb(manifest)
    return body + packed + FOOTER.pack(len(packed), zlib.crc32(packed), *rest)


def trial(rng):
    data, expected = _good(rng.randrange(18))
    sealed = rng.random() < 0.85
    Path("bad").mkdir(exist_ok=True)
    Path("bad", FILE).unlink(missing_ok=True)
    Path("bad", FILE).write_bytes(_resealed(rng, data) if sealed else fuzzing.mutate(rng, data))
    try:
        loaded = hr.Dataset.load("bad")
    except hr.Error:
        return
    count = min(len(loaded), 40)
    picks = [rng.randrange(count) for _ in range(min(count, 5))]
    in_order, picked = results(loaded, count), results(loaded[picks]) if picks else []
    assert (len(in_order), len(picked)) == (count, len(picks))
    assert sealed or count == len(expected)
    for position, element in zip([*range(count), *picks], in_order + picked, strict=True):
        if isinstance(element, Exception):
            assert isinstance(element, hr.Error), repr(element)
        elif not sealed:
            assert plain(element) == expected[position]


def test_archives():
    fuzzing.fuzz_kernels(trial, rounds=400)
