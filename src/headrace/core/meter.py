"""The running measurements of a stage."""

from __future__ import annotations

from collections.abc import Hashable

from headrace.core.chunks import Chunk, Rows
from headrace.core.node import Node

REQUEST_BYTES = 2 * 1024 * 1024
"""Requests are cut to about this size, so that large elements travel a few at a time."""

REQUEST_ELEMENTS = 8192

_WEIGHED_EXACTLY = 1024
_SAMPLE = 4


class Meter:
    """Adds up all the runs of one stage: every pass of a repeat, and every inner dataset."""

    def __init__(self, node: Node, interleave_depth: int) -> None:
        self.kind = node.kind
        self.name = node.name
        self.site = node.site
        self.interleave_depth = interleave_depth
        self.inputs: dict[Hashable, Meter] = {}
        self.elements = 0
        self.seconds = 0.0
        """The time spent in calls to the stage, which includes its serial inputs."""

        self.request_limit = 1
        """The most elements to ask for at once. It starts small, while their size is unknown."""

        self.element_bytes = 0.0
        """The recent size of an element."""

        self.calls_until_weighing = 0
        self._weighed_elements = 0
        self._weighed_bytes = 0

    def input(self, role: Hashable, node: Node, interleave_depth: int) -> Meter:
        key = role, node.kind, node.site
        return self.inputs.get(key) or self.inputs.setdefault(key, Meter(node, interleave_depth))

    def weigh(self, chunk: Chunk) -> None:
        """Learns the size of elements: from all of the first, and then from samples."""
        count = chunk.length
        warm = self._weighed_elements >= _WEIGHED_EXACTLY or self._weighed_bytes > REQUEST_BYTES
        if warm and isinstance(chunk, Rows) and count > _SAMPLE:
            chunk = Rows(chunk.items[:: count // _SAMPLE])
        size = chunk.nbytes()
        self._weighed_elements += chunk.length
        self._weighed_bytes += size
        self.element_bytes = max(size / chunk.length, self.element_bytes / 2)
        fitting = int(REQUEST_BYTES / max(self.element_bytes, 1))
        wanted = max(1, min(fitting, REQUEST_ELEMENTS))
        self.request_limit = min(wanted, 8 * max(self.request_limit, count))
        if warm and self.request_limit == wanted:
            self.calls_until_weighing = max(8, min(fitting // count, 512))

    @property
    def bytes(self) -> int:
        return round(self._weighed_bytes * self.elements / max(self._weighed_elements, 1))
