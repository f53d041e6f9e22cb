"""Adds to a dict the key that tells real elements from padding."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks import Array, Chunk, Struct
from headrace.core.errors import InvalidArgumentError
from headrace.core.structure import Layout


def with_mask(element: Mapping[Any, Any], key: str, mark: Any) -> Any:
    if key in element:
        raise InvalidArgumentError(
            f"The element has a key {key!r} already. Choose another `mask_key`."
        )
    if type(element) is dict:
        return {**element, key: mark}
    layout: Any = Layout.of(element)
    return layout._replace(keys=(*element, key)).build([*element.values(), mark])


def with_mask_column(good: Chunk, key: str, marks: NDArray[np.bool_]) -> Chunk | None:
    """As `with_mask` for each element, or None unless they are columns of plain dicts."""
    if type(good) is not Struct or good.layout.kind is not dict or key in good.layout.keys:
        return None
    layout = Layout(dict, (*good.layout.keys, key))
    return Struct(layout, [*good.children, Array(marks)], good.length)
