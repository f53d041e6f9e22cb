"""Which part of an image to keep, and which way up it is."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
Size = tuple[int, int]
"""A height and a width."""

RADII = {"nearest": 0, "bilinear": 1, "bicubic": 2, "lanczos3": 3}
"""How many pixels each method of resizing looks to either side."""

_ATTEMPTS = 10


class Box(NamedTuple):
    top: float
    left: float
    bottom: float
    right: float

    @classmethod
    def centered(cls, size: Size, aspect: float, fraction: float = 1.0) -> Self:
        """That fraction of the sides of the largest box whose width over height is `aspect`."""
        height = max(1, round(min(size[0], size[1] / aspect) * fraction))
        width = max(1, round(min(size[1], size[0] * aspect) * fraction))
        top, left = (size[0] - height) // 2, (size[1] - width) // 2
        return cls(top, left, top + height, left + width)

    @classmethod
    def random(cls, size: Size, rng: "np.random.Generator", scale: Any, ratio: Any) -> Self:
        """The rule of torchvision's `RandomResizedCrop`."""
        for _ in range(_ATTEMPTS):
            share, shape, down, across = rng.random(4).tolist()
            area = size[0] * size[1] * (scale[0] + share * (scale[1] - scale[0]))
            aspect = ratio[0] * (ratio[1] / ratio[0]) ** shape
            height, width = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
            if 0 < height <= size[0] and 0 < width <= size[1]:
                top, left = int(down * (size[0] - height + 1)), int(across * (size[1] - width + 1))
                return cls(top, left, top + height, left + width)
        return cls.centered(size, min(max(size[1] / size[0], ratio[0]), ratio[1]))


class Orientation(NamedTuple):
    """The steps, in this order, that turn stored pixels upright."""

    flip_rows: bool = False
    flip_columns: bool = False
    transpose: bool = False

    @classmethod
    def of_exif(cls, value: int) -> Self:
        return cls(value in (3, 4, 6, 7), value in (2, 3, 7, 8), value in (5, 6, 7, 8))

    def turned(self, size: Size) -> Size:
        """An upright size as it is stored, or the reverse."""
        return (size[1], size[0]) if self.transpose else size

    def stored(self, box: Box, stored_size: Size) -> Box:
        """Where a part of the upright image lies among the stored pixels."""
        top, left, bottom, right = box
        if self.transpose:
            top, left, bottom, right = left, top, right, bottom
        if self.flip_rows:
            top, bottom = stored_size[0] - bottom, stored_size[0] - top
        if self.flip_columns:
            left, right = stored_size[1] - right, stored_size[1] - left
        return Box(top, left, bottom, right)

    def upright(self, pixels: Pixels) -> Pixels:
        if not any(self):
            return pixels
        pixels = pixels[:: -1 if self.flip_rows else 1, :: -1 if self.flip_columns else 1]
        return np.array(pixels.swapaxes(0, 1) if self.transpose else pixels, order="C")
