"""Says why the training loop waits, and what to change. A pure function of the measurements."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from headrace.stats.profile import Cause, Diagnosis, StageProfile

_NEGLIGIBLE_WAIT = 0.1
_WORTH_OVERLAPPING = 0.25
"""The share of its time that the loop must spend on its own work for a prefetch to be the cure."""

_INTERPRETER_BOUND_SECONDS = 50e-6
_WAITING_THREADS = 16
"""What an estimate takes the tuner to reach for work that waits. It may well go further."""

_MAPS = frozenset({"map", "random_map", "from_indexable"})
_READERS = frozenset(
    f"{kind}Dataset"
    for kind in ("TFRecord", "TextLine", "FixedLengthRecord", "Tar", "Csv", "JsonLines", "Parquet")
)
_COMPILED = _READERS | {"parse_example"}
_AUTOTUNE = "`num_parallel_calls=hr.AUTOTUNE`"


class Cost(NamedTuple):
    stage: StageProfile
    seconds: float
    """The time that its consumer spent in calls to it."""

    inner: bool = False
    """Whether it is the last stage of an inner dataset."""

    tuned: bool = False
    in_processes: bool = False


class Conditions(NamedTuple):
    """What was measured of the training loop and of the process as a whole."""

    seconds: float
    cpu_seconds: float
    cores: int
    gil_share: float


class _Finding(NamedTuple):
    cause: Cause
    evidence: str
    advice: str
    stage_speedup: float


def diagnose(costs: Sequence[Cost], conditions: Conditions) -> Diagnosis:
    """`costs` has each stage before its inputs."""
    seconds = max(conditions.seconds, costs[0].seconds, 1e-9)
    wait_share = costs[0].seconds / seconds
    shares = _blame(costs)
    index = max(range(len(costs)), key=shares.__getitem__)
    chain = [costs[index]]
    while (consumer := chain[-1].stage.consumer) is not None:
        chain.append(costs[consumer])
    stage = chain[0].stage

    # A loop that needs the GIL back after each step waits for the pipeline outside `next`.
    in_process = sum(cost.stage.cpu_time for cost in costs if not cost.in_processes) / seconds
    if conditions.gil_share > 0.6 and in_process > 0.6:
        wait_share = max(wait_share, min(in_process, conditions.gil_share))

    if wait_share < _NEGLIGIBLE_WAIT:
        evidence = f"The loop waited for input for only {wait_share:.0%} of its time."
        advice = "Nothing in the pipeline needs to change: look at the training step."
        return Diagnosis(wait_share, stage, Cause.SLOW_CONSUMER, evidence, advice, 1.0)

    prefetched = any(cost.stage.kind.startswith("prefetch") for cost in chain)
    # Two sides that both hold the GIL would only take turns.
    if not prefetched and wait_share < 1 - _WORTH_OVERLAPPING and conditions.gil_share < 0.8:
        evidence = "The pipeline stands still while the loop works, and the loop while it does."
        advice = "End the pipeline with `.prefetch()`."
        speedup = 1 / max(wait_share, 1 - wait_share)
        return Diagnosis(wait_share, stage, Cause.NO_PREFETCH, evidence, advice, speedup)

    finding = _examine(chain, conditions._replace(seconds=seconds), wait_share)
    cured = 1 - shares[index] * (1 - 1 / finding.stage_speedup)
    loop_share = 1 - wait_share
    remaining = max(cured, loop_share) if prefetched else loop_share + wait_share * cured
    return Diagnosis(wait_share, stage, *finding[:3], speedup=1 / remaining)


def _blame(costs: Sequence[Cost]) -> list[float]:
    """Each stage's own share of the loop's waiting, found by following that wait upstream."""
    inputs = defaultdict(list)
    for index, cost in enumerate(costs):
        inputs[cost.stage.consumer].append(index)
    shares = [1.0] + [0.0] * (len(costs) - 1)
    for index, cost in enumerate(costs):
        threads = cost.stage.parallelism
        loads = {index: cost.stage.self_time / threads}
        for source in inputs[index]:
            loads[source] = costs[source].seconds / (threads if costs[source].inner else 1)
        if cost.stage.wait_time > cost.seconds / 2:
            # What runs in the background runs side by side, so only the slowest is waited for.
            slowest = max(loads, key=loads.__getitem__)
            loads = {key: load if key == slowest else 0.0 for key, load in loads.items()}
        share, total = shares[index], sum(loads.values())
        for key, load in loads.items() if total else ():
            shares[key] = share * load / total
    return shares


def _examine(chain: Sequence[Cost], conditions: Conditions, wait_share: float) -> _Finding:
    """`chain` runs from the bottleneck to the output."""
    cost, cores = chain[0], conditions.cores
    stage = cost.stage
    makers = [after for before, after in pairwise(chain) if before.inner]
    threads = max(link.stage.parallelism for link in (cost, *makers))
    cpu_share = stage.cpu_time / max(stage.self_time, 1e-9)
    stage_cores = stage.cpu_time / conditions.seconds
    busy_cores = conditions.cpu_seconds / conditions.seconds
    per_element = stage.cpu_time / max(stage.elements, 1)

    if busy_cores > 0.8 * cores and (cores == 1 or stage_cores > 0.55 * cores):
        evidence = f"It keeps {stage_cores:.1f} of the {cores} cores busy."
        advice = "More threads cannot help. Make its work cheaper, do it once ahead of training, "
        advice += "or use more cores."
        return _Finding(Cause.USES_ALL_CORES, evidence, advice, 1.0)

    computes = cpu_share > 0.5 or stage_cores > 0.5
    held = conditions.gil_share > 0.5 * wait_share or per_element < _INTERPRETER_BOUND_SECONDS
    if computes and held and not cost.in_processes and stage.kind not in _COMPILED:
        evidence = f"It runs Python for {_duration(per_element)} an element, on one core at a time."
        return _Finding(Cause.HOLDS_THE_GIL, evidence, *_around_the_gil(stage, per_element, cores))

    advice = _more_threads(cost, makers)
    speedup = max((cores if computes else _WAITING_THREADS * threads) / threads, 1.0)
    if cost.tuned and not makers:
        advice, speedup = "The tuner found that more threads bring no gain. ", 1.0
        advice += "Make each call quicker, or raise the budgets in `hr.Options`."
    if computes:
        evidence = f"It runs outside the GIL, but on {threads} of the {cores} cores."
        return _Finding(Cause.TOO_LITTLE_PARALLELISM, evidence, advice, speedup)
    evidence = f"It is off the CPU for {1 - cpu_share:.0%} of its time, in {threads} "
    evidence += "call at a time." if threads == 1 else "calls at a time."
    limited = threads > 1 and not any(link.tuned for link in (cost, *makers))
    cause = Cause.TOO_LITTLE_PARALLELISM if limited else Cause.WAITS_ON_IO
    return _Finding(cause, evidence, advice, speedup)


def _around_the_gil(stage: StageProfile, per_element: float, cores: int) -> tuple[str, float]:
    if stage.kind in ("map", "filter") and per_element < _INTERPRETER_BOUND_SECONDS / 2:
        advice = "Write its function for a whole batch in NumPy, and pass `vectorized=True`."
        return advice, 10.0
    if stage.kind in _MAPS:
        return 'Pass `executor="process"` to it.', 0.85 * cores
    if stage.kind in ("filter", "from_generator", "flat_map", "interleave", "scan"):
        return 'Move its work into a `map` with `executor="process"`.', 0.85 * cores
    return "Give it fewer, larger elements: batch earlier, or keep data in arrays.", 2.0


def _more_threads(cost: Cost, makers: Sequence[Cost]) -> str:
    if cost.stage.kind in _MAPS or cost.stage.kind == "parse_example":
        if not cost.tuned:
            return f"Pass {_AUTOTUNE} to it."
    elif cost.stage.kind == "interleave" or (cost.stage.kind in _READERS and not makers):
        makers = [cost]
    for maker in makers:
        place = f"{maker.stage.kind} at line {maker.stage.line}"
        if maker.stage.kind == "flat_map":
            return f"Replace the {place} by an `interleave` with {_AUTOTUNE}."
        if maker.stage.kind != "interleave":
            return f"Raise `num_parallel_reads` of the {place}, or pass `hr.AUTOTUNE` for it."
        if not maker.tuned:
            return f"Pass {_AUTOTUNE} to the {place}."
    if makers:
        return f"Raise `cycle_length` of the interleave at line {makers[0].stage.line}."
    return f"Move its slow part into a `map` with {_AUTOTUNE}."


def _duration(seconds: float) -> str:
    return f"{seconds * 1e3:.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} µs"
