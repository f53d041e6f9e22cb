"""Small files that are read in runs, against reading each by itself."""

import gzip
import json
import re
import zlib
from functools import partial
from pathlib import Path
from unittest import mock

import headrace as hr
from headrace.formats import files, small

import fuzzing
from archives import archive, frame
from support import results

pytestmark = fuzzing.marks

ODD = [b"", b"a", b"\n", b"a\r", b"a\rb\rc", b"\xef\xbb\xbfa\n", b"\xff\n", b"a\0b\0c\0\n\0"]


def count(rng):
    return rng.choice([0, 1, 2, 3, 5, 70])


def text(rng):
    lines = [rng.choice(["", "é", "some words"]).encode() for _ in range(count(rng))]
    return rng.choice([b"\n", b"\r\n"]).join(lines) + rng.choice([b"", b"\n"])


def objects(rng):
    rows = [{"n": rng.randrange(9), "t": rng.choice(["é", "{}"])} for _ in range(count(rng))]
    return "\n".join(map(json.dumps, rows)).encode() + rng.choice([b"", b"\n", b"\r\n"])


def records(rng):
    return b"".join(frame(rng.randbytes(rng.randrange(9))) for _ in range(count(rng)))


def members(rng):
    names = [rng.choice(["1.a", "1.b", "2.a", "no dot"]) for _ in range(rng.randrange(4))]
    return archive((name, b"x") for name in names) * rng.choice([1, 2])


KINDS = [
    (hr.TextLineDataset, text),
    (partial(hr.TextLineDataset, encoding=None), text),
    (partial(hr.TextLineDataset, encoding="shift_jis"), text),
    (partial(hr.JsonLinesDataset, columns=["n", "t"], column_types={"n": int, "t": str}), objects),
    (hr.TFRecordDataset, records),
    (
        partial(hr.FixedLengthRecordDataset, record_bytes=3, header_bytes=1, footer_bytes=2),
        lambda rng: rng.randbytes(3 + 3 * count(rng)),
    ),
    (hr.TarDataset, members),
]


def spoiled(rng, data):
    packed = rng.choice([gzip.compress, zlib.compress])(data)
    mutants = fuzzing.mutate(rng, data), fuzzing.mutate(rng, packed)
    return rng.choice([packed, packed * 2, rng.choice(ODD), *mutants])


def outcomes(iterable, count=10**6):
    """In a run, the place of a tar sample has its byte too."""
    return [
        re.sub(r", at byte \d+: it has", ": it has", repr(found))
        for found in results(iterable, count)
    ]


def indexed(dataset):
    try:
        whole = dataset[:]
    except hr.Error as error:
        return type(error)
    return outcomes(whole[::-1]), outcomes(map(whole.__getitem__, range(min(len(whole), 9))))


def trial(rng):
    (reader, content), odd = rng.choice(KINDS), rng.choice([0, 0, 0.05, 0.5])
    names = [str(number) for number in range(rng.choice([2, 5, 40]))]
    for name in names:
        data = content(rng)
        Path(name).write_bytes(spoiled(rng, data) if rng.random() < odd else data)
    names += rng.choice([[], names[:3], ["gone", "0"]])
    listed = hr.Dataset.from_list(names)
    source = rng.choice([listed, listed.shuffle(5, 0, False), listed.repeat(2)])
    build = partial(reader, source, num_parallel_reads=rng.choice([None, None, 2, 7]))
    with mock.patch.object(small, "SMALL_BYTES", -1):
        expected, by_position = outcomes(build()), indexed(build())
    if not odd and isinstance(by_position, tuple) and "Error" not in "".join(expected):
        assert by_position[0][::-1] == expected
    with mock.patch.object(files, "_WORK_SECONDS", rng.choice([-1, 1, 1])):  # Threads, or none.
        assert indexed(build()) == by_position
        assert outcomes(build()) == expected
    reading = build()
    begun_early = hr.Dataset.range(1).interleave(lambda _: reading, num_parallel_calls=1)
    dataset = rng.choice([reading, reading, begun_early, reading.prefetch(3)])
    with iter(dataset) as first:
        for _ in range(4):
            step = rng.choice([0, 1, 3, len(expected) // 2])
            with iter(dataset) as second:
                second.load_state_dict(first.state_dict())
                assert outcomes(first, step) == expected[:step]
                assert outcomes(second) == expected
            expected = expected[step:]
        assert outcomes(first) == expected


def test_runs_give_what_single_files_do_and_resume_anywhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fuzzing.fuzz(trial, rounds=50)
