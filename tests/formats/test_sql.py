import datetime
import decimal
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import traceback
from contextlib import closing
from glob import glob
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from headrace import SqlDataset

from conformance import source
from support import eventually, outcomes, results

sqlalchemy = pytest.importorskip("sqlalchemy")

PASSWORD = "s3cret-word"
ORDERED = "SELECT * FROM items ORDER BY id"


def execute(url, *statements):
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).begin() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


@pytest.fixture(scope="module")
def postgres():
    pytest.importorskip("psycopg")
    initdb = shutil.which("initdb") or max(glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    if initdb is None:
        pytest.skip("PostgreSQL is not installed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    user = "postgres" if os.geteuid() == 0 else None  # The server refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *args):
            command = [Path(initdb).resolve().with_name(program), "-D", "data", *args]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(PASSWORD)
        run("initdb", "-U", "reader", "--pwfile=password", "-A", "scram-sha-256", "--no-sync")
        run("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F")
        try:
            yield f"postgresql+psycopg://reader:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    sqlite = request.param == "sqlite"
    url = f"sqlite:///{tmp_path}/a.db" if sqlite else request.getfixturevalue("postgres")
    execute(
        url,
        "DROP TABLE IF EXISTS items",
        "CREATE TABLE items (id INTEGER, name TEXT, day DATE)",
        "INSERT INTO items VALUES (1, 'a', '2024-01-02'), (2, NULL, NULL), (3, 'it''s', NULL)",
    )
    return url


def sqlite_rows(folder):
    if not (folder / "a.db").exists():
        with closing(sqlite3.connect(folder / "a.db")) as database, database:
            database.execute("CREATE TABLE items (id, data)")
            database.executemany("INSERT INTO items VALUES (?, ?)", enumerate([b"\0", None] * 6))
    return SqlDataset(f"sqlite:///{folder}/a.db", ORDERED)


TestSql = source(sqlite_rows)


def test_rows_and_bound_parameters(url):
    query = "SELECT id, name FROM items WHERE id IN :ids OR name = :name ORDER BY id"
    dataset = SqlDataset(url, query, params={"ids": (np.int64(2), 9), "name": "it's"})
    assert list(dataset) == [{"id": 2, "name": None}, {"id": 3, "name": "it's"}]
    assert next(iter(dataset.batch(2).prefetch()))["id"].tolist() == [2, 3]


def test_a_restore_is_refused_once_the_rows_differ(url):
    iterator = iter(SqlDataset(url, ORDERED))
    next(iterator)
    state = iterator.state_dict()
    iterator.load_state_dict(state)
    assert [row["id"] for row in iterator] == [2, 3]
    execute(url, "UPDATE items SET day = '2024-01-03' WHERE id = 1")
    with pytest.raises(hr.FailedPreconditionError, match="ORDER BY"):
        iter(SqlDataset(url, ORDERED)).load_state_dict(state)
    with pytest.raises(hr.FailedPreconditionError, match="SqlDataset"):
        iter(SqlDataset(url, ORDERED + " DESC")).load_state_dict(state)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT nope FROM items", "nope"),
        ("SELECT id FROM items WHERE id = :wanted", "wanted"),
        ("SELECT id, id FROM items", "'id' more than once"),
        ("DELETE FROM items", "failed"),
    ],
)
def test_bad_queries_change_nothing(url, query, message):
    with pytest.raises(hr.Error, match=message):
        list(SqlDataset(url, query))
    assert len(list(SqlDataset(url, ORDERED))) == 3


def test_results_are_streamed_and_closing_disconnects(postgres):
    # Only a server that runs the query to its end would divide by zero.
    query = "SELECT 1 / (100000 - n) AS n FROM generate_series(1, 100000) n"
    others = "SELECT pid FROM pg_stat_activity WHERE usename = 'reader' AND datname IS NOT NULL"
    with iter(SqlDataset(postgres, query)) as iterator:
        assert next(iterator) == {"n": 0}
    eventually(lambda: len(list(SqlDataset(postgres, others))) == 1)


def test_buffered_values_of_the_driver_are_saved(postgres):
    query = "SELECT n * 1.5 AS price, DATE '2024-01-02' AS day FROM generate_series(1, 9) n"
    dataset = SqlDataset(postgres, query).shuffle(5, seed=0)
    with iter(dataset) as iterator:
        row, state = next(iterator), iterator.state_dict()
        rest = list(iterator)
    assert (type(row["price"]), row["day"]) == (decimal.Decimal, datetime.date(2024, 1, 2))
    with iter(dataset) as iterator:
        iterator.load_state_dict(state)
        assert list(iterator) == rest


def test_credentials_never_show(postgres):
    dataset = SqlDataset(postgres, "SELECT 1 AS n")
    with iter(dataset) as iterator:
        next(iterator)
        shown = [dataset, dataset.explain(), iterator.profile(), iterator.state_dict()]
    for url, query in [
        (postgres, f"SELECT CAST('{PASSWORD}' AS INTEGER)"),
        (postgres.replace(PASSWORD, PASSWORD * 2), "SELECT 1"),
        (postgres.replace(f":{PASSWORD}", "") + f"?password={PASSWORD}&bad=1", "SELECT 1"),
        (postgres.replace("://", ":"), "SELECT 1"),
        (postgres.replace(PASSWORD, f"x@{PASSWORD}"), "SELECT 1"),
    ]:
        with pytest.raises(hr.Error) as raised:
            list(SqlDataset(url, query))
        shown += [traceback.format_exception(raised.value), raised.value.__context__]
    assert not [item for item in shown if PASSWORD in f"{item} {item!r}"]


def test_a_missing_sqlite_file_is_not_created(tmp_path):
    with pytest.raises(hr.NotFoundError, match=r"nope\.db"):
        list(SqlDataset(f"sqlite:///{tmp_path}/nope.db", "SELECT 1"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "args",
    [("data.db", "SELECT 1"), ("nope://", "SELECT 1"), ("sqlite://", ""), ("sqlite://", "?", [1])],
)
def test_wrong_arguments_fail_when_built(args):
    with pytest.raises(hr.InvalidArgumentError):
        SqlDataset(*args)


def test_a_replay_need_not_take_the_rows_as_the_first_run_did():
    numbers = "SELECT 1 AS n UNION ALL SELECT n + 1 FROM t WHERE n < 2500"
    rows = hr.SqlDataset("sqlite://", f"WITH RECURSIVE t AS ({numbers}) SELECT n, 'é' AS t FROM t")
    for dataset, count in (rows, 1030), (rows.batch(700), 2):
        first, second = iter(dataset), iter(dataset)
        results(first, count)
        second.load_state_dict(first.state_dict())
        assert outcomes(second) == outcomes(first)


def test_a_failure_among_the_rows_ends_them_with_an_error():
    numbers = "SELECT 1 AS n UNION ALL SELECT n + 1 FROM t WHERE n < 3000"
    query = f"WITH RECURSIVE t AS ({numbers}) SELECT json(iif(n < 2500, n, '{{')) FROM t"
    with pytest.raises(hr.Error, match="failed: malformed JSON"):
        list(hr.SqlDataset("sqlite://", query))
