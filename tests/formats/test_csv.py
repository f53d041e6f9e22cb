import csv
import gzip
import io
import math
import random
from decimal import Decimal

import numpy as np
import pytest

import headrace as hr
from headrace import CsvDataset
from headrace.formats.tables import text

from conformance import source
from support import outcomes, plain, results

CLEAN = "id,name,score\n1,Zoë,0.5\n2,Bo,1.25\n"
ROWS = [
    {"id": np.int64(1), "name": "Zoë", "score": np.float64(0.5)},
    {"id": np.int64(2), "name": "Bo", "score": np.float64(1.25)},
]


@pytest.fixture
def read(tmp_path):
    def dataset(content, *args, **options):
        path = tmp_path / "a.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return CsvDataset(path, *args, **options)

    return dataset


@pytest.fixture
def short_prefix(monkeypatch):
    monkeypatch.setattr(text, "PREFIX_BYTES", 64)


def column(dataset, key):
    return [plain(row[key]) for row in dataset]


def two_files(folder):
    for part in range(2):
        rows = [f'{n},"a\nb{n}",{"" if n % 5 else n}' for n in range(part, 24, 2)]
        data = "\r\n".join(
            ["Report", "id,text,count", *rows[:5], "7,short", "", *rows[5:]]
        ).encode()
        (folder / f"{part}.csv").write_bytes(gzip.compress(data, mtime=0) if part else data)
    return CsvDataset(folder / "*.csv", buffer_size=40, num_parallel_reads=2)


def utf16_file(folder):
    (folder / "a.csv").write_text("n\tname\n" + "".join(f"{n}\té{n}\n" for n in range(9)), "utf-16")
    return CsvDataset(folder / "a.csv", buffer_size=16, encoding="utf-16")


TestCsv = source(two_files)
TestTranscoded = source(utf16_file)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", "\n,\n  \n"),
        CLEAN + ",,\r\n" * 40 + ", ,",
        CLEAN.replace("\n", ",\n"),
        "Sales, 2024\n\n" + CLEAN.replace(",", ";"),
        "Sales\nExported on Monday\n\n" + CLEAN,
        "Sales,,\n,,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        '"id","name","score"\n"1","Zoë","0.5"\n"2","Bo","1.25"\n',
        " id , name , score\n 1 ,Zoë, .5\n+2,Bo,125e-2 \n",
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
)
@pytest.mark.parametrize("buffer_size", [None, 5])
def test_files_as_people_save_them(read, content, buffer_size):
    assert outcomes(read(content, buffer_size=buffer_size)) == outcomes(ROWS)


def test_agrees_with_pandas(read):
    pandas = pytest.importorskip("pandas")
    rng = np.random.default_rng(0)
    frame = pandas.DataFrame(
        {
            "species": rng.integers(3, size=500),
            "mass": np.where(rng.random(500) < 0.1, np.nan, rng.normal(size=500)),
            "island": rng.choice(["Biscoe", "Dream, West", 'The "Rock"'], 500),
            "tagged": rng.random(500) < 0.5,
        }
    )
    batch = read(frame.to_csv(index=False)).batch(500).get_single_element()
    pandas.testing.assert_frame_equal(pandas.DataFrame(batch), frame, check_exact=True)


@pytest.mark.parametrize("seed", range(20))
def test_agrees_with_the_csv_module_at_any_block_size(read, seed):
    rng = random.Random(seed)
    pieces = ['"', ",", "\n", "\r\n", "\r", "x", "é", " ", "007"]
    rows = [
        ["k" + "".join(rng.choices(pieces, k=rng.randrange(5))) for _ in "ab"] for _ in range(30)
    ]
    written = io.StringIO()
    csv.writer(written).writerows([["a", "b"], *rows])
    content = written.getvalue() + '5" nail,"a"b\n'
    dataset = read(content, buffer_size=rng.choice([1, 7, 64, None]))
    assert [list(row.values()) for row in dataset] == [*rows, ['5" nail', "ab"]]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1", "-2", "0"], [np.int64(1), np.int64(-2), np.int64(0)]),
        (["1", "2.5"], [np.float64(1), np.float64(2.5)]),
        (["1", "", "NA"], [np.int64(1), None, None]),
        (["1.5", "", "-inf"], [np.float64(1.5), np.float64("nan"), np.float64("-inf")]),
        (["true", "FALSE", ""], [np.True_, np.False_, None]),
        (["NA", "DE", ""], ["NA", "DE", None]),
        (["01234", "99999"], ["01234", "99999"]),
        (["0x1F", "1"], ["0x1F", "1"]),
        (["9223372036854775807"], [np.int64(2**63 - 1)]),
        (["9223372036854775808", "1"], ["9223372036854775808", "1"]),
        (["9007199254740993", "0.5"], ["9007199254740993", "0.5"]),
        (["1e300", "0.5"], [np.float64(1e300), np.float64(0.5)]),
        (["2024-01-02"], ["2024-01-02"]),
        (["", ""], [None, None]),
    ],
)
@pytest.mark.parametrize("buffer_size", [None, 1])
def test_inferred_types(read, values, expected, buffer_size):
    content = "k,v\n" + "".join(f"a,{value}\n" for value in values)
    assert column(read(content, buffer_size=buffer_size), "v") == list(map(plain, expected))


