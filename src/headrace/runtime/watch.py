"""Keeps what an iterator's profile needs beyond its stages' meters: clocks, and the GIL probe."""

from time import perf_counter, process_time

from headrace.core.node import Node
from headrace.core.stage import Stage
from headrace.runtime.budget import cpu_budget
from headrace.runtime.gil import GilProbe
from headrace.stats.collect import collect
from headrace.stats.diagnosis import Conditions
from headrace.stats.profile import Profile


class Watch:
    """It holds no stage, so it can outlive the run."""

    def __init__(self, plan: Node, stage: Stage) -> None:
        run = stage.context.scope.run
        self._meter = stage.meter
        self._run = run
        self._probe = GilProbe()
        # The probe is there to judge users' functions, and would only disturb a plan without any.
        if not all(node.silent or node.transparent for node in plan.walk()):
            run.on_slow_call = self._probe.sample_if_due
        self._cpu_start = process_time()
        self._end: tuple[float, float] | None = None

    def stop(self) -> None:
        """The loop is over, so what the program does next is none of its time."""
        self._run.over = True
        self._end = self._end or (perf_counter(), process_time())

    def profile(self) -> Profile:
        meter = self._meter
        now, cpu_now = self._end or (perf_counter(), process_time())
        in_workers = sum(stage.worker_cpu_seconds for stage in meter.upstream())
        conditions = Conditions(
            seconds=now - meter.began if meter.began else 0.0,
            cpu_seconds=cpu_now - self._cpu_start + in_workers,
            cores=cpu_budget(self._run.options),
            gil_share=self._probe.held_share,
        )
        return collect(meter, conditions)
