"""Tar archives with edited headers, against Python's `tarfile`."""

import io
import re
import tarfile
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import headrace as hr

import fuzzing
from archives import archive
from support import results

pytestmark = fuzzing.marks

STEMS = ["a", "a", "b", "d.1/c", "é" * 30, "p" * 120 + "/q", "__m__/a", ".hidden", "n" * 96]
# The name, size, type, magic and prefix.
FIELDS = [(0, 100), (124, 136), (156, 157), (257, 265), (345, 500)]


class Info(tarfile.TarInfo):
    def _proc_member(self, tar):
        """Only POSIX's headers have a prefix, but `tarfile` takes one from any.

        Of its hooks for subclasses, this is the one that every release calls for each header.
        """
        block = tar.fileobj.getvalue()[self.offset :][:512]
        if self.size < 0:  # `tarfile` would go backward, and round for ever.
            raise tarfile.ReadError
        if block[257:263] != b"ustar\0":
            self.name = tarfile.nts(block[:100], tar.encoding, tar.errors)
        return super()._proc_member(tar)

    @classmethod
    def fromtarfile(cls, tar):
        """Ends at a bad header, which `ignore_zeros` would pass over."""
        try:
            return super().fromtarfile(tar)
        except (tarfile.EOFHeaderError, tarfile.EmptyHeaderError):
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError from error


def samples_of(data):
    """WebDataset's samples, with None for a repeated member, and whether `tarfile` read it all."""
    members, whole, end, archives = [], False, 0, 0
    with (
        suppress(tarfile.TarError, ValueError, OverflowError, MemoryError),
        tarfile.open(None, "r:", io.BytesIO(data), ignore_zeros=True, tarinfo=Info) as tar,
    ):
        for info in tar:
            archives += not any(data[end : end + 512])  # Zeros end one, and no sample spans two.
            end = tar.offset
            parts = re.fullmatch(r"(?s)(?!__[^/]*__(?:/|\Z))((?:.*/)?[^./]+)\.([^/]*)", info.name)
            # GNU tar takes such a file for a folder. `tarfile` strips the slash.
            is_folder = info.pax_headers.get("path", "").endswith("/")
            if info.isreg() and parts and not is_folder:
                members.append(
                    ((archives, parts[1]), parts[2].lower(), tar.extractfile(info).read())
                )
        whole = True
    samples = []
    for (_, key), group in groupby(members, lambda member: member[0]):
        pairs = [("__key__", key), *(member[1:] for member in group)]
        samples.append(dict(pairs) if len(dict(pairs)) == len(pairs) else None)
    return samples, whole


def random_archive(rng):
    form = rng.choice([tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
    kinds = [(tarfile.DIRTYPE,), (tarfile.SYMTYPE,)] * (form != tarfile.USTAR_FORMAT)
    members = [
        (
            rng.choice(STEMS) + rng.choice([".x", ".Y", ".s.z", ""]),
            rng.choice([b"1" * rng.choice([0, 1, 511, 512, 513])] * 8 + kinds),
        )
        for _ in range(rng.randrange(7))
    ]
    sizes = {"size": "1"} if rng.random() < 0.1 and form == tarfile.PAX_FORMAT else {}
    members = [(name, b"1") for name, _ in members] if sizes else members
    data = archive(members, form, mtime=rng.choice([0, 0.5]), pax_headers=sizes)
    return data.rstrip(b"\0") + bytes(2048)


def edited(rng, data):
    """Changes a header and mends its checksum, or changes the text of an extension."""
    data = bytearray(data)
    blocks = [at for at in range(0, len(data) - 512, 512) if data[at] not in b"\0001"]
    at = rng.choice(blocks or [0])
    is_header = data[at + 257 : at + 262] == b"ustar"
    start, end = rng.choice(FIELDS) if is_header else (0, 160)
    place = at + rng.choice([start, end - 1, end - 2, rng.randrange(start, end)]) % 512
    data[max(place, at)] = rng.choice([*b"\0 /.=\n-0123456789xXgLKS\x80\xff", rng.randrange(256)])
    if is_header:
        data[at + 148 : at + 156] = b" " * 8
        data[at + 148 : at + 155] = b"%06o\0" % sum(data[at : at + 512])
    return bytes(data)


def read(dataset):
    found = results(dataset)
    assert all(type(item) in (dict, hr.DataLossError) for item in found), found
    return [
        item if isinstance(item, dict) else None if "twice" in str(item) else "end"
        for item in found
    ]


def trial(rng):
    data = intact = random_archive(rng)
    for _ in range(rng.choice([0, 1, 1, 1, 2, 4])):
        data = edited(rng, data)
    data = fuzzing.mutate(rng, data) if rng.random() < 0.2 else data
    Path("archive").write_bytes(data)
    dataset = hr.TarDataset("archive", "", rng.choice([1, 700, None]))
    found, (expected, whole) = read(dataset), samples_of(data)
    assert read(hr.TarDataset(["archive"] * 2, "")) == found * 2  # Now they are read as a run.
    if "end" in found:
        assert data != intact
        assert found.pop() == "end"
        whole = False
    else:
        assert read(dataset[::-1]) == found[::-1]
    if whole:
        assert found == expected
    else:  # Whichever stopped first may have stopped inside a sample.
        common = max(min(len(found), len(expected)) - 1, 0)
        assert found[:common] == expected[:common]


def test_samples_are_those_that_tarfile_finds():
    fuzzing.fuzz_kernels(trial, rounds=400)