@pytest.mark.parametrize(
    ("usual", "late"),
    [
        *[("1", late) for late in ["1.5", "007", '" -007"', "0x10", "x", "9223372036854775808"]],
        *[("0.5", late) for late in ["00.5", "9007199254740993", "one"]],
        ("true", "1"),
    ],
)
def test_a_late_misfit_is_an_error_in_its_place(read, short_prefix, usual, late):
    rows = ['"two\nlines",' + usual] * 50 + [f"a,{late}", f"a,{usual}"]
    *good, error, last = results(read("k,v\n\n" + "\n".join(rows)))
    assert isinstance(error, hr.InvalidArgumentError)
    assert "line 103 of" in str(error)
    assert "a.csv: column 'v' holds" in str(error)
    assert len(good) == 50
    assert plain(last["v"]) == plain(good[0]["v"])


@pytest.mark.parametrize("buffer_size", [None, 300])
@pytest.mark.parametrize("digits", [7, 17])
def test_numbers_are_read_as_python_reads_them(read, digits, buffer_size):
    rng = random.Random(digits)
    rows = [
        (
            rng.choice([str(rng.randint(-(10**digits), 10**digits)), "", "0"]),
            f"{rng.gauss() * 10 ** rng.randint(-9, 9):.{digits}{rng.choice('gG')}}",
            rng.choice(["-0.0", "5.", ".25", "1e+22", "-3E-22", ""]),
        )
        for _ in range(1000)
    ]
    content = "n,skipped,x,y\r\n" + "".join(f"{n},a-1,{x},{y}\r\n" for n, x, y in rows)
    dataset = read(content, select_cols=["y", "n", "x"], buffer_size=buffer_size)
    assert outcomes(dataset) == outcomes(
        {"y": np.float64(y or "nan"), "n": np.int64(n) if n else None, "x": np.float64(x)}
        for n, x, y in rows
    )


def test_long_floats_are_rounded_right_even_close_to_a_tie(read):
    rng = random.Random(0)
    numbers = [rng.random() * 10 ** rng.randint(-5, 17) for _ in range(2000)]
    ties = [(Decimal(x) + Decimal(math.nextafter(x, math.inf))) / 2 for x in numbers]
    fields = [f"{tie:.{digits}g}" for tie in ties for digits in (16, 17, 18, 19, 25)]
    (batch,) = read("\n".join(fields), [np.float64]).batch(len(fields))
    assert batch[0].tolist() == list(map(float, fields))


@pytest.mark.parametrize("field", ["-", ".", "e5", "1e", "1e-", "1.2.3", "--1", "1 2", "1-"])
def test_what_only_resembles_a_number_is_refused(read, field):
    error, good = results(read(f"{field},1\n2.5,3\n", [np.float64, np.int64]))
    assert f"holds {field!r}" in str(error)
    assert good == (2.5, 3)


def test_a_number_may_mark_missing_values(read):
    assert [row["n"] for row in read("n\n-999\n4\n", na_value="-999")] == [None, 4]


def test_files_share_their_types_and_may_order_columns_freely(tmp_path):
    (tmp_path / "0.csv").write_text("")
    (tmp_path / "1.csv").write_text("a,b\n1,x\n")
    (tmp_path / "2.csv").write_text("b;a\ny;2.5\n")
    (tmp_path / "3.csv").write_text("a,c\n3,z\n")
    first, second, error = results(CsvDataset(tmp_path / "*.csv"))
    assert plain([first, second]) == plain(
        [{"a": np.float64(1), "b": "x"}, {"a": np.float64(2.5), "b": "y"}]
    )
    assert "3.csv has the columns ['a', 'c']" in str(error)
    shuffled = CsvDataset(hr.Dataset.list_files(tmp_path / "*.csv"), select_cols=["a"])
    assert sorted(column(shuffled, "a")) == [plain(np.float64(n)) for n in (1, 2.5, 3)]


