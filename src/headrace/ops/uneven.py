"""`padded_batch`, `ragged_batch` and `sparse_batch`: batches of elements of unequal shapes."""

from typing import Any

import numpy as np

from headrace.core.chunks import Chunk, Rows
from headrace.core.components import (
    as_ragged,
    declared_specs,
    has_axes,
    is_exact,
    items_of,
    map_components,
    split,
)
from headrace.core.errors import InvalidArgumentError
from headrace.core.extras import require
from headrace.core.lazy import cached_property
from headrace.core.node import Node, Observe, frozen
from headrace.core.padding import Padding, fitted
from headrace.core.ragged import Ragged
from headrace.core.spec import Shape, Spec
from headrace.core.structure import describe, map_leaves
from headrace.ops.batch import Batch
from headrace.ops.early import early_specs


def check_padding(padding: Padding, plan: Node) -> None:
    """Refuses shapes and values that cannot suit the elements, if the plan knows those."""
    given = padding.shapes is not None or padding.values is not None
    if given and (specs := early_specs(plan)) is not None:
        padding.specs(specs)


@frozen
class PaddedBatch(Batch):
    kind = "padded_batch"

    padding: Padding

    def member_spec(self, observe: Observe) -> Any:
        return self.padding.specs(self.input.spec(observe))

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | self.padding.arguments

    def collate(self, elements: Chunk) -> Chunk:
        return self.padding.stack(elements)


@frozen
class RaggedBatch(Batch):
    """The plan decides which components are ragged, so that every batch has the same types."""

    kind = "ragged_batch"

    row_splits_dtype: np.dtype[Any]

    @cached_property
    def _declared(self) -> Any:
        return declared_specs(self.input)

    def member_spec(self, observe: Observe) -> Any:
        def loosened(spec: Spec) -> Spec:
            return spec.with_shape((None, *spec.shape[1:])) if spec.shape else spec

        return self._declared or map_leaves(loosened, self.input.spec(observe))

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"row_splits_dtype": str(self.row_splits_dtype)}

    def collate(self, elements: Chunk) -> Chunk:
        return Rows([map_components(self._stack, elements, {"element_spec": self._declared})])

    def _stack(self, column: Chunk, path: str, spec: Any) -> Any:
        axes = 1
        if isinstance(spec, Spec) and is_exact(spec):
            axes = max((axis for axis, n in enumerate(spec.shape, 1) if n is None), default=0)
        nested = not column.columnar and isinstance(items_of(column)[0], Ragged)
        plain = nested or not axes or not has_axes(column, path)
        level = batch = column.stack() if plain else as_ragged(column, path, axes)
        while isinstance(level, Ragged):
            level.row_splits = level.row_splits.astype(self.row_splits_dtype, copy=False)
            level = level.values
        return batch


@frozen
class SparseBatch(Batch):
    kind = "sparse_batch"

    row_shape: Shape

    def __post_init__(self) -> None:
        super().__post_init__()
        _coo_array()
        if (specs := early_specs(self.input)) is not None:
            _check_single(specs)
            if is_exact(specs):
                fitted(specs.shape, self.row_shape, "row_shape", "element")

    def member_spec(self, observe: Observe) -> Any:
        spec = self.input.spec(observe)
        _check_single(spec)
        return spec.with_shape(self.row_shape)

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"row_shape": self.row_shape}

    def collate(self, elements: Chunk) -> Chunk:
        _check_single(elements)
        if has_axes(elements, "element"):
            values = as_ragged(elements, "element", max(len(self.row_shape), 1))
        else:
            values = elements.stack()
        coordinates, extents = [np.arange(elements.length)], []
        while isinstance(values, Ragged):
            lengths = values.row_lengths()
            within = np.arange(len(values.values))
            within -= values.row_splits[:-1].repeat(lengths)
            coordinates = [*(outer.repeat(lengths) for outer in coordinates), within]
            extents.append(int(lengths.max(initial=0)))
            values = values.values
        shape = fitted((*extents, *values.shape[1:]), self.row_shape, "row_shape", "element")
        if values.dtype.kind not in "biufc" or isinstance(values, np.ma.MaskedArray):
            raise InvalidArgumentError(
                "A sparse array holds only numbers. Use `ragged_batch` for anything else."
            )
        return Rows([_coo_array()((values, tuple(coordinates)), (elements.length, *shape))])


def _check_single(whole: Any) -> None:
    layout, parts = split(whole, "element")
    if layout:
        raise InvalidArgumentError(
            f"`sparse_batch` needs one array for each element, not {describe(layout.build(parts))}."
        )


def _coo_array() -> Any:
    return require("scipy.sparse", "sparse", "`sparse_batch`").coo_array
