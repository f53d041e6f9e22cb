"""The commands and their arguments. Each loads what it needs when it runs."""

import gc
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import headrace
from headrace.cli import checking
from headrace.cli.options import reader_options
from headrace.cli.reporting import Result, reported
from headrace.cli.sources import READERS, TABLES, Source
from headrace.runtime.allocator import keep_freed_blocks


class _WithoutPandas:
    """PyArrow loads pandas wherever it is installed, only to ask whether a list is a Series."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("This command does without pandas.", name=name)


def main() -> None:
    """The whole of a process. On a small file, most of its time goes to starting and ending."""
    if sys.argv[1:2] != ["profile"]:  # No other command runs a user's code.
        sys.meta_path.insert(0, _WithoutPandas())
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # To clear up.
    keep_freed_blocks()
    try:
        commands(prog_name="headrace")
    finally:
        gc.freeze()  # Spares the last collection a walk over all of Numba.


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(headrace.__version__, prog_name="headrace")
def commands() -> None:
    """Look into, check and convert training data, and profile input pipelines.

    FILES are paths, quoted globs or URLs. The exit code is 0 for success, 1 for bad data or any
    other failure, and 2 for a wrong command line.
    """


def _reading(command: Callable[..., None]) -> Callable[..., None]:
    """Adds what a `Source` is made from."""
    patterns = click.argument("patterns", metavar="FILES...", nargs=-1, required=True)
    kind = click.option(
        "-f", "--format", "kind", type=click.Choice(READERS), help="If the names do not tell it."
    )
    options = click.option(
        "-o",
        "--option",
        "options",
        metavar="NAME=VALUE",
        multiple=True,
        callback=reader_options,
        help="An argument for the reader, such as encoding=cp1252. May be repeated.",
    )
    return patterns(kind(options(command)))


@commands.command()
@_reading
@click.option("-n", "--rows", type=click.IntRange(0), default=3, help="How many rows to show.")
@click.option("--count/--no-count", default=True, help="Read everything, to count the rows.")
@reported
def inspect(rows: int, count: bool, **source: Any) -> Result:
    """Show the schema, counts, first rows and code to paste."""
    from headrace.cli import inspection

    return inspection.inspect(Source(**source), source["patterns"], rows, count)


@commands.command()
@_reading
@reported
def verify(**source: Any) -> Result:
    """Read everything, and give the place of any damage."""
    return checking.verify(Source(**source))


@commands.command()
@_reading
@reported
def index(**source: Any) -> Result:
    """Build the indexes for random access ahead of time."""
    return checking.index(Source(**source))


@commands.command()
@_reading
@click.argument("output")
@click.option(
    "--to", type=click.Choice(["tfrecord", *TABLES]), help="If OUTPUT's name does not tell it."
)
@click.option("-c", "--column", "columns", multiple=True, help="Keep this one. May be repeated.")
@click.option("--overwrite", is_flag=True, help="Replace OUTPUT if it exists.")
@click.option("--round-floats", is_flag=True, help="Round float64 to a TFRecord's float32.")
@click.option("--base64", is_flag=True, help="Encode bytes for JSON Lines and CSV.")
@reported
def convert(
    output: str, to: str | None, overwrite: bool, round_floats: bool, base64: bool, **source: Any
) -> Result:
    """Convert between TFRecord, Parquet, JSON Lines and CSV.

    OUTPUT appears only once it is whole. A value that it cannot hold unchanged is an error.
    """
    from headrace.cli import conversion

    return conversion.convert(Source(**source), output, to, overwrite, round_floats, base64)


@commands.command()
@click.argument("target", metavar="FILE[:NAME]")
@click.argument("arguments", nargs=-1)
@click.option("--elements", type=click.IntRange(1), help="Stop after so many elements.")
@click.option(
    "--seconds",
    type=click.FloatRange(0, min_open=True),
    default=3.0,
    help="Stop after so many seconds.",
)
@click.option(
    "--step-ms", type=click.FloatRange(0), default=0.0, help="Stand in for a step this long."
)
@click.option(
    "--trace", type=click.Path(dir_okay=False, path_type=Path), help="Save a trace for Perfetto."
)
@click.option(
    "--html", type=click.Path(dir_okay=False, path_type=Path), help="Save the report as a page."
)
@reported
def profile(**arguments: Any) -> Result:
    """Run a pipeline from a Python file, and find its bottleneck.

    NAME is a dataset, or a function that returns one. Without it, the file's only dataset is taken,
    or else `dataset`. ARGUMENTS, after `--`, go to the file.
    """
    from headrace.cli import profiling

    return profiling.profile(**arguments)
