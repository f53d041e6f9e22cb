"""The CSV kernels stay within their arrays, and read what Python's csv module and `float` do."""

import csv
import io
import math
import re
from pathlib import Path

import numpy as np

import headrace as hr

import fuzzing
from support import plain, results

pytestmark = fuzzing.marks

_PIECES = [*"0123456789" * 3, *'0.-+eE "",,\r\nx', "\r\n", '""', "123456789", "00000000"]
_REAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)


def _expected(row):
    """None for a row that is an error."""
    if len(row) != 3:
        return None
    whole, real, text = row[0].strip(" "), row[1].strip(" "), row[2]
    if whole and not (re.fullmatch(r"[-+]?\d+", whole) and -(2**31) <= int(whole) < 2**31):
        return None
    if real and not _REAL.fullmatch(real):
        return None
    number = np.int32(whole) if whole else None
    return plain({"n": number, "x": np.float64(real or math.nan), "t": text or None})


def _rows(content):
    """Without those of bare commas that are too short or long, or that end the file."""
    lines = io.StringIO(content, newline="").readlines()
    reader, rows, start = csv.reader(lines), [], 0
    for row in reader:
        bare = not lines[start].strip(", \r\n")
        if not bare or (len(row) == 3 and "".join(lines[start:]).strip(", \r\n")):
            rows.append(row)
        start = reader.line_num
    return rows


def _field(rng):
    field = "".join(rng.choices(_PIECES, k=rng.choice([0, 1, 2, 3, 6])))
    field = rng.choice([field, field, repr(rng.gauss() * 10 ** rng.randint(-30, 30)), "-7"])
    return rng.choice([field, field, '"' + field.replace('"', '""') + '"'])


def trial(rng):
    rows = [",".join(_field(rng) for _ in range(3)) for _ in range(rng.randint(1, 20))]
    content = rng.choice(["\n", "\r\n", "\r"]).join(rows) + rng.choice(["", "\n"])
    Path("a.csv").write_bytes(content.encode())
    dataset = hr.CsvDataset(
        "a.csv",
        field_delim=",",
        column_names=["n", "x", "t"],
        column_types={"n": np.int32, "x": float, "t": str},
        buffer_size=rng.choice([None, 9, 64]),
    )
    found = results(dataset)
    expected = list(map(_expected, _rows(content)))
    if found and isinstance(found[-1], hr.DataLossError):  # The module takes an open quote.
        assert "never closed" in str(found.pop())
        expected.pop()
    assert [
        None if isinstance(row, hr.InvalidArgumentError) else plain(row) for row in found
    ] == expected


def test_csv():
    fuzzing.fuzz_kernels(trial, rounds=400)
