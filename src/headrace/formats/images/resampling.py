"""Resizes and mirrors RGB pixels outside the GIL, with the same filters as Pillow."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.jit import inline, kernel
from headrace.formats.images.geometry import RADII, Box, Pixels, Size
from headrace.formats.images.vectors import blend, sample

Floats = NDArray[np.float32]


def resample(pixels: Pixels, box: Box, size: Size, method: str, antialias: bool) -> Pixels:
    """Crops and then resizes: the filter sees no pixel that lies wholly outside the box."""
    top, left, bottom, right = map(float, box)
    height, width = size
    radius = RADII[method]
    down = _axis(top, bottom, height, radius, antialias)
    across = _axis(left, right, width, radius, antialias)
    result = np.empty((height, width, 3), np.uint8)
    # Both rows have room for a last pixel's spare taps, and for its fourth lane.
    wide = np.zeros(3 * (math.ceil(right) + across[-1].shape[1]) + 1, np.float32)
    narrow = np.empty(3 * width + 1, np.float32)
    rows = pixels.reshape(len(pixels), -1)
    _resample(rows, radius, down, across, wide, narrow, result.reshape(height, -1))
    return result


def mirror(pixels: Pixels) -> Pixels:
    """NumPy would copy the reversed view three bytes at a time, which is ten times slower."""
    result = np.empty_like(pixels)
    _mirror(pixels.reshape(len(pixels), -1), result.reshape(len(pixels), -1))
    return result


def _axis(start: float, stop: float, count: int, radius: int, antialias: bool) -> Any:
    """Has room for each new pixel's first tap, and for its weights, whose number is even."""
    stretch = max((stop - start) / count, 1.0) if antialias else 1.0
    taps = 2 * max(math.ceil(radius * stretch), 1)
    return start, stop, stretch, np.empty(count, np.int64), np.zeros((count, taps), np.float32)


@inline
def _filter(x: float, radius: int) -> float:
    """The triangle, Keys's cubic, or Lanczos's window, for a radius of 1, 2 or 3."""
    if x >= radius:
        return 0.0
    if radius == 1:
        return 1 - x
    if radius == 2:
        return (1.5 * x - 2.5) * x * x + 1 if x < 1 else ((2.5 - 0.5 * x) * x - 4) * x + 2
    angle = math.pi * x
    return 3 * math.sin(angle) * math.sin(angle / 3) / angle**2 if x > 1e-9 else 1.0


@inline
def _weigh(axis: Any, radius: int) -> None:
    start, stop, stretch, firsts, weights = axis
    step = (stop - start) / len(firsts)
    for index in range(len(firsts)):
        center = start + (index + 0.5) * step
        if radius == 0:
            firsts[index], weights[index, 0] = int(center), 1
            continue
        first = firsts[index] = max(int(center - radius * stretch + 0.5), int(start))
        taps, total = min(weights.shape[1], math.ceil(stop) - first), 0.0
        for tap in range(taps):
            weights[index, tap] = _filter(abs(first + tap + 0.5 - center) / stretch, radius)
            total += weights[index, tap]
        for tap in range(taps):
            weights[index, tap] /= total


@kernel
def _resample(
    rows: Pixels, radius: int, down: Any, across: Any, wide: Floats, narrow: Floats, result: Pixels
) -> None:
    """Makes each row of the result by blending rows into `wide`, and its pixels into `narrow`."""
    _weigh(down, radius)
    _weigh(across, radius)
    _, bottom, _, first_rows, row_weights = down
    left, right, _, first_columns, column_weights = across
    start, stop, last = 3 * int(left), 3 * math.ceil(right), math.ceil(bottom) - 1
    part = wide[start:stop]
    for y in range(len(result)):
        for tap in range(0, row_weights.shape[1], 2):
            upper = rows[min(first_rows[y] + tap, last)][start:stop]
            lower = rows[min(first_rows[y] + tap + 1, last)][start:stop]
            above, below = row_weights[y, tap], row_weights[y, tap + 1]
            for x in range(len(part)):
                term = above * np.float32(upper[x]) + below * np.float32(lower[x])
                part[x] = part[x] + term if tap else term
        for x in range(len(first_columns)):
            blend(narrow, x, wide, first_columns[x], column_weights)
        row = result[y]
        for x in range(len(row)):
            row[x] = sample(narrow[x])


@kernel
def _mirror(rows: Pixels, result: Pixels) -> None:
    width = rows.shape[1] // 3
    for y in range(len(rows)):
        source, target = rows[y], result[y]
        for x in range(width):
            opposite = np.uint64(3 * (width - 1 - x))  # Unsigned, so it needs no check for a sign.
            for channel in range(3):
                target[3 * x + channel] = source[opposite + np.uint64(channel)]
