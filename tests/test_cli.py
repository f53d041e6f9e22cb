"""The `headrace` command, as a user runs it."""

import csv
import datetime
import decimal
import gzip
import itertools
import json
import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import headrace as hr
from headrace.cli.main import commands
from headrace.cli.writers import Writer

ROWS = [
    {"id": 2**60 + 1, "score": 1.0, "text": 'a "b",\nc [red]é'},
    {"id": None, "score": None, "text": "007"},
    {"id": -3, "score": 0.25, "text": None},
]
FORMATS = ["tfrecord", "parquet", "jsonl", "csv"]
SEQUENCE = bytes.fromhex("1215 0a13 0a0178 120e 0a051a030a0107 0a051a030a0108")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", list(sys.argv))


def run(*arguments, code=0):
    result = CliRunner().invoke(commands, arguments, catch_exceptions=False, env={"COLUMNS": "200"})
    assert result.exit_code == code, result.output
    return result


def answer(*arguments, code=0):
    return json.loads(run(*arguments, "--json", code=code).stdout)


def write(name, text):
    with open(name, "w", encoding="utf-8") as file:
        file.write(text)


def write_json(name, rows):
    write(name, "".join(json.dumps(row) + "\n" for row in rows))


def read_json(name):
    with open(name, encoding="utf-8") as file:
        return list(map(json.loads, file))


def write_records(name, elements):
    hr.Dataset.from_generator(lambda: iter(elements)).to_tfrecord(name)


def flip(name, offset):
    with open(name, "r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 0xFF]))


def pasted(*arguments):
    names = {"hr": hr, "np": np}
    exec(answer("inspect", *arguments)["code"], names)
    return list(names["dataset"])


@pytest.mark.parametrize(("first", "second"), list(itertools.product(FORMATS, repeat=2)))
def test_values_survive_any_two_formats(first, second):
    write_json("in.jsonl", ROWS)
    assert answer("convert", "in.jsonl", f"a.{first}")["rows"] == 3
    assert answer("convert", f"a.{first}", f"b.{second}")["rows"] == 3
    run("convert", f"b.{second}", "out.jsonl")
    assert read_json("out.jsonl") == ROWS


@pytest.mark.parametrize("middle", ["parquet", "jsonl.zst"])
def test_nested_and_mixed_json_survives(middle):
    rows = [
        {"any": 1, "none": None, "in": {"a": [1.5, None], "b": None}, "deep": [[1], []]},
        {"any": ["x"], "none": None, "in": None, "deep": None},
    ]
    for name, given in ("mixed", rows), ("untyped", [row | {"any": None} for row in rows]):
        write_json(f"{name}.jsonl", given)
        run("convert", f"{name}.jsonl", f"{name}.{middle}")
        run("convert", f"{name}.{middle}", "out.jsonl", "--overwrite")
        assert read_json("out.jsonl") == given


def test_parquet_keeps_its_types_and_tells_null_from_nan():
    table = pa.table(
        {
            "x": [None, float("nan")],
            "at": pa.array([1, None], pa.timestamp("ns", "UTC")),
            "day": [datetime.date(2020, 1, 2), None],
            "price": [decimal.Decimal("1.10"), None],
            "kind": pa.array(["a", "a"]).dictionary_encode(),
            "map": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int8())),
        }
    )
    pq.write_table(table, "in.parquet")
    run("convert", "in.parquet", "out.parquet")
    assert str(pq.read_table("out.parquet")) == str(pq.read_table("in.parquet"))
    run("convert", "in.parquet", "out.jsonl")
    first, second = read_json("out.jsonl")
    assert first == {
        "x": None,
        "at": "1970-01-01 00:00:00.000000001Z",
        "day": "2020-01-02",
        "price": "1.10",
        "kind": "a",
        "map": [{"key": "k", "value": 1}],
    }
    assert np.isnan(second["x"])
    assert answer("inspect", "in.parquet")["rows"][1]["x"] == "NaN"


@pytest.mark.parametrize("middle", FORMATS)
def test_a_row_of_nothing_but_nulls_survives(middle):
    for rows in ROWS, [{"id": 1}]:
        rows = [*rows, dict.fromkeys(rows[0]), *rows]
        write_json("in.jsonl", rows)
        run("convert", "in.jsonl", f"a.{middle}", "--overwrite")
        run("convert", f"a.{middle}", "out.jsonl", "--overwrite")
        assert read_json("out.jsonl") == rows


