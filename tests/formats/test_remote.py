"""Remote files, on a web server and an S3 server that run on this machine's loopback address."""

import gzip
import io
import os
import pickle
import re
import select
import shutil
import socket
import socketserver
import subprocess
import threading
import traceback
from base64 import b64encode
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from urllib.parse import urlsplit
from zlib import crc32

import fsspec
import numpy as np
import pytest

import headrace as hr
from headrace.formats import files
from headrace.formats.remote import store, web
from headrace.readers.records import FixedLengthRecordDataset, TextLineDataset

from support import eventually, results, run_python

aiohttp = pytest.importorskip("aiohttp")

LINES = [f"{n:099}" for n in range(60_000)]
TEXT = "".join(f"{line}\n" for line in LINES).encode()
EDITED = TEXT[:1_000_000] + b"x" + TEXT[1_000_001:]  # Between the samples of a digest.
SECRETS = "hunter2", "s1gn4ture", "t0ken"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server = self.server
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        data = server.files.get(urlsplit(self.path).path)
        start, stop = (int(span[1]), int(span[2]) + 1) if span and server.ranged else (0, None)
        server.requests.append((self.path, start, self.headers.get("Authorization")))
        body, headers = (data or b"")[start:stop], {"ETag": server.tag(data or b"")}
        status = 404 if data is None else 200 if stop is None else 206 if body else 416
        if status == 206:
            headers["Content-Range"] = f"bytes {start}-{start + len(body) - 1}/{len(data)}"
        # What `mishap` gives is a status to answer with, or a slice of the body to drop after.
        mishap = 403 if server.expired in self.path else server.mishap(start)
        self.send_response(mishap if isinstance(mishap, int) else status)
        headers |= {"Content-Length": len(body)} if server.sized else {"Connection": "close"}
        for key, value in headers.items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body[mishap] if isinstance(mishap, slice) else body)
        if isinstance(mishap, slice):
            server.before_drop(start)
            self.close_connection = True

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128
    ranged = sized = True
    expired = "the signature that it refuses"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files = {"/a.txt": TEXT, "/b.txt": b"b\nc\n", "/empty": b""}
        self.requests = []
        self.tag = lambda data: str(crc32(data))
        self.mishap = self.before_drop = lambda start: None
        self.url = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, *_):
        """A reader hangs up when it has enough."""


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(store, "_FIRST_PAUSE_SECONDS", 0.001)
    with Server() as running:
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield running
        running.shutdown()


def secret_url(server, path, signature="s1gn4ture"):
    base = server.url.replace("//", "//me:hunter2@")
    return f"{base}{path}?access=t0ken&X-Amz-Signature={signature}%2F"


@pytest.mark.parametrize(("ranged", "sized"), [(True, True), (False, True), (False, False)])
def test_any_server_is_read_and_resumed(server, ranged, sized):
    server.ranged, server.sized = ranged, sized
    server.files["/c.gz"] = gzip.compress(b"d\n")
    dataset = TextLineDataset([server.url + path for path in server.files])
    assert list(dataset) == [*LINES, "b", "c", "d"]
    first, second = iter(dataset), iter(dataset)
    results(first, 50_000)
    second.load_state_dict(first.state_dict())
    assert list(second) == [*LINES[50_000:], "b", "c", "d"]


@pytest.mark.parametrize("ranged", [True, False])
def test_a_remote_file_reads_as_a_local_one(server, ranged):
    server.ranged = ranged
    rng, local = np.random.default_rng(0), io.BytesIO(TEXT)
    with files.open_file(f"{server.url}/a.txt") as remote:
        for _ in range(60):
            if rng.random() < 0.4:
                offset = int(rng.integers(len(TEXT) + 1000))
                assert remote.seek(offset) == local.seek(offset)
            count = int(2 ** rng.uniform(0, 21))
            assert remote.read(count) == local.read(count)
    assert hr.io.read_file(f"{server.url}/a.txt") == TEXT


