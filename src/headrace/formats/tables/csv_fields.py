"""Makes Arrow columns of the fields of some rows of CSV."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from headrace.core.chunks import Blobs
from headrace.formats.arrow import dtype_of
from headrace.formats.reader import Numbers
from headrace.formats.tables import csv_kernels as kernels
from headrace.formats.tables.base import integer_range
from headrace.formats.tables.csv_values import Notation


def _how_to_read(kind: pa.DataType, slot: int) -> tuple[int, int, int, int]:
    if pa.types.is_integer(kind):
        limits = integer_range(kind)
        return kernels.INTEGER, slot, limits[0], min(limits[-1], 2**63 - 1)
    return kernels.FLOAT if pa.types.is_floating(kind) else kernels.RAW, slot, 0, 0


def _bits(mask: NDArray[np.bool_]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))


class FieldReader:
    """Reads the fields at some `places` of rows of `width`, as columns of these `types`."""

    def __init__(
        self,
        width: int,
        places: Sequence[int],
        types: Sequence[pa.DataType],
        delimiter: str,
        quoted: bool,
        notation: Notation,
    ) -> None:
        self.types, self.quoted, self.notation = types, quoted, notation
        self.marks = ord(delimiter), ord(notation.decimal), notation.suspect_lengths(delimiter)
        self.columns = np.full((width, 4), kernels.SKIPPED, np.int64)
        for slot, (place, kind) in enumerate(zip(places, types, strict=True)):
            self.columns[place] = _how_to_read(kind, slot)


class Fields:
    """Of the rows that have the right number of them. Making them changes `data`."""

    def __init__(self, reader: FieldReader, data: NDArray[np.uint8], starts: Numbers) -> None:
        self._types, self._notation, self._data = reader.types, reader.notation, data
        shape = len(reader.types), len(starts)
        states, values, ends = (np.empty(shape, kind) for kind in (np.uint8, np.int64, np.int32))
        self.widths = np.empty(len(starts), np.int64)
        results = states, values, values.view(np.float64), ends, self.widths
        kernels.read_fields(data, starts, reader.marks, reader.quoted, reader.columns, *results)
        if not (whole := self.widths == len(reader.columns)).all():
            states, values, ends = (part.compress(whole, 1) for part in (states, values, ends))
        self._states, self._values, self._ends = states, values, ends

    def _spans(self, column: int, rows: Numbers | slice) -> Blobs:
        ends = self._ends[column, rows].astype(np.int64)
        return Blobs(self._data, self._values[column, rows], ends)

    def _binary(self, column: int, rows: Numbers | slice, valid: Any = None) -> pa.Array:
        values, splits = Blobs.packed([self._spans(column, rows)])
        buffers = [valid, pa.py_buffer(splits.astype(np.int32)), pa.py_buffer(values)]
        return pa.Array.from_buffers(pa.binary(), len(splits) - 1, buffers)

    def samples(self, column: int) -> list[bytes]:
        """For a column that was read as floats: fields that decide its type as all would."""
        states = self._states[column]
        found = self._binary(column, np.flatnonzero(states == kernels.TEXT)).unique().to_pylist()
        if (states == kernels.WHOLE).any():
            found.append(b"0")
        if ((states == kernels.FRACTION) | (states == kernels.LONG)).any():
            found.append(self._notation.fraction)
        return found  # type: ignore[no-any-return]

    def column(self, column: int, declared: bool) -> tuple[pa.Array, dict[int, bytes]]:
        """The values, and by row the fields that are misfits, for which it gives nulls."""
        kind, states = self._types[column], self._states[column]
        if kind in (pa.string(), pa.binary()):
            return self._texts(column)
        dtype = np.dtype(dtype_of(kind) or bool)
        read = self._values[column].view(np.float64 if dtype.kind == "f" else np.int64)
        with np.errstate(all="ignore"):  # What is not read yet may be anything.
            values = read.astype(dtype, copy=False)
        valid = None
        misfits: dict[int, bytes] = {}
        if states.max(initial=0) >= kernels.LONG:
            valid = states != kernels.EMPTY
            if len(rows := np.flatnonzero(states == kernels.LONG)):
                values[rows] = self._long_floats(column, rows)
            if len(rows := np.flatnonzero(states == kernels.TEXT)):
                values[rows], valid[rows], misfits = self._spelled_out(column, rows, declared)
        if pa.types.is_null(kind):
            return pa.nulls(len(values)), misfits
        content = _bits(values) if dtype.kind == "b" else pa.py_buffer(values)
        buffers = [None if valid is None else _bits(valid), content]
        return pa.Array.from_buffers(kind, len(values), buffers), misfits

    def _long_floats(self, column: int, rows: Numbers) -> Any:
        texts = self._binary(column, rows).view(pa.string())
        if self._notation.decimal != ".":
            texts = pc.replace_substring(texts, self._notation.decimal, ".")
        return texts.cast(self._types[column]).to_numpy()

    def _spelled_out(self, column: int, rows: Numbers, declared: bool) -> tuple[Any, Any, Any]:
        """The values, their validity and the misfits, looking at each distinct field once."""
        kind, coded = self._types[column], self._binary(column, rows).dictionary_encode()
        fields, codes = coded.dictionary.to_pylist(), coded.indices.to_numpy()
        values = np.zeros(len(fields), dtype_of(kind) or bool)
        valid, unfit = np.zeros((2, len(fields)), bool)
        with np.errstate(over="ignore"):
            for code, field in enumerate(fields):
                try:
                    if (value := self._notation.value(field, kind, declared)) is not None:
                        values[code], valid[code] = value, True
                except ValueError:
                    unfit[code] = True
        misfits = {int(rows[at]): fields[codes[at]] for at in np.flatnonzero(unfit[codes])}
        return values[codes], valid[codes], misfits

    def _texts(self, column: int) -> tuple[pa.Array, dict[int, bytes]]:
        fields = self._binary(column, slice(None), _bits(self._states[column] != kernels.EMPTY))
        if marks := list(filter(None, self._notation.missing)):
            fields = pc.if_else(pc.is_in(fields, pa.array(marks, pa.binary())), None, fields)
        try:
            return fields.cast(self._types[column]), {}
        except pa.ArrowInvalid:
            found = fields.to_pylist()
        bad = [data is not None and data.decode(errors="ignore").encode() != data for data in found]
        texts = pc.if_else(bad, None, fields).cast(pa.string())
        return texts, {row: found[row] for row in np.flatnonzero(bad).tolist()}
