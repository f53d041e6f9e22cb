"""Stacks batches that are too large for the allocator to keep, in memory that is used again."""

from typing import Any

import numpy as np

from headrace.core.chunks import Chunk, Rows, Struct
from headrace.core.ownership import is_instance_of
from headrace.core.recycling import Recycler
from headrace.core.stacking import as_array, common_layout


def stack_recycled(elements: Chunk, recycler: Recycler) -> Any:
    """As `elements.stack()`, except that an error does not name the component."""
    if type(elements) is Struct:
        return elements.layout.build(stack_recycled(part, recycler) for part in elements.children)
    if type(elements) is not Rows:
        return elements.stack()
    items = elements.items
    if layout := common_layout(items, "element"):
        return layout.build(stack_recycled(Rows(part), recycler) for part in layout.columns(items))
    if all(type(item) is np.ndarray or is_instance_of(item, "torch", "Tensor") for item in items):
        first, *_ = arrays = list(map(as_array, items))
        alike = len({(array.shape, array.dtype) for array in arrays}) == 1
        if alike and first.dtype.kind in "biufc":
            return np.stack(arrays, out=recycler.array((len(arrays), *first.shape), first.dtype))
    return elements.stack()