def test_ranges_are_fetched_ahead_side_by_side_and_once(server):
    dataset = TextLineDataset(f"{server.url}/a.txt")
    server.requests.clear()
    together = threading.Barrier(2, timeout=10)

    def meet(start):
        if 0 < start < 4e6:
            together.wait()

    server.mishap = meet
    assert list(dataset) == LINES
    starts = [start for _, start, _ in server.requests]
    assert len(starts) == len(set(starts)) < 10
    assert not together.broken


def test_the_next_files_are_begun_before_their_turn(server):
    dataset = TextLineDataset([f"{server.url}/a.txt", f"{server.url}/b.txt"])
    server.requests.clear()
    with iter(dataset) as iterator:
        next(iterator)
        eventually(lambda: any(path == "/b.txt" for path, _, _ in server.requests))


def test_positions_need_only_their_own_ranges(server):
    dataset = TextLineDataset(f"{server.url}/a.txt")
    picked = dataset[[59_000, 7, 7, 8, 30_000]]
    server.requests.clear()
    assert list(picked) == [LINES[n] for n in (59_000, 7, 7, 8, 30_000)]
    assert sorted(start for _, start, _ in server.requests) == [700, 3_000_000, 5_900_000]
    assert dataset.shard(2, 0).cardinality() == hr.UNKNOWN_CARDINALITY


def test_a_dropped_connection_resumes_at_its_offset(server, monkeypatch):
    monkeypatch.setenv("HEADRACE_RETRIES", "3")
    server.files["/a.txt"] = TEXT[:20_000]
    dataset = TextLineDataset(f"{server.url}/a.txt")
    server.requests.clear()
    received, read = [], aiohttp.StreamReader.read

    async def note(*arguments):
        received.append(await read(*arguments))
        return received[-1]

    # aiohttp discards what was not yet taken from it when the connection drops.
    monkeypatch.setattr(aiohttp.StreamReader, "read", note)
    server.before_drop = lambda start: eventually(lambda: sum(map(len, received)) > start)
    server.mishap = lambda start: slice(1000)
    assert list(dataset) == LINES[:200]
    assert sorted({start for _, start, _ in server.requests}) == list(range(0, 20_000, 1000))


@pytest.mark.parametrize("ranged", [True, False])
def test_passing_failures_are_unseen(server, ranged):
    server.ranged = ranged
    mishaps = iter([503, slice(0), None, 429, slice(300_000), 500, None, slice(1_000_000)])
    server.mishap = lambda start: next(mishaps, None)
    assert list(TextLineDataset(f"{server.url}/a.txt")) == LINES


@pytest.mark.parametrize("mishap", [503, slice(0)])
def test_retries_are_bounded_and_the_error_arrives_in_position(server, monkeypatch, mishap):
    monkeypatch.setenv("HEADRACE_RETRIES", "2")
    dataset = TextLineDataset([f"{server.url}/a.txt", f"{server.url}/b.txt"])
    server.mishap = lambda start: mishap if start else None
    *good, error, b, c = results(dataset, 10**6)
    assert (b, c) == ("b", "c")
    assert good == LINES[: max(len(good), 1)]
    assert isinstance(error, hr.Error)
    assert f"{server.url}/a.txt in 3 tries" in str(error)
    assert [start for _, start, _ in server.requests].count(256 * 1024) == 3


@pytest.mark.parametrize(
    ("status", "kind"), [(404, FileNotFoundError), (403, PermissionError), (400, OSError)]
)
def test_a_refusal_is_not_retried_and_fails_when_the_pipeline_is_built(server, status, kind):
    server.mishap = lambda start: status
    with pytest.raises(kind, match=r"a\.txt"):
        TextLineDataset(f"{server.url}/a.txt")
    assert len(server.requests) == 1


