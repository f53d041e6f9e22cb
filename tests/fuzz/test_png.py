"""Damages PNGs under right checksums. Our decoder may accept only what Pillow reads alike."""

import io
import warnings
import zlib
from contextlib import suppress

import numpy as np

import headrace as hr

import fuzzing
from pictures import Image

pytestmark = fuzzing.marks

SIGNATURE = b"\x89PNG\r\n\x1a\n"


def _chunk(kind, payload):
    return len(payload).to_bytes(4) + kind + payload + zlib.crc32(kind + payload).to_bytes(4)


def pngs(rng):
    def at_risk(data):
        return fuzzing.mutate(rng, data) if rng.random() < 0.15 else data

    warnings.simplefilter("ignore")
    height, width = rng.randint(1, 9), rng.randint(1, 40)
    colours, channels = rng.choice([(0, 1), (2, 3), (4, 2), (6, 4)])
    header = width.to_bytes(4) + height.to_bytes(4) + bytes([8, colours, 0, 0, 0])
    rows = [bytes([rng.randrange(5)]) + rng.randbytes(width * channels) for _ in range(height)]
    stream = at_risk(zlib.compress(at_risk(b"".join(rows))))
    cut = rng.randint(0, len(stream))
    parts = [(b"IHDR", at_risk(header)), (b"IDAT", stream[:cut]), (b"IDAT", stream[cut:])]
    data = at_risk(SIGNATURE + b"".join(_chunk(*part) for part in [*parts, (b"IEND", b"")]))
    with suppress(hr.DataLossError, hr.InvalidArgumentError):
        pixels = hr.image.decode(data, max_pixels=10_000)
        with Image.open(io.BytesIO(data)) as image:
            assert image.mode == "I;16" or np.array_equal(pixels, image.convert("RGB"))


def test_pngs():
    fuzzing.fuzz_kernels(pngs, rounds=2000)