def test_text_formats_spell_what_the_standard_library_reads():
    rng, count = np.random.default_rng(0), 20_000
    floats = rng.integers(2**64, size=count, dtype=np.uint64).view(np.float64)
    floats[:8] = 0.0, -0.0, 1e10, 1e22, -123456789.0, np.inf, -np.inf, 5e-324
    letters = [*map(chr, range(40)), *"\\,é😀\x7f\u2028", "nan", "inf"]
    texts = ["".join(letters[at] for at in row) for row in rng.integers(48, size=(count, 3))]
    flat = {"x": np.where(np.isnan(floats), 1.0, floats).tolist(), 'a "key"\n': texts}
    nested = [
        [{"t": text, "n": [None, len(text)]}, None][: at % 3] for at, text in enumerate(texts)
    ]
    table = pa.table(flat | {"nested": nested})
    pq.write_table(table, "in.parquet", row_group_size=17_000)
    run("convert", "in.parquet", "out.jsonl")
    assert repr(read_json("out.jsonl")) == repr(table.to_pylist())
    run("convert", "in.parquet", "out.csv", *(f"--column={name}" for name in flat))
    with open("out.csv", newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)
    assert header == list(flat)
    assert repr(list(map(tuple, rows))) == repr(list(zip(*flat.values(), strict=True)))


def test_what_only_a_late_record_holds_is_never_passed_over():
    usual = [hr.io.encode_example({"id": 1})] * 100
    for name, last in ("steps", SEQUENCE), ("kind", {"id": "a"}), ("other", b"\x18\x01"):
        write_records(f"{name}.tfrecord", [*usual, last])
    run("convert", "steps.tfrecord", "out.jsonl")
    assert read_json("out.jsonl")[-2:] == [{"id": 1, "x": None}, {"id": None, "x": [7, 8]}]
    for name in "kind", "other":
        assert "record 100 of" in run("convert", f"{name}.tfrecord", "a.csv", code=1).stderr


def test_inspect_infers_the_features_that_the_library_does():
    usual = {"id": 1, "pair": [0.5, 1.5], "tag": "a", "none": None}
    write_records("a.tfrecord", [usual, usual | {"late": [1, 2]}, usual | {"late": [3, 4]}])
    exec(answer("inspect", "a.tfrecord")["code"], names := {"hr": hr, "np": np})
    assert names["features"] == hr.io.infer_features("a.tfrecord")


def test_inspect_shows_what_convert_refuses():
    spans = pa.array([1, None], pa.duration("ns"))
    pq.write_table(pa.table({"span": spans, "data": [b"\xff", None]}), "a.parquet")
    rows = answer("inspect", "a.parquet")["rows"]
    assert rows == [{"span": "1 nanoseconds", "data": "/w=="}, {"span": None, "data": None}]
    assert "b'\\xff'" in run("inspect", "a.parquet").stdout


def test_a_feature_of_the_last_record_alone_is_converted():
    last = hr.io.encode_example({"x": [1, 2], "late": b"\xff"})
    write_records("in.tfrecord", [hr.io.encode_example({"x": 1})] * 10_001 + [last])
    run("convert", "in.tfrecord", "out.parquet")
    rows = pq.read_table("out.parquet").to_pylist()
    assert (rows[0], rows[-1]) == ({"late": None, "x": [1]}, {"late": b"\xff", "x": [1, 2]})


@pytest.mark.parametrize(
    ("values", "target", "advice"),
    [
        ([0.5, 0.1], "tfrecord", "0.1, which an Example's float32 cannot hold exactly"),
        ([[0.1]], "tfrecord", "--round-floats"),
        ([[1, None]], "tfrecord", "a null in a list"),
        ([{"a": 1}], "tfrecord", "an Example cannot hold"),
        (pa.array([2**63], pa.uint64()), "tfrecord", "int64"),
        ([[1, 2]], "csv", "more than one CSV field"),
        ([b"\xff"], "jsonl", "--base64"),
        ([datetime.timedelta(1)], "csv", "no form as text"),
    ],
)
def test_a_value_that_would_change_is_refused(values, target, advice):
    pq.write_table(pa.table({"odd": values}), "in.parquet")
    message = run("convert", "in.parquet", f"out.{target}", code=1).stderr
    assert "'odd'" in message
    assert advice in message
    assert os.listdir() == ["in.parquet"]


