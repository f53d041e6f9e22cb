import gzip
import json

import numpy as np
import pytest

import headrace as hr
from headrace import JsonLinesDataset
from headrace.formats.tables import json_lines, text

from conformance import source
from support import outcomes, plain, results

CLEAN = '{"id": 1, "name": "Zoë"}\n{"id": 2, "name": "Bo"}\n'


@pytest.fixture
def read(tmp_path):
    def dataset(content, *args, **options):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        path = tmp_path / "a.jsonl"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return JsonLinesDataset(path, *args, **options)

    return dataset


@pytest.fixture(autouse=True, params=["Arrow", "kernels"])
def parser(request, monkeypatch):
    """Otherwise the choice would depend on what the process has done before."""
    monkeypatch.setattr(json_lines, "_kernels_pay", lambda _: request.param == "kernels")


def two_files(folder):
    for part in range(2):
        rows = [{"id": n, "ids": [n] * (n % 3), "meta": {"n": n % 4 or None}} for n in range(12)]
        (folder / f"{part}.jsonl").write_text("\n\n".join(map(json.dumps, rows[part:])))
    return JsonLinesDataset(folder / "*.jsonl", num_parallel_reads=2)


TestJsonLines = source(two_files)
TestIndexed = source(lambda folder: two_files(folder).global_shuffle(seed=0))


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.rstrip(),
        "\n" + CLEAN.replace("\n", " \n\n\t\n "),
        '{"id": 1, "name": "Zo\\u00eb"}\n{"name": "Bo", "id": 2}\n',
    ],
)
def test_files_as_people_save_them(read, content):
    expected = outcomes([{"id": np.int64(1), "name": "Zoë"}, {"id": np.int64(2), "name": "Bo"}])
    assert outcomes(read(gzip.compress(content.encode()))) == expected
    dataset = read(content)
    assert outcomes(dataset) == outcomes([dataset[0], dataset[-1]]) == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, None], [np.int64(1), None]),
        ([1, 2.5, None], [np.float64(1), np.float64(2.5), np.float64("nan")]),
        ([True, None], [np.True_, None]),
        (["2024-01-02", "", None], ["2024-01-02", "", None]),
        ([[1], [], None], [np.array([1]), np.array([], np.int64), None]),
        ([["a"], []], [["a"], []]),
        ([{"a": 1}, {"b": "x"}], [{"a": np.int64(1), "b": None}, {"a": None, "b": "x"}]),
        ([{"a": 1}, {"a": "x"}, None], [{"a": 1}, {"a": "x"}, None]),
        ([1, "a", [2], None], [1, "a", [2], None]),
        ([2**64, 1], [2**64, 1]),
        ([2**53 + 1, 0.5], [2**53 + 1, 0.5]),
        ([None, None], [None, None]),
    ],
)
def test_types_are_the_same_beside_a_bad_line_and_by_index(read, values, expected):
    content = "".join(json.dumps({"v": value}) + "\n" for value in values)
    expected = [plain({"v": value}) for value in expected]
    dataset = read(content)
    assert outcomes(dataset) == [plain(dataset[n]) for n in range(len(values))] == expected
    assert outcomes(read(content + "oops"))[:-1] == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"n": 1.5}', "column 'n' holds 1.5, which is not int64"),
        (b'{"n": "1"}', "column 'n' holds \"1\""),
        (b'{"n": true}', "column 'n' holds true"),
        (b'{"n": 9223372036854775808}', "column 'n' holds 9223372036854775808"),
        (b'{"m": {"x": [9007199254740993]}}', "column 'm'['x'] holds 9007199254740993"),
        (b'{"m": {"y": 1}}', "column 'm'['y'] is present"),
        (b'{"new": 1}', "column 'new' is present"),
        (b'{"t": "\xe9"}', "not UTF-8"),
        (b'{"t": "\\ud800"}', "column 't' holds"),
        (b'{"n": 1', "not one whole JSON object"),
        (b'{"n": 1}{"n": 2}', "not one whole JSON object"),
        (b"null", "must be one JSON object"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: str(value[:20]),
)
def test_a_late_misfit_is_an_error_in_its_place(read, monkeypatch, line, message):
    monkeypatch.setattr(text, "PREFIX_BYTES", 64)
    usual = b'{"n": 1, "t": "a", "m": {"x": [0.5]}}\n'
    dataset = read(usual * 20 + b"\n" + line + b"\n" + usual)
    *good, error, last = results(dataset)
    assert outcomes(good) == [plain(last)] * 20
    assert isinstance(error, hr.InvalidArgumentError)
    assert "line 22 of" in str(error)
    assert message in str(error)
    with pytest.raises(hr.InvalidArgumentError, match="record 20 of"):
        dataset[20]


def test_columns_types_and_defaults(read):
    rows = [{"a": 1, "b": [1], "c": {"k": 1}, "d": 0}, {"b": [2.5], "c": {"j": 2}, "d": "x"}]
    types = {"b": [np.float32], "c": object}
    dataset = read(rows, ["c", "b", "a"], column_types=types, defaults={"a": 7})
    assert outcomes(dataset)[1] == plain({"c": {"j": 2}, "b": np.float32([2.5]), "a": np.int64(7)})
    assert dataset.element_spec["b"] == hr.Spec([None], np.float32)
    assert outcomes(read(rows, ["a"])) == outcomes([{"a": np.int64(1)}, {"a": None}])
    with pytest.raises(hr.InvalidArgumentError, match="no column 'z'"):
        list(read(rows, ["z"]))


def test_resumes_across_blocks(read, monkeypatch):
    monkeypatch.setattr(text, "PARSE_BYTES", 30)
    dataset = read([{"n": n} for n in range(20)] + [[]])
    iterator = iter(dataset)
    results(iterator, 13)
    resumed = iter(dataset)
    resumed.load_state_dict(iterator.state_dict())
    *rest, error = results(resumed)
    assert [row["n"] for row in rest] == list(range(13, 20))
    assert "line 21 of" in str(error)


def test_files_without_values(read):
    assert list(read("")) == list(read("\ufeff\n")) == []
    assert list(read("{}\n")) == [{}]


@pytest.mark.parametrize("at", [0, 40, 1100])
@pytest.mark.parametrize("odd", [{"n": 0.5}, {"new": 1}, {"gap": "a"}, {"n": "a"}])
def test_any_line_of_the_prefix_decides_the_types(read, odd, at):
    rows = [{"n": 1, "gap": 2 if "gap" not in odd else None}] * 1200
    spec = read([rows[0], odd]).element_spec
    dataset = read([*rows[: at + 1], odd, *rows[at:]])
    assert dataset.element_spec == spec
    assert len(list(dataset)) == 1202


def test_a_passing_failure_does_not_change_the_types(tmp_path, monkeypatch):
    (tmp_path / "0").write_text(' {"n": 1}\n')  # The space keeps it out of a run of files.
    (tmp_path / "1").write_text('{"n": 0.5}\n')
    dataset, open_file = JsonLinesDataset(tmp_path / "*"), text.open_file

    def flaky(name):
        if name.endswith("1"):
            monkeypatch.undo()
            raise hr.Error("The connection dropped.")
        return open_file(name)

    monkeypatch.setattr(text, "open_file", flaky)
    assert str(results(dataset)[0]) == "The connection dropped."
    assert outcomes(dataset) == outcomes([{"n": np.float64(1)}, {"n": np.float64(0.5)}])
