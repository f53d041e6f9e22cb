"""What the stages with several inputs share: putting their elements, and their specs, together."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks import Array, Chunk, Indices, Ownership, Rows, Struct, concat
from headrace.core.lazy import cached_property
from headrace.core.meter import REQUEST_BYTES, Meter
from headrace.core.node import Node, Observe, frozen
from headrace.core.spec import common_specs
from headrace.core.stage import Stage

Slots = NDArray[np.intp]

# Above this size, an object for each element costs less than one more copy of its data.
LARGE_ELEMENT = 32 * 1024

_PER_SOURCE = 16


def request_across(sources: int, meter: Meter) -> int:
    """How many elements a silent stage should make at once, if they lie scattered over sources.

    With fewer, a source would be called for each. It starts small, so that the first come soon.
    """
    fitting = int(REQUEST_BYTES / max(meter.element_bytes, 1))
    return min(_PER_SOURCE * sources, meter.elements, fitting)


def has_large_arrays(chunk: Chunk) -> bool:
    if isinstance(chunk, Struct):
        return any(map(has_large_arrays, chunk.children))
    return (
        isinstance(chunk, Array)
        and chunk.array.dtype.kind in "biufc"
        and chunk.array.nbytes > LARGE_ELEMENT * chunk.length
    )


def take_views(chunk: Chunk, indices: Indices) -> Chunk:
    """As `Chunk.take`, but large arrays are borrowed in place, and copied only on their way out."""
    if not has_large_arrays(chunk):
        return chunk.take(indices)
    if isinstance(chunk, Struct):
        children = [take_views(child, indices) for child in chunk.children]
        return chunk.with_children(children, len(indices))
    assert isinstance(chunk, Array)
    return Rows([chunk.array[index] for index in indices.tolist()], Ownership.BORROWED)


def slots_by_label(labels: Indices) -> Iterable[tuple[int, Slots]]:
    """Each label that occurs, with its slots in ascending order. There is at least one."""
    order = labels.argsort(kind="stable")
    ordered = labels[order]
    bounds = [0, *((ordered[1:] != ordered[:-1]).nonzero()[0] + 1).tolist(), len(order)]
    groups = map(order.__getitem__, map(slice, bounds, bounds[1:]))
    return zip(ordered[bounds[:-1]].tolist(), groups, strict=True)


def merged(labels: Indices, fetch: Callable[[int, Slots], Chunk]) -> Chunk:
    """Fills one slot for each of `labels`. `fetch` gives the elements for a label's slots."""
    groups = list(slots_by_label(labels))
    pieces = [fetch(label, slots) for label, slots in groups]
    if len(pieces) == 1:
        return pieces[0]
    places = np.empty(len(labels), np.intp)
    places[np.concatenate([slots for _, slots in groups])] = np.arange(len(labels))
    if has_large_arrays(pieces[0]):
        pieces = [take_views(piece, np.arange(piece.length)) for piece in pieces]
    return concat(pieces).take(places)


class Taken:
    """What a cursor took from its inputs for its latest chunk, so that it can `rewind`.

    A checkpoint then holds the inputs' positions, in place of the elements that were read ahead.
    """

    def __init__(self, length: int) -> None:
        self._length = length
        self._takings: list[tuple[Stage, Chunk, Slots]] = []

    def note(self, stage: Stage, chunk: Chunk, slots: Slots) -> Chunk:
        """`slots` says, in ascending order, which of the cursor's elements each one went into."""
        if stage.node.silent:
            self._takings.append((stage, chunk, slots))
        else:  # Holding on to what a function returned would make it look shared, and be copied.
            self._length = 0
        return chunk

    def give_back(self, count: int) -> bool:
        if not 0 < count <= self._length:
            return False
        for stage, chunk, slots in self._takings:
            stage.unread(chunk.slice(int(slots.searchsorted(self._length - count)), chunk.length))
        self._length, self._takings = 0, []
        return True


@frozen
class Combination(Node):
    """A stage with several inputs, which is silent or has random access if they all do."""

    @cached_property
    def silent(self) -> bool:
        return all(node.silent for node in self.inputs)

    @cached_property
    def random_access(self) -> bool:
        return all(node.random_access for node in self.inputs)

    def arguments(self) -> dict[str, Any]:
        """Which inputs are one and the same. A walk of the plan meets each once, so cannot tell."""
        numbers: dict[Node, int] = {}
        return {"datasets": [numbers.setdefault(node, len(numbers)) for node in self.inputs]}


def merged_spec(inputs: Sequence[Node], observe: Observe) -> Any:
    """The tightest specs that cover the elements of every input."""
    filled = [node for node in dict.fromkeys(inputs) if node.size != 0] or inputs[:1]
    return common_specs([node.spec(observe) for node in filled], lambda spec: spec)
