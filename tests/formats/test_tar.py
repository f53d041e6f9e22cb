import gzip
import tarfile
import tracemalloc

import pytest

import headrace as hr
from headrace.readers.records import TarDataset

from archives import archive
from conformance import source
from support import results

SAMPLES = [
    {"__key__": f"part.1/{n:02}", "cls": b"%d" % n, "seg.png": bytes([n]) * (n * 128)}
    for n in range(9)
]


def members_of(samples):
    return [(f"{s['__key__']}.{key}", s[key]) for s in samples for key in s if key != "__key__"]


def reader(folder, data, **options):
    path = folder / f"{hash(tuple(data))}.tar"
    if not path.exists():
        path.write_bytes(data)
    return TarDataset(path, **options)


WHOLE = archive(members_of(SAMPLES), mtime=0.5)

TestPlain = source(lambda folder: reader(folder, WHOLE, buffer_size=700))
TestCut = source(lambda folder: reader(folder, gzip.compress(WHOLE[:20_000], mtime=0)))
TestShuffled = source(lambda folder: reader(folder, WHOLE).global_shuffle(seed=0))


@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_and_foreign_names_in_each_kind_of_header(tmp_path, form):
    keys = ["a", "x" * 96, "d" * 150 + "/" + "é" * 40, "x^2", "not\udcffutf8"]
    keys += ["y" * 3000] * (form != tarfile.USTAR_FORMAT)
    samples = [{"__key__": key, "txt": b"%d" % n, "bin": b""} for n, key in enumerate(keys)]
    data = archive(members_of(samples), form)
    for size in 1, 1000, None:
        assert list(reader(tmp_path, data, buffer_size=size)) == samples
    assert list(reader(tmp_path, data)[[1, 1, -1, 0]]) == [samples[n] for n in (1, 1, -1, 0)]
    assert list(reader(tmp_path, archive(members_of(samples[3:]), form))) == samples[3:]


def test_only_regular_files_with_an_extension_make_samples(tmp_path):
    members = [
        ("d.ir", (tarfile.DIRTYPE,)),
        ("README", b"x" * 2000),
        ("d/a.JPG", b"1"),
        ("d/._a.txt", b"resource fork"),
        ("d/a.lnk", (tarfile.SYMTYPE,)),
        ("__meta__/a.json", b"{}"),
        ("d/a.txt", b"2"),
        ("d/b.txt", b"3"),
        ("d/a.txt", b"4"),
        ("LICENSE", b""),
    ]
    expected = [
        {"__key__": "d/a", "jpg": b"1", "txt": b"2"},
        {"__key__": "d/b", "txt": b"3"},
        {"__key__": "d/a", "txt": b"4"},
    ]
    for form in tarfile.GNU_FORMAT, tarfile.PAX_FORMAT:
        dataset = reader(tmp_path, archive(members, form), buffer_size=600)
        assert list(dataset) == list(dataset[:]) == expected
    assert list(reader(tmp_path, archive([]))) == list(reader(tmp_path, archive([]))[:]) == []


def test_archives_may_follow_one_another(tmp_path):
    dataset = reader(tmp_path, WHOLE + archive(members_of(SAMPLES[::-1])), buffer_size=3000)
    assert list(dataset) == list(dataset[:]) == SAMPLES + SAMPLES[::-1]


def test_a_repeated_member_costs_its_sample(tmp_path):
    dataset = reader(tmp_path, archive([("a.x", b""), ("b.x", b""), ("b.X", b""), ("c.x", b"")]))
    first, error, last = results(dataset)
    assert (first["__key__"], type(error), last["__key__"]) == ("a", hr.DataLossError, "c")
    assert "'b.x' twice" in str(error)
    with pytest.raises(hr.DataLossError, match="twice"):
        dataset[1]


def test_every_cut_is_an_error_after_whole_samples(tmp_path):
    data = archive(members_of(SAMPLES[:3]), mtime=0.5)
    end = len(data.rstrip(b"\0")) + 256 + 512
    for size in [*range(0, end, 128), end - 1]:
        *good, error = results(reader(tmp_path, data[:size]))
        assert isinstance(error, hr.DataLossError), size
        assert good == SAMPLES[: len(good)]
    assert len(good) == 2
    assert list(reader(tmp_path, data[:end])) == SAMPLES[:3]
    with pytest.raises(hr.DataLossError, match="cut short"):
        reader(tmp_path, data[: end - 1])[0]


def test_a_damaged_header_ends_the_file(tmp_path):
    data = bytearray(archive(members_of(SAMPLES)))
    data[data.index(b"part.1/03.seg")] ^= 1
    *good, error = results(reader(tmp_path, data))
    assert good == SAMPLES[:3]
    assert "record 3 of" in str(error)
    assert "checksum" in str(error)


@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize(("size", "problem"), [(2**30, "cut short"), (2**40, "past the limit")])
def test_a_huge_member_allocates_nothing(tmp_path, form, size, problem):
    info = tarfile.TarInfo("big.bin")
    info.size = size
    dataset = reader(tmp_path, gzip.compress(info.tobuf(form) + bytes(5000)))
    results(dataset)
    tracemalloc.start()
    try:
        (error,) = results(dataset)
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()
    assert problem in str(error)


def test_a_global_header_is_passed_over_unless_it_renames_members(tmp_path):
    data = archive(members_of(SAMPLES))
    remark, name = map(tarfile.TarInfo.create_pax_global_header, [{"comment": "a"}, {"path": "a"}])
    dataset = reader(tmp_path, remark + data)
    assert list(dataset) == list(dataset[:]) == SAMPLES
    for head in name, archive([("é.x", b"")])[:1024] * 2:
        with pytest.raises(hr.DataLossError, match="extended header"):
            list(reader(tmp_path, head + data))


def test_sparse_members_and_other_files_are_refused(tmp_path):
    with pytest.raises(hr.DataLossError, match="sparse"):
        list(reader(tmp_path, archive([("a.x", b"")], pax_headers={"GNU.sparse.major": "1"})))
    for data in b"", b"a,b\n", b"a,b\n" * 1000:
        with pytest.raises(hr.DataLossError, match="may not be a tar archive"):
            list(reader(tmp_path, data))


def test_webdataset_agrees(tmp_path):
    webdataset = pytest.importorskip("webdataset")
    with webdataset.TarWriter(str(tmp_path / "a.tar"), encoder=False) as writer:
        for sample in SAMPLES:
            writer.write(sample)
    theirs = webdataset.WebDataset(str(tmp_path / "a.tar"), shardshuffle=False)
    expected = [{key: sample[key] for key in SAMPLES[0]} for sample in theirs]
    assert list(TarDataset(tmp_path / "a.tar")) == expected == SAMPLES
