"""The ways to look at both a profile and an aggregator. Each loads its library on first use."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headrace.core.errors import InvalidArgumentError
from headrace.stats import prometheus

if TYPE_CHECKING:
    from rich.console import RenderableType

    from headrace.stats.markup import Markup


class Viewable:
    """Prints as a table, and shows as a report in a notebook."""

    def __rich__(self) -> RenderableType:
        raise NotImplementedError

    def _sections(self) -> Iterator[Markup]:
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """Everything, as plain dicts, lists, strings and numbers."""
        raise NotImplementedError

    def get_summary(self) -> bytes:
        """A serialized TensorBoard `Summary`, which `hr.EventWriter` writes to an event file."""
        raise NotImplementedError

    def collect(self) -> Iterator[Any]:
        """The metric families, which makes this a collector for a Prometheus registry."""
        raise NotImplementedError

    def __repr__(self) -> str:
        from headrace.stats import terminal

        return terminal.plain(self.__rich__())

    def _repr_html_(self) -> str:
        from headrace.stats import report

        return str(report.fragment(self._sections()))

    def save_html(self, path: str | os.PathLike[str], *others: Viewable) -> None:
        """Writes a self-contained report, which also shows any other profiles or aggregators.

        >>> aggregator = hr.StatsAggregator()
        >>> timed = hr.Dataset.range(100).apply(hr.latency_stats("read"))
        >>> profile = timed.apply(hr.set_stats_aggregator(aggregator)).profile()
        >>> profile.save_html(tmp_path / "report.html", aggregator)
        """
        from headrace.stats import report

        sections = [viewable(subject)._sections() for subject in (self, *others)]
        Path(path).write_text(report.page(sections), "utf-8")

    def to_json(self, indent: int | None = None) -> str:
        """`to_dict()` as strict JSON, with null for NaN.

        >>> hr.StatsAggregator().to_json()
        '{"histograms": {}, "scalars": {}, "counters": {}}'
        """
        return json.dumps(_finite(self.to_dict()), indent=indent)

    def to_prometheus(self) -> str:
        """The metrics in Prometheus's text format. It needs the extra `prometheus`.

        >>> "headrace_loop_elements 3.0" in hr.Dataset.range(3).profile().to_prometheus()
        True
        """
        return str(prometheus.client().generate_latest(self).decode())


def viewable(subject: Any) -> Viewable:
    if not isinstance(subject, Viewable):
        raise InvalidArgumentError(
            f"Expected an hr.StatsAggregator or a profile, not {type(subject).__name__}."
        )
    return subject


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
