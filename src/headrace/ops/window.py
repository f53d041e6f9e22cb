"""`window`: makes small datasets of runs of elements."""

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core.chunks import EMPTY, Batches, Chunk, Rows, concat, failed
from headrace.core.components import split
from headrace.core.errors import InvalidArgumentError
from headrace.core.lazy import cached_property
from headrace.core.node import INFINITE, Observe, Size, Unary, frozen
from headrace.core.spec import Spec
from headrace.core.stage import Context, UnaryCursor
from headrace.core.structure import map_leaves
from headrace.ops.detach import detached
from headrace.ops.sources import InMemory

_WINDOWS_AHEAD = 16


@frozen
class Members(InMemory):
    """The plan of one window. It only lends its elements, so windows may share them."""

    kind = "window"


Present = Callable[[Members], Any]
"""Turns the plan of a window into what the user gets."""


@frozen
class Window(Unary):
    kind = "window"

    window_size: int
    shift: int
    stride: int
    drop_remainder: bool
    present: Present

    @property
    def span(self) -> int:
        """How many elements of the input a full window reaches over."""
        return (self.window_size - 1) * self.stride + 1

    @cached_property
    def size(self) -> Size:
        size = self.input.size
        if size is None or size == INFINITE:
            return size
        return max((size - (self.span if self.drop_remainder else 1)) // self.shift + 1, 0)

    @property
    def silent(self) -> bool:
        """Windows that are made ahead go into a checkpoint, so the cursor keeps them few."""
        return False

    def spec(self, observe: Observe) -> Any:
        return map_leaves(lambda _: Spec((), object), self.input.spec(observe))

    def arguments(self) -> dict[str, Any]:
        return {
            "size": self.window_size,
            "shift": self.shift,
            "stride": self.stride,
            "drop_remainder": self.drop_remainder,
        }

    def open(self, context: Context) -> "_WindowCursor":
        return _WindowCursor(self, context)


class _WindowCursor(UnaryCursor[Window]):
    """As in `batch`, a failure comes out by itself, and windows close over the gap."""

    saved = ("input", "_buffer", "_gap")

    def __init__(self, node: Window, context: Context) -> None:
        super().__init__(node, context)
        self._buffer = EMPTY  # From the start of the next window on, and short of a full one.
        self._gap = 0  # How many elements are still to come before that start.

    def pull(self, count: int) -> Chunk:
        node = self.node
        if node.input.silent:
            count = max(count, _WINDOWS_AHEAD)
        count = max(min(count, self.input.meter.request_limit // max(node.span, node.shift)), 1)
        results: list[Chunk] = []
        while not results:
            start = self.input.position
            if self._gap:
                chunk = self.input.pull(self._gap)
            else:
                chunk = self.input.fill((count - 1) * node.shift + node.span - self._buffer.length)
            if not chunk.length:
                short = self._buffer.length and not node.drop_remainder
                return self._windows(1, start)[0] if short else EMPTY
            taken = 0
            for at, failure in chunk.failures.items():
                results += self._full_windows(chunk.slice(taken, at), start + at)
                results.append(failed(failure))
                taken = at + 1
            rest = chunk.slice(taken, chunk.length) if taken else chunk
            results += self._full_windows(rest, start + chunk.length)
        return concat(results)

    def _full_windows(self, elements: Chunk, end: int) -> list[Chunk]:
        """Takes in good elements that end at position `end` of the input."""
        if skipped := min(self._gap, elements.length):
            self._gap -= skipped
            elements = elements.slice(skipped, elements.length)
        self._buffer = concat([self._buffer, elements.settled()])
        return self._windows(self._buffer.length - self.node.span + 1, end)

    def _windows(self, stop: int, end: int) -> list[Chunk]:
        """Makes the windows that start before index `stop` of the buffer, and moves past them."""
        buffer, starts = self._buffer, range(0, stop, self.node.shift)
        windows = [self._window(start, end) for start in starts]
        if passed := len(starts) * self.node.shift:
            self._gap = max(passed - buffer.length, 0)
            self._buffer = buffer.slice(passed, buffer.length) if passed < buffer.length else EMPTY
        return windows

    def _window(self, start: int, end: int) -> Chunk:
        node, buffer = self.node, self._buffer
        stop = min(start + node.span, buffer.length)
        if node.stride == 1:
            members = buffer.slice(start, stop)
        else:
            members = buffer.take(np.arange(start, stop, node.stride))
        try:
            return Rows([self._by_component(detached(members), "element")])
        except InvalidArgumentError as cause:
            error = InvalidArgumentError(f"A window's elements must have one structure. {cause}")
            position = end - buffer.length + start
            return failed(self.context.failure(error, position, "the first of its window"))

    def _by_component(self, members: Chunk, path: str) -> Any:
        """As in tf.data, a window of containers is a container of windows."""
        if isinstance(members, Batches):
            members = Rows(members.rows())
        layout, columns = split(members, path)
        if layout is None:
            return self.node.present(Members(members, site=self.node.site))
        paths = [path + layout.step(key) for key in layout.keys]
        return layout.build(map(self._by_component, columns, paths))
