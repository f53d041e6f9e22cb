"""A profile: a snapshot of what each stage of a running pipeline has done."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headrace.stats import cells, prometheus
from headrace.stats.summary import encode_summary
from headrace.stats.trace import trace_events
from headrace.stats.views import Viewable

if TYPE_CHECKING:
    from rich.console import RenderableType

    from headrace.stats.markup import Markup


@dataclass(frozen=True)
class StageProfile:
    """All the runs of one stage, added up. Times are in seconds.

    >>> batch, source = hr.Dataset.range(100).batch(10, name="tens").profile().stages
    >>> batch.name, batch.kind, source.elements, source.bytes
    ('tens', 'batch', 100, 800)
    """

    name: str
    """The stage's `name=`, or else its kind."""

    kind: str
    file: str
    line: int

    consumer: int | None
    """The index in `Profile.stages` of the stage that this one feeds. None for the last stage."""

    elements: int
    bytes: int
    """Exact for at least the first 128 elements or 2 MiB, and estimated from samples later."""

    self_time: float
    """The time in the stage's own work, summed over its threads, without that of its inputs."""

    cpu_time: float
    """The part of `self_time` in which a core was running it."""

    wait_time: float
    """How long its consumer waited for the stage's background threads."""

    parallelism: int
    interleave_depth: int
    """The number of parallel interleaves between the output and the stage, not counting itself."""

    buffer_size: int | None = None
    buffer_capacity: int | None = None
    buffer_utilization: float | None = None
    """The mean share of the buffer that was full when an element was taken."""

    thread_utilization: float | None = None


class Cause(StrEnum):
    HOLDS_THE_GIL = "holds the GIL"
    USES_ALL_CORES = "uses all cores"
    WAITS_ON_IO = "waits on I/O"
    TOO_LITTLE_PARALLELISM = "too little parallelism"
    NO_PREFETCH = "no prefetch"
    SLOW_CONSUMER = "the consumer is the slow side"


@dataclass(frozen=True)
class Diagnosis:
    """Why the training loop waits, and what to change.

    >>> import time
    >>> slow = hr.Dataset.range(3).map(lambda x: time.sleep(0.1), name="download")
    >>> diagnosis = slow.profile().diagnosis
    >>> diagnosis.blames_the_pipeline, diagnosis.stage.name, str(diagnosis.cause)
    (True, 'download', 'waits on I/O')
    """

    wait_share: float
    """The share of the training loop's time that went to waiting for input."""

    stage: StageProfile
    cause: Cause
    evidence: str
    """One sentence on what was measured."""

    advice: str
    """The change to make."""

    speedup: float
    """An estimate of how many times faster the loop would then run."""

    @property
    def blames_the_pipeline(self) -> bool:
        """If not, `stage` is merely the slowest of stages that all keep up."""
        return self.cause is not Cause.SLOW_CONSUMER


@dataclass(frozen=True)
class Span:
    """One recent call to a stage. `start` counts from the start of the iterator."""

    stage: int
    thread: int
    start: float
    seconds: float
    elements: int


@dataclass(frozen=True, repr=False)
class Profile(Viewable):
    """What `Iterator.profile` and `Dataset.profile` give. It prints as a table.

    >>> profile = hr.Dataset.range(100).batch(10).profile()
    >>> profile.bottleneck in profile.stages, profile.to_dict()["elements"]
    (True, 10)
    >>> b"input/wait_share" in profile.get_summary(), next(profile.collect()).name
    (True, 'headrace_loop_elements')
    """

    stages: tuple[StageProfile, ...]
    """Depth first from the output, so each stage comes before its inputs."""

    elements: int
    """How many the training loop has taken."""

    seconds: float
    """The training loop's time, from its first request on."""

    diagnosis: Diagnosis
    spans: tuple[Span, ...]

    @property
    def bottleneck(self) -> StageProfile:
        """The stage that causes most of the loop's waiting."""
        return self.diagnosis.stage

    def to_dict(self) -> dict[str, Any]:
        """The fields. The diagnosis gives its stage as an index into `stages`."""
        index = [stage is self.bottleneck for stage in self.stages].index(True)
        diagnosis = {**vars(self.diagnosis), "stage": index, "cause": str(self.diagnosis.cause)}
        return {
            "elements": self.elements,
            "seconds": self.seconds,
            "diagnosis": diagnosis,
            "stages": list(map(asdict, self.stages)),
            "spans": list(map(asdict, self.spans)),
        }

    def get_summary(self) -> bytes:
        numbers = {
            "input/wait_share": self.diagnosis.wait_share,
            "input/elements_per_second": self.elements / self.seconds if self.seconds else 0,
        }
        for index, stage in enumerate(self.stages):
            numbers[f"input_self_seconds/{index}_{cells.printable(stage.name)}"] = stage.self_time
        return encode_summary({}, numbers)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes each stage's latest calls as a trace, to open at https://ui.perfetto.dev.

        >>> hr.Dataset.range(100).batch(10).profile().save_trace(tmp_path / "trace.json")
        """
        Path(path).write_text(json.dumps({"traceEvents": trace_events(self)}))

    def collect(self) -> Iterator[Any]:
        return prometheus.profile_metrics(self)

    def __rich__(self) -> RenderableType:
        from headrace.stats import terminal

        return terminal.ProfileView(self)

    def _sections(self) -> Iterator[Markup]:
        from headrace.stats import report

        return report.profile_sections(self)
