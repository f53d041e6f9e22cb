"""Reads Parquet files."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from headrace.core.chunks import EMPTY, Chunk, Failure, Rows, concat, failed, with_failures
from headrace.core.chunks.arrow import Picker
from headrace.core.errors import DataLossError, InvalidArgumentError
from headrace.core.ragged import splits_from
from headrace.formats.files import open_file
from headrace.formats.reader import BLOCK_BYTES, Block, Bookmark, Numbers, Report, Table
from headrace.formats.tables.base import Convert, TableFormat, require_columns
from headrace.formats.tables.spill import spilled

_FIRST_BATCH_ROWS = 2**12
"""So that the first rows of a large group come soon."""

_BATCH_ROWS = 2**17
_BATCH_BYTES = 32 * 2**20


def row_filter(filters: Any) -> Any:
    """Makes an expression of the argument `filters`."""
    try:
        return None if filters is None else pq.filters_to_expression(filters)
    except (TypeError, ValueError, IndexError) as error:
        raise InvalidArgumentError(
            '`filters` must be a PyArrow expression, or conditions as in [("age", ">=", 18)], '
            f"not {filters!r} ({error})."
        ) from None


@contextmanager
def _reporting_damage(subject: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        # Arrow reports bad pages as a bare OSError. Any other comes from the storage.
        if isinstance(error, OSError) and (type(error) is not OSError or error.errno):
            raise
        raise DataLossError(f"Cannot read {subject}: {str(error).strip()}") from None


class ParquetFormat(TableFormat):
    kind = "ParquetDataset"

    def __init__(
        self, columns: Sequence[str] | None, keep: Any, defaults: Mapping[str, Any]
    ) -> None:
        super().__init__(defaults)
        self.columns, self.keep = columns, keep
        self.counts = keep is None

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"columns": self.columns, "filters": str(self.keep)}

    def infer(self, names: Sequence[str]) -> pa.Schema:
        with open_file(names[0]) as file:
            return _File(self, file, names[0]).schema

    def count(self, file: BinaryIO, name: str) -> int:
        return sum(_File(self, file, name).stored_rows())

    def read(self, file: BinaryIO, name: str, start: Bookmark, convert: Convert) -> Iterator[Block]:
        source = _File(self, file, name)
        first = start.get("group", 0)
        for group in source.groups():
            done, row = start.get("row", 0) if group == first else 0, 0
            try:
                for batch in source.batches(group) if group >= first else ():
                    fresh, row = batch[max(done - row, 0) :], row + len(batch)
                    if len(fresh):
                        yield Block(convert(fresh), {"group": group, "row": row})
            except DataLossError as damage:
                yield Block(failed(Failure(damage, from_reader=True)), {"group": group + 1})

    def table(self, file: BinaryIO, name: str, report: Report) -> Table:
        source = _File(self, file, name)
        sizes = source.stored_rows()
        if self.keep is not None:
            sizes = [0] * len(sizes)
            for group in source.groups():
                sizes[group] = sum(map(len, source.batches(group)))
                report(file.tell())
        return _Groups(self, name, source.metadata, splits_from(sizes))


class _File:
    """An open file, with just the chosen columns and rows."""

    def __init__(
        self, form: ParquetFormat, file: BinaryIO, name: str, metadata: Any = None
    ) -> None:
        self._file, self._name, self._keep = file, name, form.keep
        self._most = _FIRST_BATCH_ROWS
        with _reporting_damage(name):
            self._reader = pq.ParquetFile(
                file,
                metadata=metadata,
                buffer_size=BLOCK_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
            )
        self.metadata = self._reader.metadata
        stored = self._reader.schema_arrow
        self._given = list(form.columns or stored.names)
        require_columns(self._given, stored.names, name)
        require_columns(form.defaults, self._given, name)
        self.schema = pa.schema(map(stored.field, self._given))
        self._needed = self._given + self._filtered_by(stored)

    def _filtered_by(self, stored: pa.Schema) -> list[str]:
        """The other columns that the filter needs. An expression does not list its own."""
        if self._keep is None:
            return []
        empty = stored.empty_table()
        if problem := self._refusal(empty):
            raise InvalidArgumentError(f"`filters` does not fit {self._name}: {problem}")
        others = [column for column in stored.names if column not in self._given]
        return [column for column in others if self._refusal(empty.drop_columns(column))]

    def _refusal(self, table: pa.Table) -> str | None:
        try:
            table.filter(self._keep)
        except pa.ArrowException as error:
            return str(error).partition("\n")[0]
        return None

    def stored_rows(self) -> list[int]:
        return [self.metadata.row_group(n).num_rows for n in range(self.metadata.num_row_groups)]

    def groups(self) -> list[int]:
        """The row groups, without those whose statistics show that the filter keeps nothing."""
        if self._keep is None:
            return list(range(self.metadata.num_row_groups))
        from pyarrow.dataset import ParquetFileFormat

        with _reporting_damage(self._name):
            kept = ParquetFileFormat().make_fragment(self._file).subset(self._keep)
            return [group.id for group in kept.row_groups]

    def batches(self, group: int) -> Iterator[pa.RecordBatch]:
        about = self.metadata.row_group(group)
        fitting = _BATCH_BYTES * about.num_rows // max(about.total_byte_size, 1)
        size = min(max(fitting, 1), _BATCH_ROWS)
        first = min(size, self._most) if about.num_rows > _BATCH_ROWS // 2 else size
        with _reporting_damage(f"row group {group} of {self._name}"):
            for batch in self._reader.iter_batches(first, [group], self._needed):
                self._reader.reader.set_batch_size(size)
                self._most = _BATCH_ROWS
                batch.validate(full=True)
                if self._keep is not None:
                    kept = pa.table(batch).filter(self._keep).select(self._given)
                    yield from kept.combine_chunks().to_batches()
                else:
                    yield batch.select(self._given)


class _Groups(Table):
    """A row group can only be decoded from its start, so one that is asked for again is kept."""

    def __init__(self, form: ParquetFormat, name: str, metadata: Any, splits: Numbers) -> None:
        self._format, self._name, self._metadata, self._splits = form, name, metadata, splits
        self.size = int(splits[-1])
        self._visits: Counter[int] = Counter()
        self._kept: dict[int, list[Picker]] = {}

    def __reduce__(self) -> Any:
        return _Groups, (self._format, self._name, self._metadata, self._splits)

    def gather(self, file: BinaryIO, numbers: Numbers) -> Chunk:
        if len(numbers) == 1:
            group = int(self._splits.searchsorted(numbers[0], "right")) - 1
            row = int(numbers[0] - self._splits[group])
            for batch in self._kept.get(group, ()):
                if row < batch.length:
                    return Rows([batch.row(row)])
                row -= batch.length
        source = cache(partial(_File, self._format, file, self._name, self._metadata))
        wanted, slots = np.unique(numbers, return_inverse=True)
        cuts = wanted.searchsorted(self._splits)
        found = concat(
            self._of_group(
                source, group, wanted[cuts[group] : cuts[group + 1]] - self._splits[group]
            )
            for group in np.flatnonzero(cuts[1:] > cuts[:-1]).tolist()
        )
        if np.array_equal(wanted, numbers):
            return found
        return (found if len(wanted) == len(numbers) else found.lend()).take(slots)

    def _of_group(self, source: Callable[[], _File], group: int, rows: Numbers) -> Chunk:
        """`rows` ascend."""
        parts = []
        try:
            for batch in self._batches(source, group):
                if inside := rows.searchsorted(batch.length):
                    parts.append(batch.take(rows[:inside]))
                if not len(rows := rows[inside:] - batch.length):
                    break
        except DataLossError as damage:
            lost = dict.fromkeys(range(len(rows)), Failure(damage, from_reader=True))
            parts.append(with_failures(EMPTY, lost))
        return concat(parts)

    def _batches(self, source: Callable[[], _File], group: int) -> Iterable[Picker]:
        def decoded() -> Iterator[pa.RecordBatch]:
            return map(self._format.filled, source().batches(group))

        self._visits[group] += 1
        if self._visits[group] == 2:
            with suppress(DataLossError):  # The rows before the damage are still good.
                self._kept[group] = list(map(Picker, spilled(source().schema, decoded())))
        return self._kept.get(group) or map(Picker, decoded())
