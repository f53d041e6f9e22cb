import gzip
import itertools
import tracemalloc
import zlib

import numpy as np
import pytest

import headrace as hr
from headrace.formats.tfrecord import kernels, reading

from archives import frame, header
from conformance import source
from support import results, run_python, write_records

RECORDS = [b"first", b"", b"x" * 70, b"\0\0", b"last"]
FRAMES = b"".join(map(frame, RECORDS))
STARTS = [0, *itertools.accumulate(len(record) + 16 for record in RECORDS)]


def shards(folder, compression=None):
    for index, count in enumerate([7, 0, 12, 3]):
        path = folder / f"{index}.tfrecord"
        if not path.exists():
            write_records(
                path, [b"%d-%d" % (index, n) * (1 + n % 3) for n in range(count)], compression
            )
    return folder / "*.tfrecord"


def damaged(folder):
    data = bytearray(FRAMES * 2)
    data[14] ^= 1
    if not (folder / "damaged").exists():
        (folder / "damaged").write_bytes(data[:-3])
    return hr.TFRecordDataset([folder / "damaged", shards(folder)], buffer_size=64)


def listed(folder):
    return hr.Dataset.list_files(shards(folder), seed=0)


TestPlain = source(lambda folder: hr.TFRecordDataset(shards(folder)))
TestSmallBlocks = source(lambda folder: hr.TFRecordDataset(shards(folder), buffer_size=50))
TestGzip = source(lambda folder: hr.TFRecordDataset(shards(folder, "GZIP"), buffer_size=50))
TestParallel = source(lambda folder: hr.TFRecordDataset(shards(folder), num_parallel_reads=3))
TestDamaged = source(damaged)
TestShuffled = source(lambda folder: damaged(folder).shuffle(9, seed=0).batch(2).repeat(2))
TestListed = source(lambda folder: hr.TFRecordDataset(listed(folder)))
TestInterleaved = source(lambda folder: listed(folder).interleave(hr.TFRecordDataset, 2, 2, -1))


def test_the_bytes_on_disk(tmp_path):
    write_records(tmp_path / "a", [b"abc"])
    assert (tmp_path / "a").read_bytes().hex() == "0300000000000000b099490e6162636e57f121"
    records = [bytes(range(length)) for length in range(40)]
    write_records(tmp_path / "a", records)
    assert (tmp_path / "a").read_bytes() == b"".join(map(frame, records))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_large_record_is_read_like_any_other(tmp_path, monkeypatch, pack):
    def read(data):
        (tmp_path / "a").write_bytes(pack(data))
        dataset = hr.TFRecordDataset(tmp_path / "a", buffer_size=16)
        whole = pack is bytes and len(data) == len(FRAMES)
        return [*map(repr, results(dataset) + (results(dataset[::-1]) if whole else []))]

    flawed = FRAMES[: STARTS[2] + 40] + b"y" + FRAMES[STARTS[2] + 41 :]
    contents = [FRAMES, flawed, *(FRAMES[: STARTS[3] - cut] for cut in (0, 1, 4, 5, 50))]
    expected = list(map(read, contents))
    monkeypatch.setattr(reading, "LARGE_BYTES", 20)
    assert list(map(read, contents)) == expected


def test_a_large_record_is_held_once(tmp_path):
    record = bytes(2 * reading.LARGE_BYTES)
    dataset = hr.TFRecordDataset(write_records(tmp_path / "a", [record]))
    assert list(dataset) == [record]  # This loads the kernels.
    tracemalloc.start()
    try:
        list(dataset)
        assert tracemalloc.get_traced_memory()[1] < 1.5 * len(record)
    finally:
        tracemalloc.stop()


