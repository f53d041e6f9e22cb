"""Stacks a list of elements into a batch. This is the only place where types are promoted."""

import sys
from collections.abc import Sequence
from operator import attrgetter, countOf, itemgetter
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from headrace.core.errors import InvalidArgumentError
from headrace.core.extras import require
from headrace.core.frames import exact_array
from headrace.core.ownership import IMMUTABLE, clone, is_instance_of
from headrace.core.ragged import Ragged
from headrace.core.structure import Layout, describe, is_container

_SCALAR_DTYPES: dict[type, np.dtype[Any]] = {
    kind: np.dtype(kind) for kind in IMMUTABLE if np.dtype(kind).kind in "biufc"
}
_dtype = attrgetter("dtype")


def object_array(items: Sequence[Any]) -> NDArray[np.object_]:
    """A 1-D array of exactly these objects, even where they are sequences themselves."""
    return np.fromiter(items, object, len(items))


def stack(elements: Sequence[Any], path: str = "element") -> Any:
    """Stacks one or more elements, leaf by leaf. The result shares no array with them."""
    if type(elements[0]).__name__ == "Tensor" and (batch := _stack_tensors(elements)) is not None:
        return batch
    kinds = set(map(type, elements))
    if not any(map(is_container, kinds)):
        return stack_leaves(elements, path, kinds)
    if kinds == {tuple} or kinds == {dict}:
        first = elements[0]
        keys = range(len(first)) if tuple in kinds else first
        if columns := _columns(elements, keys):
            parts = [stack(column, f"{path}[{key!r}]") for key, column in columns]
            return tuple(parts) if tuple in kinds else dict(zip(keys, parts, strict=True))
    layout: Any = common_layout(elements, path)
    return layout.build(
        stack(column, path + layout.step(key))
        for key, column in zip(layout.keys, layout.columns(elements), strict=True)
    )


def _columns(containers: Sequence[Any], keys: Any) -> list[tuple[Any, list[Any]]] | None:
    """None unless all have just these keys. The general way then says where they differ."""
    if countOf(map(len, containers), len(keys)) != len(containers):
        return None
    try:
        return [(key, list(map(itemgetter(key), containers))) for key in keys]
    except KeyError:
        return None


def common_layout(elements: Sequence[Any], path: str) -> Layout | None:
    """The outermost layout that all the elements share, or None if they are all leaves."""
    kinds = set(map(type, elements))
    if not any(map(is_container, kinds)):
        return None
    first = elements[0]
    layout = Layout.of(first)
    if len(kinds) == 1 and isinstance(first, tuple):
        if len(set(map(len, elements))) == 1:
            return layout
    elif kinds == {dict} and all(map(first.keys().__eq__, map(dict.keys, elements))):
        return layout
    for index, element in enumerate(elements):
        other = Layout.of(element)
        if not (layout.fits(other) if layout else other is None):
            _refuse(path, index, describe(first), describe(element))
    return layout


def stack_leaves(leaves: Sequence[Any], path: str = "element", kinds: Any = None) -> Any:
    """Stacks values, whose types are `kinds`, into one array. Lists and tuples become axes."""
    kinds = kinds or set(map(type, leaves))
    if len(kinds) == 1:
        (kind,) = kinds
        if kind in _SCALAR_DTYPES:
            if issubclass(kind, np.integer):  # Joining their bytes is three times as fast.
                return np.frombuffer(bytearray().join(leaves), _SCALAR_DTYPES[kind])
            return _stack_scalars(leaves, _SCALAR_DTYPES[kind], path)
        if kind is bytes or kind is str:
            return object_array(leaves)
        if kind is np.ndarray:
            return _stack_arrays(leaves, path)
        if kind is Ragged:
            return Ragged.from_rows(leaves)
        if is_instance_of(leaves[0], "scipy.sparse", "coo_array"):
            return _stack_sparse(leaves, path)
        if kind.__name__ == "Tensor" and (batch := _stack_tensors(leaves)) is not None:
            return batch
    others = kinds - {type(None)}
    if len(others) == 1 and (dtype := _SCALAR_DTYPES.get(others.pop())) is not None:  # With nulls.
        filled = _stack_scalars([0 if leaf is None else leaf for leaf in leaves], dtype, path)
        return np.ma.array(filled, mask=[leaf is None for leaf in leaves])
    if not leaves:
        return np.empty(0)
    arrays = [as_array(leaf, path) for leaf in leaves]
    present = [array for leaf, array in zip(leaves, arrays, strict=True) if leaf is not None]
    if present and len(present) < len(leaves) and all(a.dtype != object for a in present):
        missing = np.ma.array(np.zeros_like(present[0]), mask=True)
        arrays = [missing if leaf is None else a for leaf, a in zip(leaves, arrays, strict=True)]
    elif any(a.dtype == object for a in arrays) and not any(a.ndim for a in arrays):
        return object_array([_plain(leaf) for leaf in leaves])
    stacked = _stack_arrays(list(map(np.asarray, arrays)), path)
    if any(isinstance(array, np.ma.MaskedArray) for array in arrays):
        return np.ma.array(stacked, mask=[np.ma.getmaskarray(array) for array in arrays])
    return stacked


