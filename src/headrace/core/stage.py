"""What the engine wraps around each cursor: timing, read-ahead, positions, state and closing."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence
from time import monotonic, perf_counter, thread_time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks import EMPTY, END, Chunk, Failure, Marker, Rows, concat
from headrace.core.codec import Encoder, Saveable, require_alike
from headrace.core.errors import Cancelled, noted
from headrace.core.meter import SLOW_CALL_SECONDS, Meter
from headrace.core.node import Node
from headrace.core.scope import Scope

Positions = NDArray[np.uint64]
State = dict[str, Any]

ROWS_BYTES = 128 * 1024
"""Rows are copied out this much at a time. More would no longer stay in the cache."""

GRACE_SECONDS = 1.0
"""How long closing waits for a thread that is stuck in user code, before abandoning it."""


def good_positions(chunk: Chunk, positions: Positions) -> Positions:
    """Of the positions of a chunk's slots, those of its good elements."""
    return np.delete(positions, list(chunk.failures)) if chunk.failures else positions


class Context:
    """A cursor's link to the run that it is part of."""

    __slots__ = ("cancelled", "inputs", "meter", "node", "scope")

    def __init__(self, node: Node, scope: Scope, meter: Meter) -> None:
        self.node = node
        self.scope = scope
        self.meter = meter
        self.inputs: dict[Stage, None] = {}
        self.cancelled = False

    def open(self, node: Node, role: Hashable = 0, scope: Scope | None = None) -> Stage:
        """Opens an input. Those opened in the same `role` share their measurements."""
        scope = scope or self.scope
        stage = Stage(node, scope, self.meter.input(role, node, scope.interleave_depth))
        self.inputs[stage] = None
        if self.cancelled:
            self.close(stage)
            raise Cancelled
        return stage

    def close(self, stage: Stage) -> None:
        """Closes an input early. Any other is closed with its stage."""
        stage.close()
        self.inputs.pop(stage, None)

    def tag(self, statistic: str) -> str:
        """The tag of one of the stage's own statistics, such as `Prefetch::wait_time`."""
        self.meter.tag = self.meter.tag or self.scope.run.new_tag(self.node)
        return f"{self.meter.tag}::{statistic}"

    def failure(
        self,
        error: Exception,
        position: int,
        origin: str | None = None,
        *,
        from_reader: bool = False,
    ) -> Failure:
        """Notes on an exception where it happened, and wraps it to take the element's place."""
        return Failure(noted(error, self.node, position, origin), from_reader=from_reader)


