"""Decoding, cropping and resizing images: the names under `hr.image`.

Images are uint8 RGB arrays of height x width x 3. A `size` is (height, width), or one number for
both. The work runs outside the GIL, so `num_parallel_calls` needs no worker processes.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from headrace.core import arguments
from headrace.core.errors import InvalidArgumentError
from headrace.core.extras import require
from headrace.formats.images.geometry import RADII, Box, Pixels, Size

__all__ = ["decode", "decode_center_crop", "decode_random_resized_crop", "random_flip", "resize"]

MAX_PIXELS = 2**27
"""A little more than the largest frames of common cameras, and 400 MB once decoded."""

_NUMBER = (int, float, np.integer, np.floating)
_SEQUENCE = (tuple, list, np.ndarray)


def decode(data: bytes, *, max_pixels: int = MAX_PIXELS) -> Pixels:
    """Decodes a JPEG, PNG, WebP, GIF, BMP, TIFF, PPM or AVIF file, and turns it upright.

    A cut or damaged image is a `DataLossError`. One of more than `max_pixels` is refused unread.

    >>> decode(b"P5 2 1 255 " + bytes([0, 200])).tolist()
    [[[0, 0, 0], [200, 200, 200]]]
    """
    pixels: Pixels = _decoding().decode(_file(data), arguments.integer("max_pixels", max_pixels, 1))
    return pixels


def decode_random_resized_crop(
    data: bytes,
    size: int | Size,
    rng: "np.random.Generator",
    scale: tuple[float, float] = (0.08, 1.0),
    ratio: tuple[float, float] = (3 / 4, 4 / 3),
    method: str = "bilinear",
    antialias: bool = True,
    *,
    max_pixels: int = MAX_PIXELS,
) -> Pixels:
    """Decodes a random part of an image and resizes it, as torchvision's `RandomResizedCrop` does.

    `scale` bounds the part's share of the area, and `ratio` its width over its height.

    >>> files = hr.Dataset.from_list([b"P5 8 8 255 " + bytes(64)])
    >>> crops = files.random_map(lambda data, rng: decode_random_resized_crop(data, 4, rng), seed=0)
    >>> crops.get_single_element().shape
    (4, 4, 3)
    """
    scale, ratio = _bounds("scale", scale, 1), _bounds("ratio", ratio, math.inf)
    choose = partial(Box.random, rng=_generator(rng), scale=scale, ratio=ratio)
    return _decode_part(data, max_pixels, choose, _size(size), method, antialias)


def decode_center_crop(
    data: bytes,
    size: int | Size,
    crop_fraction: float = 0.875,
    method: str = "bilinear",
    antialias: bool = True,
    *,
    max_pixels: int = MAX_PIXELS,
) -> Pixels:
    """Decodes the middle of an image and resizes it, without distortion.

    With a `crop_fraction` of 1 the part is as large as fits. The default takes what a crop of 224
    takes from a shorter side of 256.

    >>> decode_center_crop(b"P5 3 1 255 " + bytes([0, 9, 0]), 1).tolist()
    [[[9, 9, 9]]]
    """
    if not (isinstance(crop_fraction, _NUMBER) and 0 < crop_fraction <= 1):
        raise InvalidArgumentError(
            f"`crop_fraction` must be above 0 and at most 1, not {crop_fraction!r}."
        )
    size = _size(size)
    choose = partial(Box.centered, aspect=size[1] / size[0], fraction=crop_fraction)
    return _decode_part(data, max_pixels, choose, size, method, antialias)


def resize(
    image: Any, size: int | Size, method: str = "bilinear", antialias: bool = True
) -> Pixels:
    """Resizes by "nearest", "bilinear", "bicubic" or "lanczos3".

    With `antialias`, the last three take every pixel into account when they shrink an image.

    >>> resize(np.full((4, 6, 3), 7, np.uint8), (1, 2)).tolist()
    [[[7, 7, 7], [7, 7, 7]]]
    """
    from headrace.formats.images.resampling import resample

    pixels = _pixels(image)
    return resample(pixels, Box(0, 0, *pixels.shape[:2]), _size(size), *_filter(method, antialias))


def random_flip(image: Any, rng: "np.random.Generator") -> Pixels:
    """Mirrors left and right half of the time, and otherwise gives the image itself.

    >>> random_flip(np.uint8([[[1, 2, 3], [4, 5, 6]]]), np.random.default_rng(2)).tolist()
    [[[4, 5, 6], [1, 2, 3]]]
    """
    from headrace.formats.images.resampling import mirror

    pixels = _pixels(image)
    return mirror(pixels) if _generator(rng).random() < 0.5 else pixels


@cache
def _decoding() -> Any:
    for library in "PIL", "simplejpeg":
        require(library, "image", "Decoding an image")
    from headrace.formats.images import decoding

    return decoding


def _decode_part(
    data: Any, max_pixels: Any, choose: Callable[[Size], Box], size: Size, *options: Any
) -> Pixels:
    limit = arguments.integer("max_pixels", max_pixels, 1)
    pixels: Pixels = _decoding().decode_part(_file(data), limit, choose, size, *_filter(*options))
    return pixels


def _file(data: Any) -> bytes:
    if isinstance(data, np.ndarray) and data.dtype == np.uint8 and data.ndim == 1:
        return data.tobytes()
    if not isinstance(data, bytes | bytearray | memoryview):
        raise InvalidArgumentError(
            f"`data` must be the bytes of one image file, not {type(data).__name__}. "
            "For a path, call `hr.io.read_file` first."
        )
    return bytes(data)


def _pixels(image: Any) -> Pixels:
    pixels = np.ascontiguousarray(image)
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
        raise InvalidArgumentError(
            "`image` must be a uint8 array of height x width x 3, as `hr.image.decode` gives, "
            f"not {type(image).__name__} with dtype {pixels.dtype} and shape {np.shape(image)}."
        )
    return pixels


def _size(size: Any) -> Size:
    sides = size if isinstance(size, _SEQUENCE) else (size, size)
    if len(sides) != 2:
        raise InvalidArgumentError(f"`size` must be (height, width) or one number, not {size!r}.")
    return arguments.integer("size", sides[0], 1), arguments.integer("size", sides[1], 1)


def _bounds(name: str, pair: Any, maximum: float) -> tuple[float, float]:
    low, high = pair if isinstance(pair, _SEQUENCE) and len(pair) == 2 else (0, 0)
    numbers = isinstance(low, _NUMBER) and isinstance(high, _NUMBER)
    if not (numbers and 0 < low <= high <= maximum and high < math.inf):
        limit = "" if maximum == math.inf else f" <= {maximum}"
        raise InvalidArgumentError(
            f"`{name}` must be (low, high) with 0 < low <= high{limit}, not {pair!r}."
        )
    return low, high


def _filter(method: Any, antialias: Any) -> tuple[str, bool]:
    method = arguments.choice("method", method, RADII)
    return method, arguments.flag("antialias", antialias) and method != "nearest"


def _generator(rng: Any) -> "np.random.Generator":
    if not isinstance(rng, np.random.Generator):
        raise InvalidArgumentError(
            f"`rng` must be a NumPy Generator, as `random_map` gives, not {type(rng).__name__}."
        )
    return rng
