"""The readers of text and tar files, remote shards, and shuffling files by their index."""

import io
import multiprocessing
import re
import tarfile
import time
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np

from benchmarks import data
from benchmarks.job import Job
from benchmarks.jobs.clicks import Clicks

LINES = 2_000_000
LATENCY_SECONDS = 0.02


def _text_files():
    def fill(folder):
        for index in range(4):
            text = np.random.default_rng(index).integers(97, 123, (LINES // 4, 80), np.uint8)
            text[:, -1] = ord("\n")
            text.tofile(folder / f"{index}.txt")

    return sorted(map(str, data.folder(f"lines-{LINES}", fill).iterdir()))


def _lines(files, encoding):
    from headrace.readers.records import TextLineDataset

    return TextLineDataset(files, encoding=encoding).batch(1024)


def _tf_lines(files):
    import tensorflow as tf

    return tf.data.TextLineDataset(files).batch(1024).prefetch(tf.data.AUTOTUNE)


def archives(shards, samples):
    def fill(folder):
        for index in range(shards):
            rng = np.random.default_rng(index)
            with tarfile.open(folder / f"{index:03}.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
                for number in range(samples):
                    for extension, content in ("cls", b"%d" % number), ("jpg", rng.bytes(3000)):
                        info = tarfile.TarInfo(f"{index:03}{number:06}.{extension}")
                        info.size = len(content)
                        tar.addfile(info, io.BytesIO(content))

    return sorted(map(str, data.folder(f"tar-{shards}-{samples}", fill).iterdir()))


def _samples(names):
    from headrace.readers.records import TarDataset

    return TarDataset(names)


def _webdataset(names):
    import webdataset

    return webdataset.WebDataset(names, shardshuffle=False)


class _SlowHandler(BaseHTTPRequestHandler):
    """Serves the benchmarks' files, whole or by range, each request after a wait."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        time.sleep(LATENCY_SECONDS)
        path = data.ROOT.joinpath(*self.path.split("/")[-2:])
        size = path.stat().st_size
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        start, stop = (int(span[1]), min(int(span[2]) + 1, size)) if span else (0, size)
        self.send_response(206 if span else 200)
        if span:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{size}")
        self.send_header("Content-Length", str(stop - start))
        self.end_headers()
        with path.open("rb") as file:
            self.connection.sendfile(file, start, stop - start)

    def log_message(self, *_):
        pass


def _serve(ports):
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("127.0.0.1", 0), _SlowHandler)
    ports.put(server.server_port)
    server.serve_forever()


def _urls(samples):
    """The server has a process of its own, so that it does not share a contender's GIL."""
    paths = map(Path, archives(32, samples))
    context = multiprocessing.get_context("spawn")
    ports = context.Queue()
    context.Process(target=_serve, args=(ports,), daemon=True).start()
    port = ports.get()
    return [f"http://127.0.0.1:{port}/{path.parent.name}/{path.name}" for path in paths]


def tar_job(name, samples, prepare, target=None):
    contenders = {"headrace": _samples, "webdataset": _webdataset}
    return Job(name, samples, prepare, contenders, target, canonical=_members)


def _members(sample):
    return sample["__key__"], sample["cls"], sample["jpg"]


def _records(files, shuffled):
    import headrace as hr

    records = hr.TFRecordDataset(files)
    return (records.global_shuffle(seed=0) if shuffled else records).batch(1024)


def _shuffle_job(name, clicks, shards=4, target=None):
    def files():
        import headrace as hr

        def shard(index):
            size = clicks.records // shards
            return hr.TFRecordDataset(clicks.files())[index * size : (index + 1) * size]

        if shards == 4:
            return clicks.files()
        return data.tfrecords(f"clicks-{clicks.records}-in-{shards}", shard, shards)

    contenders = {
        "headrace, shuffled": partial(_records, shuffled=True),
        "in order": partial(_records, shuffled=False),
    }
    return Job(name, clicks.records, files, contenders, target, shuffled=True)


JOBS = [
    Job(
        "lines",
        LINES,
        _text_files,
        {
            "headrace, as str": partial(_lines, encoding="utf-8"),
            "headrace, as bytes": partial(_lines, encoding=None),
            "tf.data": _tf_lines,
        },
        target=5,
    ),
    tar_job("tar", 20_000, partial(archives, 4, 5000), target=8),
    tar_job("tar-remote", 32 * 1000, partial(_urls, 1000), target=2),
    tar_job("tar-remote-small", 32 * 100, partial(_urls, 100), target=2),
    _shuffle_job("global-shuffle-files", Clicks(), target=0.5),
    _shuffle_job("global-shuffle-100-files", Clicks(), shards=100, target=0.5),
]
