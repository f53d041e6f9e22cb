"""Turns state and elements into plain data and back, without pickle unless the caller allows it.

Plain data is what MessagePack holds: None, booleans, 64-bit numbers, text, bytes and lists. Every
list is tagged by its first item, and the tags are part of the stored format.
"""

import math
import pickle
import sys
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from headrace.core import chunks, standard_values
from headrace.core.errors import Error, FailedPreconditionError
from headrace.core.ownership import is_instance_of
from headrace.core.ragged import Ragged
from headrace.core.spec import Spec
from headrace.core.stacking import object_array
from headrace.core.structure import Layout

_PLAIN = frozenset({type(None), bool, float, bytes})
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
_FACTORIES = {kind.__name__: kind for kind in (int, float, str, list, set, dict)}
_SPANS = {"blobs": chunks.Blobs, "sequences": chunks.Sequences}
_STRUCTS = {"struct": chunks.Struct, "traced": chunks.Traced}
_REGISTERED: dict[str, Callable[[Any], tuple[Any, ...] | None]] = {}


def register(
    tag: str, parts: Callable[[Any], tuple[Any, ...] | None], rebuild: Callable[..., Any]
) -> None:
    """Makes values of a higher layer savable. `parts` gives None for any other value."""
    _REGISTERED[tag] = parts
    _DECODERS[tag] = rebuild


class Saveable:
    """Something in a cursor's state that encodes itself, and is restored from what it encoded."""

    __slots__ = ()

    def save(self, encoder: "Encoder") -> Any:
        raise NotImplementedError


def _tag_of(value: Any, table: dict[str, Any]) -> str | None:
    return next((tag for tag, kind in table.items() if type(value) is kind), None)


def tensor_parts(tensor: Any) -> tuple[Any, ...]:
    """The dtype, shape and bytes of a dense torch tensor on the CPU."""
    raw = tensor.detach().reshape(-1).contiguous().view(sys.modules["torch"].uint8)
    return str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape), raw.numpy()


