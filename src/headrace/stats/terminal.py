"""Profiles and statistics as Rich tables. Names go in as `Text`, which is never read as markup."""

from __future__ import annotations

import io
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.constrain import Constrain
from rich.table import Table
from rich.text import Text

from headrace.stats import cells

if TYPE_CHECKING:
    from headrace.stats.aggregator import StatsAggregator
    from headrace.stats.profile import Profile

_BAR_WIDTH = 10
_UNLIMITED = 10_000
_EXPENDABLE = "Depth", "Bytes", "CPU", "Waited", "Buffer", "Threads", "Line"
"""The columns that a narrow terminal goes without, in this order."""


def plain(renderable: RenderableType) -> str:
    """Without colors, and as wide as it needs to be."""
    file = io.StringIO()
    Console(file=file, width=_UNLIMITED, color_system=None, force_jupyter=False).print(renderable)
    return "\n".join(map(str.rstrip, file.getvalue().splitlines())).strip("\n")


def live_options() -> dict[str, Any]:
    """For a display on standard error. What is printed goes above it, unless it is for a file."""
    on_screen = sys.stdout is not None and sys.stdout.isatty()
    return {"console": Console(stderr=True), "redirect_stdout": on_screen}


def text(words: str, style: str = "") -> Text:
    return Text(cells.printable(words), style)


def table(columns: Mapping[str, list[Text]], left: tuple[str, ...]) -> Table:
    """The columns named in `left` hold words, and the others numbers."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
    for title in columns:
        result.add_column(title, justify="left" if title in left else "right", overflow="fold")
    for row in zip(*columns.values(), strict=True):
        result.add_row(*row)
    return result


class ProfileView:
    def __init__(self, profile: Profile) -> None:
        self._profile = profile

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        columns = self._columns()
        for title in [*_EXPENDABLE, ""]:
            stages = table(columns, left=("Stage", "Line", "Share"))
            width = console.measure(stages, options=options.update_width(_UNLIMITED)).maximum
            if width <= options.max_width:
                break
            columns.pop(title, None)
        yield Constrain(Group(stages, "", self._diagnosis()), max(width, 80))

    def _columns(self) -> dict[str, list[Text]]:
        profile = self._profile
        figures = cells.stage_columns(profile)
        shares = cells.work_shares(profile)
        columns: dict[str, list[Text]] = {}
        for indent, index in cells.stage_flow(profile):
            stage = profile.stages[index]
            at_fault = stage is cells.culprit(profile)
            share = shares[index]
            bar = f"{share:4.0%} " + "█" * round(share * _BAR_WIDTH)
            row = {
                "Stage": text(indent + stage.name + " ◀" * at_fault, "bold red" * at_fault),
                "Line": text(cells.place(stage), "dim"),
                "Share": text(bar, "red" if at_fault else "cyan"),
                **{title: text(column[index]) for title, column in figures.items()},
            }
            for title, cell in row.items():
                columns.setdefault(title, []).append(cell)
        return columns

    def _diagnosis(self) -> Table:
        profile, diagnosis = self._profile, self._profile.diagnosis
        stage = cells.culprit(profile)
        where = f"{stage.name} ({cells.place(stage)}): " if stage else ""
        lines = {
            "Loop": f"{profile.elements:,} elements in {cells.duration(profile.seconds)} "
            f"({cells.rate(profile.elements, profile.seconds)}), "
            f"{diagnosis.wait_share:.0%} of it waiting for input",
            "Bottleneck": where + diagnosis.cause,
            "Evidence": diagnosis.evidence,
            "Advice": diagnosis.advice,
            "Gain": cells.gain(profile),
        }
        grid = Table.grid(padding=(0, 2))
        for title, words in lines.items():
            if words:
                grid.add_row(text(title, "bold"), text(words))
        return grid


def aggregator_view(aggregator: StatsAggregator) -> RenderableType:
    tables: list[RenderableType] = []
    if histograms := aggregator.histograms:
        rows = list(map(cells.histogram_figures, histograms.values()))
        figures = {title: [text(row[title]) for row in rows] for title in rows[0]}
        tables += ["", table({"Histogram": list(map(text, histograms)), **figures}, ("Histogram",))]
    for title, numbers in ("Scalar", aggregator.scalars), ("Counter", aggregator.counters):
        if numbers:
            values = [text(cells.number(value)) for value in numbers.values()]
            tables += ["", table({title: list(map(text, numbers)), "Value": values}, (title,))]
    return Group(*tables[1:]) if tables else text("No statistics have been recorded.")
