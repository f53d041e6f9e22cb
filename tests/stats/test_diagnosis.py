"""The diagnosis of given measurements. `benchmarks/bottlenecks.py` plants real ones."""

import pytest

from headrace.stats.diagnosis import Conditions, Cost, diagnose
from headrace.stats.profile import Cause, StageProfile


def cost(kind, consumer, seconds, own=0.0, cpu=None, wait=0.0, threads=1, elements=1000, **more):
    cpu = own if cpu is None else cpu
    stage = StageProfile(kind, kind, "a.py", 7, consumer, elements, 0, own, cpu, wait, threads, 0)
    return Cost(stage, seconds, **more)


def behind_prefetch(*costs, waited=1.0):
    return [cost("prefetch", None, waited, wait=waited), *costs]


def second(cpu, gil=0.0):
    return Conditions(seconds=1.0, cpu_seconds=cpu, cores=8, gil_share=gil)


FEW = Cause.TOO_LITTLE_PARALLELISM
CASES = [
    (behind_prefetch(cost("map", 0, 1, 1)), second(1, 0.9), "map", Cause.HOLDS_THE_GIL, "process"),
    (
        behind_prefetch(cost("map", 0, 1, 4, cpu=1, wait=1, threads=4)),
        *(second(1, 0.9), "map", Cause.HOLDS_THE_GIL, "process"),
    ),
    (
        behind_prefetch(cost("map", 0, 1, 1), waited=0.02),
        *(second(1, 0.9), "map", Cause.HOLDS_THE_GIL, "process"),
    ),
    (
        [cost("filter", None, 1, 1, elements=10**6)],
        *(second(1), "filter", Cause.HOLDS_THE_GIL, "vectorized=True"),
    ),
    (behind_prefetch(cost("map", 0, 1, 1)), second(1), "map", FEW, "AUTOTUNE"),
    (
        behind_prefetch(cost("map", 0, 1, 8, wait=1, threads=8)),
        *(second(8), "map", Cause.USES_ALL_CORES, "cheaper"),
    ),
    (
        behind_prefetch(cost("map", 0, 1, 8, wait=1, threads=8, in_processes=True)),
        *(second(8, 0.9), "map", Cause.USES_ALL_CORES, "cheaper"),
    ),
    ([cost("map", None, 1, 1, cpu=0)], second(0), "map", Cause.WAITS_ON_IO, "AUTOTUNE"),
    ([cost("map", None, 1, 2, cpu=0, wait=1, threads=2)], second(0), "map", FEW, "AUTOTUNE"),
    (
        [cost("TFRecordDataset", None, 1, 1, cpu=0, wait=1)],
        *(second(0), "TFRecordDataset", Cause.WAITS_ON_IO, "num_parallel_reads"),
    ),
    (
        [cost("flat_map", None, 1), cost("from_generator", 0, 1, 1, cpu=0, inner=True)],
        *(second(0), "from_generator", Cause.WAITS_ON_IO, "Replace the flat_map at line 7"),
    ),
    (
        # The map has the most time of its own, but its threads wait for their one input.
        [cost("map", None, 1, 4, cpu=0, wait=1, threads=16), cost("from_generator", 0, 1, 1, 0)],
        *(second(0), "from_generator", Cause.WAITS_ON_IO, "into a `map`"),
    ),
    ([cost("map", None, 0.5, 0.5, cpu=0)], second(0), "map", Cause.NO_PREFETCH, "prefetch()"),
    (
        behind_prefetch(cost("map", 0, 0.3, 0.3), waited=0.01),
        *(second(1), "map", Cause.SLOW_CONSUMER, "training step"),
    ),
]


@pytest.mark.parametrize(("costs", "conditions", "stage", "cause", "advice"), CASES)
def test_it_names_the_stage_the_cause_and_the_cure(costs, conditions, stage, cause, advice):
    found = diagnose(costs, conditions)
    assert (found.stage.name, found.cause) == (stage, cause)
    assert advice in found.advice


def test_the_estimate_counts_only_the_stages_share():
    costs = [cost("batch", None, 1, 0.4), cost("map", 0, 0.6, 0.6)]
    assert diagnose(costs, second(1)).speedup == pytest.approx(1 / (0.4 + 0.6 / 8))
    overlap = diagnose([cost("map", None, 0.6, 0.6, cpu=0)], second(0))
    assert (overlap.wait_share, overlap.speedup) == pytest.approx((0.6, 1 / 0.6))