def test_changes_that_are_asked_for():
    pq.write_table(pa.table({"x": [0.1], "b": [b"\xff"], "left": [{"a": 1}]}), "in.parquet")
    run("convert", "in.parquet", "a.tfrecord", "--round-floats", "-c", "x", "-c", "b")
    run("convert", "a.tfrecord", "a.jsonl", "--base64")
    assert read_json("a.jsonl") == [{"b": "/w==", "x": float(np.float32(0.1))}]
    run("convert", "a.tfrecord", "a.tsv.gz", "--base64", "-c", "x", "-c", "b")
    with gzip.open("a.tsv.gz", "rt") as file:
        assert file.readline() == '"x"\t"b"\n'


def test_files_with_other_columns_are_refused():
    pq.write_table(pa.table({"x": [1]}), "a.parquet")
    pq.write_table(pa.table({"x": [1], "y": [2]}), "b.parquet")
    write("a.csv", "x\n1\n")
    write("b.csv", "x,y\n1,2\n")
    for pattern in "*.parquet", "*.csv":
        assert "'y'" in run("convert", pattern, "out.jsonl", code=1).stderr


def test_the_old_output_stays_unless_it_is_replaced_whole(monkeypatch):
    write_json("in.jsonl", ROWS)
    write("bad.jsonl", '{"id": 1}\n{"id": \n')
    write_json("out.jsonl", [{"old": 1}])
    assert "Pass --overwrite" in run("convert", "in.jsonl", "out.jsonl", code=1).stderr
    assert "line 2" in run("convert", "bad.jsonl", "out.jsonl", "--overwrite", code=1).stderr

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Writer, "_encoded", interrupt)
    write_records("in.tfrecord", [{"b": b"\xff"}])
    run("convert", "in.tfrecord", "out.jsonl", "--overwrite", code=130)
    assert read_json("out.jsonl") == [{"old": 1}]
    run("convert", "in.jsonl", "out.jsonl", "--overwrite")
    assert read_json("out.jsonl") == ROWS
    assert not [name for name in os.listdir() if name.startswith(".")]


def test_records_of_any_kind_are_copied_but_not_taken_for_examples():
    records = [b"\x18\x01", b"not a message"]
    write_records("in.tfrecord", records)
    run("convert", "in.tfrecord", "out.tfrecord.gz")
    assert list(hr.TFRecordDataset("out.tfrecord.gz", "GZIP")) == records
    assert "record 0 of" in run("convert", "in.tfrecord", "out.parquet", code=1).stderr
    assert pasted("in.tfrecord") == records


def test_inspect_gives_code_that_runs():
    write_records("a.tfrecord-00000-of-00001", [{"id": 1, "tags": ["a", "b"]}, {"id": 2}])
    found = answer("inspect", "a.*", "-n", "1")
    assert found["count"] == 2
    assert found["schema"] == {"id": "int64", "tags": "list of text"}
    assert found["rows"] == [{"id": 1, "tags": ["a", "b"]}]
    assert [row["tags"].tolist() for row in pasted("a.*")] == [[b"a", b"b"], []]
    assert answer("inspect", "a.*", "--no-count")["count"] is None


def test_sequence_examples():
    write_records("in.tfrecord", [SEQUENCE])
    assert pasted("in.tfrecord")[0][1]["x"].tolist() == [7, 8]
    run("convert", "in.tfrecord", "out.jsonl")
    assert read_json("out.jsonl") == [{"x": [7, 8]}]


def test_options_are_spelled_as_in_python():
    write("a.csv", "zip;size;n\n1;1,5;2\n")
    assert 'decimal=","' in run("inspect", "a.csv", code=1).stderr
    types = "column_types={'zip': str, 'n': np.int8}"
    for mark in 'decimal=","', "decimal=,":
        assert pasted("a.csv", "-o", mark, "-o", types) == [{"zip": "1", "size": 1.5, "n": 2}]


def test_text_is_never_markup_or_a_control_code():
    write_json("[b]a.jsonl", [{"[/x]:smile:\x1b[2J": "[red]y"}])
    shown = run("inspect", "[b]a.jsonl").stdout
    assert "[/x]:smile:\\x1b[2J" in shown
    assert "'[red]y'" in shown
    assert "[b]a.jsonl" in shown