def test_a_processor_without_a_crc_instruction_agrees(tmp_path):
    (tmp_path / "a").write_bytes(FRAMES)
    code = "import sys, headrace as hr; print(list(hr.TFRecordDataset(sys.argv[1])))"
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert run_python(code, tmp_path / "a", **generic).strip() == repr(RECORDS)


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_records_of_any_size_round_trip(tmp_path, compression):
    rng = np.random.default_rng(0)
    records = [rng.bytes(size) for size in (0, 1, 3_000_000, 70_000, 0)] + [b""] * 400_000
    path = write_records(tmp_path / "a", records, compression)
    assert list(hr.TFRecordDataset(path)) == records
    assert list(hr.TFRecordDataset(path, compression)) == records
    assert list(hr.TFRecordDataset(write_records(tmp_path / "b", [], compression))) == []


def test_gzip_members_may_be_concatenated_and_padded(tmp_path):
    members = gzip.compress(FRAMES[:30]) + gzip.compress(FRAMES[30:])
    (tmp_path / "a").write_bytes(members + bytes(100))
    assert list(hr.TFRecordDataset(tmp_path / "a")) == RECORDS


@pytest.mark.parametrize("length", [35_615, 0x088B1F, 0x9C78])
def test_a_plain_file_may_start_like_a_compressed_one(tmp_path, length):
    records = [bytes(length)]
    assert list(hr.TFRecordDataset(write_records(tmp_path / "a", records))) == records


def test_parallel_reads_take_one_record_from_each_file(tmp_path):
    for name in "ab":
        write_records(tmp_path / name, [name.encode()] * 2)
    assert b"".join(hr.TFRecordDataset(tmp_path / "*", num_parallel_reads=2)) == b"abab"


def test_every_cut_delivers_the_records_before_it(tmp_path):
    for size in range(len(FRAMES)):
        (tmp_path / "a").write_bytes(FRAMES[:size])
        found = results(hr.TFRecordDataset(tmp_path / "a"))
        whole = sum(start <= size for start in STARTS[1:])
        if size not in STARTS:
            error = found.pop()
            assert isinstance(error, hr.DataLossError)
            assert f"record {whole} of {tmp_path / 'a'}, at byte {STARTS[whole]}" in str(error)
        assert found == RECORDS[:whole]


