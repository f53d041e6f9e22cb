"""The cores and the memory that the tuned stages of all live iterators share."""

import weakref
from functools import cache, lru_cache
from time import monotonic

from headrace.core.options import Options
from headrace.core.run import Run
from headrace.runtime.machine import Machine

_CLAIM_SECONDS = 0.1
"""A stage that is this late in renewing its claim on cores is taken to be idle."""

_claims: dict[int, "weakref.ref[Claim]"] = {}


@cache
def machine_cores() -> int:
    return Machine().cores()


@lru_cache(maxsize=1)
def _default_memory(second: int) -> int:
    """Read anew each second, so that buffers shrink when memory runs short."""
    return Machine().free_memory() // 4


def cpu_budget(options: Options) -> int:
    return options.cpu_budget or machine_cores()


class Claim:
    """What one tuned stage uses. It lapses when the stage is gone, or its run is over."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._cores = 0.0
        self._lapses = 0.0
        self.bytes = 0
        key = id(self)
        _claims[key] = weakref.ref(self, lambda _, claims=_claims: claims.pop(key, None))  # type: ignore[misc]

    def cores_for(self, used: float, seconds: float) -> int:
        """Notes the cores that this stage kept busy for `seconds`, and returns how many it may."""
        now = monotonic()
        self._cores, self._lapses = used, now + min(seconds, 1.0) + _CLAIM_SECONDS
        taken = sum(other._cores for other in self._others() if other._lapses > now)
        return max(1, round(cpu_budget(self._run.options) - taken))

    def allowance(self) -> int:
        """The bytes that this stage may buffer. At most half the budget, to leave others room."""
        budget = self._run.options.ram_budget or _default_memory(int(monotonic()))
        return min(budget // 2, budget - sum(other.bytes for other in self._others()))

    def _others(self) -> list["Claim"]:
        claims = (reference() for reference in list(_claims.values()))
        return [claim for claim in claims if claim and claim is not self and not claim._run.over]
