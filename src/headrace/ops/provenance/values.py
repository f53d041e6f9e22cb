"""Digests any value by what it holds, and code by what it does and refers to."""

import copyreg
import dataclasses
import hashlib
import io
import marshal
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial, partialmethod
from pickle import PickleBuffer
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np
from isal.isal_zlib import crc32

from headrace.core import lazy
from headrace.core.codec import tensor_parts
from headrace.core.node import Node
from headrace.core.ownership import is_instance_of
from headrace.core.seeds import Randomness
from headrace.formats import files
from headrace.ops.provenance.code import library_named_by, library_of, own_import, uses_of
from headrace.ops.provenance.inputs import files_of, is_name
from headrace.runtime.processes.generators import name_of_global_generator

_PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes})
_METHODS = FunctionType, staticmethod, classmethod, partial, partialmethod
_MARSHAL_VERSION = 2  # Later ones depend on which objects happen to be shared.
_SLICE_BYTES = 1024 * 1024

_NO_BEARING = frozenset(
    {"name", "site", "store", "shortcut", "takes_packed", "fused", "fills_batch", "residence"}
    | {"executor", "parallelism", "deterministic"}
    | {"buffer_output_elements", "prefetch_input_elements"}
)
"""The fields of nodes that say how a stage runs, and not what it gives."""


def has_effect(node: Node) -> bool:
    return not node.transparent or bool(node.arguments())


def joined(parts: Iterable[bytes]) -> bytes:
    data = marshal.dumps(list(parts), _MARSHAL_VERSION)
    return hashlib.blake2b(data, digest_size=16).digest()


def _checksums(data: Any) -> list[int]:
    """One for each slice of a buffer, at ten times the speed of a cryptographic hash."""
    view = memoryview(data)
    return [crc32(view[at : at + _SLICE_BYTES]) for at in range(0, len(view), _SLICE_BYTES)]


