"""What all file readers share: names, compression and flat memory."""

import bz2
import gzip
import lzma
import sys
import tarfile
import tracemalloc
import zipfile
import zlib
from collections import deque

import fsspec
import pytest

import headrace as hr
from headrace.formats import files
from headrace.formats.compression import codec
from headrace.readers.records import FixedLengthRecordDataset, TarDataset, TextLineDataset

from support import results, write_records


def zstd_compress(data):
    compressor = codec("ZSTD").compressor()
    return compressor.compress(data) + compressor.flush()


METHODS = {
    "GZIP": gzip.compress,
    "ZLIB": zlib.compress,
    "ZSTD": zstd_compress,
    "BZ2": lambda data: bz2.compress(data, 1),
    "XZ": lambda data: lzma.compress(data, preset=0),
}
LINES = [f"line {n * n}" for n in range(30_000)]
TEXT = "".join(f"{line}\n" for line in LINES).encode()


@pytest.mark.parametrize("method", METHODS)
def test_compression_is_recognized_and_streams_may_follow_one_another(tmp_path, method):
    (tmp_path / "a").write_bytes(METHODS[method](TEXT[:999]) + METHODS[method](TEXT[999:]))
    assert list(TextLineDataset(tmp_path / "a")) == LINES
    first, second = (iter(TextLineDataset(tmp_path / "a", method.lower())) for _ in range(2))
    results(first, 25_000)
    second.load_state_dict(first.state_dict())
    assert list(second) == LINES[25_000:]


@pytest.mark.parametrize("method", METHODS)
def test_cut_or_damaged_data_is_an_error_after_the_good_lines(tmp_path, method):
    packed = METHODS[method](TEXT)
    for data in packed[: len(packed) * 3 // 4], packed[:-2] + bytes([packed[-2] ^ 255, 0]):
        (tmp_path / "a").write_bytes(data)
        *good, error = results(TextLineDataset(tmp_path / "a"), 10**6)
        assert isinstance(error, hr.DataLossError)
        assert method in str(error)
        assert len(good) > 5000
        assert good == LINES[: len(good)]


@pytest.mark.parametrize("method", METHODS)
def test_the_writer_compresses_and_flushes(tmp_path, method):
    with hr.io.TFRecordWriter(tmp_path / "a", method) as writer:
        writer.write(b"one")
        writer.flush()
        assert results(hr.TFRecordDataset(tmp_path / "a"))[0] == b"one"
        writer.write(b"two")
    assert list(hr.TFRecordDataset(tmp_path / "a", method)) == [b"one", b"two"]


def test_an_unknown_compression_lists_the_known_ones():
    with pytest.raises(hr.InvalidArgumentError, match="'ZSTD', 'BZ2', 'XZ', not 'LZ4'"):
        TextLineDataset(__file__, "lz4")


def test_ranges_of_numbers_are_spelled_out(tmp_path):
    for number in range(8, 12):
        (tmp_path / f"{number:02}.txt").write_text(str(number))
    assert list(TextLineDataset(tmp_path / "{09..11}.txt")) == ["9", "10", "11"]
    with pytest.raises(FileNotFoundError, match=r"12\.txt"):
        TextLineDataset(tmp_path / "{09..12}.txt")
    with pytest.raises(hr.InvalidArgumentError, match="1 to a million"):
        TextLineDataset(tmp_path / "{09..01}.txt")
    with pytest.raises(hr.InvalidArgumentError, match="1 to a million"):
        TextLineDataset(tmp_path / "{0..9999}-{0..9999}.txt")


def test_a_set_of_names_is_read_in_the_same_order_by_every_process(tmp_path):
    for letter in "abcdefghij":
        (tmp_path / letter).write_text(letter)
    assert "".join(TextLineDataset(set(tmp_path.iterdir()))) == "abcdefghij"


def test_names_may_be_relative_or_urls_of_any_file_system(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text("a")
    with zipfile.ZipFile("all.zip", "w") as archive:
        archive.writestr("b.txt", "b")
        archive.writestr("c.txt", "c")
    fsspec.filesystem("memory").pipe(f"{tmp_path}/d.txt", b"d")
    names = ["a.txt", "*.txt", f"file://{tmp_path}/a.txt", f"zip://*.txt::{tmp_path}/all.zip"]
    dataset = TextLineDataset([*names, f"memory://{tmp_path}/*"])
    monkeypatch.chdir("/")
    assert "".join(dataset) == "".join(dataset[:]) == "aaabcd"
    with pytest.raises(hr.InvalidArgumentError, match=r"nonesuch://a.*not known"):
        TextLineDataset("nonesuch://a")


def test_globs_follow_links_and_miss_nothing(tmp_path):
    for name in "a/x.txt", "a/b/.y.txt", "elsewhere/z.txt", "a/.headrace-1.partial/x.txt":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "a/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "a/b/loop").symlink_to(tmp_path / "a")
    assert list(TextLineDataset(tmp_path / "a/*/*.txt")) == ["a/b/.y.txt", "elsewhere/z.txt"]
    for pattern in "a/**", "a/**/*.txt":
        found = list(TextLineDataset(tmp_path / pattern))
        assert found == ["a/b/.y.txt", "elsewhere/z.txt", "a/x.txt"]
    (tmp_path / "a/broken.txt").symlink_to("nowhere")
    with pytest.raises(FileNotFoundError, match=r"broken\.txt is a link"):
        TextLineDataset(tmp_path / "a/*.txt")


def test_a_whole_file_is_read_whatever_size_it_states(tmp_path):
    (tmp_path / "a").write_bytes(b"abc")
    assert files.read_whole(str(tmp_path / "a")) == b"abc"
    with pytest.raises(hr.NotFoundError, match="gone does not exist"):
        files.read_whole(str(tmp_path / "gone"))
    if sys.platform == "linux":
        assert files.read_whole("/proc/self/status").startswith(b"Name:")


def _tar_member(name):
    info = tarfile.TarInfo(name)
    info.size = 3072
    return info.tobuf() + bytes(info.size)


@pytest.mark.parametrize("kind", ["records", "lines", "fixed", "tar", "zstd"])
def test_memory_is_flat_when_the_input_grows_tenfold(tmp_path, kind):
    write_records(tmp_path / "a", [bytes(1000)] * 7)
    read, unit, end = {
        "records": (hr.TFRecordDataset, (tmp_path / "a").read_bytes(), b""),
        "lines": (TextLineDataset, (b"x" * 99 + b"\n") * 70, b""),
        "zstd": (TextLineDataset, zstd_compress((b"x" * 99 + b"\n") * 70), b""),
        "fixed": (lambda name: FixedLengthRecordDataset(name, 1000), bytes(7000), b""),
        "tar": (TarDataset, _tar_member("a.x") + _tar_member("b.x"), bytes(1024)),
    }[kind]
    peaks = []
    for repeats in 10, 2000, 20_000:  # The first run loads the kernels.
        (tmp_path / "a").write_bytes(unit * repeats + end)
        tracemalloc.start()
        try:
            deque(read(tmp_path / "a").batch(64), 0)
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    # Timing decides whether a reader holds 2 or up to 10 MiB. The input grows by 126 MB or more.
    assert peaks[2] < peaks[1] + 12e6
