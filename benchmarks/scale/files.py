"""Very many files, and very large records."""

import io
import tarfile
from functools import partial

import headrace as hr
from benchmarks import data
from benchmarks.scale import Case

RECORDS_PER_FILE = 2
LARGE_RECORDS = 3


def _many(count: int) -> tuple[str, int]:
    def fill(folder):
        for index in range(count):
            if not index % 1000:
                (part := folder / f"{index:07}").mkdir()
            (part / f"{index:07}.bin").write_bytes(b"%07d\n" % index * RECORDS_PER_FILE)

    return f"{data.folder(f'files-{count}', fill)}/*/*.bin", count


def _list(files) -> None:
    assert len(hr.Dataset.list_files(files[0], shuffle=False)) == files[1]


def _read(files, order=lambda lines: lines) -> None:
    batches = order(hr.TextLineDataset(files[0])).batch(1024)
    assert sum(map(len, batches)) == RECORDS_PER_FILE * files[1]


def _length(files) -> None:
    assert len(hr.FixedLengthRecordDataset(files[0], 8)) == RECORDS_PER_FILE * files[1]


def _resume(files) -> None:
    lines = hr.TextLineDataset(files[0])
    with iter(lines) as first, iter(lines) as second:
        next(first)
        state = first.state_dict()
        assert len(state["payload"]) < 12 * files[1] + 1000
        second.load_state_dict(state)
        assert next(second) == next(first)


def _large(kind: str, megabytes: int) -> tuple[str, int]:
    record = bytes(megabytes * 10**6)

    def fill(folder):
        if kind == "tfrecord":
            hr.Dataset.from_list([record] * LARGE_RECORDS).to_tfrecord(folder / "all")
            return
        with tarfile.open(folder / "all", "w") as archive:
            for number in range(LARGE_RECORDS):
                info = tarfile.TarInfo(f"{number}.bin")
                info.size = len(record)
                archive.addfile(info, io.BytesIO(record))

    return str(data.folder(f"large-{kind}-{megabytes}", fill) / "all"), len(record)


def _read_large(read, file) -> None:
    def size(item) -> int:
        return len(item["bin"] if isinstance(item, dict) else item)

    assert list(map(size, read(file[0]))) == [file[1]] * LARGE_RECORDS


CASES = [
    Case("files-listing", 100_000, _list, _many),
    Case("files-reading", 100_000, _read, _many),
    Case("files-len", 100_000, _length, _many),
    Case("files-checkpoint", 100_000, _resume, _many),
    Case(
        "files-global-shuffle",
        100_000,
        partial(_read, order=lambda ds: ds.global_shuffle(0)),
        _many,
    ),
    *(
        Case(f"megabytes-{name}", 100, partial(_read_large, read), partial(_large, kind))
        for name, kind, read in [
            ("tfrecord", "tfrecord", hr.TFRecordDataset),
            ("tfrecord-by-index", "tfrecord", lambda name: hr.TFRecordDataset(name)[::-1]),
            ("tar", "tar", hr.TarDataset),
        ]
    ),
]
