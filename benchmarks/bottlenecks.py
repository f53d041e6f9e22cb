"""Plants bottlenecks, checks the diagnosis, and follows its advice.

Run `python -m benchmarks.bottlenecks`. The stage at fault is always the one named "planted".
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import headrace as hr
from benchmarks.workloads import consume, native, python, waiting
from headrace.runtime.budget import machine_cores
from headrace.stats.profile import Cause

ENDLESS = hr.Dataset.range(10**12)
AUTO = hr.AUTOTUNE


class Case(NamedTuple):
    build: Callable[..., hr.Dataset]
    cause: Cause
    advice: str = ""
    """Words that the advice must contain."""

    cure: dict | None = None
    """The arguments to `build` that follow that advice."""

    step_seconds: float = 0.0


def _map(function, workers=None, **options):
    return ENDLESS.map(int).map(function, workers, name="planted", **options).batch(4)


def _fed(function, workers=None, prefetch=AUTO, **options):
    return _map(function, workers, **options).prefetch(prefetch)


def _inner(_):
    return hr.Dataset.from_generator(lambda: map(waiting, range(50)), name="planted")


def _nested(workers=None):
    return ENDLESS.interleave(lambda _: ENDLESS.interleave(_inner, 4, 1, workers), 2, 1, 2)


def _flat(parallel=False):
    return ENDLESS.interleave(_inner, 8, 1, AUTO) if parallel else ENDLESS.flat_map(_inner)


def _generator(moved=False):
    source = range(10**12) if moved else map(waiting, range(10**12))
    dataset = hr.Dataset.from_generator(lambda: source, name="planted")
    return (dataset.map(waiting, AUTO) if moved else dataset).batch(4).prefetch()


def _filter(moved=False):
    if moved:
        return ENDLESS.map(python, executor="process").filter(bool).batch(4)
    return ENDLESS.filter(python, name="planted").batch(4)


def _tiny(vectorized=False):
    def shift(x):
        return x + len(str(type(x)))

    return ENDLESS.map(shift, vectorized=vectorized, name="planted").batch(1024)


def _overlap(prefetch=False):
    batches = _map(partial(waiting, seconds=0.001))
    return batches.prefetch() if prefetch else batches


def _second_of_two(workers=None):
    first = ENDLESS.map(partial(waiting, seconds=0.002), 8)
    return first.map(waiting, workers, name="planted").shuffle(8, seed=0).batch(4).prefetch()


GIL, FEW, IO = Cause.HOLDS_THE_GIL, Cause.TOO_LITTLE_PARALLELISM, Cause.WAITS_ON_IO
PROCESSES, THREADS = {"executor": "process"}, {"workers": AUTO}
CASES = {
    "Python map": Case(partial(_fed, python), GIL, "process", PROCESSES),
    "Python map on threads": Case(partial(_fed, python, 2), GIL, "process", PROCESSES),
    "Python map beside a step": Case(
        partial(_fed, python, prefetch=4), GIL, "process", PROCESSES, step_seconds=0.0005
    ),
    "Python filter": Case(_filter, GIL, "process", {"moved": True}),
    "tiny map": Case(_tiny, GIL, "vectorized=True", {"vectorized": True}),
    "serial native map": Case(partial(_fed, native), FEW, "AUTOTUNE", THREADS),
    "native map on all cores": Case(partial(_fed, native, machine_cores()), Cause.USES_ALL_CORES),
    "serial reads": Case(partial(_fed, waiting), IO, "AUTOTUNE", THREADS),
    "reads on two threads": Case(partial(_fed, waiting, workers=2), FEW, "AUTOTUNE", THREADS),
    "second of two maps": Case(_second_of_two, IO, "AUTOTUNE", THREADS),
    "slow generator": Case(_generator, IO, "into a `map`", {"moved": True}),
    "flat_map of reads": Case(_flat, IO, "`interleave`", {"parallel": True}),
    "nested interleaves": Case(_nested, FEW, "AUTOTUNE", THREADS),
    "no prefetch": Case(_overlap, Cause.NO_PREFETCH, "prefetch", {"prefetch": True}, 0.004),
    "slow consumer": Case(partial(_fed, native), Cause.SLOW_CONSUMER, step_seconds=0.02),
}


def check(name, case):
    with iter(case.build()) as iterator:
        before = consume(iterator, 0.6, case.step_seconds)
        found = iterator.profile().diagnosis
    right = (found.stage.name, found.cause) == (
        "planted",
        case.cause,
    ) and case.advice in found.advice
    line = f"{name:<26}{'right' if right else 'WRONG'}: {found.stage.name}, {found.cause}"
    if case.cure:
        with iter(case.build(**case.cure)) as iterator:
            next(iterator)
            gain = consume(iterator, 0.6, case.step_seconds) / before
        line += f"; {gain:.1f}x after the advice, estimated {found.speedup:.1f}x"
        right &= gain > 1.1
    print(line, flush=True)
    return right


if __name__ == "__main__":
    raise SystemExit(not all([check(*item) for item in CASES.items()]))  # noqa: C419
