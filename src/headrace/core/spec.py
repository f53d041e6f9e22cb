"""The shape and dtype of a leaf."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from headrace.core import arguments
from headrace.core.errors import InvalidArgumentError
from headrace.core.ownership import is_instance_of
from headrace.core.ragged import Ragged
from headrace.core.stacking import as_array, common_layout
from headrace.core.structure import Layout, describe, leaves, map_leaves, paired_leaves

DType: TypeAlias = np.dtype[Any] | type[bytes] | type[str]
Shape: TypeAlias = tuple[int | None, ...]


def as_dtype(dtype: Any) -> DType:
    """A NumPy dtype, or `bytes` or `str`, which NumPy's own dtypes would strip of trailing NULs."""
    try:
        if dtype is not None:
            parsed = np.dtype(dtype)
            return bytes if parsed.kind == "S" else str if parsed.kind == "U" else parsed
    except TypeError:
        pass
    raise InvalidArgumentError(f"`dtype` must be a NumPy dtype, bytes or str, not {dtype!r}.")


def dtype_name(dtype: DType) -> str:
    return dtype.__name__ if isinstance(dtype, type) else str(dtype)


@dataclass(frozen=True, init=False, repr=False)
class Spec:
    """Describes a leaf: its shape, with None for an unknown size, and its dtype.

    `observed` marks a spec that was read off one element, where the plan could not know it.

    >>> Spec([None, 3], np.float32)
    Spec(shape=(None, 3), dtype=float32)
    """

    shape: Shape
    dtype: DType
    observed: bool = field(compare=False)

    def __init__(self, shape: Iterable[int | None], dtype: Any, *, observed: bool = False) -> None:
        if not isinstance(shape, Iterable):
            raise InvalidArgumentError(f"`shape` must be a list or tuple of sizes, not {shape!r}.")
        sizes = tuple(None if n is None else arguments.integer("shape", n, 0) for n in shape)
        object.__setattr__(self, "shape", sizes)
        object.__setattr__(self, "dtype", as_dtype(dtype))
        object.__setattr__(self, "observed", observed)

    @staticmethod
    def of(leaf: Any, *, observed: bool = False) -> "Spec":
        """The spec of a value, as batching would see it.

        >>> Spec.of([1.5, 2.5])
        Spec(shape=(2,), dtype=float64)
        """
        if isinstance(leaf, Ragged):
            return Spec(leaf.shape, Spec.of(leaf.values).dtype, observed=observed)
        if is_instance_of(leaf, "scipy.sparse", "sparray"):
            return Spec(leaf.shape, leaf.dtype, observed=observed)
        try:
            array = as_array(leaf)
        except InvalidArgumentError:  # Such as a list of lists of unequal length.
            return Spec((), object, observed=observed)
        dtype: Any = array.dtype
        if dtype.kind == "O" and array.size:
            for text in bytes, str:
                if all(isinstance(item, text) for item in array.flat):
                    dtype = text
        return Spec(array.shape, dtype, observed=observed)

    def with_shape(self, shape: Iterable[int | None]) -> "Spec":
        return Spec(shape, self.dtype, observed=self.observed)

    def fits_shape(self, shape: Shape) -> bool:
        return len(shape) == len(self.shape) and all(
            size is None or size == other for size, other in zip(self.shape, shape, strict=True)
        )

    def covers(self, other: "Spec") -> bool:
        """Whether every value of `other` is also a value of this spec."""
        # An empty array of objects does not show whether it is for bytes or text.
        untold = isinstance(self.dtype, type) and other.dtype == np.dtype(object)
        same_dtype = self.dtype == other.dtype or (untold and 0 in other.shape)
        return same_dtype and self.fits_shape(other.shape)

    def admits(self, leaf: Any) -> bool:
        """Whether a value is of this spec. Any value at all is one object."""
        if not self.shape and self.dtype == np.dtype(object):
            return True
        if isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "biufc":
            return leaf.dtype == self.dtype and self.fits_shape(leaf.shape)
        return self.covers(Spec.of(leaf))

    def __repr__(self) -> str:
        note = ", observed=True" if self.observed else ""
        return f"Spec(shape={self.shape}, dtype={dtype_name(self.dtype)}{note})"


def spec_of(element: Any, *, observed: bool = False) -> Any:
    """The element's structure, with a `Spec` for each leaf."""
    return map_leaves(lambda leaf: Spec.of(leaf, observed=observed), element)


def common_specs(elements: Sequence[Any], spec_of_leaf: Callable[[Any], Spec] = Spec.of) -> Any:
    """The tightest specs that cover all the elements. Unlike elements are just objects."""
    try:
        layout = common_layout(elements, "element")
    except InvalidArgumentError:
        return Spec((), object)
    if layout is not None:
        return layout.build(common_specs(part, spec_of_leaf) for part in layout.columns(elements))
    specs = list(map(spec_of_leaf, elements))
    observed = any(spec.observed for spec in specs)
    if len({(spec.dtype, len(spec.shape)) for spec in specs}) != 1:
        return Spec((), object, observed=observed)
    axes = map(set, zip(*{spec.shape for spec in specs}, strict=True))
    shape = [sizes.pop() if len(sizes) == 1 else None for sizes in axes]
    return Spec(shape, specs[0].dtype, observed=observed)


def batched(specs: Any, size: int | None) -> Any:
    """Adds a leading axis to every spec of a structure."""
    return map_leaves(lambda spec: spec.with_shape((size, *spec.shape)), specs)


def checked_specs(name: str, specs: Any) -> Any:
    """Checks an argument that must be a structure of `Spec`s."""
    for path, leaf in leaves(specs, name):
        if not isinstance(leaf, Spec):
            raise InvalidArgumentError(f"`{path}` must be an hr.Spec, not {leaf!r}.")
    return specs


def check_value(specs: Any, value: Any, path: str = "element") -> None:
    """Raises unless `value` has the structure, dtypes and shapes of `specs`."""
    for place, expected, leaf in paired_leaves(specs, value, path):
        if not expected.admits(leaf):
            actual = describe(leaf) if isinstance(leaf, Mapping) else Spec.of(leaf)
            raise InvalidArgumentError(f"{place} must be {expected}, not {actual}.")


def conform(specs: Any, value: Any, path: str = "element") -> Any:
    """Converts a value's leaves to the dtypes of `specs`, and checks the result.

    Floats may be rounded to the declared precision. Any other change of a value is refused.
    """
    layout = Layout.of(specs)
    if layout is not None and layout.fits(Layout.of(value)):
        return layout.build(conform(specs[k], value[k], path + layout.step(k)) for k in layout.keys)
    if layout is None and not isinstance(value, Ragged):
        value = _converted(value, specs, path)
    check_value(specs, value, path)
    return value


def _converted(leaf: Any, spec: Spec, path: str) -> Any:
    array, dtype = as_array(leaf, path), spec.dtype
    if isinstance(dtype, type) or dtype.kind == "O":
        return array if spec.shape else leaf
    if array.dtype.kind not in "biuf":
        return leaf
    with np.errstate(all="ignore"):
        cast = array.astype(dtype, copy=False)
    unchanged = np.isfinite(cast) == np.isfinite(array) if dtype.kind in "fc" else cast == array
    if not np.all(unchanged):
        raise InvalidArgumentError(f"{path} must be {spec}, which cannot hold {leaf!r}.")
    return cast[()] if not cast.ndim else cast