def as_array(leaf: Any, path: str = "element") -> NDArray[Any]:
    """A leaf as the array that it would fill in a batch. It may share the leaf's memory."""
    if isinstance(leaf, np.ndarray):
        return leaf.astype(object) if leaf.dtype.kind in "SU" else leaf
    if type(leaf) in _SCALAR_DTYPES:
        return _stack_scalars([leaf], _SCALAR_DTYPES[type(leaf)], path).reshape(())
    if isinstance(leaf, list | tuple | range):
        return stack_leaves(leaf, path)  # type: ignore[no-any-return]
    if is_instance_of(leaf, "torch", "Tensor"):
        return _numpy(leaf)  # type: ignore[no-any-return]
    if not isinstance(leaf, str | bytes) and (
        isinstance(leaf, int | float)
        or hasattr(type(leaf), "__array__")
        or hasattr(type(leaf), "__array_interface__")
    ):
        return as_array(exact_array(leaf), path)
    return object_array([leaf]).reshape(())


def _numpy(tensor: Any) -> Any:
    """For bfloat16 and 8-bit floats, which NumPy lacks, it takes the dtypes of `ml_dtypes`."""
    try:
        return tensor.numpy()
    except (RuntimeError, TypeError):
        tensor = tensor.detach().resolve_conj().resolve_neg()
    name = str(tensor.dtype).removeprefix("torch.")
    if name != "bfloat16" and not name.startswith("float8"):
        return tensor.numpy()
    bits = tensor.view(getattr(sys.modules["torch"], f"int{8 * tensor.itemsize}"))
    return bits.numpy().view(getattr(require("ml_dtypes", "torch", f"A tensor of {name}"), name))


def _plain(leaf: Any) -> Any:
    """What an object array holds for a leaf without axes."""
    return leaf.item() if isinstance(leaf, np.ndarray | np.str_ | np.bytes_) else clone(leaf)


def _stack_scalars(scalars: Sequence[Any], dtype: np.dtype[Any], path: str) -> NDArray[Any]:
    try:
        return np.fromiter(scalars, dtype, len(scalars))
    except OverflowError:
        raise InvalidArgumentError(
            f"Cannot batch {path}: {max(scalars, key=abs)} does not fit in int64. "
            "Convert it to np.uint64, a float or text first."
        ) from None


def _stack_arrays(arrays: Sequence[NDArray[Any]], path: str) -> NDArray[Any]:
    dtypes = set(map(_dtype, arrays))
    dtype = common_dtype(arrays, path) if len(dtypes) > 1 else arrays[0].dtype
    try:
        if dtype.kind not in "OSU":
            return np.array(arrays, dtype)
        return clone(np.stack([array.astype(object) for array in arrays]))  # type: ignore[no-any-return]
    except ValueError:
        shape = arrays[0].shape
        for index, array in enumerate(arrays):
            if array.shape != shape:
                advice = " Use `padded_batch` or `ragged_batch` for data of varying length."
                _refuse(path, index, f"of shape {shape}", f"of shape {array.shape}", advice)
        raise


def _stack_tensors(tensors: Sequence[Any]) -> Any:
    """None unless they are torch's, and alike. The general way then says what is wrong."""
    try:
        batch = sys.modules["torch"].stack(tensors)
        # Torch promotes integers as NumPy does, but would round them among floats.
        if (dtype := batch.dtype).is_floating_point or dtype.is_complex or not batch.numel():
            for tensor in tensors:
                if tensor.dtype is not dtype:
                    return None
        return _numpy(batch)
    except (AttributeError, KeyError, RuntimeError, TypeError):
        return None


def _stack_sparse(arrays: Sequence[Any], path: str) -> Any:
    shape = arrays[0].shape
    for index, array in enumerate(arrays):
        if array.shape != shape:
            _refuse(path, index, f"of shape {shape}", f"of shape {array.shape}")
    values = [array.data for array in arrays]
    data = np.concatenate(values, dtype=common_dtype(values, path), casting="unsafe")
    rows = np.arange(len(arrays)).repeat(list(map(len, values)))
    axes = map(np.concatenate, zip(*[array.coords for array in arrays], strict=True))
    return type(arrays[0])((data, (rows, *axes)), shape=(len(arrays), *shape))


def common_dtype(arrays: Sequence[NDArray[Any]], path: str) -> np.dtype[Any]:
    """NumPy's promotion of the arrays' dtypes, refused where it would change a value."""
    # An empty list has no dtype of its own, so it takes no part.
    dtypes = {array.dtype for array in arrays if array.size} or {arrays[0].dtype}
    if any(dtype.kind in "OSU" for dtype in dtypes):
        return np.dtype(object)
    try:
        common = np.result_type(*dtypes)
    except TypeError:
        raise InvalidArgumentError(
            f"Cannot batch {path}: it mixes the dtypes {sorted(map(str, dtypes))}."
        ) from None
    if common.kind in "fc":
        for index, array in enumerate(arrays):
            # Python compares an int with a float exactly; NumPy would round the int first.
            if array.dtype.kind in "iu" and array.astype(common).tolist() != array.tolist():
                other = next(i for i, a in enumerate(arrays) if a.dtype != array.dtype)
                raise InvalidArgumentError(
                    f"Cannot batch {path}: element {index} of the batch is {array.dtype} and "
                    f"element {other} is {arrays[other].dtype}, and {array} would lose digits as "
                    f"{common}. Convert them to one dtype first."
                )
    return common


def _refuse(path: str, index: int, first: str, other: str, advice: str = "") -> NoReturn:
    raise InvalidArgumentError(
        f"Cannot batch {path}: in element 0 of the batch it is {first}, "
        f"but in element {index} it is {other}.{advice}"
    ) from None
