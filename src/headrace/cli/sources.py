"""The files that a command was given: their format, their reader, and a pass over them."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, TypeVar

import click

import headrace as hr
from headrace.cli.reporting import progress
from headrace.core.chunks import Chunk, Failure, failed
from headrace.dataset.base import plan_of
from headrace.formats import files
from headrace.ops.files import ReadFiles
from headrace.runtime.fanout import map_at_once

if TYPE_CHECKING:
    import pyarrow as pa

_T = TypeVar("_T")

READERS: dict[str, Callable[..., hr.Dataset]] = {
    "tfrecord": hr.TFRecordDataset,
    "parquet": hr.ParquetDataset,
    "jsonl": hr.JsonLinesDataset,
    "csv": hr.CsvDataset,
    "text": hr.TextLineDataset,
    "tar": hr.TarDataset,
}
TABLES = ("parquet", "jsonl", "csv")

_SUFFIXES = {
    **{name: name for name in READERS},
    **dict.fromkeys(["tfrecords", "tfrec"], "tfrecord"),
    "ndjson": "jsonl",
    "pq": "parquet",
    "tsv": "csv",
    "txt": "text",
    "tgz": "tar",
}
_NOT_OPTIONS = {"filenames", "defaults", "record_defaults", "num_parallel_reads", "name"}


def suffixes_of(name: str) -> list[str]:
    """Last first, without a URL's query or a shard's number."""
    path = name if files.is_local(name) else name.partition("?")[0]
    return re.sub(r"-\d+-of-\d+$", "", path.rpartition("/")[2]).lower().split(".")[:0:-1]


def format_of(name: str, flag: str) -> str:
    for suffix in suffixes_of(name)[:2]:
        if suffix in _SUFFIXES:
            return _SUFFIXES[suffix]
    raise click.UsageError(f"The name {name!r} does not tell its format. Pass {flag}.")


class Part(NamedTuple):
    """Consecutive elements of one file."""

    file: str
    first: int
    elements: Chunk

    def split(self, count: int) -> tuple[Part, Part]:
        file, first, elements = self
        count = min(count, elements.length)
        rest = Part(file, first + count, elements.slice(count, elements.length))
        return Part(file, first, elements.slice(0, count)), rest

    def placed(self) -> Iterator[tuple[str, Any]]:
        for number, element in enumerate(self.elements.rows(), self.first):
            yield f"record {number} of {self.file}", element


class Source:
    def __init__(
        self,
        patterns: Sequence[str],
        kind: str | None,
        options: Mapping[str, Any],
        columns: Sequence[str] = (),
    ) -> None:
        self.names = files.expand(patterns)
        kinds = [kind] if kind else sorted({format_of(name, "--format") for name in self.names})
        if len(kinds) > 1:
            raise click.UsageError(f"The files must have one format, not {' and '.join(kinds)}.")
        self.kind, self.options, self.columns = kinds[0], options, columns
        build = READERS[self.kind]
        known = [name for name in inspect.signature(build).parameters if name not in _NOT_OPTIONS]
        if unknown := options.keys() - set(known):
            raise click.UsageError(
                f"{self.kind} has no option {min(unknown)!r}. It has {', '.join(known)}."
            )
        if columns and self.kind in TABLES:
            options = {**options, "select_cols" if self.kind == "csv" else "columns": columns}
        self.reader = build(self.names, **options)
        plan = plan_of(self.reader, "A reader")
        assert isinstance(plan, ReadFiles)
        self.format: Any = plan.format
        self.sizes = [stamp[0] or 0 for stamp in map_at_once(files.stamp, self.names)]

    def scan(self, description: str) -> Iterator[Part]:
        """Every file's elements, with whatever is wrong as failures. A table's are left empty."""
        read = self.format.checked if self.kind in TABLES else self.format.blocks
        for name, reading in self._passes(description, partial(read, start={})):
            first = 0
            try:
                for block in reading:
                    yield Part(name, first, block.elements.settled())
                    first += block.elements.length
            except (hr.Error, OSError) as error:
                yield Part(name, first, failed(Failure(error)))

    def intact(self, description: str) -> Iterator[Part]:
        """As `scan`, but raises the first failure."""
        for part in self.scan(description):
            for failure in part.elements.failures.values():
                raise failure.error
            yield part

    def schema(self) -> pa.Schema:
        """The columns of a table format."""
        return self.format.arrow_schema(self.names[0])

    def tables(self, description: str) -> Iterator[pa.Table]:
        """A table format's rows, all with its `schema`. In NumPy, nulls and time zones are lost."""
        schema = self.schema()
        ours = {field.name: field.type for field in schema}
        for name, tables in self._passes(description, self.format.arrow_tables):
            for table in tables:
                if table.schema == schema:
                    yield table
                    continue
                theirs = {field.name: field.type for field in table.schema}
                for key in ours | theirs:
                    if ours.get(key) != theirs.get(key):
                        raise hr.InvalidArgumentError(
                            f"Column {key!r} is {theirs.get(key, 'absent')} in {name}, but "
                            f"{ours.get(key, 'absent')} in {self.names[0]}."
                        )
                yield table.select(schema.names).cast(schema)

    def _passes(
        self, description: str, read: Callable[[BinaryIO, str], Iterator[_T]]
    ) -> Iterator[tuple[str, Iterator[_T]]]:
        """What `read` gives for each file, under one progress bar."""

        def reading(name: str, done: int) -> Iterator[_T]:
            with files.open_file(name) as file:
                for item in read(file, name):
                    show(done + file.tell())
                    yield item

        with progress(description, total := sum(self.sizes)) as show:
            for name, done in zip(self.names, accumulate(self.sizes, initial=0), strict=False):
                yield name, reading(name, done)
            show(total)
