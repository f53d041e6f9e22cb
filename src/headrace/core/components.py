"""Takes a run of elements apart into one column per component, whatever form it is in."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks import Array, Blobs, Chunk, Rows, Sequences, Struct, Traced
from headrace.core.chunks.wrapped import Uneven
from headrace.core.errors import InvalidArgumentError
from headrace.core.node import Node
from headrace.core.ownership import IMMUTABLE, clone
from headrace.core.ragged import Ragged, splits_from
from headrace.core.spec import Spec
from headrace.core.stacking import as_array, common_dtype, common_layout, stack_leaves
from headrace.core.structure import Layout, describe

_LEAF_FORMS = (Array, Blobs, Sequences, Traced, Uneven)
_dtype_and_rank = attrgetter("dtype", "ndim")


class _NotDeclaredError(Exception):
    pass


def declared_specs(plan: Node) -> Any:
    """The plan's specs if it knows them without running, and otherwise None."""

    def refuse(_: Node) -> None:
        raise _NotDeclaredError

    try:
        return plan.spec(refuse)
    except _NotDeclaredError:
        return None


def is_exact(spec: Spec | None) -> bool:
    """Whether a spec holds for every element. One of plain objects may hide any shape."""
    return spec is not None and not spec.observed and spec.dtype != np.dtype(object)


def items_of(column: Chunk) -> list[Any]:
    """The elements, for a caller that only reads them."""
    return column.items if isinstance(column, Rows) else column.rows()


def split(whole: Any, path: str) -> tuple[Layout | None, Sequence[Any]]:
    """One level of a container, or of a chunk of containers. A leaf has no layout."""
    if not isinstance(whole, Chunk):
        layout = Layout.of(whole)
        return layout, layout.values(whole) if layout else ()
    if isinstance(whole, _LEAF_FORMS):
        return None, ()
    if isinstance(whole, Struct):
        return whole.layout, whole.children
    items = items_of(whole)
    if set(map(type, items)) == {dict} and len(set(map(len, items))) == 1:
        with suppress(KeyError):  # Looking the keys up is quicker than comparing them first.
            layout = Layout(dict, tuple(items[0]))
            return layout, [Rows(column).lend() for column in layout.columns(items)]
    layout = common_layout(items, path)
    return layout, [Rows(c).lend() for c in layout.columns(items)] if layout else ()


def map_components(
    function: Callable[..., Any], whole: Any, options: Mapping[str, Any], path: str = "element"
) -> Any:
    """Builds the structure of `function(leaf, path, *options)`, for specs or a chunk's columns.

    Each option, keyed by its argument's name, is a like structure or one value for all of it.
    """
    if isinstance(whole, Chunk) and not (isinstance(whole, (Rows, Struct)) or whole.columnar):
        whole = Rows(whole.rows())
    layout, parts = split(whole, path)
    if layout is None:
        return function(whole, path, *options.values())
    nested = [name for name, option in options.items() if option is not None and Layout.of(option)]
    for name in nested:
        if not layout.fits(Layout.of(options[name])):
            raise InvalidArgumentError(
                f"{path} is {describe(layout.build(parts))}, "
                f"but `{name}` has {describe(options[name])} for it."
            )
    return layout.build(
        map_components(
            function,
            part,
            {**options, **{name: options[name][key] for name in nested}} if nested else options,
            path + layout.step(key),
        )
        for key, part in zip(layout.keys, parts, strict=True)
    )


def has_axes(column: Chunk, path: str) -> bool:
    """Whether a column holds arrays or lists, rather than single numbers, texts or objects."""
    if isinstance(column, Array):
        return column.array.ndim > 1
    if column.columnar or isinstance(column, Uneven):
        return isinstance(column, (Sequences, Uneven))
    items = items_of(column)
    return not IMMUTABLE.issuperset(map(type, items)) and any(
        isinstance(item, list | Ragged) or as_array(item, path).ndim for item in items
    )


def arrays_of(column: Chunk, path: str) -> list[NDArray[Any]]:
    """A column's leaves as arrays of one rank and dtype, which may share the column's memory."""
    items = items_of(column)
    alike = set(map(type, items)) == {np.ndarray} and len(set(map(_dtype_and_rank, items))) == 1
    if alike and items[0].dtype.kind not in "OSU":
        return items
    arrays = [as_array(item, path) for item in items]
    for index, array in enumerate(arrays):
        if isinstance(array, np.ma.MaskedArray):
            raise InvalidArgumentError(
                f"Cannot batch {path}: in element {index} of the batch it has missing values. "
                "Fill them in first."
            )
    rank = max(array.ndim for array in arrays)
    for index, array in enumerate(arrays):
        if array.ndim != rank:
            if array.shape != (0,):
                other = next(other for other in arrays if other.ndim == rank)
                raise InvalidArgumentError(
                    f"Cannot batch {path}: in element {index} of the batch it is of shape "
                    f"{array.shape}, but in another it has more axes: {other.shape}."
                )
            arrays[index] = array.reshape((0,) * rank)  # An empty list does not show its rank.
    if len({array.dtype for array in arrays}) > 1:
        dtype = common_dtype(arrays, path)
        arrays = [array.astype(dtype, copy=False) for array in arrays]
    return [clone(array) for array in arrays] if arrays[0].dtype.hasobject else arrays


def joined_lists(column: Chunk, path: str) -> Ragged | None:
    """Joins Python lists, however nested, without making an array of each. None for all else."""
    if not isinstance(column, Rows) or not all(type(item) is list for item in column.items):
        return None
    items = list(chain.from_iterable(column.items))
    try:
        values = stack_leaves(items, path)
    except InvalidArgumentError:
        values = joined_lists(Rows(items), path)
    if type(values) is not np.ndarray and type(values) is not Ragged:
        return None
    return Ragged._unchecked(values, splits_from(list(map(len, column.items))))


def as_ragged(column: Chunk, path: str, axes: int = 1) -> Ragged:
    """Copies a column that `has_axes`. Its first `axes` are ragged, and any more that vary."""
    if axes == 1:
        column = column.column if isinstance(column, Uneven) else column
        if isinstance(column, Sequences):
            return column.stack()  # type: ignore[no-any-return]
        if isinstance(column, Array):
            count, width, *rest = column.array.shape
            values = column.stack().reshape(count * width, *rest)
            return Ragged._unchecked(values, np.arange(count + 1) * width)
        if (ragged := joined_lists(column, path)) is not None:
            return ragged
    arrays = arrays_of(column, path)
    if arrays[0].ndim == 1:
        return Ragged._unchecked(np.concatenate(arrays), splits_from(list(map(len, arrays))))
    shapes = np.array([array.shape for array in arrays])
    telling = shapes[shapes[:, 0] > 0] if shapes[:, 0].any() else shapes.max(axis=0)[None]
    varying = np.flatnonzero((telling != telling[0]).any(axis=0)) + 1
    axes = min(max([axes, *varying.tolist()]), shapes.shape[1])
    rest = telling[0, axes:].tolist()
    joined: Any = np.concatenate([a.reshape(math.prod(a.shape[:axes]), *rest) for a in arrays])
    for axis in reversed(range(axes)):
        lengths = shapes[:, axis].repeat(shapes[:, :axis].prod(axis=1))
        joined = Ragged._unchecked(joined, splits_from(lengths))
    return joined  # type: ignore[no-any-return]
