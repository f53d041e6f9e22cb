"""`headrace verify` and `headrace index`."""

import os
import re
from typing import Any

from headrace.cli.reporting import Result, counted
from headrace.cli.sources import Source
from headrace.core.errors import FailedPreconditionError
from headrace.formats.index import FOLDER_VARIABLE, cache_folder

LISTED_PROBLEMS = 100
"""For each file. The rest are only counted."""


def verify(source: Source) -> Result:
    reports: dict[str, dict[str, Any]] = {
        name: {"file": name, "intact": 0, "problem_count": 0, "problems": []}
        for name in source.names
    }
    for name, _, chunk in source.scan("Verifying"):
        report, failures = reports[name], list(chunk.failures.values())
        report["intact"] += chunk.length - len(failures)
        report["problem_count"] += len(failures)
        room = LISTED_PROBLEMS - len(report["problems"])
        report["problems"] += [str(failure.error) for failure in failures[:room]]
    damaged = [report for report in reports.values() if report["problem_count"]]
    view: list[str] = []
    for report in damaged:
        view += report["problems"]
        if unlisted := report["problem_count"] - len(report["problems"]):
            view.append(f"{report['file']} has {counted(unlisted, 'more problem')}.")
    intact = counted(sum(report["intact"] for report in reports.values()), "intact row")
    verdict = f"Problems in {len(damaged):,} of" if damaged else "No problems in"
    view.append(f"{verdict} {counted(len(reports), 'file')}, with {intact}.")
    return Result({"ok": not damaged, "files": list(reports.values())}, view, not damaged)


def index(source: Source) -> Result:
    folder = None if source.kind == "parquet" else cache_folder() / "indexes"
    if folder:  # A reader would get by with an index in memory, but here that would be no use.
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise FailedPreconditionError(f"Cannot write to {folder}. Set {FOLDER_VARIABLE}.")
    try:
        count = len(source.reader[:])
    except FailedPreconditionError as refusal:  # The user wrote no stage, so none is named.
        reason = re.sub(r"^Stage .*? since ", "", str(refusal))
        raise FailedPreconditionError(f"{reason} `headrace convert` can rewrite it.") from None
    where = f"Large files have an index in {folder}." if folder else "Parquet needs no index."
    summary = f"{counted(count, 'row')} in {counted(len(source.names), 'file')}. {where}"
    data = {"files": source.names, "count": count, "folder": folder and str(folder)}
    return Result(data, [summary])
