import io
import struct
import zlib

import numpy as np
import pytest

import headrace as hr
from headrace import image
from headrace.formats.images.geometry import Box

from pictures import SEQUENTIAL, Image, photo, saved
from support import run_python

ImageOps = pytest.importorskip("PIL.ImageOps")
cropping = pytest.importorskip("headrace.formats.images.cropping")
jpeg = pytest.importorskip("headrace.formats.images.jpeg")

FILTERS = {"bilinear": Image.BILINEAR, "bicubic": Image.BICUBIC, "lanczos3": Image.LANCZOS}

KINDS = SEQUENTIAL | {
    "progressive": {"progressive": True},
    "CMYK": {"mode": "CMYK"},
    "RGB JPEG": {"keep_rgb": True},
    "PNG": {"format": "PNG"},
    "grey PNG": {"format": "PNG", "mode": "L"},
    "palette": {"format": "PNG", "mode": "P", "transparency": bytes(range(9))},
    "alpha": {"format": "PNG", "mode": "RGBA"},
    "one bit": {"format": "PNG", "mode": "1"},
    **{name: {"format": name} for name in ["WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF"]},
}

DECODERS = {
    "whole": image.decode,
    "center": lambda data, **options: image.decode_center_crop(data, 8, 0.2, **options),
    "random": lambda data, **options: image.decode_random_resized_crop(
        data, 8, np.random.default_rng(0), **options
    ),
}
each_decoder = pytest.mark.parametrize("decode", DECODERS.values(), ids=DECODERS)


def pillows(data):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGBA").convert("RGB")


def assert_near(pixels, expected, most, mean=0.5):
    assert (pixels.dtype, pixels.shape) == (np.uint8, np.shape(expected))
    assert pixels.flags.c_contiguous
    assert pixels.flags.writeable
    errors = np.abs(pixels.astype(int) - np.asarray(expected))
    assert errors.max() <= most
    assert errors.mean() <= mean


def assert_crops_as_pillow(data, size=(24, 30), most=3, mean=0.5, scale=(0.08, 1)):
    whole = pillows(data)
    for seed in range(8):
        box = Box.random(whole.size[::-1], np.random.default_rng(seed), scale, (3 / 4, 4 / 3))
        part = whole.crop((box.left, box.top, box.right, box.bottom))
        crop = image.decode_random_resized_crop(data, size, np.random.default_rng(seed), scale)
        assert_near(crop, part.resize(size[::-1], Image.BILINEAR), most, mean)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_image_comes_out_as_in_pillow(kind):
    data = saved(photo(), **KINDS[kind])
    assert_near(image.decode(data), pillows(data), 1 if kind == "CMYK" else 0, mean=1)
    assert_crops_as_pillow(data, mean=1.1 if kind == "CMYK" else 0.5)


@pytest.mark.parametrize("kind", SEQUENTIAL)
@pytest.mark.parametrize("size", [(16, 16), (17, 33), (48, 64), (50, 66), (95, 41)])
def test_any_part_of_a_sequential_jpeg_is_decoded_alone(kind, size):
    data = saved(photo(*size), **SEQUENTIAL[kind])
    header, rng = jpeg.read_header(data), np.random.default_rng(0)
    whole, _ = cropping.decode_crop(data, header, Box(0, 0, *size))
    assert_near(whole, pillows(data), 4)
    for _ in range(60):
        (top, bottom), (left, right) = (sorted(rng.choice(n + 1, 2, False)) for n in size)
        pixels, box = cropping.decode_crop(data, header, Box(top, left, bottom, right))
        assert np.array_equal(pixels[:, box.left : box.right], whole[top:bottom, left:right])


@pytest.mark.parametrize("size", [(1, 1), (1, 40), (40, 1), (3, 2)])
def test_tiny_images(size):
    data = saved(photo(*size))
    assert_near(image.decode(data), pillows(data), 0)
    assert_crops_as_pillow(data)


