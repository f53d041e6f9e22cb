"""Lets a plan be longer than Python's stack is deep.

A stage calls its input, so each takes several of the thousand frames that a thread may have. After
every so many stages, a relay hands each call to another thread, and waits for the answer.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from headrace.core.chunks import Chunk
from headrace.core.codec import Encoder
from headrace.core.cursor import UnaryCursor
from headrace.core.lazy import cached_property
from headrace.core.node import Node, Numbering, Observe, OneToOne, Size, frozen
from headrace.core.stage import Context, Positions, State
from headrace.runtime.threads import Seat, Task

STAGES_PER_STACK = 50

_T = TypeVar("_T")


def _relayed(function: Callable[..., _T], *arguments: Any) -> _T:
    return Task(partial(function, *arguments)).result()


def with_relay_if_due(plan: Node) -> Node:
    return plan if plan.depth < STAGES_PER_STACK else Relay(plan, site=plan.site)


@frozen
class Relay(OneToOne):
    kind = "relay"
    transparent = True
    internal = True

    @cached_property
    def depth(self) -> int:
        return 0

    @cached_property
    def size(self) -> Size:
        return _relayed(lambda: self.input.size)

    @cached_property
    def silent(self) -> bool:
        return _relayed(lambda: self.input.silent)

    @cached_property
    def random_access(self) -> bool:
        return _relayed(lambda: self.input.random_access)

    @cached_property
    def numbering(self) -> Numbering:
        return _relayed(lambda: self.input.numbering)

    def spec(self, observe: Observe) -> Any:
        return _relayed(self.input.spec, observe)

    def remarks(self) -> list[str]:
        return ["runs the stages before it on another thread, since the plan is long"]

    def open(self, context: Context) -> "_RelayCursor":
        return _relayed(_RelayCursor, self, context, context.scope._replace(find_seat=Seat))

    def __getstate__(self) -> tuple[list[Node], dict[str, Any]]:
        """Pickle recurses as well, but not into the earlier relays if it meets them first."""
        return [node for node in self.input.sources_first() if type(node) is Relay], vars(self)

    def __setstate__(self, state: tuple[list[Node], dict[str, Any]]) -> None:
        vars(self).update(state[1])


class _RelayCursor(UnaryCursor[Relay]):
    steps = True

    def pull(self, count: int) -> Chunk:
        return _relayed(self.input.pull, count)

    def step(self) -> Any:
        return _relayed(self.input.next)

    def last_origin(self, record: bytes | None) -> str | None:
        return _relayed(self.input.last_origin, record)

    def gather(self, positions: Positions) -> Chunk:
        return _relayed(self.input.gather, positions)

    def seek(self, position: int) -> None:
        _relayed(self.input.seek, position)

    def rewind(self, count: int) -> bool:
        return _relayed(self.input.rewind, count)

    def aligned(self) -> bool:
        return _relayed(self.input.aligned)

    def prepare(self) -> None:
        _relayed(self.input.cursor.prepare)

    def ready(self) -> bool:
        return _relayed(self.input.ready)

    def save_input(self, encoder: Encoder, returned: Sequence[Chunk]) -> Any:
        return _relayed(self.input.save, encoder, returned)

    def restore_input(self, state: State) -> None:
        _relayed(self.input.restore, state)