def test_missing_values_batch_as_masks_or_defaults(read):
    content = "n,x,t,e\n1,0.5,a,\n?,,,\n3,?,c,\n"
    batch = next(iter(read(content, na_value="?").batch(3)))
    assert batch["n"].tolist() == [1, None, 3]
    assert batch["t"].tolist() == ["a", None, "c"]
    filled = read(content, na_value="?", defaults={"n": -1, "x": 0, "t": "", "e": 2.5})
    assert [v.tolist() for v in next(iter(filled.batch(3))).values()] == [
        [1, -1, 3],
        [0.5, 0, 0],
        ["a", "", "c"],
        [2.5] * 3,
    ]
    with pytest.raises(hr.InvalidArgumentError, match=r"default of column 'n' is 0\.5"):
        list(read(content, na_value="?", defaults={"n": 0.5}))


def test_declared_types_and_chosen_columns(read):
    dataset = read(
        "a,b,c\n007,1,x\n", select_cols=["b", 0], column_types={"a": np.int16, "b": bool}
    )
    assert outcomes(dataset) == [plain({"b": np.True_, "a": np.int16(7)})]
    assert dataset.element_spec == {"b": hr.Spec([], bool), "a": hr.Spec([], np.int16)}
    assert list(read("a,b\nx,y\n", exclude_cols=["a"], encoding=None)) == [{"b": b"y"}]
    assert list(read("x,y\n", header=False)) == [{"column_0": "x", "column_1": "y"}]
    assert list(read("x,y\n", column_names=["a", "b"])) == [{"a": "x", "b": "y"}]
    assert list(read("p,q\na,b\nx,y\n", skip_rows=1)) == [{"a": "x", "b": "y"}]
    assert list(read('a,b\n"x,y"\n', use_quote_delim=False)) == [{"a": '"x', "b": 'y"'}]


@pytest.mark.parametrize(
    ("content", "advice", "options"),
    [
        (CLEAN.replace(",", ";").replace(".", ","), 'decimal=","', {"decimal": ","}),
        (CLEAN.encode("cp1252"), "line 2 .* column 'name'.*`encoding`", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "`encoding`", {"encoding": "utf-16"}),
        (CLEAN.encode("utf-16-le"), "`encoding`", {"encoding": "utf-16-le"}),
    ],
)
def test_ambiguity_names_the_argument_to_pass(read, content, advice, options):
    with pytest.raises(hr.InvalidArgumentError, match=advice):
        list(read(content))
    assert outcomes(read(content, **options)) == outcomes(ROWS)


def test_separated_thousands(read):
    content = 'k,v\na,"1,234"\nb,5\n'
    with pytest.raises(hr.InvalidArgumentError, match='decimal=","` or `thousands=","'):
        list(read(content))
    assert [row["v"] for row in read(content, thousands=",")] == [1234, 5]
    assert [row["v"] for row in read("k;v\na;1.234,5\n", decimal=",", thousands=".")] == [1234.5]


@pytest.mark.parametrize(
    ("content", "options", "kind", "message"),
    [
        ("1,2\n3,4\n", {}, hr.InvalidArgumentError, "header=False"),
        ("a,a\n3,4\n", {}, hr.InvalidArgumentError, "'a' more than once"),
        ("a,b\n1,2\n3,4,5\n6,7\n", {}, hr.InvalidArgumentError, "line 3 .* has 3 fields"),
        ('a,b\n1,2\n3,"x\n', {}, hr.DataLossError, "line 3 .* never closed"),
        (CLEAN, {"select_cols": ["nope"]}, hr.InvalidArgumentError, "no column 'nope'"),
        (CLEAN, {"defaults": {"nope": 1}}, hr.InvalidArgumentError, "no column 'nope'"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-6], {}, hr.DataLossError, "GZIP"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:12], {}, hr.DataLossError, "GZIP"),
    ],
)
def test_bad_files(read, content, options, kind, message):
    with pytest.raises(kind, match=message):
        list(read(content, **options))


def test_a_row_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(text, "MAX_ROW_BYTES", 100)
    with pytest.raises(hr.DataLossError, match=r"line 3 .* past the limit"):
        list(read('a,b\n1,x\n2,"' + "x" * 500 + '"\n', buffer_size=16))


def test_a_single_column_may_hold_other_delimiters(read):
    assert list(read("tags\na|b\n")) == [{"tags": "a|b"}]
    assert [row["tags"] for row in read("tags\na;b\nc\n\nd\n")] == ["a;b", "c", "d"]


def test_files_without_rows(read):
    assert list(read("")) == list(read("\n\n")) == list(read("a,b")) == []