@pytest.mark.parametrize("kind", ["4:2:0", "progressive", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(10))
def test_images_are_turned_upright(kind, orientation):
    exif = Image.Exif()
    exif.endian, exif[0x0112] = "<>"[orientation % 2], orientation
    data = saved(photo(), exif=exif.tobytes(), **KINDS[kind])
    assert_near(image.decode(data), pillows(data), 0)
    assert_crops_as_pillow(data)


@pytest.mark.parametrize("side", [150, 300, 700])
def test_a_reduced_decode_loses_nothing_visible(side):
    data = saved(photo(side + 1, side + 43), progressive=True)
    assert_crops_as_pillow(data, (24, 24), most=16, mean=3, scale=(0.6, 1))


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled_not_clipped(format):
    data = saved(np.array([[0, 0x1234, 0xFFFF]], np.uint16), format)
    assert image.decode(data).tolist() == [[[0] * 3, [0x12] * 3, [255] * 3]]


def test_samples_of_unknown_range_are_refused():
    with pytest.raises(hr.InvalidArgumentError, match="floating-point"):
        image.decode(saved(np.ones((2, 2), np.float32), "TIFF"))


def test_harmless_oddities_are_read_past():
    data = saved(photo())
    odd_version, broken_exif = data[:11] + b"\7" + data[12:], b"\xff\xe1\0\x0cExif\0\0MM\0*"
    for odd in [
        data + b"a trailer",
        data[:-2] + bytes(4) + data[-2:],
        data[:2] + b"\xff" + data[2:],
        data[:2] + broken_exif + data[2:],
        odd_version,
    ]:
        assert np.array_equal(image.decode(odd), image.decode(data))
        assert_near(image.decode_center_crop(odd, 40), image.decode_center_crop(data, 40), 3)


@pytest.mark.parametrize("method", FILTERS)
@pytest.mark.parametrize("size", [(97, 131), (224, 200), (31, 47), (200, 9), (1, 1)])
def test_resizing_matches_pillow(method, size):
    # Pillow clips between its two passes, so the sharper filters agree only short of the limits.
    pixels = photo() if method == "bilinear" else photo() // 2 + 64
    expected = Image.fromarray(pixels).resize(size[::-1], FILTERS[method])
    assert_near(image.resize(pixels, size, method), expected, 1)


def test_resizing_without_antialiasing():
    pixels = photo(96, 132)
    assert np.array_equal(image.resize(pixels, (32, 44), antialias=False), pixels[1::3, 1::3])
    assert np.array_equal(image.resize(pixels, (32, 44), "nearest"), pixels[1::3, 1::3])
    doubled = pixels.repeat(2, axis=0).repeat(2, axis=1)
    assert np.array_equal(image.resize(Image.fromarray(pixels), (192, 264), "nearest"), doubled)
    means = pixels.reshape(48, 2, 66, 2, 3).mean(axis=(1, 3))
    assert_near(image.resize(pixels, (48, 66), antialias=False), means, 0.5)


def test_center_crop_keeps_proportions():
    pixels = photo(80, 120)
    data = saved(pixels, "PNG")
    assert np.array_equal(image.decode_center_crop(data, 70), pixels[5:75, 25:95])
    assert np.array_equal(image.decode_center_crop(data, (20, 60), 0.5), pixels[30:50, 30:90])


def test_random_crops_follow_torchvisions_rule():
    rng = np.random.default_rng(0)
    boxes = [Box.random((375, 500), rng, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(4000)]
    top, left, bottom, right = np.array(boxes).T
    assert (top.min(), left.min(), bottom.max(), right.max()) == (0, 0, 375, 500)
    shares, aspects = (bottom - top) * (right - left) / (375 * 500), (right - left) / (bottom - top)
    assert (shares.min(), shares.mean()) == pytest.approx((0.08, 0.43), abs=0.01)
    assert (aspects.min(), aspects.max()) == pytest.approx((3 / 4, 4 / 3), abs=0.02)
    assert Box.random((10, 100), rng, (0.9, 1), (1, 2)) == (0, 40, 10, 60)


def test_flips_half_of_the_time():
    pixels, rng = photo()[::2, ::3], np.random.default_rng(0)
    flips = [image.random_flip(pixels, rng) for _ in range(200)]
    mirrored = sum(np.array_equal(flip, pixels[:, ::-1]) for flip in flips)
    assert 80 < mirrored < 120
    assert sum(np.array_equal(flip, pixels) for flip in flips) == 200 - mirrored


def test_threads_give_the_same_crops():
    def augment(data, rng):
        return image.random_flip(image.decode_random_resized_crop(data, 32, rng), rng)

    files = hr.Dataset.from_list([saved(photo(), **kind) for kind in KINDS.values()] * 5)
    serial, parallel = (
        list(files.random_map(augment, seed=0, num_parallel_calls=n)) for n in (1, 4)
    )
    assert np.array_equal(serial, parallel)


@each_decoder
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_image_is_an_error(kind, decode):
    data = saved(photo(), **KINDS[kind])
    for length in 0, 1, 5, 30, 300, len(data) // 2, len(data) - 20:
        with pytest.raises(hr.DataLossError):
            decode(data[:length])


@each_decoder
@pytest.mark.parametrize("kind", ["4:2:0", "restarts", "progressive", "CMYK", "PNG"])
def test_damage_is_an_error_even_outside_the_crop(kind, decode):
    data = saved(photo(200, 200), **KINDS[kind])
    at = len(data) * 9 // 10
    for damaged in [
        data[:at] + data[-2:],
        data[:at] + bytes(512) + data[at + 512 :],
        data[:at] + data[at + 300 :],
    ]:
        with pytest.raises(hr.DataLossError, match="damaged"):
            decode(damaged)


def test_a_stray_restart_marker_is_never_read_as_pixels():
    data = saved(photo(17, 67) // 4 + 96, **KINDS["restarts"])
    header = jpeg.read_header(data)
    for at in range(header.length, len(data) - 4):
        for marker in range(0xD0, 0xD8):
            damaged = data[:at] + bytes([0xFF, marker]) + data[at + 2 :]
            if damaged.count(b"\xff%c" % marker) > data.count(b"\xff%c" % marker):
                assert not cropping.decode_crop(damaged, header, Box(0, 0, 4, 4))


@each_decoder
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(decode, side):
    as_jpeg, as_png = bytearray(saved(photo())), bytearray(saved(photo(), "PNG"))
    struct.pack_into(">HH", as_jpeg, as_jpeg.index(b"\xff\xc0") + 5, side, side)
    struct.pack_into(">II", as_png, 16, side, side)
    struct.pack_into(">I", as_png, 29, zlib.crc32(as_png[12:29]))
    for data in as_jpeg, as_png:
        with pytest.raises(hr.InvalidArgumentError, match="max_pixels"):
            decode(data)


@each_decoder
@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_the_limit_can_be_set(decode, format):
    data = saved(photo(20, 30), format)
    assert decode(data, max_pixels=600).size
    with pytest.raises(hr.InvalidArgumentError, match="20 pixels high and 30 wide"):
        decode(data, max_pixels=599)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("data", "cat.jpg"),
        ("size", 0),
        ("size", (1, 2, 3)),
        ("size", 2.5),
        ("rng", 0),
        ("scale", (0.5, 2)),
        ("scale", 0.5),
        ("ratio", (2, 1)),
        ("method", "cubic"),
        ("antialias", "no"),
        ("max_pixels", 0),
    ],
)
def test_a_wrong_argument_is_named(name, value):
    good = {"data": saved(photo()), "size": 8, "rng": np.random.default_rng(0)}
    with pytest.raises(hr.InvalidArgumentError, match=f"`{name}`"):
        image.decode_random_resized_crop(**good | {name: value})


def test_wrong_images_and_fractions_are_named():
    for wrong in photo() / 255, photo()[..., 0], photo()[None], photo()[:0], b"bytes":
        with pytest.raises(hr.InvalidArgumentError, match="`image`"):
            image.resize(wrong, 8)
    with pytest.raises(hr.InvalidArgumentError, match="`crop_fraction`"):
        image.decode_center_crop(saved(photo()), 8, 87.5)


@pytest.mark.parametrize("missing", ["PIL", "simplejpeg"])
def test_a_missing_extra_names_the_install_command(missing):
    code = """
        import sys
        sys.modules[sys.argv[1]] = None
        from headrace import image
        try:
            image.decode(b"")
        except ImportError as error:
            print(error)
    """
    assert 'pip install ".[image]"' in run_python(code, missing)