class Stage(Saveable):
    """An open node, as its consumer sees it."""

    __slots__ = (
        "_cut_short",
        "_ended",
        "_held",
        "_held_until",
        "_rows",
        "context",
        "cursor",
        "meter",
        "node",
        "position",
    )

    def __init__(self, node: Node, scope: Scope, meter: Meter | None = None) -> None:
        self.node = node
        self.meter = meter or Meter(node, scope.interleave_depth)
        self.context = Context(node, scope, self.meter)
        self.cursor = node.open(self.context)
        self.position = 0
        """How many elements, failures included, the consumer has taken."""

        self._ended = self._cut_short = False
        # What the cursor has produced ahead of the consumer: read ahead, given back or restored.
        # `_held` ends at position `_held_until`, and `_rows` has its next rows in reverse.
        self._held = EMPTY
        self._held_until = 0
        self._rows: list[Any] = []

    def pull(self, count: int) -> Chunk:
        """Returns up to `count` elements, fewer if they are large, and none only at the end."""
        return self._pull(min(count, self.meter.request_limit))

    def fill(self, count: int) -> Chunk:
        """Returns `count` elements whatever their size, and fewer only at the end."""
        pieces: list[Chunk] = []
        while count and (piece := self._pull(count)).length:
            count -= piece.length
            if not count and not pieces:
                return piece
            pieces.append(piece)
        return concat(pieces)

    def next(self) -> Any:
        """Returns one element that is the caller's to change, a `Failure`, or `END`."""
        if not self._rows:
            if self._held_until > self.position:
                chunk = self._upcoming(self._rows_at_once())
            # A silent stage is read in bulk, once its rows are known to be small.
            elif (cursor := self.cursor).steps and not (
                cursor.silent and self.meter.elements and self.meter.element_bytes <= ROWS_BYTES
            ):
                return self._one(None)
            else:
                self._held = EMPTY  # Its memory can serve the next.
                self._held = chunk = self._produce(1)
                self._held_until = self.position + chunk.length
                if chunk.length > 1:
                    chunk = self._upcoming(self._rows_at_once())
                elif not chunk.length:
                    return END
            self._rows = chunk.rows()[::-1]
        self.position += 1
        self.meter.elements += 1
        return self._rows.pop()

    def available(self, count: int) -> int:
        """How many elements can be taken with no more work, after one request for `count`.

        It is 0 only at the end.
        """
        held = max(self._held_until - self.position, 0)
        if held < count:
            fresh = self._produce(min(count - held, self.meter.request_limit))
            if fresh.length:
                self._replace_held(concat([self._upcoming(held), fresh]) if held else fresh)
                held += fresh.length
        return held

    def unread(self, chunk: Chunk) -> None:
        """Gives back the elements that were taken last, so that they come next again."""
        rest = self._upcoming(self._held_until - self.position)
        self.position -= chunk.length
        self.meter.elements -= chunk.length
        self._replace_held(concat([chunk, rest]))

    def gather(self, positions: Positions) -> Chunk:
        if not len(positions):
            return EMPTY
        self.meter.elements += len(positions)
        return self._measure(self.cursor.gather, positions)

    def get(self, position: int) -> Any:
        """One element, as `next` gives it, by its position."""
        if self.cursor.silent and not self.meter.watched_calls:  # Timing it would take longer.
            self.meter.elements += 1
            return self.cursor.get(position)
        return self._one(position)

    def seek(self, position: int) -> None:
        self.position = position
        self.cursor.seek(position)

    def rewind(self, count: int) -> bool:
        """As `Cursor.rewind`. Whatever was held is taken back as well."""
        if not self.cursor.rewind(count + max(self._held_until - self.position, 0)):
            return False
        self.position -= count
        self.meter.elements -= count
        self._ended = False
        self._replace_held(EMPTY)
        return True

    def ready(self) -> bool:
        return self._held_until > self.position or self._ended or self.cursor.ready()

    def aligned(self) -> bool:
        return self.cursor.aligned()

    def last_origin(self, record: bytes | None) -> str | None:
        """As `Chunk.origin`, for the element that `next` has just returned."""
        if self._held_until < self.position:
            return self.cursor.last_origin(record)
        index = self._held.length - (self._held_until - self.position) - 1
        return self._held.origin(index, record) if 0 <= index < self._held.length else None

    def save(self, encoder: Encoder, returned: Sequence[Chunk] = ()) -> Any:
        """Encodes the state as it was before the consumer took the elements in `returned`."""
        position = self.position - sum(map(len, returned))
        if self.node.random_access and self.aligned():
            return encoder.encode({"position": position})
        if self.cursor.silent and self._held_until > self.position:
            self.rewind(0)
        with self.cursor.paused() as undelivered:
            pending = [*returned, self._upcoming(self._held_until - self.position), *undelivered]
            if self.node.transparent:
                return self.cursor.save_input(encoder, pending)
            state = {
                "position": position,
                "pending": concat(pending),
                "cursor": self.cursor.state(),
            }
            return encoder.encode(state, owner=self.node)

    def restore(self, state: State) -> None:
        """Called on a stage that has not been pulled."""
        position = operator.index(state["position"])
        if position < 0 or not isinstance(state.get("pending", EMPTY), Chunk):
            raise ValueError("the place of a stage is malformed")
        if "cursor" not in state:
            self.seek(position)
            return
        self.position = position
        if self.node.transparent:
            self.cursor.restore_input(state)
        else:
            require_alike(self.cursor.state(), state["cursor"], self.cursor.free)
            self.cursor.restore(state["cursor"])
            self._replace_held(state["pending"])

    def cancel(self) -> list[Stage]:
        """Stops all work from here upstream. Any thread may call it. Returns those stages."""
        stages = [self]
        for stage in stages:
            stage.context.cancelled = True
            stage.cursor.cancel()
            stages.extend(list(stage.context.inputs))
        return stages

    def close(self, deadline: float | None = None) -> None:
        deadline = deadline or monotonic() + GRACE_SECONDS
        for stage in self.cancel():
            stage.cursor.close(deadline)

    def _pull(self, count: int) -> Chunk:
        if self._held_until <= self.position:
            self._held = EMPTY
            chunk = self._produce(count)
            if chunk.length > count:
                self._replace_held(chunk)
                chunk = chunk.slice(0, count)
        else:
            self._rows = []
            chunk = self._upcoming(count)
        self._cut_short = chunk.length < count
        self.position += chunk.length
        self.meter.elements += chunk.length
        return chunk

    def _rows_at_once(self) -> int:
        return int(ROWS_BYTES / max(self.meter.element_bytes, 1)) or 1

    def _upcoming(self, count: int) -> Chunk:
        """Up to `count` of the held elements, starting with the consumer's next."""
        held, left = self._held, self._held_until - self.position
        if left <= 0:
            return EMPTY
        if count >= left == held.length:
            return held
        return held.slice(held.length - left, held.length - left + min(count, left))

    def _replace_held(self, chunk: Chunk) -> None:
        self._held = chunk
        self._held_until = self.position + chunk.length
        self._rows = []

    def _produce(self, count: int) -> Chunk:
        if self._ended:
            return EMPTY
        if self._cut_short:  # The rest is made exactly, so the next bulk ends where a request does.
            self._cut_short = False
        elif self.cursor.silent:  # Nobody can tell, so it serves small requests in bulk.
            ahead = min(self.meter.request_limit, max(self.position, 64))
            count = max(count, ahead - ahead % count)
        chunk = self._measure(self.cursor.pull, count)
        self._ended = not chunk.length
        return chunk

    def _measure(self, call: Any, request: Any) -> Chunk:
        if self.context.cancelled:
            raise Cancelled
        meter = self.meter
        cpu_start = thread_time() if meter.watched_calls else 0.0
        start = perf_counter()
        chunk: Chunk = call(request)
        seconds = perf_counter() - start
        meter.time.seconds += seconds
        if cpu_start or seconds > SLOW_CALL_SECONDS:
            self._watch(start, seconds, cpu_start, chunk.length)
        meter.calls_until_weighing -= 1
        if meter.calls_until_weighing < 0 and chunk.length:
            meter.weigh(chunk)
        return chunk

    def _one(self, position: int | None) -> Any:
        """As `_measure`, for the element at a position or the next, where each nanosecond shows."""
        meter = self.meter
        cpu_start = thread_time() if meter.watched_calls else 0.0
        start = perf_counter()
        element = self.cursor.step() if position is None else self.cursor.get(position)
        seconds = perf_counter() - start
        meter.time.seconds += seconds
        if cpu_start or seconds > SLOW_CALL_SECONDS:
            self._watch(start, seconds, cpu_start, 1)
        if element is not END:
            if position is None:
                self.position += 1
            meter.elements += 1
            meter.calls_until_weighing -= 1
            if meter.calls_until_weighing < 0 and not isinstance(element, Marker):
                meter.weigh(Rows([element]))
        return element

    def _watch(self, start: float, seconds: float, cpu_start: float, elements: int) -> None:
        meter = self.meter
        meter.began = meter.began or start
        if seconds > SLOW_CALL_SECONDS:
            if cpu_start:
                meter.time.idle_seconds += seconds - (thread_time() - cpu_start)
            meter.note_slow_call(start, seconds, elements)
            self.context.scope.run.on_slow_call(start)
        else:
            meter.watched_calls = max(meter.watched_calls - 1, 0)
