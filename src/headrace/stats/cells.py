"""The words and numbers of a view, which the terminal and the HTML report share."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from headrace.stats.histogram import Histogram
    from headrace.stats.profile import Profile, StageProfile

_MOST_RAILS = 12
"""Branches within branches are indented no further than this."""

_T = TypeVar("_T")


def printable(text: str) -> str:
    """Spells out control characters, so that a name cannot move the cursor or break a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _scaled(value: float, units: Sequence[str]) -> str:
    """Three digits, in the fitting one of `units`, each of which is a thousand times the last."""
    for unit in units[:-1]:
        if abs(value) < 999.5:
            return f"{value:.3g}{unit}"
        value /= 1000
    return f"{value:.3g}{units[-1]}" if abs(value) < 999.5 else f"{value:,.0f}{units[-1]}"


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e9, [" ns", " µs", " ms", " s"]) if seconds else "0 s"


def size(count: float) -> str:
    return _scaled(count, [" B", " kB", " MB", " GB", " TB"])


def rate(elements: float, seconds: float = 1.0) -> str:
    return _scaled(elements / seconds if seconds else 0, ["/s", "k/s", "M/s", "G/s"])


def number(value: float) -> str:
    return f"{value:,.0f}" if value % 1 == 0 or abs(value) >= 1000 else f"{value:.3g}"


def quantity(value: float, unit: str) -> str:
    if math.isnan(value):
        return "-"
    if unit == "microseconds":
        return duration(value / 1e6)
    return size(value) if unit == "bytes" else number(value)


def share(part: float, whole: float) -> float:
    return min(max(part / whole, 0), 1) if whole > 0 else 0


def work_shares(profile: Profile) -> list[float]:
    """Each stage's part of all stages' own time."""
    total = sum(stage.self_time for stage in profile.stages)
    return [share(stage.self_time, total) for stage in profile.stages]


def place(stage: StageProfile) -> str:
    return f"{os.path.basename(stage.file)}:{stage.line}"


def _used(amount: str, utilization: float | None) -> str:
    return amount if utilization is None else f"{amount} ({utilization:.0%})"


def _buffer(stage: StageProfile) -> str:
    if stage.buffer_capacity is None:
        return ""
    return _used(f"{stage.buffer_size or 0:,}/{stage.buffer_capacity:,}", stage.buffer_utilization)


STAGE_COLUMNS: dict[str, Callable[[StageProfile], str]] = {
    "Elements": lambda stage: f"{stage.elements:,}",
    "Bytes": lambda stage: size(stage.bytes),
    "Own time": lambda stage: duration(stage.self_time),
    "CPU": lambda stage: f"{share(stage.cpu_time, stage.self_time):.0%}" if stage.self_time else "",
    "Waited": lambda stage: duration(stage.wait_time) if stage.wait_time else "",
    "Threads": lambda stage: _used(str(stage.parallelism), stage.thread_utilization),
    "Buffer": _buffer,
    "Depth": lambda stage: str(stage.interleave_depth or ""),
}


def stage_columns(profile: Profile) -> dict[str, list[str]]:
    """A cell for each stage, in the columns that have anything to show."""
    columns = {title: list(map(cell, profile.stages)) for title, cell in STAGE_COLUMNS.items()}
    return {title: cells for title, cells in columns.items() if any(cells)}


def histogram_figures(histogram: Histogram) -> dict[str, str]:
    figures = {
        "Min": histogram.min,
        "Median": histogram.percentile(50),
        "Mean": histogram.mean,
        "99%": histogram.percentile(99),
        "Max": histogram.max,
    }
    texts = {title: quantity(value, histogram.unit) for title, value in figures.items()}
    return {"Count": f"{histogram.count:,}", **texts}


def culprit(profile: Profile) -> StageProfile | None:
    """The bottleneck, unless the pipeline keeps up with the loop."""
    return profile.bottleneck if profile.diagnosis.blames_the_pipeline else None


def gain(profile: Profile) -> str:
    """Empty where the advice promises nothing."""
    speedup = profile.diagnosis.speedup
    return f"about {speedup:.{int(speedup < 10)}f}x faster" if speedup >= 1.05 else ""


def flow(last: _T, inputs: Callable[[_T], Sequence[_T]]) -> list[tuple[str, _T]]:
    """Stages in the order in which a program adds them, each with its indentation.

    A stage's first input continues its line, and each other is a branch just above it.
    """
    rows, stack = [], [(0, last)]
    while stack:
        depth, stage = stack.pop()
        sources = inputs(stage)
        indent = "│ " * min(depth - 1, _MOST_RAILS) + ("│ " if sources else "┌ ")
        rows.append((indent if depth else "", stage))
        stack += [(depth + bool(at), source) for at, source in enumerate(sources)]
    return rows[::-1]


def stage_inputs(profile: Profile) -> list[list[int]]:
    """The indices of the stages that feed each stage."""
    inputs: list[list[int]] = [[] for _ in profile.stages]
    for index, stage in enumerate(profile.stages):
        if stage.consumer is not None:
            inputs[stage.consumer].append(index)
    return inputs


def stage_flow(profile: Profile) -> list[tuple[str, int]]:
    return flow(0, stage_inputs(profile).__getitem__)
