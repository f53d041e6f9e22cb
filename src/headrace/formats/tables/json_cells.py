"""Reads lines of JSON that are all written alike. Importing this module loads Numba."""

import json
from functools import lru_cache

import numpy as np
import pyarrow as pa

from headrace.core.chunks import Blobs
from headrace.formats.tables.cells import CellReader, Cells
from headrace.formats.tables.csv_values import Notation
from headrace.formats.tables.row_kernels import split_json
from headrace.formats.tables.search_kernels import padded

_NOTATION = Notation((), (), ".", None)


@lru_cache(16)
def _plan(schema: pa.Schema) -> tuple[CellReader, list[Blobs]]:
    """Also gives the text before each value, with and without spaces."""
    reader = CellReader(range(0, 2 * len(schema), 2), schema.types, _NOTATION, True, strict=True)
    keys = [json.dumps(name, ensure_ascii=False).encode() for name in schema.names]
    return reader, [
        Blobs.of([(b"," + gap if at else b"{") + key + b":" + gap for at, key in enumerate(keys)])
        for gap in (b" ", b"")
    ]


def table_of(lines: Blobs, schema: pa.Schema) -> pa.Table | None:
    """For a schema of scalars. None unless each line has its keys in order, and plain values."""
    reader, spellings = _plan(schema)
    data = padded(np.require(lines.values, requirements="W"))
    marks = np.empty((lines.length, 2 * len(schema)), np.int32)
    if len(data) >= 2**31 or not any(
        split_json(data, lines.starts, lines.ends, keys.values, keys.ends, reader.columns, marks)
        for keys in spellings
    ):
        return None
    if (cells := Cells(reader, data, marks)).has_odd_numbers():
        return None
    columns, misfits = zip(*[cells.column(at, False) for at in range(len(schema))], strict=True)
    return None if any(misfits) else pa.Table.from_arrays(columns, schema=schema)
