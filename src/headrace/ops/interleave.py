"""`interleave` and `flat_map`: makes a dataset of each element, and takes turns among them.

The datasets sit in a cycle of slots. A visit to a slot takes a block of elements. A dataset is
found empty only when it is visited: the visit then moves on, and the next input takes the slot
when its turn comes again.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import field
from functools import partial
from typing import Any

import numpy as np

from headrace.core.chunks import EMPTY, END, Chunk, Failure, Marker, Rows, concat, failed
from headrace.core.cursor import UnaryCursor
from headrace.core.node import Calling, Node, Observe, frozen
from headrace.core.seeds import Randomness
from headrace.core.stage import Context, State
from headrace.ops.lanes import Lane, LaneOpener
from headrace.runtime.pace import LaneWindow, Lookahead
from headrace.runtime.readahead import ReadAhead
from headrace.runtime.team import Team, team_for
from headrace.runtime.threads import Seat

DEFAULT_CYCLE_LENGTH = 16
"""The same on every machine, since it decides the order."""

MAX_CYCLE_LENGTH = 2**20


@frozen
class Interleave(Calling):
    kind = "interleave"

    make_plan: Callable[[Any], Node]
    cycle_length: int = 1
    block_length: int = 1
    parallelism: int | None = None
    deterministic: bool | None = None
    buffer_output_elements: int | None = None
    prefetch_input_elements: int | None = None
    seeds: Randomness = field(default_factory=lambda: Randomness(None), kw_only=True)
    """Counts epochs, and keeps a seed, for the random stages of the inner datasets."""

    @property
    def randomness(self) -> Randomness | None:
        return self.seeds

    def spec(self, observe: Observe) -> Any:
        return observe(self)

    def arguments(self) -> dict[str, Any]:
        return {"cycle_length": self.cycle_length, "block_length": self.block_length}

    def open(self, context: Context) -> "InterleaveCursor":
        return InterleaveCursor(self, context)


@frozen
class FlatMap(Interleave):
    kind = "flat_map"

    def arguments(self) -> dict[str, Any]:
        return {}


class InterleaveCursor(UnaryCursor[Interleave]):
    steps = True

    def __init__(self, node: Interleave, context: Context) -> None:
        scope, workers = context.scope, node.parallelism
        if workers is not None:
            scope = scope._replace(interleave_depth=scope.interleave_depth + 1, find_seat=Seat)
        super().__init__(node, context, scope)
        buffered = node.buffer_output_elements or 2 * node.block_length + 1
        extra = node.prefetch_input_elements
        extra = 2 * node.cycle_length if extra is None else extra
        team = None
        self._early: ReadAhead | None = None
        if workers is not None:
            lanes = partial(LaneWindow, context, workers, buffered, node.cycle_length + extra)
            team = team_for(context, workers, lanes)
        self._opener = LaneOpener(context, scope, self.input, node.make_plan, team)
        if workers is not None and not node.silent:
            opening = Team(Lookahead(context, workers, node.cycle_length, extra))
            self._early = ReadAhead(context, self.input, opening, self._opener.open_each)
        self._ordered = scope.keeps_order(node.deterministic)
        self._upcoming: deque[Lane | Marker] = deque()
        # The slots in visiting order, the current one first. One that no input fills is dropped.
        self._cycle: deque[Lane | None] = deque([None] * node.cycle_length)
        self._taken = 0  # From the current slot, in this visit.
        self._run = 0  # Elements in a row that came from the current slot.
        self._paused_lanes: list[Any] = []

    def pull(self, count: int) -> Chunk:
        pieces: list[Chunk] = []
        visits_due = 0  # Trying for whole rounds looks at every slot, so a miss costs a round.
        while count > 0 and self._cycle and (not pieces or self._can_go_on(pieces[-1])):
            piece = None
            if not visits_due:
                piece = self._whole_rounds(count)
                visits_due = 0 if piece else len(self._cycle)
            if piece is None:
                piece = self._visit(count)
                visits_due -= 1
            if piece.length:
                pieces.append(piece)
                count -= piece.length
        return concat(pieces)

    def step(self) -> Any:
        while cycle := self._cycle:
            if not self._ordered:
                self._turn_to_a_ready_slot()
            if lane := cycle[0]:
                if (element := lane.stage.next()) is not END:
                    self._note_taken(lane, 1)
                    return element
                self._note_taken(lane, 0)
            elif failure := self._fill_slot():
                return failure
        return END

    def last_origin(self, record: bytes | None) -> str | None:
        lane = self._cycle[0 if self._taken else -1]
        return lane.stage.last_origin(record) if lane else None

    def _can_go_on(self, latest: Chunk) -> bool:
        """Whether to add to a request. A lone slot's columns are best passed on uncopied."""
        if self.node.cycle_length == 1 and (type(latest) is not Rows or self.node.silent):
            return False
        lane = self._cycle[0]
        return self._early is None or (lane.stage if lane else self._early).ready()

    def _visit(self, count: int) -> Chunk:
        if not self._ordered:
            self._turn_to_a_ready_slot()
        if not (lane := self._cycle[0]):
            failure = self._fill_slot()
            return failed(failure) if failure else EMPTY
        if len(self._cycle) > 1:
            count = min(count, self.node.block_length - self._taken)
        piece = lane.stage.pull(count)
        self._note_taken(lane, piece.length)
        return piece

    def _fill_slot(self) -> Failure | None:
        """Puts the next dataset in the current slot, or drops the slot if there is none."""
        arrival = self._next_arrival()
        if isinstance(arrival, Lane):
            self._cycle[0] = arrival
        elif isinstance(arrival, Failure):
            return arrival
        else:
            self._cycle.popleft()
        return None

    def _note_taken(self, lane: Lane, count: int) -> None:
        """Moves on after a whole block, or if the lane has given nothing and so has ended."""
        cycle = self._cycle
        if not count:
            self._opener.close(lane)
            cycle[0] = None
        if len(cycle) == 1:
            self._taken, self._run = 0, count and self._run + count
            return
        self._taken += count
        if not count or self._taken == self.node.block_length:
            self._taken = 0
            cycle.rotate(-1)

    def _whole_rounds(self, count: int) -> Chunk | None:
        """Goes round the whole cycle as often as it can, with one request to each slot."""
        slots, block = len(self._cycle), self.node.block_length
        rounds = count // (slots * block) if slots > 1 else 0
        if rounds < 2 or self._taken or None in self._cycle:
            return None
        stages = [lane.stage for lane in self._cycle if lane]
        for stage in stages:
            if not self._ordered and not stage.ready():
                return None
            rounds = min(rounds, stage.available(rounds * block) // block)
            if not rounds:
                return None
        order = np.arange(slots * rounds * block).reshape(slots, rounds, block).swapaxes(0, 1)
        return concat([stage.fill(rounds * block) for stage in stages]).take(order.ravel())

    def _turn_to_a_ready_slot(self) -> None:
        def first_ready() -> int | None:
            ready = (lane is None or lane.stage.ready() for lane in self._cycle)
            return next((index for index, found in enumerate(ready) if found), None)

        if not self._taken:
            self._cycle.rotate(-self._opener.wait_for(first_ready))

    def _next_arrival(self) -> Lane | Marker:
        if self._upcoming:
            return self._upcoming.popleft()
        if self._early is None:
            # Only a silent input may be read before a slot needs it, and its stage does that.
            return self._opener.open_next()
        self._upcoming.extend(self._early.pull(1).rows())
        return self._upcoming.popleft() if self._upcoming else END

    def rewind(self, count: int) -> bool:
        lane = self._cycle[0] if 0 < count <= self._run else None
        if lane is None or not lane.stage.rewind(count):
            return False
        self._run -= count
        return True

    def prepare(self) -> None:
        if self._early:
            self._early.start()

    @contextmanager
    def paused(self) -> Iterator[Sequence[Chunk]]:
        if self._early is None:
            yield ()
            return
        with self._early.paused() as opened:
            self._paused_lanes = [lane for chunk in opened for lane in chunk.rows()]
            try:
                yield ()
            finally:
                self._paused_lanes = []

    def state(self) -> State:
        save = self._opener.state
        return {
            "input": self._opener.source_state(),
            "cycle": [lane and save(lane) for lane in self._cycle],
            "upcoming": [
                save(lane) if isinstance(lane, Lane) else lane
                for lane in (*self._upcoming, *self._paused_lanes)
            ],
            "taken": self._taken,
        }

    def restore(self, state: State) -> None:
        lanes = [saved for saved in state["cycle"] + state["upcoming"] if isinstance(saved, dict)]
        self._opener.restore_source(state["input"], {saved["position"] for saved in lanes})
        reopen = self._opener.reopen
        self._cycle = deque(saved and reopen(saved) for saved in state["cycle"])
        self._upcoming.extend(
            saved if isinstance(saved, Failure) else reopen(saved) for saved in state["upcoming"]
        )
        self._taken = state["taken"]

    def cancel(self) -> None:
        if self._early:
            self._early.cancel()

    def close(self, deadline: float) -> None:
        if self._early:
            self._early.close(deadline)
