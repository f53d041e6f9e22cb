"""Turns state and elements into plain data and back, without pickle unless the caller allows it.

Plain data is what MessagePack holds: None, booleans, 64-bit numbers, text, bytes and lists. Every
list is tagged by its first item, and the tags are part of the stored format.
"""

import io
import pickle
import reprlib
import sys
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.dtypes import StringDType
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from headrace.core import chunk_codec, chunks, standard_values
from headrace.core.errors import DataLossError, Error, FailedPreconditionError
from headrace.core.ownership import is_instance_of
from headrace.core.ragged import Ragged
from headrace.core.spec import Spec
from headrace.core.stacking import object_array

MAX_NESTING = 48
"""How many containers may lie within one another in an element that is saved."""

# A mapping takes two lists, and the chunks and the stage around an element take some more.
_MAX_DEPTH = 2 * MAX_NESTING + 32
_PIECE_BYTES = 2**30  # MessagePack holds no more than 4 GiB in one piece.
_UNCHECKED_BYTES = 4096
_NARROW = "ml_dtypes"

_PLAIN = frozenset({type(None), bool, float, bytes})
_UNTAGGED = _PLAIN | {int, str}
_COLLECTIONS = frozenset({list, tuple, set, frozenset})
_MAPPINGS = frozenset({dict, OrderedDict, Counter})
_FACTORIES = {kind.__name__: kind for kind in (int, float, str, list, set, dict)}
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


def tensor_parts(tensor: Any) -> tuple[Any, ...]:
    """The dtype, shape and bytes of a dense torch tensor on the CPU."""
    raw = tensor.detach().reshape(-1).contiguous().view(sys.modules["torch"].uint8)
    return str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape), raw.numpy()


def is_narrow(dtype: np.dtype[Any]) -> bool:
    """Whether it is one of the numbers that ml_dtypes adds to NumPy, such as bfloat16."""
    return dtype.type.__module__ == _NARROW


def descr_of(dtype: np.dtype[Any]) -> Any:
    return f"{_NARROW}.{dtype.name}" if is_narrow(dtype) else dtype_to_descr(dtype)


def dtype_from(descr: Any) -> np.dtype[Any]:
    if not str(descr).startswith(f"{_NARROW}."):
        return descr_to_dtype(descr)
    import_module(_NARROW)  # It tells NumPy its names.
    return np.dtype(descr.partition(".")[2])  # type: ignore[no-any-return]