def test_a_file_that_changes_while_it_is_read_is_an_error(server):
    def replace(start):
        server.files["/a.txt"] = TEXT.replace(b"0", b"o")

    dataset = TextLineDataset(f"{server.url}/a.txt")
    server.mishap = replace
    *good, error = results(dataset, 10**6)
    assert good == LINES[: len(good)]
    assert isinstance(error, hr.DataLossError)
    assert "changed" in str(error)


def test_a_stalled_connection_is_given_up_and_resumed(server, monkeypatch):
    monkeypatch.setattr(web, "_SILENCE_SECONDS", 0.5)
    dataset, release, stalled = TextLineDataset(f"{server.url}/a.txt"), threading.Event(), []

    def stall_once(start):
        if start and not stalled:
            stalled.append(start)
            release.wait(100)

    server.mishap = stall_once
    try:
        assert list(dataset) == LINES
        assert [start for _, start, _ in server.requests].count(stalled[0]) > 1
    finally:
        release.set()


@pytest.mark.parametrize("request_number", range(4))
def test_a_drop_is_not_the_end_of_a_file_whose_length_is_not_stated(server, request_number):
    server.ranged = server.sized = False
    dataset = TextLineDataset(f"{server.url}/a.txt")
    mishaps = iter([None] * request_number + [slice(100_000)])
    server.mishap = lambda start: next(mishaps, None)
    assert list(dataset) == LINES


@pytest.mark.parametrize("content", [TEXT[:300_000], TEXT * 2, None], ids=["cut", "grown", "gone"])
def test_a_remote_file_that_changes_under_its_index_fails_in_each_place(server, content):
    picked = TextLineDataset([f"{server.url}/a.txt", f"{server.url}/b.txt"])[[0, -1, 50_000]]
    server.files["/a.txt"] = content
    first, other, last = results(picked)
    assert other == "c"
    assert type(first) is type(last) is (hr.DataLossError if content else hr.NotFoundError)


def test_closing_ends_a_request_that_hangs(server):
    release = threading.Event()
    server.mishap = lambda start: None if not start else release.wait(20) and None
    file = files.open_file(f"{server.url}/a.txt")
    outcome = []
    reader = threading.Thread(target=lambda: outcome.extend(results(iter(file.read, b""), 1)))
    reader.start()
    eventually(lambda: len(server.requests) > 1)
    file.close()
    reader.join(10)
    assert "was closed" in str(outcome[0])
    release.set()


def test_credentials_reach_the_server_and_nothing_else(server, tmp_path, capsys):
    def pipeline(signature="s1gn4ture"):
        urls = [secret_url(server, path, signature) for path in ("/a.txt", "/b.txt")]
        names = hr.Dataset.list_files(urls, seed=0)
        return names.interleave(lambda name: FixedLengthRecordDataset(name, 2), 2).shuffle(9, 0)

    iterator = iter(pipeline())
    results(iterator, 3)
    state = iterator.state_dict()
    assert {(path.partition("?")[2], login) for path, _, login in server.requests} == {
        ("access=t0ken&X-Amz-Signature=s1gn4ture%2F", f"Basic {b64encode(b'me:hunter2').decode()}")
    }
    expected = results(iterator, 20)
    shown = [repr(state), repr(iterator.profile()), str(iterator.profile())]
    shown += [str(pipeline().explain()), capsys.readouterr().out]
    iterator.close()

    renewed = iter(pipeline("renewed"))
    server.expired = "s1gn4ture"
    renewed.load_state_dict(state)
    assert results(renewed, 20) == expected
    renewed.close()
    del server.expired

    url = secret_url(server, "/b.txt")
    records, lines = hr.TFRecordDataset(url), TextLineDataset(url)
    errors = results(records)
    for server.mishap in (lambda start: 500), (lambda start: 403), (lambda start: slice(0)):
        errors += results(lines)
    server.mishap = lambda start: None
    for bad in secret_url(server, "/gone"), "nonesuch://me:hunter2@host/a":
        errors += results(hr.Dataset.from_list([bad]).flat_map(TextLineDataset))
    assert len(errors) == 6
    shown += ["".join(traceback.format_exception(error)) for error in errors]
    assert not [error for error in errors if error.__cause__ or error.__context__]
    assert not [(secret, text) for secret in SECRETS for text in shown if secret in text]


