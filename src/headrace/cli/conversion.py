"""`headrace convert`: from any of four formats to any other, by way of Arrow."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import click
import pyarrow as pa

from headrace.cli.reporting import Result, counted
from headrace.cli.sources import TABLES, Source, format_of, suffixes_of
from headrace.cli.writers import Writer
from headrace.core.errors import InvalidArgumentError
from headrace.formats import files
from headrace.formats.tfrecord.export import Export

_COMPRESSIONS = {"gz": "GZIP", "zst": "ZSTD", "bz2": "BZ2", "xz": "XZ", "zlib": "ZLIB"}


@contextmanager
def _staged(target: str, overwrite: bool) -> Iterator[Path]:
    try:
        with Export(target, None, overwrite).staged() as (path,):
            yield path
    except OSError as error:  # A full disk names no file, or only the hidden one.
        error.add_note(f"{target} is as it was.")
        raise


def convert(
    source: Source, target: str, kind: str | None, overwrite: bool, round_floats: bool, base64: bool
) -> Result:
    target = files.as_name(target)
    kind, suffixes = kind or format_of(target, "--to"), suffixes_of(target)
    compression = _COMPRESSIONS.get(suffixes[0], "") if suffixes else ""
    if unknown := {source.kind, kind} - {"tfrecord", *TABLES}:
        raise click.UsageError(f"{min(unknown)} is not tfrecord, parquet, jsonl or csv.")
    if kind == "parquet" and compression:
        raise click.UsageError(f"Parquet compresses itself. Leave .{suffixes[0]} off the name.")
    count = 0

    def counting(parts: Iterable[Any]) -> Iterator[Any]:
        nonlocal count
        for part in parts:
            count += len(part)
            yield part

    with _staged(target, overwrite) as path:
        writer = Writer(path, compression, "\t" if "tsv" in suffixes else ",", round_floats, base64)
        if source.kind == kind == "tfrecord" and not source.columns:
            parts = (part.elements.rows() for part in source.intact("Copying"))
            writer.records(chain.from_iterable(counting(parts)))
        else:
            schema, tables = _read(source)
            if not len(schema):
                for _ in tables:  # If damage is the cause, this raises it.
                    pass
                raise InvalidArgumentError(f"{source.names[0]} has no columns to convert.")
            getattr(writer, kind)(schema, counting(tables))
    data = {"output": target, "format": kind, "rows": count}
    return Result(data, [f"Wrote {counted(count, 'row')} to {target}."])


def _read(source: Source) -> tuple[pa.Schema, Iterator[pa.Table]]:
    if source.kind in TABLES:
        return source.schema(), source.tables("Converting")
    from headrace.cli.examples import Survey

    # The very last record may have a feature of its own, so no sample will do.
    survey = Survey(source.intact("Finding features"), source.columns)
    return survey.schema, survey.tables(source.intact("Converting"))
