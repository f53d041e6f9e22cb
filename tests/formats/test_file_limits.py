"""Past each limit a file is refused at once, in far less memory than it asks for."""

import lzma
import struct
import tarfile
import zlib

from headrace.formats.compression import Compressor

from archives import header
from fuzzing import run_capped


def bomb(head, filler=b"\0"):
    """Some kilobytes that unpack to `head` and 8 GiB more."""
    compressor = Compressor("ZSTD")
    first = compressor.compress(head) + compressor.flush()
    return first + (compressor.compress(filler * 2**23) + compressor.finish()) * 1024


def tar_header(size, kind=tarfile.REGTYPE):
    info = tarfile.TarInfo("a.bin")
    info.size, info.type = size, kind
    return info.tobuf(tarfile.GNU_FORMAT)


def xz_with_the_widest_window():
    data = bytearray(lzma.compress(b"a\n", preset=0))
    data[16] = 40
    data[20:24] = struct.pack("<I", zlib.crc32(data[12:20]))
    return data


CASES = {
    "record": ("TFRecordDataset", lambda: bomb(header(2**31)), "limit of 2147483647"),
    "member": ("TarDataset", lambda: bomb(tar_header(2**31)), "limit of 2147483647"),
    "pax": ("TarDataset", lambda: bomb(tar_header(2**20 + 1, b"x")), "limit of 1048576"),
    "name": ("TarDataset", lambda: bomb(tar_header(2**30, b"L")), "limit of 1048576"),
    "xz": ("TextLineDataset", xz_with_the_widest_window, "Memory usage limit"),
    "zstd": ("TextLineDataset", lambda: b"\x28\xb5\x2f\xfd\0\xb0" + bytes(9), "too much memory"),
}

READ = """
    import support
    for reader, path in zip(sys.argv[1::2], sys.argv[2::2]):
        print(repr(support.results(getattr(hr, reader)(path))))
"""
WARM_UP = """
    import support
    for reader in hr.TFRecordDataset, hr.TarDataset:
        support.results(reader(sys.executable))
"""


def test_a_stated_size_is_refused_before_it_is_read(tmp_path):
    arguments = []
    for name, (reader, content, _) in CASES.items():
        (tmp_path / name).write_bytes(content())
        arguments += [reader, tmp_path / name]
    found = run_capped(READ, *arguments, megabytes=100, warm_up=WARM_UP).splitlines()
    for text, (_, _, problem) in zip(found, CASES.values(), strict=True):
        assert text.startswith("[DataLossError(")
        assert problem in text


def test_an_endless_line_is_refused_at_its_limit(tmp_path):
    (tmp_path / "a").write_bytes(bomb(b"short\n", b"x"))
    found = run_capped(READ, "TextLineDataset", tmp_path / "a", megabytes=700)
    assert found.startswith("['short', DataLossError(")
    assert "line 2" in found
    assert "limit of 268435456" in found


def test_a_small_file_of_endless_lines_streams(tmp_path):
    (tmp_path / "a").write_bytes(bomb(b"", b"\n"))
    code = "print(sum(map(len, hr.TextLineDataset(sys.argv[1]).batch(4096).take(2000))))"
    assert int(run_capped(code, tmp_path / "a", megabytes=200)) == 4096 * 2000
