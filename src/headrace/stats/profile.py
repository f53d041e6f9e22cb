"""A profile: a snapshot of what each stage of a running pipeline has done."""

from dataclasses import dataclass
from enum import StrEnum


@dataclass(frozen=True)
class StageProfile:
    """All the runs of one stage, added up. Times are in seconds."""

    name: str
    """The stage's `name=`, or else its kind."""

    kind: str
    file: str
    line: int

    consumer: int | None
    """The index in `Profile.stages` of the stage that this one feeds. None for the last stage."""

    elements: int
    bytes: int
    """Exact for the first 1,024 elements or 2 MiB, and estimated from samples after that."""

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


@dataclass(frozen=True)
class Span:
    """One recent call to a stage. `start` counts from the start of the iterator."""

    stage: int
    thread: int
    start: float
    seconds: float
    elements: int


@dataclass(frozen=True)
class Profile:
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
        return self.diagnosis.stage