def test_a_reader_keeps_the_credentials_in_a_list_of_names_out_of_its_checkpoint(server):
    def pipeline():
        names = hr.Dataset.from_list([secret_url(server, "/b.txt")] * 3)
        return TextLineDataset(names.shuffle(3, seed=0))

    first = iter(pipeline())
    next(first)
    state = first.state_dict()
    assert not [secret for secret in SECRETS if secret in repr(state)]
    del first
    second = iter(pipeline())
    second.load_state_dict(state)
    assert "".join(second) == "cbcbc"
    assert all("t0ken" in path for path, _, _ in server.requests)


@pytest.mark.parametrize(
    "read",
    [
        TextLineDataset,
        lambda urls: TextLineDataset(urls, num_parallel_reads=2),
        lambda urls: urls.interleave(TextLineDataset, 2, num_parallel_calls=2),
    ],
    ids=["reader", "parallel", "interleave"],
)
@pytest.mark.parametrize(
    "order",
    [
        lambda urls: urls,
        lambda urls: urls.shuffle(8).repeat(2),
        lambda urls: urls.map(str.encode).filter(bool).prefetch(4),
    ],
    ids=["plain", "shuffled", "prefetched"],
)
def test_urls_that_a_function_makes_are_made_again_on_a_restore(server, order, read):
    server.files = {f"/{n}": b"%d\n-\n" % n for n in range(12)}

    def pipeline(signature):
        paths = hr.Dataset.from_list(list(server.files))
        return read(order(paths.map(lambda path: secret_url(server, path, signature))))

    with iter(pipeline("s1gn4ture")) as first, iter(pipeline("renewed")) as second:
        results(first, 5)
        state, expected = first.state_dict(), list(first)
        assert not [secret for secret in SECRETS if secret in repr(state)]
        server.expired = "s1gn4ture"
        second.load_state_dict(state)
        assert list(second) == expected


def test_urls_that_are_made_again_in_another_order_are_refused(server):
    paths = ["/b.txt", "/c.txt"]
    server.files["/c.txt"] = server.files["/b.txt"]
    urls = hr.Dataset.from_generator(lambda: (secret_url(server, path) for path in paths))
    with iter(TextLineDataset(urls)) as first, iter(TextLineDataset(urls)) as second:
        next(first)
        paths.reverse()
        with pytest.raises(hr.FailedPreconditionError, match="a different dataset"):
            second.load_state_dict(first.state_dict())


def test_urls_that_differ_only_in_their_query_stay_apart_in_another_process(server, tmp_path):
    names = [files.as_name(f"{server.url}/b.txt?id={n}") for n in range(2)]
    assert names[0] != names[1]
    (tmp_path / "names").write_bytes(pickle.dumps(names))
    code = """
        import pickle, sys, headrace as hr
        print(*map(hr.io.read_file, pickle.load(open(sys.argv[1], "rb"))))
    """
    run_python(code, tmp_path / "names")
    assert [path for path, _, _ in server.requests] == ["/b.txt?id=0", "/b.txt?id=1"]


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://t0ken@host/a", "https://***@host/a"),
        ("ftp://me:p@ss@host/a", "ftp://***@host/a"),
        ("s3://key:se/cret@bucket/a", "s3://***@bucket/a"),
        ("zip://a::https://me:pw@host/a.zip", "zip://a::https://***@host/a.zip"),
        ("http://host:80/a@b", "http://host:80/a@b"),
        ("abfs://container@account/a?.txt", "abfs://container@account/a?.txt"),
    ],
)
def test_what_a_url_shows(url, shown):
    assert files.as_name(url) == shown


