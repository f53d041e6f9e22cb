import gzip

import numpy as np
import pytest

import headrace as hr
from headrace.formats import text
from headrace.readers.records import TextLineDataset

from conformance import source
from support import outcomes, results

LINES = ["first", "", "naïve 日本語 \u010a\u0a0d", "  ", "a\x0bb\x0cc\u2028d\0", "last"]


def written(path, data):
    if not path.exists():
        path.write_bytes(data)
    return path


def poems(folder):
    body = "\r\n".join(LINES * 2)
    return [
        written(folder / "a", body.encode("utf-8-sig")),
        written(folder / "b", b""),
        written(folder / "c", b"one\n\xfftwo\nthree\n"),
    ]


TestLines = source(lambda folder: TextLineDataset(poems(folder), buffer_size=16))
TestBytes = source(lambda folder: TextLineDataset(poems(folder), None, 5, 2, encoding=None))
TestWide = source(
    lambda folder: TextLineDataset(
        written(
            folder / "a", gzip.compress("\ufeff".join(["", "\n".join(LINES)]).encode("utf-16-be"))
        ),
        buffer_size=7,
        encoding="utf-16",
    )
)
TestShuffled = source(lambda folder: TextLineDataset(poems(folder)).global_shuffle(seed=0))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("line_break", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("final", [0, 1])
def test_files_as_people_save_them(tmp_path, encoding, line_break, final):
    path = written(tmp_path / "a", (line_break.join(LINES) + line_break * final).encode(encoding))
    options = {} if encoding.startswith("utf-8") else {"encoding": encoding}
    for size in 1, 3, None:
        assert list(TextLineDataset(path, buffer_size=size, **options)) == LINES
    if not options:
        assert list(TextLineDataset(path)[::-1]) == LINES[::-1]


def test_any_bytes_split_alike_in_order_and_by_position(tmp_path):
    rng = np.random.default_rng(0)
    for trial in range(150):
        pieces = rng.choice(
            np.array([b"a", b"\n", b"\n", b"\r", "é".encode(), b"\xff"]), trial % 20
        )
        data = b"".join(pieces) + b"\n" * (trial % 3 > 0)
        path = written(tmp_path / str(trial), data)
        if b"\n" in data:
            lines = [line.removesuffix(b"\r") for line in data.removesuffix(b"\n").split(b"\n")]
            assert list(TextLineDataset(path, buffer_size=3, encoding=None)) == lines
        for encoding in None, "utf-8", "cp1252":
            dataset = TextLineDataset(path, buffer_size=4, encoding=encoding)
            assert outcomes(dataset[::-1]) == outcomes(dataset)[::-1], data


def test_a_line_in_another_encoding_names_the_argument_and_costs_only_itself(tmp_path):
    path = written(tmp_path / "a", "one\ncafé\nthree".encode("cp1252"))
    one, error, three = results(TextLineDataset(path))
    assert (one, type(error), three) == ("one", hr.InvalidArgumentError, "three")
    assert f"line 2 of {path} as utf-8" in str(error)
    assert "`encoding`" in str(error)
    assert list(TextLineDataset(path, encoding="cp1252")) == ["one", "café", "three"]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_wide_text_is_not_taken_for_utf8(tmp_path, encoding):
    (error,) = results(TextLineDataset(written(tmp_path / "a", "one\ntwo\n".encode(encoding))))
    assert f'Pass `encoding="{encoding}"`' in str(error)


@pytest.mark.parametrize(
    "line", ["x^2 is a square", "HKG,Hong Kong", "(Sí, señor)", "BZh91AY&SY ok now"]
)
def test_text_may_start_like_compressed_data(tmp_path, line):
    assert list(TextLineDataset(written(tmp_path / "a", line.encode()))) == [line]


def test_long_lines_are_read_up_to_the_limit(tmp_path, monkeypatch):
    path = written(tmp_path / "a", b"short\n" + b"x" * 5_000_000 + b"\nend")
    assert list(map(len, TextLineDataset(path))) == [5, 5_000_000, 3]
    monkeypatch.setattr(text, "MAX_LINE_BYTES", 1_000_000)
    short, error = results(TextLineDataset(path))
    assert (short, type(error)) == ("short", hr.DataLossError)
    assert "line 2" in str(error)
    assert "limit of 1000000" in str(error)


def test_batches_and_specs(tmp_path):
    path = written(tmp_path / "a", b"a\nb\0\n")
    batch = TextLineDataset(path).batch(2).get_single_element()
    assert (batch.dtype, batch.tolist()) == (object, ["a", "b\0"])
    assert TextLineDataset(path).element_spec == hr.Spec((), str)
    assert TextLineDataset(path, encoding=None).element_spec == hr.Spec((), bytes)


@pytest.mark.parametrize("encoding", ["klingon", 8, "hex", "cp037"])
def test_a_wrong_encoding_fails_when_the_pipeline_is_built(tmp_path, encoding):
    with pytest.raises(hr.InvalidArgumentError, match="`encoding` must be"):
        TextLineDataset(written(tmp_path / "a", b""), encoding=encoding)
