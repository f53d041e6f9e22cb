"""`SqlDataset`: a generator of a query's rows, which come many at a time."""

import marshal
from functools import reduce
from operator import iadd
from typing import Any

from isal.isal_zlib import crc32

from headrace.core.chunks import EMPTY, END, Chunk, Failure, Rows, Struct, failed
from headrace.core.digest import fold
from headrace.core.node import frozen
from headrace.core.stage import Context
from headrace.core.structure import Layout
from headrace.ops.generator import Generator, GeneratorCursor


@frozen
class Query(Generator):
    """Its `args` are the query and its parameters. The database's address is free to change."""

    kind = "SqlDataset"
    advice = "The query needs an ORDER BY on a unique key, over rows that have not changed."

    def arguments(self) -> dict[str, Any]:
        query, params = self.args
        # As checksums, since either may hold a secret.
        return {"query": fold(query, 0), "params": fold(repr(sorted(params.items())), 0)}

    def open(self, context: Context) -> "_QueryCursor":
        return _QueryCursor(self, context)


def _serialized(rows: list[tuple[Any, ...]]) -> bytes:
    """The same bytes, however the rows are divided among calls."""
    try:
        # Version 2 writes equal values alike. The list's own header is left out.
        return marshal.dumps(rows, 2)[5:]
    except ValueError:  # Drivers also give dates and decimals, whose text shows their value.
        if len(rows) == 1:
            return ascii(rows[0]).encode()
    return b"".join([_serialized([row]) for row in rows])


class _QueryCursor(GeneratorCursor):
    def __init__(self, node: Query, context: Context) -> None:
        super().__init__(node, context)
        self._names: tuple[str, ...] = ()
        self._fetched: list[tuple[Any, ...]] = []
        self._taken = 0

    def _take(self, count: int) -> list[tuple[Any, ...]] | Failure:
        if self._taken == len(self._fetched):
            if isinstance(fetched := self._advance(), Failure):
                self._count += 1
                return fetched
            self._names, self._fetched = ((), []) if fetched is END else fetched
            self._taken = 0
        rows = self._fetched[self._taken : self._taken + count]
        self._taken += len(rows)
        self._count += len(rows)
        self._digest = crc32(_serialized(rows), self._digest)
        return rows

    def pull(self, count: int) -> Chunk:
        if isinstance(rows := self._take(count), Failure):
            return failed(rows)
        values, width = reduce(iadd, rows, list[Any]()), len(self._names)
        columns = [Rows(values[column::width]) for column in range(width)]
        return Struct(Layout(dict, self._names), columns, len(rows)) if rows else EMPTY

    def step(self) -> Any:
        if isinstance(rows := self._take(1), Failure):
            return rows
        return dict(zip(self._names, rows[0], strict=True)) if rows else END