@pytest.mark.parametrize(
    "options",
    [
        {"field_delim": "::"},
        {"select_cols": "a"},
        {"select_cols": [0], "exclude_cols": [1]},
        {"column_types": {"a": complex}},
        {"record_defaults": []},
        {"record_defaults": [[1, 2]]},
        {"record_defaults": [1], "select_cols": [0, 1]},
        {"record_defaults": [1], "defaults": {"a": 1}},
        {"decimal": ",", "thousands": ","},
        {"decimal": ""},
        {"encoding": "nope"},
        {"header": 0},
    ],
)
def test_wrong_arguments_fail_when_built(read, options):
    with pytest.raises(hr.InvalidArgumentError):
        read(CLEAN, **options)


@pytest.mark.parametrize(
    "options",
    [{"select_cols": [0, 2, 3]}, {"exclude_cols": [1], "header": True, "na_value": "7"}],
)
def test_record_defaults_agree_with_tf_data(read, tmp_path, options):
    tf = pytest.importorskip("tensorflow")
    content = '1,skip,0.1,"a,""b"""\n007,,,\n-3,x,7,7\n4,x,NaN,NA\n'
    ours = read(content, [np.int32, np.float32(9), [b"none"]], **options)
    theirs = tf.data.experimental.CsvDataset(
        str(tmp_path / "a.csv"), [tf.int32, [9.0], ["none"]], **options
    )
    assert outcomes(ours) == outcomes(theirs.as_numpy_iterator())


def test_a_required_field_must_be_present(read):
    first, error, filled = results(read("1,a\n,b\n3,\n", [np.int64, "z"]))
    assert (first, filled) == ((1, "a"), (3, "z"))
    assert "line 2 of" in str(error)
    assert "column 0 is required" in str(error)


@pytest.mark.parametrize(
    "tags",
    [
        ["red;big", "blue;big", "red;small"],
        ["red;big", "blue;small", "green;tall"],
        ["red", "red;big", "blue;small", "a;b;c", "green;tall"],
        ["1|2", "3|4"],
    ],
)
def test_one_column_of_tags_is_not_taken_for_a_table_below_a_title(read, tags):
    content = "\n".join(["tags", *tags])
    with pytest.raises(hr.InvalidArgumentError, match="one column whose values hold"):
        list(read(content))
    assert [row["tags"] for row in read(content, field_delim=",", skip_rows=0)] == tags


def test_names_above_numbers_are_a_header_below_a_title(read):
    assert outcomes(read("Sales\n" + CLEAN.replace(",", ";"))) == outcomes(ROWS)


@pytest.mark.parametrize("buffer_size", [None, 1, 5])
def test_bare_delimiters_are_missing_values_unless_they_end_the_file(read, buffer_size):
    def numbers(content):
        return [row["n"] for row in read(content, buffer_size=buffer_size)]

    assert numbers("n,t\n,\n1,a\n,\n\n,\n2,b\n,\n,\n") == [None, 1, None, None, 2]
    assert numbers('n,t\n1,a\n"",\n,\n') == numbers('n\n1\n""\n\n') == [1, None]
    assert list(read("1,a\n,\n", [0, "z"], buffer_size=buffer_size)) == [(1, "a"), (0, "z")]


def test_a_float32_is_rounded_once(read):
    # As a float64 each lies just between two float32, but its digits are a little above that.
    (row,) = read(
        "x\n7.031817674636841\n1.00000005960464478\n", column_types={"x": np.float32}
    ).batch(2)
    assert row["x"].tolist() == [7.03181791305542, 1 + 2**-23]


def test_integers_with_gaps_behave_as_their_rows_do(read):
    dataset = read("n,b\n1,true\n,false\n,\nNA,\n4,true\n5,true\n")
    rows = hr.Dataset.from_list(list(dataset))
    for finish in lambda ds: ds.batch(2), lambda ds: ds.shuffle(3, seed=0).cache().padded_batch(1):
        assert outcomes(finish(dataset)) == outcomes(finish(rows))


def test_a_second_row_of_names_or_units_is_not_taken_for_data(read):
    units = CLEAN.replace("score\n", "score\n-,,kg\n")
    for content, options in [
        (",Details,Values\n" + CLEAN, {"skip_rows": 1}),
        (units, {"skip_rows": 2, "column_names": ["id", "name", "score"]}),
    ]:
        with pytest.raises(hr.InvalidArgumentError, match=r"Line 2 of .* words above columns of"):
            list(read(content))
        assert outcomes(read(content, **options)) == outcomes(ROWS)
    assert len(list(read(units, header=True))) == 3
