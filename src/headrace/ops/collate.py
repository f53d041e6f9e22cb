"""`batch` with a `collate_fn`: one stage makes lists of elements, and a map makes the batches."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from headrace.core.chunks import EMPTY, Chunk, Rows
from headrace.core.node import Observe, frozen
from headrace.core.stage import State
from headrace.ops.batch import Batch
from headrace.ops.map import Map


class _Lists(Rows):
    """Lists of elements, which are weighed as the chunks they came from: that is far quicker."""

    __slots__ = ("_sources",)

    def __init__(self, items: list[Any], sources: list[Chunk]) -> None:
        super().__init__(items)
        self._sources = sources

    @classmethod
    def join(cls, chunks: Sequence[Self]) -> Chunk:
        items = [item for chunk in chunks for item in chunk.items]
        return cls(items, [source for chunk in chunks for source in chunk._sources])

    def nbytes(self) -> int:
        return sum([source.nbytes() for source in self._sources])


@frozen
class ListBatch(Batch):
    """Gives each batch as the list of its elements, for a `collate_fn`."""

    def spec(self, observe: Observe) -> Any:
        return observe(self)

    def arguments(self) -> dict[str, Any]:
        """`Collate` states them, since only the last stage's may be adjusted."""
        return {}

    def collate(self, elements: Chunk) -> Chunk:
        return _Lists([elements.rows()], [elements])


@frozen
class Collate(Map):
    kind = "collate_fn"

    input: ListBatch

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | Batch.arguments(self.input)

    def adjustable(self) -> dict[str, int]:
        return self.input.adjustable()

    def adjust(self, state: State, saved: Mapping[str, int]) -> State:
        lists = self.input.adjust(state["cursor"]["input"] if "cursor" in state else state, saved)
        pending = state.get("pending", EMPTY)
        position = max(lists["position"] - pending.length, 0)
        return {"position": position, "pending": pending, "cursor": {"input": lists}}