class Digester:
    def __init__(self) -> None:
        self.files: list[str] = []
        self._done: dict[int, tuple[Any, bytes]] = {}  # Holding a value keeps its id its own.
        self._modules: list[ModuleType] = []
        self._attributes: set[str] = set()

    def digest(self, value: Any) -> bytes:
        kind = type(value)
        if kind in _PLAIN or (kind in (list, tuple) and _PLAIN.issuperset(map(type, value))):
            data = marshal.dumps(value, _MARSHAL_VERSION)
            return data if len(data) < 256 else joined([data])
        if isinstance(value, Node) and not has_effect(value):
            return self.digest(value.inputs[0])
        if id(value) not in self._done:
            self._done[id(value)] = value, b"cycle"
            parts = map(self.digest, self._parts(value))
            self._done[id(value)] = value, joined([kind.__name__.encode(), *parts])
        return self._done[id(value)][1]

    def module_members(self) -> Iterator[bytes]:
        """Covers each member of the user's modules that any of the user's code has a name for."""
        seen: set[tuple[int, str]] = set()
        while found := [
            (number, name)
            for number, module in enumerate(self._modules)
            for name in sorted(self._attributes.intersection(vars(module)))
            if (number, name) not in seen and not name.startswith("__")
        ]:
            seen.update(found)
            yield from (self.digest((name, vars(self._modules[at])[name])) for at, name in found)

    def _parts(self, value: Any) -> Iterable[Any]:
        """Containers are copied first, since a running function may be adding to them."""
        kind = type(value)
        if kind is list or kind is tuple:
            return list(value)
        if kind is dict or kind is MappingProxyType:
            copy = dict(value)
            return list(copy), list(copy.values())
        if isinstance(value, set | frozenset):
            return [sorted(map(self.digest, list(value)))]
        if kind is bytearray or kind is memoryview or kind is PickleBuffer:
            return [_checksums(memoryview(value).tobytes())]
        if kind is np.ndarray or kind is np.memmap or isinstance(value, np.generic):
            return self._array(value)
        if isinstance(value, Node):
            self.files += files_of(value)
            names = [field.name for field in dataclasses.fields(value)]
            return value.arguments(), [getattr(value, n) for n in names if n not in _NO_BEARING]
        if kind is Randomness:
            return [value.given_seed]
        definition = self._definition(value)
        return self._object(value) if definition is None else definition

    def _array(self, array: Any) -> Iterable[Any]:
        form = repr(array.dtype), array.shape
        if isinstance(array, np.memmap) and array.mode == "r" and array.filename:
            whole: Any = array
            while isinstance(whole.base, np.ndarray):
                whole = whole.base
            self.files.append(name := os.fspath(array.filename))
            return form, name, array.offset + array.ctypes.data - whole.ctypes.data, array.strides
        if array.dtype.hasobject:
            return form, array.tolist()
        return form, _checksums(np.ascontiguousarray(array).reshape(-1).view(np.uint8))

    def _definition(self, value: Any) -> Iterable[Any] | None:
        if isinstance(value, CodeType):  # Without its file and lines, so that it may move.
            signature = value.co_argcount, value.co_kwonlyargcount, value.co_varnames
            code = value.co_code, value.co_exceptiontable, value.co_names, value.co_flags
            return signature, code, value.co_consts
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, property | cached_property):
            return [value.fget if isinstance(value, property) else value.func]
        if isinstance(value, ModuleType):
            if not (library := library_named_by(vars(value))):
                self._modules.append(value)
            return [library]
        if isinstance(value, type):
            if library := library_of(value):
                return library, value.__qualname__
            # Python keeps its own records under such names, and adds some only when asked.
            members = {
                name: member
                for name, member in dict(vars(value)).items()
                if isinstance(member, _METHODS) or not name.startswith(("__", "_abc_"))
            }
            members.pop("__annotate_func__", None)  # It holds the line that the class starts on.
            return value.__qualname__, value.__bases__, members
        return None

    def _function(self, function: FunctionType) -> Iterable[Any]:
        namespace, captured = function.__globals__, []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # The variable is not set yet.
                captured.append(cell.cell_contents)
        own = function.__code__, function.__defaults__, function.__kwdefaults__, captured
        if library := library_named_by(namespace):
            return library, function.__qualname__, own, vars(function).get("__wrapped__")
        uses = uses_of(function.__code__)
        self._attributes |= uses.attributes
        used = {name: namespace[name] for name in uses.globals if name in namespace}
        return own, vars(function), used, [own_import(namespace, *each) for each in uses.imports]

    def _object(self, value: Any) -> Iterable[Any]:
        """Takes an object apart as pickle would. One that it refuses counts by its attributes."""
        kind = type(value)
        attributes = getattr(value, "__dict__", {})
        if generator := name_of_global_generator(value):
            return [generator]
        if is_instance_of(value, "torch", "Tensor"):
            return tensor_parts(value.cpu().to_dense())
        if "__wrapped__" in attributes and library_of(kind):
            return kind, attributes["__wrapped__"]  # The rest is a memo, or compiled code.
        if is_instance_of(value, "h5py", "HLObject"):
            self.files.append(value.file.filename)
            return value.file.filename, value.name
        try:
            reducer: Any = copyreg.dispatch_table.get(kind)
            reduced = reducer(value) if reducer else value.__reduce_ex__(5)
        except Exception:
            is_file = isinstance(value, io.BufferedReader | io.TextIOWrapper)
            if is_file and getattr(value, "mode", None) in ("r", "rb") and is_name(value.name):
                self.files.append(files.as_name(value.name))
            return kind, _own_state(kind, attributes)
        if isinstance(reduced, str):
            return kind, getattr(value, "__module__", None), reduced
        maker, given, state, items, pairs = [*reduced, None, None, None][:5]
        return kind, maker, given, _own_state(kind, state), list(items or ()), list(pairs or ())


def _own_state(kind: type, state: Any) -> Any:
    """Without cached properties, which only show what the object has been asked so far."""
    if type(state) is not dict:
        return state
    derived = {
        name
        for base in kind.__mro__
        for name, member in vars(base).items()
        if isinstance(member, cached_property | lazy.cached_property)
    }
    return {name: item for name, item in dict(state).items() if name not in derived}
