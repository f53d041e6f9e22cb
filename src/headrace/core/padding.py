"""Stacks elements of unequal shapes, by padding each at the end of every axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core import arguments
from headrace.core.chunks import Array, Chunk, Rows, Sequences, from_batch
from headrace.core.chunks.wrapped import Uneven
from headrace.core.components import (
    arrays_of,
    has_axes,
    is_exact,
    items_of,
    joined_lists,
    map_components,
)
from headrace.core.errors import InvalidArgumentError
from headrace.core.ragged import Ragged, filled, filler
from headrace.core.spec import Shape, Spec
from headrace.core.stacking import as_array
from headrace.core.structure import describe, map_leaves


def checked_shapes(name: str, shapes: Any) -> Any:
    """Checks a shape, or a structure of them, and writes None for each size of -1.

    Only an element can tell whether a tuple is a shape or a structure, so tuples stay as they are.
    """

    def size(value: Any) -> int | None:
        number = -1 if value is None else arguments.integer(name, value, -1)
        return None if number == -1 else number

    def shape(value: Any) -> Any:
        listed = isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim)
        return list(map(size, value)) if listed else size(value)

    return map_leaves(shape, shapes)


def checked_values(values: Any) -> Any:
    """Checks the `padding_values` argument, and gives it as Python scalars."""

    def scalar(value: Any) -> Any:
        array = as_array(value)
        if array.ndim:
            raise InvalidArgumentError(f"`padding_values` must hold scalars, not {value!r}.")
        return array.item()

    return map_leaves(scalar, values)


def fitted(extents: Shape, shape: Any, name: str, path: str) -> Shape:
    """The shape in which data of these `extents` lies. `shape` comes from the argument `name`."""
    sizes = [shape] if isinstance(shape, int) else shape
    if not isinstance(sizes, list | tuple) or not all(isinstance(n, int | None) for n in sizes):
        raise InvalidArgumentError(f"`{name}` must have a shape for {path}, not {describe(shape)}.")
    if len(sizes) != len(extents) or any(
        size is not None and size < (extent or 0)
        for size, extent in zip(sizes, extents, strict=True)
    ):
        raise InvalidArgumentError(
            f"{path} needs the shape {extents}, which does not fit the {tuple(sizes)} "
            f"that `{name}` allows."
        )
    return tuple(e if size is None else size for size, e in zip(sizes, extents, strict=True))


@dataclass(frozen=True)
class Padding:
    shapes: Any
    values: Any
    open_size: int | None = None
    """What an unknown size is padded to, if not the largest in the batch.

    For a component without a shape, it applies to the first axis.
    """

    @property
    def arguments(self) -> dict[str, Any]:
        return {"padded_shapes": self.shapes, "padding_values": self.values}

    def stack(self, elements: Chunk) -> Chunk:
        """A chunk of one batch."""
        return Rows([map_components(self._pad, elements, self.arguments)])

    def specs(self, specs: Any) -> Any:
        """The specs of a padded element. It raises if exact `specs` cannot be padded like this."""
        return map_components(self._padded_spec, specs, self.arguments)

    def _padded_spec(self, spec: Spec, path: str, shape: Any, value: Any) -> Spec:
        if not is_exact(spec):
            spec = spec.with_shape([None] * len(spec.shape))
            if not spec.shape:
                return spec
        elif spec.shape and isinstance(spec.dtype, np.dtype):
            padding_value(np.empty(0, spec.dtype), value, path)
        return spec.with_shape(self._shape(spec.shape, shape, path))

    def _shape(self, extents: Shape, shape: Any, path: str) -> Any:
        if self.open_size is not None:
            if shape is None and extents:
                shape = [self.open_size, *extents[1:]]
            elif isinstance(shape, list | tuple):
                shape = [self.open_size if size is None else size for size in shape]
        return extents if shape is None else fitted(extents, shape, "padded_shapes", path)

    def _pad(self, column: Chunk, path: str, shape: Any, value: Any) -> Any:
        if not has_axes(column, path):
            self._shape((), shape, path)
            return column.stack()
        if isinstance(column, Array):
            extents = column.array.shape[1:]
            if (sizes := self._shape(extents, shape, path)) == extents:
                return column.stack()
            block = column.stack() if column.array.dtype.hasobject else column.array
            dense = blank(column.length, sizes, block, value, path)
            dense[_corner(block)] = block
            return dense
        if isinstance(column, Uneven):
            column = column.column
        elif (ragged := joined_lists(column, path)) is not None:
            column = from_batch(ragged)
        if isinstance(column, Sequences) and column.values.ndim == 1:
            (width,) = self._shape((int(column.lengths().max()),), shape, path)
            dense = blank(column.length, (width,), column.values, value, path)
            column.copy_into(dense.reshape(-1), np.arange(column.length) * width)
            return dense
        items = [x.to_dense(value) if isinstance(x, Ragged) else x for x in items_of(column)]
        arrays = arrays_of(Rows(items), path)
        shapes = {array.shape for array in arrays}
        sizes = self._shape(tuple(map(max, zip(*shapes, strict=True))), shape, path)
        if shapes == {sizes}:
            return np.stack(arrays)
        like = next((array for array in arrays if array.size), arrays[0])
        dense = blank(len(arrays), sizes, like, value, path)
        for row, array in zip(dense, arrays, strict=True):
            row[slice(len(array)) if array.ndim == 1 else _corner(array)] = array
        return dense


def padding_value(like: NDArray[Any], value: Any, path: str) -> Any:
    return filler(like, value, f"The padding value of {path}")


def blank(
    count: int, shape: Sequence[int], like: NDArray[Any], value: Any, path: str
) -> NDArray[Any]:
    """`count` rows of nothing but padding, for values such as those of `like`."""
    return filled((count, *shape), like.dtype, padding_value(like, value, path))


def _corner(array: NDArray[Any]) -> tuple[slice, ...]:
    return tuple(map(slice, array.shape))
