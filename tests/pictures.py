"""Makes image files. A test that imports this is skipped without the `image` extra."""

import io

import numpy as np
import pytest

pytest.importorskip("simplejpeg")
Image = pytest.importorskip("PIL.Image")

SEQUENTIAL = {
    "4:2:0": {},
    "4:2:2": {"subsampling": 1},
    "4:4:4": {"subsampling": 0},
    "grey": {"mode": "L"},
    "own tables": {"optimize": True},
    "best": {"quality": 100},
    "worst": {"quality": 5},
    "restarts": {"restart_marker_blocks": 3},
}


def photo(height=97, width=131, seed=0):
    """Patches of strong colour under fine grain, which is harder than most photographs."""
    rng = np.random.default_rng(seed)
    patches = rng.integers(256, size=(height // 9 + 2, width // 9 + 2, 3), dtype=np.uint8)
    smooth = np.asarray(Image.fromarray(patches).resize((width, height), Image.BICUBIC))
    return (smooth + rng.normal(0, 12, smooth.shape)).clip(0, 255).astype(np.uint8)


def saved(pixels, format="JPEG", mode=None, **options):
    image = Image.fromarray(pixels)
    image.convert(mode or image.mode).save(file := io.BytesIO(), format, **options)
    return file.getvalue()
