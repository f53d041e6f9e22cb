"""Writes Arrow tables in each format. What a format cannot hold unchanged is refused."""

import json
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

import headrace as hr
from headrace.cli.values import is_bytes, is_simple, plain, whole
from headrace.formats.arrow import ANY, is_list
from headrace.formats.compression import Compressor

_ROW_GROUP_BYTES = 32 * 2**20
_LEAVE_OUT = "Choose the other columns with --column, or write Parquet."

Tables = Iterable[pa.Table]


class _UnfitError(Exception):
    """Says what a column holds, and what to do about it."""


@dataclass(frozen=True)
class Writer:
    path: Path
    compression: str
    delimiter: str
    round_floats: bool
    base64: bool

    def parquet(self, schema: pa.Schema, tables: Tables) -> None:
        with pq.ParquetWriter(
            self.path, schema, compression="zstd", write_page_checksum=True
        ) as writer:
            group, size = [], 0
            for table in tables:
                group.append(table)
                if (size := size + table.nbytes) >= _ROW_GROUP_BYTES:
                    writer.write_table(pa.concat_tables(group))
                    group, size = [], 0
            if group:
                writer.write_table(pa.concat_tables(group))

    def tfrecord(self, schema: pa.Schema, tables: Tables) -> None:
        rows = _rows(tables, self._features)
        self.records(hr.io.encode_example(dict(zip(schema.names, r, strict=True))) for r in rows)

    def records(self, records: Iterable[bytes]) -> None:
        with hr.io.TFRecordWriter(self.path, self.compression) as writer:
            for record in records:
                writer.write(record)

    def jsonl(self, schema: pa.Schema, tables: Tables) -> None:
        encode, names = json.JSONEncoder(ensure_ascii=False).encode, schema.names
        rows = _rows(tables, partial(plain, fallback=self._encoded))
        self._lines(encode(dict(zip(names, row, strict=True))) for row in rows)

    def csv(self, schema: pa.Schema, tables: Tables) -> None:
        def lines() -> Iterator[str]:
            yield self.delimiter.join(map(_field, schema.names))
            for row in _rows(tables, self._fields):
                yield self.delimiter.join(row) or '""'  # A blank line would be no row.

        self._lines(lines())

    def _lines(self, lines: Iterable[str]) -> None:
        compressor = Compressor(self.compression) if self.compression else None
        with open(self.path, "wb") as file:
            for line in lines:
                # Half of a surrogate pair, which only JSON can hold, gets JSON's own escape.
                data = f"{line}\n".encode(errors="backslashreplace")
                file.write(compressor.compress(data) if compressor else data)
            if compressor:
                file.write(compressor.finish())

    def _encoded(self, column: pa.Array) -> list[Any]:
        if not is_bytes(column.type):
            raise _UnfitError(f"{column.type}, which has no form as text. {_LEAVE_OUT}")
        if not self.base64:
            raise _UnfitError("bytes, which are not text. Pass --base64 to encode them.")
        return [None if data is None else b64encode(data).decode() for data in column.to_pylist()]

    def _fields(self, column: pa.Array) -> list[str]:
        return list(map(_field, plain(column, self._encoded)))

    def _features(self, column: pa.Array) -> list[Any]:
        if column.type == ANY and column.null_count == len(column):
            return [None] * len(column)
        items = whole(column.flatten()) if is_list(column.type) else column
        kind = items.type
        if not (is_simple(kind) or is_bytes(kind)):
            raise _UnfitError(f"{column.type}, which an Example cannot hold. {_LEAVE_OUT}")
        if items is not column and items.null_count:
            raise _UnfitError(f"a null in a list, which an Example cannot hold. {_LEAVE_OUT}")
        if types.is_float64(kind) and not self.round_floats:
            exact = items.drop_null().to_numpy()
            with np.errstate(over="ignore"):
                changed = exact[(exact.astype(np.float32) != exact) & ~np.isnan(exact)]
            if len(changed):
                raise _UnfitError(
                    f"{changed[0]}, which an Example's float32 cannot hold exactly. "
                    "Pass --round-floats to round such values."
                )
        return list(column.to_pylist())


def _rows(tables: Tables, convert: Callable[[pa.Array], list[Any]]) -> Iterator[tuple[Any, ...]]:
    for table in tables:
        columns = []
        for name, column in zip(table.column_names, table.columns, strict=True):
            try:
                columns.append(convert(whole(column)))
            except _UnfitError as unfit:
                raise hr.InvalidArgumentError(f"Column {name!r} holds {unfit}") from None
        yield from zip(*columns, strict=True)


def _field(value: Any) -> str:
    """Text is always quoted, which tells it from a number and from a missing value."""
    if isinstance(value, list | dict):
        raise _UnfitError(f"{value!r:.40}, which is more than one CSV field. {_LEAVE_OUT}")
    if isinstance(value, str):
        return '"' + value.replace('"', '""') + '"'
    return "" if value is None else str(value).lower()
