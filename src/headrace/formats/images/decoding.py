"""Any image file to upright RGB pixels: most JPEGs and PNGs directly, the rest through Pillow."""

import io
from collections.abc import Callable
from functools import partial

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from headrace.core.errors import DataLossError, Error, InvalidArgumentError
from headrace.formats.images import jpeg
from headrace.formats.images.geometry import Box, Pixels, Size

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"

_REDUCING_GAP = 2
"""A reduced decode keeps this many pixels for each of the result's, so nothing visible is lost."""


def decode(data: bytes, max_pixels: int) -> Pixels:
    if header := jpeg.read_header(data):
        _refuse_large(header.size, max_pixels)
        if (pixels := jpeg.decode(data, header)) is not None:
            return header.orientation.upright(pixels)
    return _decode_other(data, max_pixels)


def decode_part(
    data: bytes,
    max_pixels: int,
    choose: Callable[[Size], Box],
    size: Size,
    method: str,
    antialias: bool,
) -> Pixels:
    """Resizes the part that `choose` picks, given the upright image's size."""
    # These load Numba, which decoding a whole JPEG does without.
    from headrace.formats.images.cropping import decode_crop
    from headrace.formats.images.resampling import resample

    header, box = jpeg.read_header(data), None
    if header:
        _refuse_large(header.size, max_pixels)
        turn = header.orientation
        box = choose(turn.turned(header.size))
        part, target = turn.stored(box, header.size), turn.turned(size)
        if crop := decode_crop(data, header, part):
            return turn.upright(resample(*crop, target, method, antialias))
        reduction = _reduction(part, target) if antialias else 1
        if (pixels := jpeg.decode(data, header, reduction)) is not None:
            part = Box(*[edge / reduction for edge in part])
            return turn.upright(resample(pixels, part, target, method, antialias))
    pixels = _decode_other(data, max_pixels)
    return resample(pixels, box or choose(pixels.shape[:2]), size, method, antialias)


def _reduction(box: Box, size: Size) -> int:
    shrink = min((box.bottom - box.top) / size[0], (box.right - box.left) / size[1])
    return next((factor for factor in (8, 4, 2) if factor * _REDUCING_GAP <= shrink), 1)


def _refuse_large(size: Size, max_pixels: int) -> None:
    if size[0] * size[1] > max_pixels:
        raise InvalidArgumentError(
            f"The image is {size[0]:,} pixels high and {size[1]:,} wide, which is over the limit "
            f"of {max_pixels:,} in all. Pass a larger `max_pixels` to decode it."
        )


def _decode_other(data: bytes, max_pixels: int) -> Pixels:
    if data.startswith(_PNG_SIGNATURE):
        from headrace.formats.images import png

        pixels = png.decode(data, partial(_refuse_large, max_pixels=max_pixels))
        if pixels is not None:
            return pixels
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            _refuse_large((image.height, image.width), max_pixels)
            ImageOps.exif_transpose(image, in_place=True)
            return _as_rgb(image)
    except (Error, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise InvalidArgumentError(
            f"{error} To decode it, raise both `max_pixels` and `PIL.Image.MAX_IMAGE_PIXELS`."
        ) from None
    except UnidentifiedImageError:
        raise DataLossError(
            f"These {len(data):,} bytes, which start with {data[:16]!r}, have no whole header of "
            f"an image in one of the formats {', '.join(_FORMATS)}."
        ) from None
    except Exception as error:  # Pillow's readers raise many types for a bad file.
        raise DataLossError(f"The image is cut short or damaged: {error}") from error


def _as_rgb(image: Image.Image) -> Pixels:
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        # Pillow would clip these at 255, rather than scale them.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise InvalidArgumentError(
            "The image has signed, 32-bit or floating-point samples, so its white is unknown. "
            "Read it with Pillow, and scale it yourself."
        )
    if image.mode == "P":  # Pillow warns if a palette's transparency is dropped in one step.
        image = image.convert("RGBA")
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))
