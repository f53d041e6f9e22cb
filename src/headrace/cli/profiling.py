"""`headrace profile`: runs a pipeline that a Python file defines."""

import json
import runpy
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import click
from rich.console import Console

from headrace.cli.reporting import Result
from headrace.dataset import Dataset


def profile(
    target: str,
    arguments: Sequence[str],
    elements: int | None,
    seconds: float,
    step_ms: float,
    trace: Path | None,
    html: Path | None,
) -> Result:
    dataset = _load(target, arguments)
    step = (lambda _: time.sleep(step_ms / 1000)) if step_ms else None
    # Drawn once, so that it takes no time from the pipeline.
    with Console(stderr=True).status("Profiling", refresh_per_second=0.01):
        found = dataset.profile(elements, seconds, step)
    if trace:
        found.save_trace(trace)
    if html:
        found.save_html(html)
    return Result(json.loads(found.to_json()), [found])


def _load(target: str, arguments: Sequence[str]) -> Dataset:
    file, _, name = target.rpartition(":")
    if not (file and name.isidentifier()):
        file, name = target, ""
    if not Path(file).is_file():
        raise click.UsageError(f"{file!r} is not a file.")
    sys.argv = [file, *arguments]
    sys.path.insert(0, str(Path(file).resolve().parent))
    defined = runpy.run_path(file, run_name="__headrace_profile__")
    datasets = [key for key, value in defined.items() if isinstance(value, Dataset)]
    chosen = name or (datasets[0] if len(datasets) == 1 else "dataset")
    if chosen not in defined:
        raise click.UsageError(
            f"{file} defines no {chosen!r}. Name a dataset, or a function that returns one, as in "
            f"{file}:NAME. Its datasets are: {', '.join(datasets) or 'none'}."
        )
    value = defined[chosen]() if callable(defined[chosen]) else defined[chosen]
    if not isinstance(value, Dataset):
        raise click.UsageError(f"{chosen!r} must give a dataset, not {type(value).__name__}.")
    return value