class Bucket(Handler):
    """Enough of S3 to read an object. Like SeaweedFS, it tests `If-Match` before existence."""

    def do_HEAD(self):
        server = self.server
        data = server.files.get(urlsplit(self.path).path)
        self.send_response(404 if data is None else 200)
        headers = {"ETag": server.tag(data or b""), "Content-Length": len(data or b"")}
        for key, value in (headers | (server.part if "partNumber" in self.path else {})).items():
            self.send_header(key, value)
        self.end_headers()

    def do_GET(self):
        tag = self.server.tag(self.server.files.get(self.path, b""))
        if self.headers.get("If-Match", tag) == tag:
            super().do_GET()
            return
        body = b"<Error><Code>PreconditionFailed</Code><Message>pre-conditions</Message></Error>"
        self.send_response(412)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def bucket(server, monkeypatch):
    """A server that has `s3://data/a`."""
    pytest.importorskip("s3fs")
    server.RequestHandlerClass, server.files = Bucket, {"/data/a": TEXT}
    settings = {"endpoint_url": server.url, "key": "tester", "secret": "hunter2"}
    settings["config_kwargs"] = {"retries": {"total_max_attempts": 1}}
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setitem(fsspec.config.conf, "s3", settings)
    return server


@pytest.mark.parametrize(
    ("files_after", "kind"), [({}, hr.NotFoundError), ({"/data/a": b"a"}, hr.DataLossError)]
)
def test_a_failed_precondition_is_told_apart_by_what_is_there_now(bucket, files_after, kind):
    with files.open_file("s3://data/a") as file:
        file.read(10)
        bucket.files = files_after
        file.seek(1_000_000)
        with pytest.raises(kind) as caught:
            file.read(10)  # One request, so it is the one that names the old ETag.
    assert caught.value.__context__ is None


@pytest.mark.parametrize("encryption", ["AES256", "aws:kms"])
def test_the_tag_of_an_upload_in_parts_counts_only_where_a_copy_has_the_same(bucket, encryption):
    def upload(data, part):
        salt = os.urandom(8) if encryption == "aws:kms" else b"%d" % part
        bucket.files["/data/a"], bucket.tag = data, lambda data: f'"{crc32(salt + data):032x}-2"'
        bucket.part = {"x-amz-request-id": 1, "x-amz-server-side-encryption": encryption}
        bucket.part |= {"x-amz-mp-parts-count": 2, "Content-Length": part}

    upload(TEXT, 5_000_000)
    dataset = TextLineDataset("s3://data/a")
    state = iter(dataset).state_dict()
    for part in 5_000_000, 4_000_000:
        upload(TEXT, part)
        iter(dataset).load_state_dict(state)
    if encryption == "AES256":
        upload(EDITED, 5_000_000)
        with pytest.raises(hr.FailedPreconditionError, match="which has changed"):
            iter(dataset).load_state_dict(state)


def test_a_busy_store_is_asked_again(bucket):
    mishaps = iter([503, None, 503, 409])
    bucket.mishap = lambda start: next(mishaps, None)
    assert list(TextLineDataset("s3://data/a")) == LINES


