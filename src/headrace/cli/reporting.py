"""How every command shows its progress, its result and its failure."""

import json
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import wraps
from time import monotonic
from typing import Any, NamedTuple

import click

from headrace.core.errors import Error
from headrace.stats.cells import printable

FAILED = 1
INTERRUPTED = 130

_REDRAW_SECONDS = 0.1


class Result(NamedTuple):
    data: dict[str, Any]
    """What `--json` prints."""

    view: Sequence[Any]
    """Lines, which are never wrapped, and whatever else Rich can print."""

    ok: bool = True


def reported(command: Callable[..., Result]) -> Callable[..., None]:
    """Gives a command `--json` and its exit code. Only the result goes to standard output."""

    @click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
    @wraps(command)
    def run(as_json: bool, **arguments: Any) -> None:
        try:
            with redirect_stdout(sys.stderr):
                result = command(**arguments)
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)
        except click.ClickException:
            raise
        except Exception as error:
            message = _explain(error)
            result = Result(
                {"error": {"type": type(error).__name__, "message": message}}, [], False
            )
        try:
            _show(result, as_json)
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)
        except OSError as error:
            if not isinstance(error, BrokenPipeError):  # That is only `head`, which has enough.
                click.echo(f"Error: Cannot print the result: {error.strerror}.", err=True)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes once more as it ends.
            sys.exit(FAILED)
        sys.exit(0 if result.ok else FAILED)

    return run


def _show(result: Result, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(result.data))
        return
    for part in result.view:
        if isinstance(part, str):
            click.echo(printable(part))
        else:
            from rich.console import Console

            Console(markup=False, emoji=False, highlight=False).print(part)


def _explain(error: Exception) -> str:
    """An error that is not about data or files comes from code, so it gets its traceback."""
    message = str(error).replace("`overwrite=True`", "--overwrite")
    lines = [message, *getattr(error, "__notes__", ())]
    if isinstance(error, Error | OSError):
        click.echo("Error: " + "\n".join(map(printable, lines)), err=True)
    else:
        traceback.print_exception(error)
    return " ".join(lines)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextmanager
def progress(description: str, total_bytes: int) -> Iterator[Callable[[int], None]]:
    """Gives a function to tell how many bytes are done. Only a terminal gets a bar."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from headrace.stats.progress import ProgressBar

    unit, label = (10**6, "MB") if total_bytes >= 10**8 else (1000, "kB")
    bar = ProgressBar(f"{description} ({label})", 0, total_bytes // unit)
    latest, next_redraw = 0, 0.0

    def show(done: int) -> None:
        nonlocal latest, next_redraw
        latest = done // unit
        if monotonic() >= next_redraw:
            next_redraw = monotonic() + _REDRAW_SECONDS
            bar.show(latest)

    try:
        yield show
    finally:
        bar.close(latest)
