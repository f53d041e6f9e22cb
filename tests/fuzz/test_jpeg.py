"""Damages JPEGs at random. Our decoder of crops may accept only what libjpeg-turbo reads alike."""

import warnings
from contextlib import suppress
from functools import cache

import numpy as np
import pytest

import headrace as hr
from headrace.formats.images.geometry import RADII, Box

import fuzzing
from pictures import SEQUENTIAL, photo, saved

cropping = pytest.importorskip("headrace.formats.images.cropping")
jpeg = pytest.importorskip("headrace.formats.images.jpeg")

pytestmark = fuzzing.marks

MAX_PIXELS = 100_000


@cache
def _original(kind, height, width):
    """Pale, so that only damage takes a sample to black or white."""
    return saved(photo(height, width) // 4 + 96, **SEQUENTIAL[kind])


def _damaged(rng, data):
    if rng.random() < 0.4:
        return fuzzing.mutate(rng, data)
    # One byte, in the frame's header, in the scan's, or anywhere, keeps all else in its place.
    starts = [data.index(b"\xff\xc0"), data.index(b"\xff\xda"), *rng.sample(range(len(data)), 2)]
    at = rng.choice(starts) + rng.randrange(19)
    return data[:at] + rng.choice([rng.randbytes(1), bytes([rng.randrange(40)])]) + data[at + 1 :]


def _compare_with_libjpeg(data, generator):
    header = jpeg.read_header(data)
    if not header or np.prod(header.size) > MAX_PIXELS:
        return
    top, left, bottom, right = box = Box.random(header.size, generator, (0.02, 1), (0.2, 5))
    if crop := cropping.decode_crop(data, header, box):
        whole, _ = cropping.decode_crop(data, header, Box(0, 0, *header.size))
        pixels, place = crop
        assert np.array_equal(pixels[:, place.left : place.right], whole[top:bottom, left:right])
        expected = hr.image.decode(data)
        # Far beyond black and white, libjpeg-turbo's 16-bit arithmetic wraps round.
        if whole.min() > 0 and whole.max() < 255:
            assert np.abs(whole[:, : header.size[1]].astype(int) - expected).max() <= 4


def jpegs(rng):
    warnings.simplefilter("ignore")
    data = _damaged(rng, _original(rng.choice(list(SEQUENTIAL)), *rng.sample([16, 17, 40, 67], 2)))
    generator = np.random.default_rng(rng.getrandbits(32))
    _compare_with_libjpeg(data, generator)
    size = rng.randint(1, 70), rng.randint(1, 70)
    options = {"method": rng.choice(list(RADII)), "antialias": rng.random() < 0.5}
    with suppress(hr.DataLossError, hr.InvalidArgumentError):
        hr.image.decode_random_resized_crop(data, size, generator, **options, max_pixels=MAX_PIXELS)


def test_jpegs():
    fuzzing.fuzz_kernels(jpegs, rounds=3000)
