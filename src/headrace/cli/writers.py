"""Writes Arrow tables in each format. What a format cannot hold unchanged is refused."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

import headrace as hr
from headrace.cli import text
from headrace.cli.columns import LEAVE_OUT, UnfitError, each_column, is_simple, whole
from headrace.core.chunks.arrow import ANY, is_bytes, is_list
from headrace.formats.compression import Compressor
from headrace.runtime.errands import Errands

_ROW_GROUP_BYTES = 16 * 2**20
_SPELLED_ROWS = 16_384
_MOST_THREADS = 8

Tables = Iterable[pa.Table]


@dataclass(frozen=True)
class Writer:
    path: Path
    compression: str
    delimiter: str
    round_floats: bool
    base64: bool

    def parquet(self, schema: pa.Schema, tables: Tables) -> None:
        from pyarrow.parquet import ParquetWriter

        with ParquetWriter(
            self.path,
            schema,
            compression="zstd",
            write_page_checksum=True,
            dictionary_pagesize_limit=2
            ** 17,  # Past this, a dictionary costs time and saves nothing.
        ) as file:
            _in_background(file.write_table, _row_groups(tables), at_once=1)

    def tfrecord(self, schema: pa.Schema, tables: Tables) -> None:
        keys = schema.names
        self.records(
            hr.io.encode_example(dict(zip(keys, row, strict=True)))
            for table in tables
            for row in zip(*each_column(table, self._features), strict=True)
        )

    def records(self, records: Iterable[bytes]) -> None:
        with hr.io.TFRecordWriter(self.path, self.compression) as writer:
            for record in records:
                writer.write(record)

    def jsonl(self, schema: pa.Schema, tables: Tables) -> None:
        self._lines(partial(text.json_lines, fallback=self._encoded), tables)

    def csv(self, schema: pa.Schema, tables: Tables) -> None:
        header = pa.table([[name] for name in schema.names], schema.names)
        spell = partial(text.csv_lines, delimiter=self.delimiter, fallback=self._encoded)
        self._lines(spell, chain([header], tables))

    def _lines(self, spell: Callable[[pa.Table], pa.Buffer], tables: Tables) -> None:
        parts = (
            table[start : start + _SPELLED_ROWS]
            for table in tables
            for start in range(0, len(table), _SPELLED_ROWS)
        )
        compressor = Compressor(self.compression) if self.compression else None
        with open(self.path, "wb") as file:

            def write(lines: pa.Buffer) -> None:
                file.write(compressor.compress(lines) if compressor else lines)

            _in_background(spell, parts, _MOST_THREADS, write)
            if compressor:
                file.write(compressor.finish())

    def _encoded(self, column: pa.Array) -> pa.Array:
        if not is_bytes(column.type):
            raise UnfitError(f"{column.type}, which has no form as text. {LEAVE_OUT}")
        if not self.base64:
            raise UnfitError("bytes, which are not text. Pass --base64 to encode them.")
        return text.base64_of(column)

    def _features(self, column: pa.Array) -> list[Any]:
        if column.type == ANY and column.null_count == len(column):
            return [None] * len(column)
        items = whole(column.flatten()) if is_list(column.type) else column
        kind = items.type
        if not (is_simple(kind) or is_bytes(kind)):
            raise UnfitError(f"{column.type}, which an Example cannot hold. {LEAVE_OUT}")
        if items is not column and items.null_count:
            raise UnfitError(f"a null in a list, which an Example cannot hold. {LEAVE_OUT}")
        if types.is_float64(kind) and not self.round_floats:
            exact = items.drop_null().to_numpy()
            with np.errstate(over="ignore"):
                changed = exact[(exact.astype(np.float32) != exact) & ~np.isnan(exact)]
            if len(changed):
                raise UnfitError(
                    f"{changed[0]}, which an Example's float32 cannot hold exactly. "
                    "Pass --round-floats to round such values."
                )
        return list(column.to_pylist())


def _row_groups(tables: Tables) -> Iterator[pa.Table]:
    group, size = [], 0
    for table in tables:
        group.append(table)
        if (size := size + table.nbytes) >= _ROW_GROUP_BYTES:
            yield pa.concat_tables(group)
            group, size = [], 0
    if group:
        yield pa.concat_tables(group)


def _in_background(
    work: Callable[[pa.Table], Any],
    tables: Tables,
    at_once: int,
    then: Callable[[Any], None] = lambda result: None,
) -> None:
    """Works on tables while the next are read, and hands the results to `then` in order."""
    running: Errands[Any] = Errands(at_once)
    try:
        for table in tables:
            if len(running) == at_once:
                then(running.take())
            running.add(partial(work, table))
        while running:
            then(running.take())
    finally:
        running.abandon()  # Arrow must be done with the file before it is closed.
