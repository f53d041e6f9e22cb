"""`shuffle`: draws each element at random from a buffer.

At each step one element joins the `buffer_size - 1` that wait, and one of them all leaves. The
choice depends on the step's number alone, so any number of steps can be taken at once. When the
input ends, those that still wait leave in a random order.
"""

from typing import Any, ClassVar

import numpy as np

from headrace.core.chunks import EMPTY, END, Chunk
from headrace.core.chunks.pool import Ids, Pool
from headrace.core.cursor import UnaryCursor
from headrace.core.meter import REQUEST_ELEMENTS
from headrace.core.node import SameSize, frozen
from headrace.core.seeds import counters
from headrace.core.stage import Context, State
from headrace.ops.random_order import RandomOrder

WHOLE_INPUT = 2**62
"""A buffer size that no input fills."""

_NO_IDS: Ids = np.empty(0, np.int64)
_SLOTS_AHEAD = 256


@frozen
class Shuffle(RandomOrder, SameSize):
    kind = "shuffle"

    buffer_size: int

    def arguments(self) -> dict[str, Any]:
        return {"buffer_size": self.buffer_size, **super().arguments()}

    def open(self, context: Context) -> "_ShuffleCursor":
        by_position = self.input.silent and self.input.random_access
        return (_PositionShuffleCursor if by_position else _DataShuffleCursor)(self, context)


def exchange(waiting: Ids, slots: Ids, arriving: Ids) -> Ids:
    """Puts each arrival in its slot in turn, and returns what each one displaced."""
    count = len(slots)
    if count == 1:
        displaced = waiting[slots]
        waiting[slots] = arriving
        return displaced
    # Sorting by slot and then by turn puts each arrival right after the one that it displaces.
    turn_bits = count.bit_length()
    keys = (slots << turn_bits) | np.arange(count)
    keys.sort()
    ordered, turns = keys >> turn_bits, keys & ((1 << turn_bits) - 1)
    again = ordered[1:] == ordered[:-1]
    displaced = waiting[slots]
    displaced[turns[1:][again]] = arriving[turns[:-1][again]]
    last = np.append(~again, True)
    waiting[ordered[last]] = arriving[turns[last]]
    return displaced


class _ShuffleCursor(UnaryCursor[Shuffle]):
    """Shuffles ids. A subclass says what an id stands for."""

    saved: ClassVar[tuple[str, ...]] = ("_step", "_draining", "_filled")

    def __init__(self, node: Shuffle, context: Context) -> None:
        super().__init__(node, context)
        self._key = node.key(context.scope)
        self._step = 0
        self._filled = False
        self._draining = False
        # Once filled, this has a spare last slot: an arrival that draws it leaves at once.
        self._waiting = _NO_IDS
        self._slots = _NO_IDS

    def _admit(self, count: int) -> Ids:
        """Gives the ids of up to `count` more elements, and none only at the end."""
        raise NotImplementedError

    def _draw(self, count: int) -> Ids:
        """Gives the ids of up to `count` elements that leave, and none only at the end."""
        if not self._filled:
            self._fill()
        if not self._draining:
            arriving = self._admit(count)
            if len(arriving):
                return self._exchange(arriving)
            self._begin_draining(self._waiting[:-1])
        leaving, self._waiting = self._waiting[:count], self._waiting[count:]
        return leaving

    def _fill(self) -> None:
        parts, room = [_NO_IDS], self.node.buffer_size - 1
        while room and len(ids := self._admit(min(room, 8 * REQUEST_ELEMENTS))):
            parts.append(ids)
            room -= len(ids)
        self._filled = True
        if room:
            self._begin_draining(np.concatenate(parts))
        else:
            self._waiting = np.concatenate([*parts, [0]])

    def _exchange(self, arriving: Ids) -> Ids:
        slots = self._next_slots(len(arriving))
        displaced = exchange(self._waiting, slots, arriving)
        return np.where(slots == len(self._waiting) - 1, arriving, displaced)

    def _next_slots(self, count: int) -> Ids:
        if len(self._slots) < count:
            words = self._key.words(counters(self._step, max(count, _SLOTS_AHEAD)))
            self._slots = (words % np.uint64(len(self._waiting))).view(np.int64)
        slots, self._slots = self._slots[:count], self._slots[count:]
        self._step += count
        return slots

    def _begin_draining(self, ids: Ids) -> None:
        # Distinct counters give distinct words, so no sort has a tie to break its own way.
        self._waiting = ids[self._key.words(counters(self._step, len(ids))).argsort()]
        self._draining = True

    def _residents(self) -> Ids:
        return self._waiting if self._draining else self._waiting[:-1]

    def _set_residents(self, ids: Ids) -> None:
        self._waiting = np.append(ids, 0) if self._filled and not self._draining else ids.copy()


class _DataShuffleCursor(_ShuffleCursor):
    saved = (*_ShuffleCursor.saved, "input")

    def __init__(self, node: Shuffle, context: Context) -> None:
        super().__init__(node, context)
        self._pool = Pool()

    def _admit(self, count: int) -> Ids:
        return self._pool.add(self.input.pull(count))

    def pull(self, count: int) -> Chunk:
        if self._draining:  # The input has ended, so nobody can tell if more leave at once.
            count = max(count, min(_SLOTS_AHEAD, self.context.meter.request_limit))
        chunk = self._pool.pop(self._draw(count))
        self.steps = self._pool.holds_objects and not self._draining
        return chunk

    def step(self) -> Any:
        if (element := self.input.next()) is END:
            return next(iter(self.pull(1).rows()), END)
        slot = self._next_slots(1).item()
        if slot == len(self._waiting) - 1:
            return element
        return self._pool.swap(self._waiting.item(slot), element)

    def state(self) -> State:
        return super().state() | {"buffer": self._pool.get(self._residents())}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._set_residents(self._pool.add(state["buffer"]))


class _PositionShuffleCursor(_ShuffleCursor):
    """Buffers positions instead of data, which is touched once, on its way out."""

    saved = (*_ShuffleCursor.saved, "_admitted", "_returned")

    def __init__(self, node: Shuffle, context: Context) -> None:
        super().__init__(node, context)
        self._admitted = 0
        self._latest = _NO_IDS
        self._returned = _NO_IDS

    def _admit(self, count: int) -> Ids:
        size: Any = self.node.size
        start, self._admitted = self._admitted, int(min(self._admitted + count, size))
        return np.arange(start, self._admitted)

    def pull(self, count: int) -> Chunk:
        if len(self._returned):
            leaving, self._returned = self._returned[:count], self._returned[count:]
        else:
            leaving = self._draw(count)
        # A consumer may still hold part of the request before, and give that back too.
        self._latest = np.concatenate([self._latest[-REQUEST_ELEMENTS:], leaving])
        return self.input.gather(leaving.view(np.uint64)) if len(leaving) else EMPTY

    def rewind(self, count: int) -> bool:
        if count > len(self._latest):
            return False
        self._latest, undone = np.split(self._latest, [len(self._latest) - count])
        self._returned = np.concatenate([undone, self._returned])
        return True

    def state(self) -> State:
        return super().state() | {"positions": self._residents()}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._set_residents(state["positions"])
