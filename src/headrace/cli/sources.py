"""The files that a command was given: their format, their reader, and a pass over them."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple

import click

import headrace as hr
from headrace.cli.reporting import progress
from headrace.core.chunks import Chunk, Failure, Rows, failed
from headrace.formats import files
from headrace.formats.reader import Format
from headrace.ops.files import ReadFiles
from headrace.runtime.fanout import map_at_once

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

    def split(self, count: int) -> tuple["Part", "Part"]:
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
        assert isinstance(self.reader._plan, ReadFiles)
        self.format: Any = self.reader._plan.format
        self.sizes = [stamp[0] or 0 for stamp in map_at_once(files.stamp, self.names)]

    def scan(self, description: str, form: Format | None = None) -> Iterator[Part]:
        """Every file's elements under a progress bar, with whatever is wrong as failures."""
        with progress(description, sum(self.sizes)) as show:
            done = 0
            for name, size in zip(self.names, self.sizes, strict=True):
                first = 0
                try:
                    with files.open_file(name) as file:
                        for block in (form or self.format).blocks(file, name, {}):
                            show(done + file.tell())
                            yield Part(name, first, block.elements.settled())
                            first += block.elements.length
                except (hr.Error, OSError) as error:
                    yield Part(name, first, failed(Failure(error)))
                show(done := done + size)

    def intact(self, description: str, form: Format | None = None) -> Iterator[Part]:
        """As `scan`, but raises the first failure."""
        for part in self.scan(description, form):
            for failure in part.elements.failures.values():
                raise failure.error
            yield part

    def tables(self, description: str) -> Iterator[tuple[str, Any]]:
        """A table format's rows as Arrow has them. In NumPy, nulls and time zones would be lost."""
        parsed: list[Any] = []

        def set_aside(table: Any) -> Chunk:
            parsed.append(table)
            return Rows([None] * len(table))

        form = copy(self.format)
        form.chunk = set_aside
        for name, _, _ in self.intact(description, form):
            while parsed:
                yield name, parsed.pop(0)