class Encoder:
    def __init__(self, allow_pickle: bool, owner: object = None) -> None:
        self._allow_pickle = allow_pickle
        self._owner = owner
        self.has_pickled = False
        self.parts: list[Any] = []
        """What each `Saveable` gave. Kept apart, they do not nest however deep the plan is."""

    def encode(self, value: Any, owner: object = None) -> Any:
        """`owner` is the stage to name if a value cannot be saved."""
        outer, self._owner = self._owner, owner or self._owner
        try:
            return self._encode(value, 0)
        finally:
            self._owner = outer

    def _encode(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if kind is int:
            return value if -(2**63) <= value < 2**64 else ["int", hex(value)]
        if kind is str:
            return value if value.isascii() else ["str", value.encode(errors="surrogatepass")]
        if isinstance(value, Saveable):
            self.parts.append(value.save(self))
            return ["part", len(self.parts) - 1]
        if depth >= _MAX_DEPTH:
            raise self.too_deep()
        tag, *parts = self._parts(value)
        return [tag, *[self._encode(part, depth + 1) for part in parts]]

    def too_deep(self) -> Error:
        return FailedPreconditionError(
            f"Cannot save a value that stage {self._owner} holds: it contains itself, or is "
            f"nested past the limit of {MAX_NESTING} levels."
        )

    def _parts(self, value: Any) -> tuple[Any, ...]:
        """A tag, and the simpler values from which the decoder for that tag rebuilds `value`."""
        kind = type(value)
        if kind in _COLLECTIONS:
            return kind.__name__, *value
        if kind in _MAPPINGS:
            return kind.__name__, list(value), list(value.values())
        if kind is np.ndarray or kind is np.memmap:
            if value.dtype == object:
                return "objects", value.shape, value.ravel().tolist()
            if value.dtype.kind == "T":
                names = filter(partial(hasattr, value.dtype), ("na_object", "coerce"))
                options = {name: getattr(value.dtype, name) for name in names}
                return "strings", value.shape, value.ravel().tolist(), options
            if not value.dtype.hasobject and (value.dtype.isbuiltin != 2 or is_narrow(value.dtype)):
                raw = value.tobytes()
                pieces = [raw[at : at + _PIECE_BYTES] for at in range(0, len(raw), _PIECE_BYTES)]
                return "ndarray", descr_of(value.dtype), value.shape, *pieces
        if isinstance(value, np.generic):
            return "scalar", np.asarray(value)
        if isinstance(value, chunks.Chunk | chunks.Failure):
            return chunk_codec.parts_of(value)
        if kind is bytearray:
            return "bytearray", bytes(value)
        if kind is defaultdict and value.default_factory in _FACTORIES.values():
            return "defaultdict", value.default_factory.__name__, dict(value)
        if kind is deque:
            return "deque", list(value), value.maxlen
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return "namedtuple", kind.__module__, kind.__qualname__, value._fields, *value
        if isinstance(value, np.ma.MaskedArray):
            return "masked", value.data, np.ma.getmaskarray(value)
        if isinstance(value, Ragged):
            return "ragged", value.values, value.row_splits
        if kind is complex:
            return "complex", value.real, value.imag
        if isinstance(value, Path):
            return "path", str(value)
        if is_instance_of(value, "scipy.sparse", "coo_array"):
            return "coo", value.data, value.coords, value.shape
        if is_instance_of(value, "torch", "Tensor") and value.is_cpu and not value.is_sparse:
            return "tensor", *tensor_parts(value)
        if isinstance(value, Spec):
            return "spec", value.shape, descr_of(np.dtype(value.dtype)), value.observed
        for tag, parts_of in _REGISTERED.items():
            if (parts := parts_of(value)) is not None:
                return tag, *parts
        return standard_values.parts_of(value) or ("pickle", self._pickled(value))

    def _pickled(self, value: Any) -> bytes:
        dtype = f" of {value.dtype}" if isinstance(value, np.ndarray) else ""
        problem = (
            f"Cannot save the {type(value).__qualname__}{dtype} that stage {self._owner} holds"
        )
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


@contextmanager
def reading(subject: object) -> Iterator[None]:
    """Reports whatever goes wrong in making sense of stored data as damage to `subject`.

    An exception with a note is a user's own, and so keeps its type.
    """
    try:
        yield
    except (Error, ImportError, MemoryError, OSError):
        raise
    except Exception as error:
        if hasattr(error, "__notes__"):
            raise
        cause = f"{type(error).__name__}: {error}"
        raise DataLossError(f"{subject} is damaged ({cause:.200}).") from error


def unpacked(data: Any) -> Any:
    """Reads MessagePack."""
    import msgpack

    if len(data) > _UNCHECKED_BYTES:
        # Unpacking makes room for as many items as each list claims, before it has seen them.
        msgpack.Unpacker(io.BytesIO(data), max_buffer_size=0).skip()
    return msgpack.unpackb(data)


def decode(data: Any, allow_pickle: bool, parts: Sequence[Any] = ()) -> Any:
    """`parts` are the encoder's. Call it within `reading`, since malformed data raises anything."""
    unused: dict[int, Any] = {}
    for number, part in enumerate(parts):
        # Only a stage's dict holds other parts, so that no chain of them can be hashed.
        inner = unused if type(part) is list and part[0] == "dict" else {}
        unused[number] = _decode(part, allow_pickle, inner, 0)
    return _decode(data, allow_pickle, unused, 0)


def _decode(data: Any, allow_pickle: bool, unused: dict[int, Any], depth: int) -> Any:
    if type(data) in _UNTAGGED:
        return data
    if type(data) is not list:
        raise TypeError(f"a {type(data).__name__} is no encoded value")
    if depth > _MAX_DEPTH:
        raise ValueError(f"a value is nested past the limit of {MAX_NESTING} levels")
    tag, *parts = data
    values = [_decode(part, allow_pickle, unused, depth + 1) for part in parts]
    if tag == "part":
        return unused.pop(*values)
    if tag == "pickle" and not allow_pickle:
        raise pickle_refusal("The saved data")
    return _DECODERS[tag](*values)


def require_alike(fresh: dict[str, Any], saved: dict[str, Any], free: Container[str]) -> None:
    """Checks that each part of a saved state is of the kind that a new cursor has there.

    The parts that are `free`, and those that start as None, may be anything.
    """
    for key, value in saved.items():
        if key not in free and not _is_like(fresh.get(key), value):
            raise ValueError(f"`{key}` cannot be {reprlib.repr(value)}")


def _is_like(fresh: Any, value: Any) -> bool:
    if type(fresh) is int:
        return isinstance(value, int | np.integer) and 0 <= int(value) < 2**63
    if isinstance(fresh, np.ndarray):
        return type(value) is np.ndarray and (value.dtype, value.ndim) == (fresh.dtype, fresh.ndim)
    kinds: Any = bool | np.bool_, chunks.Chunk, dict, list, set, deque
    return all(isinstance(value, kind) for kind in kinds if isinstance(fresh, kind))


def pickle_refusal(subject: object) -> Error:
    return FailedPreconditionError(
        f"{subject} holds pickled objects, and loading them can run any code. "
        "Pass `allow_pickle=True` if you trust it."
    )


def newer_version(subject: object, found: object, known: int) -> Error:
    return FailedPreconditionError(
        f"{subject} has format version {found}, but this Headrace reads up to version {known}. "
        "Upgrade Headrace."
    )


def _unpickled(data: bytes) -> Any:
    try:
        return pickle.loads(data)
    except Exception as error:
        raise FailedPreconditionError(f"Cannot unpickle a saved object: {error!r}") from error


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
    return _stand_in(name.rpartition(".")[2], fields)(*values)


_stand_in: Any = lru_cache(namedtuple)


def _ndarray(descr: Any, shape: tuple[int, ...], *pieces: bytes) -> Any:
    raw = b"".join(pieces)
    array = chunk_codec.array_in(raw, dtype_from(descr), shape)
    if array.nbytes != len(raw):
        raise ValueError(f"an array of {len(raw)} bytes cannot have the shape {shape}")
    return array.copy()


def _coo(data: Any, coords: Any, shape: tuple[int, ...]) -> Any:
    from scipy.sparse import coo_array

    return coo_array((data, coords), shape=shape)


def _tensor(dtype: str, shape: tuple[int, ...], raw: Any) -> Any:
    import torch

    kind = vars(torch)[dtype]
    if not isinstance(kind, torch.dtype):
        raise TypeError(f"torch has no dtype {dtype}")
    # Torch cannot view no bytes as a wider type.
    flat = torch.from_numpy(raw).view(kind) if raw.size else torch.empty(0, dtype=kind)
    return flat.reshape(shape)


def _collection(kind: Any, *items: Any) -> Any:
    return kind(items)


def _mapping(kind: Any, keys: list[Any], values: list[Any]) -> Any:
    return kind(dict(zip(keys, values, strict=True)))


_DECODERS: dict[str, Callable[..., Any]] = {
    **{kind.__name__: partial(_collection, kind) for kind in _COLLECTIONS},
    **{kind.__name__: partial(_mapping, kind) for kind in _MAPPINGS},
    **chunk_codec.DECODERS,
    **standard_values.DECODERS,
    "bytearray": lambda raw: bytearray(memoryview(raw)),  # It would take a number for a size.
    "complex": complex,
    "coo": _coo,
    "defaultdict": lambda factory, items: defaultdict(_FACTORIES[factory], items),
    "deque": deque,
    "int": lambda digits: int(digits, 16),
    "masked": lambda data, mask: np.ma.array(data, mask=mask),
    "namedtuple": _named_tuple,
    "ndarray": _ndarray,
    "objects": lambda shape, items: object_array(items).reshape(shape),
    "path": Path,
    "pickle": _unpickled,
    "ragged": Ragged,
    "scalar": lambda array: array[()],
    "spec": lambda shape, dtype, observed: Spec(shape, dtype_from(dtype), observed=observed),
    "str": lambda raw: raw.decode(errors="surrogatepass"),
    "strings": lambda shape, items, options: np.array(items, StringDType(**options)).reshape(shape),
    "tensor": _tensor,
}