def free_ports():
    """Below those that the system hands out, which another process might get meanwhile."""
    for port in range(20_000 + os.getpid() % 700 * 16, 32_768):
        with suppress(OSError):
            socket.create_server(("127.0.0.1", port)).close()
            yield port


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """The file system of a SeaweedFS server, which is also what `s3://` leads to meanwhile."""
    pytest.importorskip("s3fs")
    weed = shutil.which("weed") or pytest.skip("SeaweedFS's `weed` is not on PATH")
    folder = tmp_path_factory.mktemp("s3")
    keys = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "hunter2"}
    options = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(options, islice(free_ports(), len(options)), strict=True))
    command = [weed, "server", "-s3", f"-dir={folder}", "-master.volumeSizeLimitMB=64"]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += ["-s3.port.iceberg=0", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]
    command += [f"-{option}={port}" for option, port in ports.items()]
    settings = {"endpoint_url": f"http://127.0.0.1:{ports['s3.port']}"}
    with pytest.MonkeyPatch.context() as patch, (folder / "log").open("wb") as log:
        for name, value in (keys | {"AWS_EC2_METADATA_DISABLED": "true"}).items():
            patch.setenv(name, value)
        patch.setitem(fsspec.config.conf, "s3", settings)
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)

        def ready():
            assert process.poll() is None, (folder / "log").read_text()
            with suppress(OSError), socket.create_connection(("127.0.0.1", ports["s3.port"])):
                system.makedirs("data", exist_ok=True)
                system.pipe("data/ready", TEXT)  # The port opens before there is room for data.
                return True

        try:
            system = fsspec.filesystem("s3")
            eventually(ready, 120)
            yield system
        finally:
            process.kill()  # It sometimes ignores a request to end.
            process.wait()


def test_s3_globs_reads_resumes_and_indexes(s3):
    s3.pipe({"data/text/a.txt": TEXT, "data/text/b.txt": b"", "data/text/c.txt": b"c\n"})
    dataset = TextLineDataset("s3://data/text/*.txt")
    assert list(dataset) == [*LINES, "c"]
    first, second = iter(dataset), iter(dataset)
    results(first, 50_000)
    second.load_state_dict(first.state_dict())
    assert list(second) == [*LINES[50_000:], "c"]
    assert list(dataset[[-1, 41_234, 0]]) == ["c", LINES[41_234], LINES[0]]
    s3.pipe("data/text/c.txt", b"d\n")
    assert TextLineDataset("s3://data/text/*.txt")[-1] == "d"


def test_s3_restore_notices_one_changed_byte_and_accepts_a_copy(s3):
    s3.pipe("data/edited", TEXT)
    dataset = TextLineDataset("s3://data/edited")
    state = iter(dataset).state_dict()
    for part in 2 * len(TEXT), 5 * 2**20:
        with s3.open("data/edited", "wb", block_size=part) as file:
            file.writelines([TEXT[:part], TEXT[part:]])
        iter(dataset).load_state_dict(state)
    s3.pipe("data/edited", EDITED)
    with pytest.raises(hr.FailedPreconditionError, match="edited, which has changed"):
        iter(dataset).load_state_dict(state)


def test_s3_takes_shards_of_records(s3):
    records = [b"%d" % n for n in range(100)]
    names = hr.Dataset.from_list(records).to_tfrecord("s3://data/set/a.tfrecord", 3)
    assert names == [f"s3://data/set/a-{n:05}-of-00003.tfrecord" for n in range(3)]
    assert list(hr.TFRecordDataset("s3://data/set/*")) == records
    others = hr.Dataset.from_list(records[::-1])
    for shards, problem in (3, "overwrite=True"), (2, "another number of shards"):
        with pytest.raises(hr.FailedPreconditionError, match=problem):
            others.to_tfrecord("s3://data/set/a.tfrecord", shards)
    others.to_tfrecord("s3://data/set/a.tfrecord", 3, overwrite=True)
    assert list(hr.TFRecordDataset("s3://data/set/*")[::-1]) == records
    assert len(s3.find("data/set")) == 3


def test_s3_takes_a_saved_dataset_and_a_checkpoint(s3):
    rows = np.arange(600_000).reshape(-1, 100)
    hr.Dataset.from_tensor_slices(rows).save("s3://data/saved")
    loaded = hr.Dataset.load("s3://data/saved")
    np.testing.assert_equal(list(loaded[[5999, 0]]), rows[[5999, 0]])
    with iter(loaded) as first, iter(loaded) as second:
        results(first, 1000)
        first.save("s3://data/state")
        second.restore("s3://data/state")
        np.testing.assert_equal(list(second), rows[1000:])
    hr.Dataset.range(3).save("s3://data/saved")
    assert list(hr.Dataset.load("s3://data/saved")) == [0, 1, 2]
    with pytest.raises(hr.NotFoundError, match="s3://data/unsaved"):
        hr.Dataset.load("s3://data/unsaved")


