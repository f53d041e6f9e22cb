"""The report's drawings, as SVG. Their colors are in report.css."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import TYPE_CHECKING

from headrace.stats import cells
from headrace.stats.markup import Content, Markup, element

if TYPE_CHECKING:
    from headrace.stats.histogram import Histogram
    from headrace.stats.profile import Profile

_BOX_WIDTH, _BOX_HEIGHT, _GAP = 140, 70, 24
_COLUMNS = 7

_Point = tuple[int, int]


def _svg(width: float, height: float, label: str, *content: Content, **more: str) -> Markup:
    box = f"0 0 {width} {height}"
    return element("svg", *content, viewBox=box, role="img", aria_label=label, **more)


def _clipped(text: str, length: int) -> str:
    text = cells.printable(text)
    return text if len(text) <= length else text[: length - 1] + "…"


def _tone(profile: Profile, index: int) -> str:
    return "hot" if profile.stages[index] is cells.culprit(profile) else ""


def plan(profile: Profile) -> Markup:
    """Elements flow from left to right, and a long plan goes on below, as text does."""
    places = _places(profile)
    corners: dict[int, _Point] = {}
    floors: dict[int, int] = {}  # Where the band of each stage ends.
    floor = 0
    bands: defaultdict[int, dict[int, _Point]] = defaultdict(dict)
    for index, place in enumerate(places):
        bands[place[0] // _COLUMNS][index] = place
    for _, members in sorted(bands.items()):
        rows = {row: at for at, row in enumerate(sorted({row for _, row in members.values()}))}
        for index, (column, row) in members.items():
            x = _GAP // 2 + column % _COLUMNS * (_BOX_WIDTH + _GAP)
            corners[index] = x, floor + _GAP // 2 + rows[row] * (_BOX_HEIGHT + _GAP)
        floor += len(rows) * (_BOX_HEIGHT + _GAP)
        floors |= dict.fromkeys(members, floor)
    arrows = (
        _arrow(corners[index], corners[stage.consumer], floors[index])
        for index, stage in enumerate(profile.stages)
        if stage.consumer is not None
    )
    shares = enumerate(cells.work_shares(profile))
    boxes = (_box(profile, index, share, *corners[index]) for index, share in shares)
    return _svg(_COLUMNS * (_BOX_WIDTH + _GAP), floor, "The plan", arrows, boxes, class_="plan")


def _places(profile: Profile) -> list[_Point]:
    """Each stage's column and row. Every input but a stage's first starts a row of its own."""
    inputs = cells.stage_inputs(profile)
    steps, rows, fresh = [0], [0], count(1)
    for index, stage in enumerate(profile.stages):
        if (consumer := stage.consumer) is not None:
            steps.append(steps[consumer] + 1)
            rows.append(rows[consumer] if inputs[consumer][0] == index else next(fresh))
    last = max(steps)
    return [(last - step, row) for step, row in zip(steps, rows, strict=True)]


def _arrow(source: _Point, target: _Point, floor: int) -> Markup:
    start = f"M{source[0] + _BOX_WIDTH} {source[1] + _BOX_HEIGHT // 2}h{_GAP // 2 - 2}"
    new_band = f"V{floor}H1" if target[0] <= source[0] else ""
    end = f"V{target[1] + _BOX_HEIGHT // 2}H{target[0] - 2}m-5 -4l5 4l-5 4"
    return element("path", d=start + new_band + end, class_="arrow")


def _box(profile: Profile, index: int, share: float, x: int, y: int) -> Markup:
    stage = profile.stages[index]
    track = _BOX_WIDTH - 56
    return element(
        "g",
        element("title", f"{stage.name} ({stage.kind}), {stage.file}:{stage.line}"),
        element("rect", width=_BOX_WIDTH, height=_BOX_HEIGHT, rx=8, class_="box"),
        element("text", _clipped(stage.name, 15), x=10, y=22, class_="name"),
        element("text", _clipped(cells.place(stage), 20), x=10, y=39),
        element("rect", x=10, y=52, width=track, height=6, rx=3, class_="track"),
        element("rect", x=10, y=52, width=track * share, height=6, rx=3, class_="mark"),
        element("text", f"{share:.0%}", x=_BOX_WIDTH - 10, y=59, text_anchor="end"),
        transform=f"translate({x} {y})",
        class_=_tone(profile, index),
    )


def timeline(profile: Profile) -> Markup:
    """A row of recent calls for each stage. The profile must have spans."""
    left, width, pitch = 150, 1000, 22
    # Busy stages forget their calls sooner, and must not look idle for that.
    busiest = [span for span in profile.spans if profile.stages[span.stage] is profile.bottleneck]
    calls = defaultdict(list)
    for span in profile.spans:
        calls[span.stage].append(span)
    start = min(span.start for span in busiest or profile.spans)
    seconds = max(span.start + span.seconds for span in profile.spans) - start or 1e-9
    scale = (width - left) / seconds
    tops = {index: row * pitch for row, (_, index) in enumerate(cells.stage_flow(profile))}
    bottom = len(tops) * pitch

    def ticks() -> Iterator[Markup]:
        for tick, anchor in enumerate(["start", "middle", "middle", "middle", "end"]):
            x, label = left + (width - left) * tick / 4, cells.duration(seconds * tick / 4)
            yield element("line", x1=x, x2=x, y1=0, y2=bottom, class_="grid")
            yield element("text", label, x=x, y=bottom + 15, text_anchor=anchor)

    def row(index: int) -> Iterator[Markup]:
        yield element("text", _clipped(profile.stages[index].name, 20), y=15, class_="label")
        for span in calls[index]:
            if (end := span.start + span.seconds) >= start:
                tip = f"{span.elements:,} in {cells.duration(span.seconds)}"
                x = left + max(span.start - start, 0) * scale
                length = max(left + (end - start) * scale - x, 0.6)
                yield element(
                    "rect", element("title", tip), x=x, y=4, width=length, height=14, class_="call"
                )

    rows = (
        element("g", row(index), transform=f"translate(0 {top})", class_=_tone(profile, index))
        for index, top in tops.items()
    )
    return _svg(width, bottom + 20, "Recent calls", ticks(), rows, class_="timeline")


def histogram(values: Histogram) -> Markup:
    """A bar for each bucket, which makes the axis logarithmic. It must not be empty."""
    width, height = 300, 72
    indices = sorted(values.counts)
    # Hundreds of buckets lie between zero and any real value, so zero is drawn just apart.
    if values.min == 0 and len(indices) > 1:
        indices[0] = max(indices[0], indices[1] - 4)
    slots = indices[-1] - indices[0] + 1
    pitch = min(width / slots, 24)
    margin = (width - pitch * slots) / 2
    tallest = max(values.counts.values())

    def bars() -> Iterator[Markup]:
        for index, (low, high, held) in zip(indices, values.buckets(), strict=True):
            bounds = max(low, values.min), min(high, values.max)
            span = " to ".join(cells.quantity(bound, values.unit) for bound in bounds)
            tall = max(height * held / tallest, 1.5)
            yield element(
                "rect",
                element("title", f"{span}: {held:,}"),
                x=margin + (index - indices[0]) * pitch,
                y=height - tall,
                width=pitch * 0.85,
                height=tall,
                class_="mark",
            )

    axis = element("line", x1=0, x2=width, y1=height + 0.5, y2=height + 0.5, class_="grid")
    return _svg(width, height + 1, "The distribution, on a logarithmic axis", bars(), axis)
