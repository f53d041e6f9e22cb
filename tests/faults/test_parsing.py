"""Small inputs that claim to be huge or deep are refused, with little memory to spare."""

import struct
import zlib

import numpy as np
import pytest

import headrace as hr

import fuzzing
import wire

REFUSALS = """
    import pathlib
    for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
        try:
            read(path.read_bytes())
            print(path.name, "was accepted")
        except hr.Error as error:
            print(path.name, error)
"""


def assert_refused(folder, reader, cases):
    """`reader` defines `read` and warms it up. Each case is an input, and a part of its error."""
    for name, (data, _) in cases.items():
        (folder / name).write_bytes(data)
    printed = fuzzing.run_capped(REFUSALS, folder, megabytes=100, warm_up=reader)
    errors = dict(line.split(" ", 1) for line in printed.splitlines())
    for name, (_, message) in cases.items():
        assert message in errors[name], name


def groups(depth):
    return b"\x2b" * depth + b"\x2c" * depth


@pytest.mark.parametrize("parse", ["parse_example", "parse_sequence_example"])
def test_records(tmp_path, parse):
    reader = f"""
        features = {{"x": hr.io.RaggedFeature(bytes, "x", [hr.io.RaggedFeature.ValueRowIds("i")])}}
        def read(record):
            hr.io.{parse}([record], features)
        read(b"\\x28\\x01")
    """
    row_ids = [hr.io.encode_example({"x": b"a", "i": row}) for row in (2**21, 2**62)]
    cases = {
        "deep": (groups(101), "not a valid"),
        "very-deep": (groups(5_000_000), "not a valid"),
        "long": (b"\x0a" + wire.varint(2**31 - 1), "not a valid"),
        "very-long": (wire.example(b"\x0a" + wire.varint(2**62)), "not a valid"),
        "rows": (row_ids[0], "cannot be divided"),
        "very-many-rows": (row_ids[1], "cannot be divided"),
    }
    assert_refused(tmp_path, reader, cases)


def test_groups_up_to_the_limit_are_passed_over():
    record = groups(99) + hr.io.encode_example({"x": 1})
    assert hr.io.parse_single_example(record, {"x": hr.io.VarLenFeature(np.int64)})["x"] == [1]


def png(side, rows):
    header = struct.pack(">II5B", side, side, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (b"IHDR" + header, b"IDAT" + zlib.compress(rows, 1), b"IEND")
    )


def jpeg(side):
    from pictures import photo, saved

    data = bytearray(saved(photo()))
    struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, side, side)
    return data


@pytest.mark.parametrize("call", ["decode(data)", "decode_center_crop(data, 8)"])
def test_images(tmp_path, call):
    reader = f"""
        import warnings
        from pictures import photo, saved
        warnings.simplefilter("ignore")
        def read(data):
            hr.image.{call}
        for form in "JPEG", "PNG", "AVIF":
            read(saved(photo(), form))
    """
    cases = {
        "jpeg": (jpeg(11_586), "max_pixels"),
        "png": (png(11_586, b""), "max_pixels"),
        "largest-png": (png(2**32 - 1, b""), "max_pixels"),
        "ppm": (b"P6 11586 11586 255 ", "max_pixels"),
        # What follows the last row is not inflated.
        "swollen-png": (png(8, bytes(150_000_000)), "was accepted"),
    }
    assert_refused(tmp_path, reader, cases)