def test_s3_takes_written_records(s3):
    with hr.io.TFRecordWriter("s3://data/a.tfrecord", "ZSTD") as writer:
        writer.write(b"one")
    assert list(hr.TFRecordDataset("s3://data/a.tfrecord")) == [b"one"]


def test_s3_notices_an_object_that_is_replaced_while_it_is_read(s3):
    s3.pipe("data/changing", TEXT)
    with files.open_file("s3://data/changing") as file:
        file.read(10)
        s3.pipe("data/changing", TEXT[::-1])
        with pytest.raises(hr.DataLossError, match="changed"):
            file.read()


class Relay(socketserver.BaseRequestHandler):
    """Passes a connection on, and meets one of the server's `mishaps` amid a long answer."""

    def handle(self):
        server, passed = self.server, 0
        with suppress(OSError), socket.create_connection(server.upstream) as upstream:
            peers = {upstream: self.request, self.request: upstream}
            while data := (source := select.select(list(peers), [], [])[0][0]).recv(65536):
                peers[source].sendall(data)
                if (passed := passed + len(data)) > 100_000 and server.mishaps:
                    if server.mishaps.pop() == "stall":
                        self.request.recv(1)  # Until the reader gives up.
                    return


def test_s3_outlasts_dropped_and_stalled_connections(s3, monkeypatch):
    s3.pipe("data/flaky", TEXT)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads, relay.mishaps = True, ["drop", "stall", "drop", "drop"]
        relay.upstream = "127.0.0.1", urlsplit(fsspec.config.conf["s3"]["endpoint_url"]).port
        threading.Thread(target=relay.serve_forever, args=(0.01,)).start()
        settings = {"endpoint_url": f"http://127.0.0.1:{relay.server_address[1]}"}
        monkeypatch.setitem(
            fsspec.config.conf, "s3", settings | {"config_kwargs": {"read_timeout": 1}}
        )
        try:
            assert list(TextLineDataset("s3://data/flaky")) == LINES
        finally:
            relay.shutdown()
    assert not relay.mishaps


@pytest.mark.parametrize("content", [TEXT[:100], None], ids=["cut", "gone"])
def test_s3_notices_an_object_that_is_cut_or_deleted(s3, content):
    s3.pipe("data/shrinking", TEXT)
    picked = TextLineDataset("s3://data/shrinking")[[50_000]]
    with files.open_file("s3://data/shrinking") as file:
        file.read(10)
        s3.pipe("data/shrinking", content) if content else s3.rm("data/shrinking")
        errors = results(iter(file.read, b""), 1) + results(picked)
    assert list(map(type, errors)) == [hr.DataLossError if content else hr.NotFoundError] * 2


def test_s3_errors_name_the_cause_but_no_key(s3, monkeypatch):
    s3.pipe("data/folder/a", b"a")
    with pytest.raises(FileNotFoundError, match="s3://data/gone does not exist"):
        TextLineDataset("s3://data/gone")
    with pytest.raises(hr.InvalidArgumentError, match="is a folder"):
        TextLineDataset("s3://data/folder")
    monkeypatch.setitem(fsspec.config.conf["s3"], "key", "tester")
    monkeypatch.setitem(fsspec.config.conf["s3"], "secret", "t0ken")
    with pytest.raises(PermissionError, match="s3://data/folder/a") as refusal:
        TextLineDataset("s3://data/folder/a")
    assert "t0ken" not in "".join(traceback.format_exception(refusal.value))
