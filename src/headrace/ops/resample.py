"""`rejection_resample`: drops elements at random, so that classes come in given proportions.

A class whose share is `p` in the input and `t` in the target is kept with a probability in
proportion to `t / p`, and the class for which that is largest is always kept.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core import arguments
from headrace.core.chunks import Array, Chunk, Marker
from headrace.core.errors import InvalidArgumentError
from headrace.core.node import Calling, Observe, frozen
from headrace.core.seeds import counters
from headrace.core.spec import Spec
from headrace.core.stage import Context, State
from headrace.ops.calls import call
from headrace.ops.draws import fractions
from headrace.ops.enumerate import pairs
from headrace.ops.random_order import RandomChoice
from headrace.ops.sieve import SieveCursor

_PRIOR_COUNT = 10.0
"""An estimate of the input's shares starts as if each class had been seen this often."""

_DRAWS_AHEAD = 1024


@frozen
class RejectionResample(RandomChoice, Calling):
    kind = "rejection_resample"

    class_func: Callable[..., Any]
    target: tuple[float, ...]
    initial: tuple[float, ...] | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.initial is None:
            return
        if len(self.initial) != len(self.target):
            raise InvalidArgumentError(
                f"`target_dist` has {len(self.target)} classes, but `initial_dist` has "
                f"{len(self.initial)}."
            )
        for label, (wanted, present) in enumerate(zip(self.target, self.initial, strict=True)):
            if wanted and not present:
                raise InvalidArgumentError(
                    f"`target_dist` asks for class {label}, which `initial_dist` says never comes."
                )

    def spec(self, observe: Observe) -> Any:
        return Spec((), np.int64), self.input.spec(observe)

    def arguments(self) -> dict[str, Any]:
        seed = self.seeds.given_seed
        return {"target_dist": self.target, "initial_dist": self.initial, "seed": seed}

    def open(self, context: Context) -> "_ResampleCursor":
        return _ResampleCursor(self, context)


class _ResampleCursor(SieveCursor[RejectionResample]):
    saved = ("input", "_shares")

    def __init__(self, node: RejectionResample, context: Context) -> None:
        super().__init__(node, context)
        self._key = context.scope.key(node.seeds, node.kind).child(context.scope.lineage)
        self._shares = list(node.initial or [_PRIOR_COUNT] * len(node.target))
        self._kept_labels: list[np.int64] = []
        self._draws: list[float] = []
        self._draws_block = -1
        self._weigh_classes()

    def _weigh_classes(self) -> None:
        each = zip(self.node.target, self._shares, strict=True)
        self._ratios = [wanted and wanted / share for wanted, share in each]
        self._largest = max(self._ratios)

    def keeps(self, element: Any, position: int) -> bool:
        label = call(self.node.class_func, element)
        label = int(label) if isinstance(label, bool | np.bool_) else label
        label = arguments.integer("class_func(element)", label, 0, len(self._ratios) - 1)
        if self.node.initial is None:
            self._count(label)
        if self._draw(position) * self._largest >= self._ratios[label]:
            return False
        self._kept_labels.append(np.int64(label))
        return True

    def _count(self, label: int) -> None:
        was_largest = self._ratios[label] == self._largest
        self._shares[label] += 1
        self._ratios[label] = self.node.target[label] / self._shares[label]
        if was_largest:
            self._largest = max(self._ratios)

    def _draw(self, position: int) -> float:
        """A number between 0 and 1 that depends on the position alone."""
        block, index = divmod(position, _DRAWS_AHEAD)
        if block != self._draws_block:
            self._draws = fractions(self._key, counters(position - index, _DRAWS_AHEAD)).tolist()
            self._draws_block = block
        return self._draws[index]

    def pull(self, count: int) -> Chunk:
        chunk = super().pull(count)
        labels, self._kept_labels = self._kept_labels, []
        return chunk.refill(pairs(Array(np.array(labels)), chunk.good)) if labels else chunk

    def step(self) -> Any:
        element = super().step()
        return element if isinstance(element, Marker) else (self._kept_labels.pop(), element)

    def restore(self, state: State) -> None:
        super().restore(state)
        self._weigh_classes()
