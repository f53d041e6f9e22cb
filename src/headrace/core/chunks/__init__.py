"""Chunks: runs of consecutive elements, which travel between stages as one object."""

from headrace.core.chunks.base import (
    EMPTY,
    END,
    Chunk,
    Failure,
    Flawed,
    Indices,
    Marker,
    Ownership,
    Rows,
    concat,
    failed,
    with_failures,
)
from headrace.core.chunks.columns import Array, Blobs, Sequences, Spans
from headrace.core.chunks.composite import (
    Batches,
    RecordBatches,
    Struct,
    Traced,
    from_batch,
    packed_batches,
)

__all__ = [
    "EMPTY",
    "END",
    "Array",
    "Batches",
    "Blobs",
    "Chunk",
    "Failure",
    "Flawed",
    "Indices",
    "Marker",
    "Ownership",
    "RecordBatches",
    "Rows",
    "Sequences",
    "Spans",
    "Struct",
    "Traced",
    "concat",
    "failed",
    "from_batch",
    "packed_batches",
    "with_failures",
]
