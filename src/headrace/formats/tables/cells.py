"""Makes Arrow columns of the cells of some rows of text. Importing this module loads Numba."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from headrace.core.chunks import Blobs
from headrace.core.chunks.arrow import dtype_of, numbers_of
from headrace.formats.reader import Numbers
from headrace.formats.tables import cell_kernels as kernels
from headrace.formats.tables.base import integer_range
from headrace.formats.tables.csv_values import Notation
from headrace.formats.tables.number_kernels import EMPTY, FRACTION, LONG, NOTES, TEXT, WHOLE
from headrace.formats.tables.search_kernels import QUOTE, padded


def _how_to_read(kind: pa.DataType, place: int) -> tuple[int, int, int, int]:
    if pa.types.is_integer(kind):
        limits = integer_range(kind)
        return kernels.INTEGER, place, limits[0], min(limits[-1], 2**63 - 1)
    if pa.types.is_floating(kind):
        return kernels.FLOAT, place, 0, 0
    return kernels.TRUTH if pa.types.is_boolean(kind) else kernels.RAW, place, 0, 0


def _bits(mask: NDArray[np.bool_]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))


class CellReader:
    """Reads the cells after some `places` among a row's marks, as columns of these `types`."""

    def __init__(
        self,
        places: Sequence[int],
        types: Sequence[pa.DataType],
        notation: Notation,
        quoted: bool,
        *,
        strict: bool = False,
    ) -> None:
        self.types, self.notation = types, notation
        self.dtypes = list(map(dtype_of, types))
        self.columns = np.array(list(map(_how_to_read, types, places)), np.int64).reshape(-1, 4)
        quote = QUOTE if quoted else -1
        self.options = quote, ord(notation.decimal), notation.suspect_lengths, int(strict)


class Cells:
    """Making them takes the quotes out of `data`."""

    def __init__(self, reader: CellReader, data: NDArray[np.uint8], marks: kernels.Marks) -> None:
        self._types, self._dtypes, self._notation = reader.types, reader.dtypes, reader.notation
        shape = len(reader.types), len(marks)
        results = states, values = np.empty(shape, np.uint8), np.empty(shape, np.int64)
        seen, notes = np.zeros(len(values), np.int64), np.empty(NOTES, np.int64)
        data = padded(data)
        kernels.read_cells(data, marks, reader.columns, reader.options, notes, results, seen)
        self._data, self._states, self._values = data, states, values
        self._seen: list[int] = seen.tolist()

    def _has(self, column: int, state: int) -> int:
        return self._seen[column] >> state & 1

    def has_odd_numbers(self) -> bool:
        """Whether a column of numbers or truths has a cell that is not plainly one."""
        return any(
            self._has(column, TEXT)
            for column, dtype in enumerate(self._dtypes)
            if dtype is not None
        )

    def _spans(self, column: int, rows: Numbers | slice) -> Blobs:
        spans = self._values[column, rows]
        return Blobs(self._data, spans >> 32, spans & 0xFFFFFFFF)

    def _binary(self, column: int, rows: Numbers | slice) -> pa.Array:
        values, splits = Blobs.packed([self._spans(column, rows)])
        buffers = [None, pa.py_buffer(splits.astype(np.int32)), pa.py_buffer(values)]
        return pa.Array.from_buffers(pa.binary(), len(splits) - 1, buffers)

    def _rows(self, column: int, state: int) -> Numbers:
        return np.flatnonzero(self._states[column] == state)

    def samples(self, column: int) -> list[bytes]:
        """For a column that was read as floats: cells that decide its type as all would."""
        found = []
        if self._has(column, TEXT):
            spans = self._spans(column, self._rows(column, TEXT))
            found = spans.slice(0, 1).rows()
            if self._notation.infer(found) or self._notation.rivals(found):  # Else it is text.
                found = list(dict.fromkeys(spans.rows()))
        if self._has(column, WHOLE):
            found.append(b"0")
        if self._has(column, FRACTION) or self._has(column, LONG):
            found.append(self._notation.fraction)
        return found

    def column(self, column: int, declared: bool) -> tuple[pa.Array, dict[int, bytes]]:
        """The values, and by row the cells that are misfits, for which it gives nulls."""
        kind, dtype = self._types[column], self._dtypes[column]
        if dtype is None and not pa.types.is_null(kind):
            return self._texts(column)
        dtype = np.dtype(bool) if dtype is None else dtype
        values = self._values[column].view(np.float64 if dtype.kind == "f" else np.int64)
        if dtype != values.dtype:
            with np.errstate(all="ignore"):  # What is not read yet may be anything.
                values = values.astype(dtype)
        valid = None
        misfits: dict[int, bytes] = {}
        if self._seen[column] >> LONG:
            valid = self._states[column] != EMPTY
            if self._has(column, LONG):
                rows = self._rows(column, LONG)
                values[rows] = self._long_floats(column, rows)
            if self._has(column, TEXT):
                rows = self._rows(column, TEXT)
                values[rows], valid[rows], misfits = self._spelled_out(column, rows, declared)
        if pa.types.is_null(kind):
            return pa.nulls(len(values)), misfits
        content = _bits(values) if dtype.kind == "b" else pa.py_buffer(values)
        buffers = [None if valid is None else _bits(valid), content]
        return pa.Array.from_buffers(kind, len(values), buffers), misfits

    def _long_floats(self, column: int, rows: Numbers) -> Any:
        import pyarrow.compute as pc

        texts = pc.ascii_ltrim(self._binary(column, rows).view(pa.string()), " ")
        if self._notation.decimal != ".":
            texts = pc.replace_substring(texts, self._notation.decimal, ".")
        return numbers_of(texts.cast(self._types[column]))

    def _spelled_out(self, column: int, rows: Numbers, declared: bool) -> tuple[Any, Any, Any]:
        """The values, their validity and the misfits, looking at each distinct cell once."""
        kind, coded = self._types[column], self._binary(column, rows).dictionary_encode()
        fields, codes = coded.dictionary.to_pylist(), numbers_of(coded.indices)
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
        valid = self._states[column] != EMPTY
        cells = self._binary(column, slice(None))

        def only(kept: Any) -> pa.Array:
            buffers = [_bits(valid & kept), *cells.buffers()[1:]]
            return pa.Array.from_buffers(self._types[column], len(cells), buffers)

        if marks := list(filter(None, self._notation.missing)):
            from pyarrow.compute import is_in

            valid &= ~numbers_of(is_in(cells, pa.array(marks, pa.binary())))
        try:
            (texts := only(True)).validate(full=True)
            return texts, {}
        except pa.ArrowInvalid:
            found = cells.to_pylist()
        bad = [data.decode(errors="ignore").encode() != data for data in found]
        return only(~np.array(bad)), {row: found[row] for row in np.flatnonzero(bad).tolist()}
