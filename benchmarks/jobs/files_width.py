"""Readers and writers of records through each interface, on tiny, large and compressed files."""

import gzip
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import data
from benchmarks.job import Job
from benchmarks.jobs.files import archives, tar_job

BATCH = 256
RECORD_BYTES = 120


def _records(seed, count):
    """Lines of words, which compress about as prose does."""
    rng = np.random.default_rng(seed)
    words = np.random.default_rng(0).integers(97, 123, (2000, 6), np.uint8)
    words[:, -1] = ord(" ")
    text = words[rng.zipf(1.3, (count, RECORD_BYTES // 6)) % len(words)].reshape(count, -1)
    text[:, -1] = ord("\n")
    return text


def _files(kind, count, each, compression):
    name = f"width-{count}-{each}-{compression}"
    if kind == "tfrecord":
        return data.tfrecords(name, lambda n: map(bytes, _records(n, each)), count, compression)

    def fill(folder):
        for index in range(count):
            text = _records(index, each).tobytes()
            (folder / f"{index:05}").write_bytes(gzip.compress(text, 6) if compression else text)

    return sorted(map(str, data.folder(f"{name}-text", fill).iterdir()))


def _reader(library, kind, names, compression):
    """The two libraries spell these alike."""
    if kind == "fixed":
        return library.FixedLengthRecordDataset(names, RECORD_BYTES, compression_type=compression)
    read = library.TextLineDataset if kind == "lines" else library.TFRecordDataset
    return read(names, compression)


def _headrace(names, kind, compression, interface):
    import headrace as hr

    records = _reader(hr, kind, names, compression)
    if interface == "each":
        return records
    return records.batch(BATCH).to_torch() if interface == "torch" else records.batch(BATCH)


def _tf_data(names, kind, compression, interface):
    import tensorflow as tf

    records = _reader(tf.data, kind, names, compression)
    return (records if interface == "each" else records.batch(BATCH)).as_numpy_iterator()


def _data_loader(names, kind, compression, interface):
    from torch.utils.data import DataLoader, IterableDataset

    opened = gzip.open if compression else open

    class Records(IterableDataset):
        def __iter__(self):
            for name in names:
                with opened(name, "rt" if kind == "lines" else "rb") as file:
                    if kind == "lines":
                        yield from (line.removesuffix("\n") for line in file)
                    else:
                        yield from iter(partial(file.read, RECORD_BYTES), b"")

    return DataLoader(Records(), None if interface == "each" else BATCH)


def _as_bytes(output):
    items = [output] if isinstance(output, str | bytes) else output
    return b"".join(item.encode() if isinstance(item, str) else item for item in items)


def _reading_job(kind, layout, count, each, compression="", interface="batch"):
    readers = {"headrace": _headrace, "tf.data": _tf_data}
    if kind != "tfrecord":
        readers["DataLoader"] = _data_loader
    options = {"kind": kind, "compression": compression, "interface": interface}
    return Job(
        f"files-{kind}-{layout}",
        count * each,
        partial(_files, kind, count, each, compression),
        {name: partial(read, **options) for name, read in readers.items()},
        canonical=_as_bytes,
    )


def _one_by_one(kind, layout, files, each, count=10_000):
    """Reads at scattered positions, as a sampler does. The peer has its offsets by arithmetic."""
    positions = np.random.default_rng(0).integers(files * each, size=count).tolist()

    def headrace(names):
        import headrace as hr

        return map(_reader(hr, kind, names, "").__getitem__, positions)

    def data_loader(names):
        from torch.utils.data import DataLoader, Dataset

        class Lines(Dataset):
            def __getitem__(self, position):
                with open(names[position // each], "rb") as file:
                    file.seek(position % each * RECORD_BYTES)
                    line = file.read(RECORD_BYTES)
                return line[:-1].decode() if kind == "lines" else line

        return DataLoader(Lines(), None, sampler=positions)

    contenders = {"headrace": headrace, "DataLoader": data_loader}
    prepare = partial(_files, kind, files, each, "")
    return Job(f"files-{kind}-{layout}", count, prepare, contenders, canonical=_as_bytes)


def _writing_job(layout, count, each, compression=""):
    def written(records, write):
        with tempfile.TemporaryDirectory() as folder:
            for index in range(count):
                with write(f"{folder}/{index}", compression) as writer:
                    for record in records:
                        writer.write(record)
            yield Path(f"{folder}/{count - 1}").read_bytes()

    def headrace(records):
        import headrace as hr

        return written(records, hr.io.TFRecordWriter)

    def tensorflow(records):
        import tensorflow as tf

        return written(records, tf.io.TFRecordWriter)

    return Job(
        f"files-write-{layout}",
        count * each,
        lambda: list(map(bytes, _records(0, each))),
        {"headrace": headrace, "tf.data's writer": tensorflow},
        canonical=gzip.decompress if compression else bytes,
    )


JOBS = [
    *(
        job
        for kind in ("lines", "fixed", "tfrecord")
        for job in (
            _reading_job(kind, "large", 4, 50_000),
            _reading_job(kind, "torch", 4, 50_000, interface="torch"),
            _reading_job(kind, "each", 4, 1000, interface="each"),
            _reading_job(kind, "gzip", 4, 50_000, "GZIP"),
            _reading_job(kind, "tiny", 1000, 10),
            _reading_job(kind, "tiny-each", 1000, 10, interface="each"),
            _reading_job(kind, "tiny-torch", 1000, 10, interface="torch"),
            _reading_job(kind, "tiny-gzip", 1000, 10, "GZIP"),
        )
    ),
    *(_one_by_one(kind, "by-index", 4, 50_000) for kind in ("lines", "fixed")),
    *(_one_by_one(kind, "tiny-by-index", 1000, 10) for kind in ("lines", "fixed")),
    tar_job("files-tar-tiny", 1000, partial(archives, 500, 2)),
    _writing_job("large", 1, 200_000),
    _writing_job("gzip", 1, 50_000, "GZIP"),
    _writing_job("tiny", 500, 10),
]
