"""Frees a chunk from the block that it came in, for a stage that keeps it for long."""

from headrace.core.chunks import Array, Batches, Chunk, Flawed, Spans, Struct
from headrace.core.ownership import clone


def unpinned(chunk: Chunk) -> Chunk:
    """The same elements in the same form, pinning nothing else. It takes `chunk` over."""
    if isinstance(chunk, Array):
        shared = chunk.borrowed or chunk.array.base is not None
        return Array(clone(chunk.array)) if shared else chunk
    if isinstance(chunk, Spans):
        return chunk.from_splits(*chunk.packed([chunk]))
    if isinstance(chunk, Struct):
        return chunk.with_children(list(map(unpinned, chunk.children)), chunk.length)
    if isinstance(chunk, Batches):
        return Batches(unpinned(chunk.elements), chunk.size)
    if isinstance(chunk, Flawed):
        return Flawed(unpinned(chunk.good), chunk.failures)
    return chunk.settled()
