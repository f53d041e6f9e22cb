"""What `from_indexable` accepts, and the kinds of source whose items can be taken in bulk."""

import os
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks import Array, Chunk, Ownership, Rows, Struct
from headrace.core.chunks.tensors import Tensors, array_of_tensor
from headrace.core.errors import FailedPreconditionError, InvalidArgumentError
from headrace.core.habits import Habits
from headrace.core.ownership import is_instance_of
from headrace.core.structure import Layout, describe

Take = Callable[[Any, NDArray[np.int64]], Chunk]
Call = Callable[[Any, list[int], Habits], Chunk]

_NOT_BY_POSITION = [("pandas", "DataFrame"), ("pandas", "Series")]
_NOT_BY_POSITION += [("pyarrow", "Table"), ("pyarrow", "RecordBatch")]


def _is_indexable(value: Any) -> bool:
    return hasattr(type(value), "__len__") and hasattr(type(value), "__getitem__")


def _checked(source: Any, subject: str, alternative: str = "") -> Any:
    if not _is_indexable(source) or isinstance(source, str | bytes):
        raise InvalidArgumentError(
            f"{subject} must be a collection with `__len__` and `__getitem__`{alternative}, "
            f"not {type(source).__name__}."
        )
    by_name = isinstance(source, Mapping) and len(source) and 0 not in source
    if by_name or any(is_instance_of(source, *kind) for kind in _NOT_BY_POSITION):
        raise InvalidArgumentError(
            f"{subject} must be indexed by position, but it is {describe(source):.200}. "
            "For columns or a table, use `from_tensor_slices`."
        )
    return source


class Items:
    """The user's object. If it comes from a factory, each process makes its own, once."""

    def __init__(self, source: Any) -> None:
        # Keyed by process, since a forked child must share neither a file nor a held lock.
        self._made: dict[int, Any] = {}
        self._locks: dict[int, threading.Lock] = {}
        self._factory: Callable[[], Any] | None = None
        if callable(source) and not _is_indexable(source):
            self._factory = source
            self._made[os.getpid()] = _checked(source(), "The result of `source`")
        else:
            self._given = _checked(source, "`source`", ", or a function that makes one")
        self.length = len(self.get())
        self.slices = _slicer(self.get())
        """Set if the items are rows of arrays, so that none of the user's code has a part."""

        self.many = _bulk_caller(self.get())
        """Set if the user's code is to be given many indices at once."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_made": {}, "_locks": {}}

    def get(self) -> Any:
        if self._factory is None:
            return self._given
        process = os.getpid()
        if process not in self._made:
            with self._locks.setdefault(process, threading.Lock()):
                if process not in self._made:
                    self._made[process] = self._factory()
        return self._made[process]

    def unchanged(self) -> Any:
        """As `get`, for the start of a run, which would otherwise miss items in silence."""
        source = self.get()
        if len(source) != self.length:
            raise FailedPreconditionError(
                f"`source` has {len(source)} items in this process, but {self.length} when the "
                "dataset was built. Call `from_indexable` again."
            )
        return source


def _inherits(source: Any, method: str, module: str, name: str) -> bool:
    """Whether the source has a method just as a library's class defines it."""
    if not is_instance_of(source, module, name):
        return False
    return getattr(type(source), method) is getattr(getattr(sys.modules[module], name), method)


def _slicer(source: Any) -> Take | None:
    if type(source) in (np.ndarray, np.memmap) and source.dtype.kind in "biufc":
        return _array_rows
    plain = _inherits(source, "__getitem__", "torch.utils.data", "TensorDataset")
    if plain and not hasattr(source, "__getitems__"):
        return _tensor_rows if all(array_of_tensor(t) is not None for t in source.tensors) else None
    return None


def _array_rows(source: Any, indices: NDArray[np.int64]) -> Chunk:
    return Array(np.asarray(source)[indices])


def _tensor_rows(source: Any, indices: NDArray[np.int64]) -> Chunk:
    """Torch copies on several threads, but knows few unsigned dtypes."""
    torch, columns = sys.modules["torch"], []
    for tensor in source.tensors:
        if tensor.dtype.is_signed:
            rows = tensor.index_select(0, torch.from_numpy(indices)).contiguous().numpy()
        else:
            rows = tensor.numpy()[indices]
        columns.append(Tensors(Array(rows)))
    return Struct(Layout(tuple, tuple(range(len(columns)))), columns, len(indices))


def _bulk_caller(source: Any) -> Call | None:
    if not hasattr(type(source), "__getitems__"):
        return None
    methods = "__getitem__", "__getitems__"
    return (
        _columns if all(_inherits(source, m, "datasets", "Dataset") for m in methods) else _listed
    )


def _listed(source: Any, indices: list[int], habits: Habits) -> Chunk:
    items = habits.guarded(source.__getitems__)(indices)
    if not isinstance(items, list | tuple | np.ndarray) or len(items) != len(indices):
        raise InvalidArgumentError(
            f"`__getitems__` must return a list with one item for each of its "
            f"{len(indices)} indices, not {items!r:.80}."
        )
    return Rows(list(items), Ownership.RETURNED)


def _columns(source: Any, indices: list[int], habits: Habits) -> Chunk:
    """A Hugging Face dataset makes columns, which its `__getitems__` would only take apart."""
    run = slice(indices[0], indices[0] + len(indices))
    in_order = indices == list(range(run.start, run.stop))
    batch = habits.guarded(source.__getitem__)(run if in_order else indices)
    columns = batch.to_pydict() if is_instance_of(batch, "pyarrow", "Table") else dict(batch)
    children: list[Chunk] = []
    for key, column in columns.items():
        if len(column) != len(indices):
            raise InvalidArgumentError(
                f"`source` gave {len(column)} values of {key!r} for {len(indices)} indices."
            )
        if (array := array_of_tensor(column)) is not None:
            children.append(Tensors(Array(array, borrowed=True)))
        else:
            values = column if type(column) is list else map(column.__getitem__, range(len(column)))
            children.append(Rows(list(values), Ownership.RETURNED))
    return Struct(Layout(dict, tuple(columns)), children, len(indices))
