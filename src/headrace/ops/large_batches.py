"""Stacks batches that are too large for the allocator to keep, in memory that is used again."""

from typing import Any

import numpy as np

from headrace.core.chunks import Chunk, Rows, Struct
from headrace.core.ownership import is_instance_of
from headrace.core.recycling import Recycler
from headrace.core.stacking import as_array, common_layout

LARGE_BYTES = 31 << 20
"""glibc returns every larger block to the system as soon as it is freed."""


def stack_recycled(elements: Chunk, recycler: Recycler) -> Any:
    """As `elements.stack()`, except that an error does not name the component."""
    if type(elements) is Struct:
        return elements.layout.build(stack_recycled(part, recycler) for part in elements.children)
    if not isinstance(elements, Rows):
        return elements.stack()
    items = elements.items
    if layout := common_layout(items, "element"):
        return layout.build(stack_recycled(Rows(part), recycler) for part in layout.columns(items))
    if all(type(item) is np.ndarray or is_instance_of(item, "torch", "Tensor") for item in items):
        first, *_ = arrays = list(map(as_array, items))
        size = first.nbytes * len(arrays)
        alike = len({(array.shape, array.dtype) for array in arrays}) == 1
        if alike and size >= LARGE_BYTES and first.dtype.kind in "biufc":
            return np.stack(
                arrays, out=recycler.empty(size).view(first.dtype).reshape(-1, *first.shape)
            )
    return elements.stack()
