import gzip
import zlib

import pytest

import headrace as hr
from headrace.readers.records import FixedLengthRecordDataset

from conformance import source
from support import results

RECORDS = [b"%03d" % n for n in range(20)]
DATA = b"HEAD" + b"".join(RECORDS) + b"FOOTER!"


def reader(folder, data=DATA, **options):
    path = folder / f"{zlib.crc32(data)}.bin"
    if not path.exists():
        path.write_bytes(data)
    return FixedLengthRecordDataset(path, 3, 4, 7, **options)


TestPlain = source(lambda folder: reader(folder, buffer_size=8))
TestCompressed = source(lambda folder: reader(folder, zlib.compress(DATA), buffer_size=8))
TestShuffled = source(lambda folder: reader(folder).global_shuffle(seed=0))


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zlib.compress])
def test_header_and_footer_are_left_out(tmp_path, compress):
    for size in 1, 5, None:
        assert list(reader(tmp_path, compress(DATA), buffer_size=size)) == RECORDS
    assert list(reader(tmp_path, compress(b"HEADFOOTER!"))) == []


def test_the_layout_gives_length_and_positions_with_no_index(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path / "cache"))
    dataset = reader(tmp_path)
    assert (len(dataset), len(dataset.batch(8)), dataset[-1]) == (20, 3, b"019")
    assert list(dataset.shard(3, 1)) == RECORDS[1::3]
    assert not (tmp_path / "cache").exists()
    assert reader(tmp_path, gzip.compress(DATA)).cardinality() == hr.UNKNOWN_CARDINALITY


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize(("size", "whole"), [(0, 0), (2, 0), (9, 0), (len(DATA) - 1, 19)])
def test_a_size_that_does_not_fit_is_an_error_after_the_records(tmp_path, compress, size, whole):
    *good, error = results(reader(tmp_path, compress(DATA[:size])))
    assert (good, type(error)) == (RECORDS[:whole], hr.DataLossError)
    assert f"its {size} bytes are not a header of 4, whole records of 3" in str(error)


def test_raw_bytes_may_start_like_zlib_data(tmp_path):
    data = b"\x08\x1d" + bytes(range(254))
    (tmp_path / "a").write_bytes(data)
    assert b"".join(FixedLengthRecordDataset(tmp_path / "a", 16)) == data


@pytest.mark.parametrize("sizes", [(0,), (2.5,), (2**31,), (3, -1), (3, 0, -1)])
def test_wrong_sizes_fail_when_the_pipeline_is_built(sizes):
    with pytest.raises(hr.InvalidArgumentError, match="_bytes` must be"):
        FixedLengthRecordDataset(__file__, *sizes)