class Encoder:
    def __init__(self, allow_pickle: bool, owner: object = None) -> None:
        self._allow_pickle = allow_pickle
        self._owner = owner
        self.has_pickled = False

    def encode(self, value: Any, owner: object = None) -> Any:
        """`owner` is the stage to name if a value cannot be saved."""
        outer, self._owner = self._owner, owner or self._owner
        try:
            return self._encode(value)
        finally:
            self._owner = outer

    def _encode(self, value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if kind is int:
            return value if -(2**63) <= value < 2**64 else ["int", hex(value)]
        if kind is str:
            return value if value.isascii() else ["str", value.encode(errors="surrogatepass")]
        if isinstance(value, Saveable):
            return value.save(self)
        parts = self._chunk(value) if isinstance(value, chunks.Chunk) else self._parts(value)
        return [parts[0], *map(self._encode, parts[1:])]

    def _parts(self, value: Any) -> tuple[Any, ...]:
        """A tag, and the simpler values from which the decoder for that tag rebuilds `value`."""
        if type(value) is bytearray:
            return "bytearray", bytes(value)
        if tag := _tag_of(value, _COLLECTIONS):
            return tag, *value
        if tag := _tag_of(value, _MAPPINGS):
            return tag, list(value), list(value.values())
        if type(value) is defaultdict and value.default_factory in _FACTORIES.values():
            factory: Any = value.default_factory
            return "defaultdict", factory.__name__, dict(value)
        if type(value) is deque:
            return "deque", list(value), value.maxlen
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            kind = type(value)
            return "namedtuple", kind.__module__, kind.__qualname__, value._fields, *value
        if isinstance(value, np.generic):
            return "scalar", np.asarray(value)
        if isinstance(value, np.ma.MaskedArray):
            return "masked", value.data, np.ma.getmaskarray(value)
        if type(value) is np.ndarray or type(value) is np.memmap:
            if value.dtype == object:
                return "objects", value.shape, value.ravel().tolist()
            if not value.dtype.hasobject and value.dtype.isbuiltin != 2:
                dtype = dtype_to_descr(value.dtype)
                return "ndarray", dtype, value.shape, value.tobytes()
        if isinstance(value, Ragged):
            return "ragged", value.values, value.row_splits
        if type(value) is complex:
            return "complex", value.real, value.imag
        if isinstance(value, Path):
            return "path", str(value)
        if isinstance(value, chunks.Failure):
            error = value.error
            notes = getattr(error, "__notes__", [])
            text = getattr(error, "saved_text", None) or f"{type(error).__name__}: {error}"
            return "failure", text, list(notes), value.from_reader
        if is_instance_of(value, "scipy.sparse", "coo_array"):
            return "coo", value.data, value.coords, value.shape
        if is_instance_of(value, "torch", "Tensor") and value.is_cpu and not value.is_sparse:
            return "tensor", *tensor_parts(value)
        if isinstance(value, Spec):
            return "spec", value.shape, dtype_to_descr(np.dtype(value.dtype)), value.observed
        for tag, parts_of in _REGISTERED.items():
            if (parts := parts_of(value)) is not None:
                return tag, *parts
        return standard_values.parts_of(value) or ("pickle", self._pickled(value))

    def _chunk(self, chunk: chunks.Chunk) -> tuple[Any, ...]:
        if isinstance(chunk, chunks.Flawed):
            return "flawed", chunk.good, dict(chunk.failures)
        if isinstance(chunk, chunks.Array):
            return "array", chunk.array
        if isinstance(chunk, chunks.Spans):
            return _tag_of(chunk, _SPANS), *chunk.packed([chunk])
        if isinstance(chunk, chunks.Struct):
            template = chunk.layout.build([None] * len(chunk.children))
            return _tag_of(chunk, _STRUCTS), template, list(chunk.children), chunk.length
        if isinstance(chunk, chunks.Batches):
            return "batches", chunk.elements, chunk.size
        if isinstance(chunk, chunks.RecordBatches):
            return "record batches", chunk.parts
        assert isinstance(chunk, chunks.Rows)
        return "rows", chunk.items

    def _pickled(self, value: Any) -> bytes:
        problem = f"Cannot save the {type(value).__qualname__} that stage {self._owner} holds"
        if not self._allow_pickle:
            raise FailedPreconditionError(
                f"{problem} without pickle. Pass `allow_pickle=True` both to write and to read, "
                "or turn it into arrays, numbers, bytes or text before that stage."
            )
        self.has_pickled = True
        try:
            return pickle.dumps(value)
        except Exception as error:
            raise FailedPreconditionError(f"{problem}: {error}") from error


def decode(data: Any, allow_pickle: bool) -> Any:
    if type(data) is not list:
        return data
    tag, *parts = data
    if tag == "pickle":
        if not allow_pickle:
            raise FailedPreconditionError(
                "The saved data holds pickled objects, and loading them can run any code. "
                "Pass `allow_pickle=True` if you trust it."
            )
        return pickle.loads(parts[0])
    return _DECODERS[tag](*[decode(part, allow_pickle) for part in parts])


def _named_tuple(module: str, name: str, fields: tuple[str, ...], *values: Any) -> Any:
    """Looks among the classes that exist already, since importing by name could run code."""
    candidates: list[Any] = tuple.__subclasses__()
    for kind in candidates:
        if getattr(kind, "_fields", None) == fields:
            candidates.extend(kind.__subclasses__())
    for kind in reversed(candidates):
        identity = kind.__module__, kind.__qualname__, getattr(kind, "_fields", None)
        if identity == (module, name, fields):
            return kind._make(values)
    return namedtuple(name.rpartition(".")[2], fields)(*values)


def _ndarray(dtype: Any, shape: tuple[int, ...], raw: bytes) -> Any:
    dtype = descr_to_dtype(dtype)
    if not raw and not math.prod(shape) * dtype.itemsize:
        return np.empty(shape, dtype)
    return np.frombuffer(raw, dtype).reshape(shape).copy()


def _failure(text: str, notes: list[str], from_reader: bool) -> chunks.Failure:
    error = Error(text)
    vars(error).update(saved_text=text, __notes__=notes)
    return chunks.Failure(error, from_reader=from_reader)


def _coo(data: Any, coords: Any, shape: tuple[int, ...]) -> Any:
    from scipy.sparse import coo_array

    return coo_array((data, coords), shape=shape)


def _tensor(dtype: str, shape: tuple[int, ...], raw: Any) -> Any:
    import torch

    if not raw.size:  # Torch cannot view no bytes as a wider type.
        return torch.empty(shape, dtype=getattr(torch, dtype))
    return torch.from_numpy(raw).view(getattr(torch, dtype)).reshape(shape)


def _struct(kind: type[chunks.Struct]) -> Callable[..., chunks.Chunk]:
    def build(template: Any, children: list[chunks.Chunk], length: int) -> chunks.Chunk:
        layout = Layout.of(template)
        assert layout is not None
        return kind(layout, children, length)

    return build


def _collection(kind: Any) -> Callable[..., Any]:
    return lambda *items: kind(items)


def _mapping(kind: Any) -> Callable[..., Any]:
    return lambda keys, values: kind(dict(zip(keys, values, strict=True)))


_DECODERS: dict[str, Callable[..., Any]] = {
    **{tag: _collection(kind) for tag, kind in _COLLECTIONS.items()},
    **{tag: _mapping(kind) for tag, kind in _MAPPINGS.items()},
    **{tag: kind.from_splits for tag, kind in _SPANS.items()},
    **{tag: _struct(kind) for tag, kind in _STRUCTS.items()},
    **standard_values.DECODERS,
    "array": chunks.Array,
    "batches": chunks.Batches,
    "bytearray": bytearray,
    "complex": complex,
    "coo": _coo,
    "defaultdict": lambda factory, items: defaultdict(_FACTORIES[factory], items),
    "deque": deque,
    "failure": _failure,
    "flawed": chunks.Flawed,
    "int": lambda digits: int(digits, 16),
    "masked": lambda data, mask: np.ma.array(data, mask=mask),
    "namedtuple": _named_tuple,
    "ndarray": _ndarray,
    "objects": lambda shape, items: object_array(items).reshape(shape),
    "path": Path,
    "ragged": Ragged,
    "record batches": chunks.RecordBatches,
    "rows": chunks.Rows,
    "scalar": lambda array: array[()],
    "spec": lambda shape, dtype, observed: Spec(shape, descr_to_dtype(dtype), observed=observed),
    "str": lambda raw: raw.decode(errors="surrogatepass"),
    "tensor": _tensor,
}
