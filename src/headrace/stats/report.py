"""The HTML report. It runs no script and loads nothing, and a notebook shows the same sections."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from importlib.resources import files
from typing import TYPE_CHECKING

from headrace.stats import cells, charts
from headrace.stats.markup import Content, Markup, element

if TYPE_CHECKING:
    from headrace.stats.aggregator import StatsAggregator
    from headrace.stats.histogram import Histogram
    from headrace.stats.profile import Profile

_TITLE = "Headrace input pipeline report"


def page(sections: Content) -> str:
    head = element(
        "head",
        Markup('<meta charset="utf-8"><meta name="viewport" content="width=device-width">'),
        element("title", _TITLE),
    )
    body = element("body", fragment([element("h1", _TITLE), sections]), style="margin:0")
    return "<!doctype html>" + element("html", head, body, lang="en", class_="headrace-page")


def fragment(sections: Content) -> Markup:
    """Its styles apply to nothing outside it, and a notebook takes no `$name$` for a formula."""
    styles = Markup(files("headrace.stats").joinpath("report.css").read_text("utf-8"))
    return element(
        "div", element("style", styles), sections, class_="headrace tex2jax_ignore mathjax_ignore"
    )


def profile_sections(profile: Profile) -> Iterator[Markup]:
    yield _verdict(profile)
    yield _section("Plan", "With each stage's share of all the work.", charts.plan(profile))
    legend = (
        "Own time leaves out a stage's inputs, and is summed over its threads. The solid part of "
        "a bar ran on a core. In brackets: how busy threads were, and how full buffers."
    )
    yield _section("Stages", legend, _stages(profile))
    if profile.spans:
        note = "Each stage keeps its latest slow calls. A call includes those to serial inputs."
        yield _section("Timeline", note, charts.timeline(profile))


def aggregator_sections(aggregator: StatsAggregator) -> Iterator[Markup]:
    histograms, numbers = aggregator.histograms, aggregator.scalars | aggregator.counters
    if histograms:
        figures = element("div", map(_figure, histograms, histograms.values()), class_="figures")
        yield _section("Histograms", "From the least value to the greatest, on log axes.", figures)
    if numbers:
        texts = {tag: cells.number(value) for tag, value in numbers.items()}
        yield _section("Scalars and counters", "", _facts(texts, "numbers"))
    if not histograms and not numbers:
        yield _section("Statistics", "None have been recorded.", "")


def _section(title: str, note: str, content: Content) -> Markup:
    heading = element("h2", title), element("p", note, class_="note")
    return element("section", heading, element("div", content, class_="scroll"))


def _facts(facts: Mapping[str, str], kind: str) -> Markup:
    pairs = (element("div", element("dt", key), element("dd", facts[key])) for key in facts)
    return element("dl", pairs, class_=kind)


def _bar(whole: float, solid: float) -> Markup:
    """`whole` is a share of the track, and `solid` a share of that."""
    filled = element("b", element("b", style=f"width:{solid:.1%}"), style=f"width:{whole:.1%}")
    return element("span", filled, class_="bar")


def _with_code(sentence: str) -> list[str]:
    """Sets what is between backticks as code."""
    parts = sentence.split("`")
    return [element("code", part) if at % 2 else part for at, part in enumerate(parts)]


def _verdict(profile: Profile) -> Markup:
    diagnosis, stage, gain = profile.diagnosis, cells.culprit(profile), cells.gain(profile)
    where = f"Bottleneck, at {cells.place(stage)}" if stage else "The pipeline keeps up"
    title = (
        [element("span", stage.name), f": {diagnosis.cause}"]
        if stage
        else diagnosis.cause.capitalize()
    )
    finding = element(
        "div",
        element("p", where, class_="note"),
        element("h2", title),
        element("p", _with_code(diagnosis.evidence)),
        element(
            "p",
            _with_code(diagnosis.advice),
            gain and [" ", element("strong", gain)],
            class_="advice",
        ),
    )
    totals = {
        "Elements": f"{profile.elements:,}",
        "Time": cells.duration(profile.seconds),
        "Rate": cells.rate(profile.elements, profile.seconds),
    }
    waiting = element(
        "div",
        element("p", f"{diagnosis.wait_share:.0%}", class_="headline"),
        element("p", "of the loop's time went to waiting for input", class_="note"),
        _bar(diagnosis.wait_share, 1),
        _facts(totals, "totals"),
    )
    return element("section", finding, waiting, class_="verdict hot" if stage else "verdict")


def _stages(profile: Profile) -> Markup:
    columns = cells.stage_columns(profile)
    longest = max(stage.self_time for stage in profile.stages)

    def row(indent: str, index: int) -> Markup:
        stage = profile.stages[index]
        on_core = cells.share(stage.cpu_time, stage.self_time)
        return element(
            "tr",
            element("th", element("span", indent, class_="indent"), stage.name, scope="row"),
            element("td", cells.place(stage), class_="words", title=stage.file),
            element("td", _bar(cells.share(stage.self_time, longest), on_core), class_="wide"),
            (element("td", column[index]) for column in columns.values()),
            class_="hot" if stage is cells.culprit(profile) else "",
        )

    titles = element(
        "tr",
        (element("th", title, class_="words") for title in ("Stage", "Line", "Work")),
        (element("th", title) for title in columns),
    )
    rows = (row(*entry) for entry in cells.stage_flow(profile))
    return element("table", element("thead", titles), element("tbody", rows))


def _figure(tag: str, histogram: Histogram) -> Markup:
    return element(
        "figure",
        element("figcaption", tag),
        charts.histogram(histogram) if histogram.count else "",
        _facts(cells.histogram_figures(histogram), "spread"),
    )
