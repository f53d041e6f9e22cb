"""Turns the meters of a running pipeline into a `Profile`."""

from collections.abc import Iterator

from headrace.core.meter import Meter
from headrace.stats.diagnosis import Conditions, Cost, diagnose
from headrace.stats.profile import Profile, Span, StageProfile


def collect(root: Meter, conditions: Conditions) -> Profile:
    """Other threads may be updating the meters, so the figures can be a call apart."""
    costs: list[Cost] = []
    spans: list[Span] = []
    stack: list[tuple[Meter, int | None, bool]] = [(root, None, False)]
    while stack:
        meter, consumer, inner = stack.pop()
        inputs = list(_inputs(meter))
        stack.extend((source, len(costs), inner) for source, inner in reversed(inputs))
        for thread, start, seconds, elements in list(meter.recent_calls):
            spans.append(Span(len(costs), thread, start - root.began, seconds, elements))
        stage = _stage(meter, [source for source, _ in inputs], consumer)
        costs.append(Cost(stage, meter.time.seconds, inner, meter.tuned, meter.in_processes))
    stages = tuple(cost.stage for cost in costs)
    spans.sort(key=lambda span: span.start)
    diagnosis = diagnose(costs, conditions)
    return Profile(stages, root.elements, conditions.seconds, diagnosis, tuple(spans))


def _inputs(meter: Meter) -> Iterator[tuple[Meter, bool]]:
    """The user's stages that feed this one, and whether each is an inner dataset."""
    for (role, *_), source in list(meter.inputs.items()):
        for visible in list(source.inputs.values()) if source.internal else [source]:
            yield visible, role == "inner"


def _stage(meter: Meter, inputs: list[Meter], consumer: int | None) -> StageProfile:
    # An internal stage, such as an inner dataset's buffer, counts as part of its owner.
    helpers = [source for source in list(meter.inputs.values()) if source.internal]
    parts = [meter, *helpers]
    waited = sum(part.waited for part in parts)
    clocks = [meter.time, *(part.background for part in parts)]
    own = sum(c.seconds for c in clocks) - waited - sum(m.time.seconds for m in inputs)
    idle = sum(c.idle_seconds for c in clocks) - waited - sum(m.time.idle_seconds for m in inputs)
    own = max(own, 0.0)
    buffer = next((part for part in helpers if part.buffer_capacity), meter)
    return StageProfile(
        name=meter.name or meter.kind,
        kind=meter.kind,
        file=meter.site.file,
        line=meter.site.line,
        consumer=consumer,
        elements=meter.elements,
        bytes=meter.bytes,
        self_time=own,
        cpu_time=min(max(own - idle, 0.0) + meter.worker_cpu_seconds, own),
        wait_time=waited,
        parallelism=meter.parallelism,
        interleave_depth=meter.interleave_depth,
        buffer_size=buffer.buffer_size,
        buffer_capacity=buffer.buffer_capacity,
        buffer_utilization=buffer.buffer_utilization.mean,
        thread_utilization=meter.thread_utilization.mean,
    )
