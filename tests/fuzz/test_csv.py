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


def _expected(row, kind):
    """None for a row that is an error."""
    if len(row) != 3:
        return None
    whole, real, text = row[0].strip(" "), row[1].strip(" "), row[2]
    if whole and not (
        re.fullmatch(r"[-+]?\d+", whole) and np.iinfo(kind).min <= int(whole) <= np.iinfo(kind).max
    ):
        return None
    if real and not _REAL.fullmatch(real):
        return None
    number = kind(int(whole)) if whole else None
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
    real, whole = rng.gauss() * 10 ** rng.randint(-30, 30), rng.getrandbits(rng.randrange(66))
    numbers = repr(real), f"{real:.{rng.randrange(26)}{rng.choice('efG')}}", str(whole), "-7"
    field = rng.choice([field, field, field, *numbers, str(-whole)])
    return rng.choice([field, field, '"' + field.replace('"', '""') + '"'])


def trial(rng):
    rows = [",".join(_field(rng) for _ in range(3)) for _ in range(rng.choice([1, 2, 20, 20, 300]))]
    content = rng.choice(["\n", "\r\n", "\r"]).join(rows) + rng.choice(["", "\n"])
    kind = rng.choice([np.int32, np.int64, np.uint64])
    Path("a.csv").write_bytes(content.encode())
    dataset = hr.CsvDataset(
        "a.csv",
        field_delim=",",
        column_names=["n", "x", "t"],
        column_types={"n": kind, "x": float, "t": str},
        buffer_size=rng.choice([None, 9, 64]),
    )
    found = results(dataset)
    expected = [_expected(row, kind) for row in _rows(content)]
    if found and isinstance(found[-1], hr.DataLossError):  # The module takes an open quote.
        assert "never closed" in str(found.pop())
        expected.pop()
    assert [
        None if isinstance(row, hr.InvalidArgumentError) else plain(row) for row in found
    ] == expected


def test_csv():
    fuzzing.fuzz_kernels(trial, rounds=200)
