"""Streams the rows of a query through SQLAlchemy, which this module loads."""

import os
import re
import sqlite3
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus

from headrace.core.errors import Error, InvalidArgumentError, NotFoundError

try:
    import sqlalchemy
    from sqlalchemy import exc
except ImportError as missing:
    raise ImportError("SqlDataset needs SQLAlchemy: pip install 'headrace[sql]'") from missing

_FETCH_ROWS = 1024
_SECRET_KEY = re.compile("pass|pwd|secret|token|key|credential|odbc_connect", re.IGNORECASE)

Fetched = tuple[tuple[str, ...], list[tuple[Any, ...]]]
"""The names of the columns, and one or more rows."""


def _with_bytes(row: Any) -> tuple[Any, ...]:
    return tuple(bytes(value) if type(value) is memoryview else value for value in row)


class Database:
    """Keeps a URL's credentials out of every message."""

    def __init__(self, url: Any) -> None:
        try:
            self._url = sqlalchemy.make_url(url)
            self._url.get_dialect()
        except (exc.ArgumentError, ValueError):
            pass  # The cause may quote the URL, so the error below must not link to it.
        else:
            if "@" not in f"{self._url.host}{self._url.host and self._url.database}":
                return
        raise InvalidArgumentError(
            "`url` must be the SQLAlchemy URL of a known database, such as 'sqlite:///data.db' or "
            "'postgresql+psycopg://user:password@host/name'. Write @ in a password as %40."
        )

    def __repr__(self) -> str:
        url = self._url
        return str(url.create(url.drivername, None, None, url.host, url.port, url.database))

    def rows(self, query: str, params: Mapping[str, Any]) -> Iterator[Fetched]:
        try:
            yield from self._rows(query, params)
            return
        except (exc.SQLAlchemyError, sqlite3.Error) as error:
            driver = isinstance(error, exc.DBAPIError | sqlite3.Error)
            wrong = isinstance(error, exc.ProgrammingError) or not driver
            kind = InvalidArgumentError if wrong else Error
            cause = self._redacted(str(getattr(error, "orig", None) or error).strip())
        raise kind(f"The query on {self} failed: {cause}")

    def _rows(self, query: str, params: Mapping[str, Any]) -> Iterator[Fetched]:
        lists = [key for key, value in params.items() if isinstance(value, tuple)]
        statement = sqlalchemy.text(query).bindparams(
            *[sqlalchemy.bindparam(key, expanding=True) for key in lists]
        )
        gives_views = self._url.get_driver_name().startswith("psycopg2")
        # SQLite streams unasked, so SQLAlchemy buffers nothing and need not wrap each row.
        direct = self._url.get_driver_name() == "pysqlite"
        options = {} if direct else {"yield_per": _FETCH_ROWS}
        # Nothing is committed, and closing the connection ends its transaction.
        with (
            self._engine().connect() as connection,
            connection.execute(statement, params, execution_options=options) as result,
        ):
            names = tuple(result.keys())
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise InvalidArgumentError(
                    f"The query gives the column {repeated[0]!r} more than once. Rename it with AS."
                )
            source: Any = result.cursor if direct else result
            while rows := source.fetchmany(_FETCH_ROWS):
                if not direct:
                    rows = list(map(_with_bytes if gives_views else tuple, rows))
                yield names, rows

    def _engine(self) -> sqlalchemy.Engine:
        url, options = self._url, {}
        if url.get_backend_name() == "sqlite":
            # SQLite would create the file.
            path = None if url.database == ":memory:" or "uri" in url.query else url.database
            if path and not os.path.exists(path):
                raise NotFoundError(f"{path} does not exist.")
            options["check_same_thread"] = False  # A stage may move from thread to thread.
        return sqlalchemy.create_engine(
            url, poolclass=sqlalchemy.NullPool, connect_args=options, hide_parameters=True
        )

    def _redacted(self, message: str) -> str:
        query = self._url.normalized_query
        secrets = [value for key in query if _SECRET_KEY.search(key) for value in query[key]]
        for secret in filter(None, [self._url.password, *secrets]):
            for spelling in secret, quote(secret), quote_plus(secret):
                message = message.replace(spelling, "***")
        return message