@pytest.mark.parametrize("suffix", ["tfrecord", "jsonl", "csv", "txt"])
def test_an_empty_file(suffix):
    write(f"a.{suffix}", "")
    assert answer("inspect", f"a.{suffix}")["count"] == 0
    assert "0 intact rows" in run("verify", f"a.{suffix}").stdout


def test_verify_gives_every_place():
    for name in "a", "b":
        write_records(f"{name}.tfrecord", [b"abcd"] * 5)
    assert answer("verify", "*.tfrecord")["ok"]
    flip("a.tfrecord", 20 + 12)
    os.truncate("a.tfrecord", 95)
    damaged, sound = answer("verify", "*.tfrecord", code=1)["files"]
    assert (damaged["intact"], sound["intact"], sound["problems"]) == (3, 5, [])
    first, second, summary = run("verify", "*.tfrecord", code=1).stdout.splitlines()
    assert "record 1 of" in first
    assert "at byte 20" in first
    assert "at byte 80" in second
    assert summary == "Problems in 1 of 2 files, with 8 intact rows."


def test_verify_finds_damage_in_tables():
    write("a.csv", "a,b\n" + "1,2\n" * 200 + "1,2,3\n" * 150)
    assert "50 more problems" in run("verify", "a.csv", code=1).stdout
    write_json("in.jsonl", [{"x": x} for x in range(1000)])
    run("convert", "in.jsonl", "a.parquet")
    flip("a.parquet", 500)
    assert "row group 0" in run("verify", "a.parquet", code=1).stdout


def test_index(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path / "cache"))
    write_records("a.tfrecord", [b"a" * 100_000] * 5)
    found = answer("index", "a.tfrecord")
    assert (found["count"], len(os.listdir(found["folder"]))) == (5, 1)
    run("convert", "a.tfrecord", "a.tfrecord.gz")
    refusal = run("index", "a.tfrecord.gz", code=1).stderr
    assert "compressed" in refusal
    assert "Stage" not in refusal


def test_profile():
    write(
        "train.py",
        "import sys, headrace as hr\n"
        "print('loading')\n"
        "numbers = hr.Dataset.range(int(sys.argv[1]))\n"
        "def batches(): return numbers.batch(10)\n"
        "def broken(): return numbers.map(lambda x: {}[x])\n"
        "if __name__ == '__main__': raise SystemExit(9)\n",
    )
    assert answer("profile", "train.py", "50", "--elements", "7")["elements"] == 7
    assert answer("profile", "train.py:batches", "50", "--step-ms", "1")["elements"] == 5
    saving = "--trace", "t.json", "--html", "p.html"
    assert "batch" in run("profile", *saving, "train.py:batches", "--", "50").stdout
    assert read_json("t.json")[0]["traceEvents"]
    assert os.path.getsize("p.html")
    assert "are: numbers" in run("profile", "train.py:other", "50", code=2).stderr
    assert 'train.py", line 5' in run("profile", "train.py:broken", "50", code=1).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("inspect a.bin", "Pass --format"),
        ("inspect a.csv a.txt", "one format"),
        ("inspect a.csv -o colour=red", "no option 'colour'"),
        ("inspect a.csv -o header", "NAME=VALUE"),
        ("convert a.csv out", "Pass --to"),
        ("convert a.txt out.csv", "text is not"),
        ("convert a.csv out.parquet.gz", "compresses itself"),
        ("profile absent.py", "not a file"),
    ],
)
def test_a_wrong_command_line(arguments, message):
    for name in "a.bin", "a.csv", "a.txt":
        write(name, "x\n")
    assert message in run(*arguments.split(), code=2).stderr


def test_a_failure_as_json():
    assert answer("verify", "absent.csv", code=1)["error"]["type"] == "NotFoundError"


def test_a_terminal_gets_a_bar_and_the_output_stays_clean():
    pty = pytest.importorskip("pty")
    write("a.txt", "line\n" * 1000)
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "headrace.cli", "verify", "a.txt", "--json"]
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as errors:
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=errors, check=True)
        assert b"Verifying" in shown.read(65536)
    assert json.loads(done.stdout)["files"][0]["intact"] == 1000