def test_a_flipped_payload_costs_its_record_and_a_flipped_length_its_file(tmp_path):
    for place in range(len(FRAMES)):
        data = bytearray(FRAMES)
        data[place] ^= 0x40
        (tmp_path / "a").write_bytes(data)
        found = results(hr.TFRecordDataset(tmp_path / "a"))
        number = sum(start <= place for start in STARTS[1:])
        assert f"record {number} of" in str(found.pop(number))
        in_header = place - STARTS[number] < 12
        assert found == RECORDS[:number] + ([] if in_header else RECORDS[number + 1 :])


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_damaged_compression_delivers_the_records_before_it(tmp_path, compress):
    records = [b"%d" % n * 9 for n in range(2000)]
    write_records(tmp_path / "a", records)
    packed = compress((tmp_path / "a").read_bytes())
    bad_trailer = packed[:-1] + bytes([packed[-1] ^ 1])
    for data, least in (packed[: len(packed) // 2], 900), (packed[:-1], 2000), (bad_trailer, 2000):
        (tmp_path / "a").write_bytes(data)
        *good, error = results(hr.TFRecordDataset(tmp_path / "a"))
        assert isinstance(error, hr.DataLossError)
        assert len(good) >= least
        assert good == records[: len(good)]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("length", [2**30, 2**40, 2**64 - 1])
def test_a_huge_length_allocates_nothing(tmp_path, compress, length):
    (tmp_path / "a").write_bytes(compress(frame(b"good") + header(length) + bytes(1000)))
    dataset = hr.TFRecordDataset(tmp_path / "a")
    results(dataset)
    tracemalloc.start()
    try:
        good, error = results(dataset)
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()
    assert (good, type(error)) == (b"good", hr.DataLossError)


@pytest.mark.parametrize("content", [b"species,island\nAdelie,Torgersen\n", b"x^ not zlib at all"])
def test_another_kind_of_file_is_called_that(tmp_path, content):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(hr.DataLossError, match=r"a\.csv.*may not be a TFRecord file"):
        list(hr.TFRecordDataset(tmp_path / "a.csv"))


def test_damage_survives_skip_and_shard(tmp_path):
    for dataset in damaged(tmp_path).skip(99), *(damaged(tmp_path).shard(3, n) for n in range(3)):
        assert sum(isinstance(item, hr.DataLossError) for item in results(dataset)) == 2


def test_a_file_cut_while_it_is_read_is_no_short_epoch(tmp_path):
    path = write_records(tmp_path / "a", [bytes(1008)] * 2000)
    iterator = iter(hr.TFRecordDataset(path, buffer_size=1024))
    next(iterator)
    with open(path, "r+b") as file:
        file.truncate(1024 * 1000)
    with pytest.raises(hr.DataLossError, match="cut short"):
        list(iterator)


def test_bad_names_fail_when_the_pipeline_is_built(tmp_path):
    with pytest.raises(FileNotFoundError, match="gone does not exist"):
        hr.TFRecordDataset(tmp_path / "gone")
    with pytest.raises(hr.InvalidArgumentError, match=r"No file matches .*\*\.tfrecord"):
        hr.TFRecordDataset(tmp_path / "*.tfrecord")
    with pytest.raises(hr.InvalidArgumentError, match="is a folder"):
        hr.TFRecordDataset(tmp_path)
    assert list(hr.TFRecordDataset(write_records(tmp_path / "a[1]", [b"x"]))) == [b"x"]


def test_a_missing_file_in_a_dataset_of_names_fails_in_its_place(tmp_path):
    path = write_records(tmp_path / "a", [b"x"])
    names = hr.Dataset.from_list([path, tmp_path / "gone", path])
    first, error, last = results(hr.TFRecordDataset(names))
    assert (first, type(error), last) == (b"x", hr.NotFoundError, b"x")


def test_a_checkpoint_holds_offsets_and_restoring_seeks(tmp_path, monkeypatch):
    records = [b"%099d" % n for n in range(50_000)]
    path = write_records(tmp_path / "a", records)
    first, second = iter(hr.TFRecordDataset(path)), iter(hr.TFRecordDataset(path))
    results(first, 40_001)
    state = first.state_dict()
    assert len(state["payload"]) < 1000
    first.close()
    scanned, scan = [], kernels.scan
    monkeypatch.setattr(kernels, "scan", lambda *args: scanned.append(len(args[0])) or scan(*args))
    second.load_state_dict(state)
    assert list(second) == records[40_001:]
    assert 115 * 9999 <= sum(scanned) < 115 * 20_000


def test_the_writer_flushes_refuses_text_and_survives_being_dropped(tmp_path):
    writer = hr.io.TFRecordWriter(tmp_path / "a")
    writer.write(b"one")
    writer.flush()
    assert list(hr.TFRecordDataset(tmp_path / "a")) == [b"one"]
    with pytest.raises(hr.InvalidArgumentError, match="must be bytes, not str"):
        writer.write("two")
    writer.write(bytearray(b"two"))
    del writer
    assert list(hr.TFRecordDataset(tmp_path / "a")) == [b"one", b"two"]


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_tensorflow_and_headrace_read_each_others_files(tmp_path, compression):
    tf = pytest.importorskip("tensorflow")
    ours = write_records(tmp_path / "ours", RECORDS, compression)
    assert list(tf.data.TFRecordDataset(ours, compression).as_numpy_iterator()) == RECORDS
    with tf.io.TFRecordWriter(str(tmp_path / "theirs"), compression) as writer:
        for record in RECORDS:
            writer.write(record)
    assert list(hr.TFRecordDataset(tmp_path / "theirs")) == RECORDS
