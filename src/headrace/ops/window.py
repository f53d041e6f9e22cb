"""`window`: makes small datasets of runs of elements."""

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core.chunks import EMPTY, Batches, Chunk, Rows, concat, failed
from headrace.core.components import split
from headrace.core.cursor import UnaryCursor
from headrace.core.errors import InvalidArgumentError
from headrace.core.lazy import cached_property
from headrace.core.node import INFINITE, Observe, Size, Unary, frozen
from headrace.core.spec import Spec
from headrace.core.stage import Context
from headrace.core.structure import map_leaves
from headrace.ops.batch import runs
from headrace.ops.slider import Slider, Sliding
from headrace.ops.sources import InMemory
from headrace.ops.unpin import unpinned

_WINDOWS_AHEAD = 16


@frozen
class Members(InMemory):
    """The plan of one window. It only lends its elements, so windows may share them."""

    kind = "window"


Present = Callable[[Members], Any]
"""Turns the plan of a window into what the user gets."""


@frozen
class Window(Unary, Sliding):
    kind = "window"

    window_size: int
    shift: int
    stride: int
    drop_remainder: bool
    present: Present

    @property
    def members(self) -> int:
        return self.window_size

    @cached_property
    def size(self) -> Size:
        size = self.input.size
        if size is None or size == INFINITE:
            return size
        return self.windows_in(int(size), self.span if self.drop_remainder else 1)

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


class _WindowCursor(UnaryCursor[Window], Slider):
    saved = ("input", "_recent", "_gap")

    def pull(self, count: int) -> Chunk:
        node = self.node
        if node.input.silent:
            count = max(count, _WINDOWS_AHEAD)
        count = max(min(count, self.input.meter.request_limit // max(node.span, node.shift)), 1)
        results: list[Chunk] = []
        while not any(results):
            results.clear()
            start = self.input.position
            if not (chunk := self._fetch(node, count)).length:
                return self._short_window()
            for first, run, failure in runs(chunk):
                elements, starts = self._slide(node, run)
                end = start + first + run.length
                results += [*(self._window(elements, at, end) for at in starts), failure]
        return concat(results)

    def _short_window(self) -> Chunk:
        elements = self._recent
        if self.node.drop_remainder or not elements.length:
            return EMPTY
        self._move_to(elements, self.node.shift)
        return self._window(elements, 0, self.input.position)

    def _window(self, buffer: Chunk, start: int, end: int) -> Chunk:
        """The window from index `start` of elements that end at position `end` of the input."""
        node = self.node
        stop = min(start + node.span, buffer.length)
        if node.stride == 1:
            members = buffer.slice(start, stop)
        else:
            members = buffer.take(np.arange(start, stop, node.stride))
        try:
            return Rows([self._by_component(unpinned(members), "element")])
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
