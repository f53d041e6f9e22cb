"""Pickles functions, elements and exceptions so that they mean the same in another process."""

import copy
import functools
import inspect
import io
import linecache
import marshal
import mmap
import operator
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

import cloudpickle
import numpy as np
from isal.isal_zlib import crc32

from headrace.core.chunks import Failure, Spans
from headrace.core.chunks.tensors import array_of_tensor, tensor_of_array
from headrace.core.errors import Error, FailedPreconditionError
from headrace.core.ownership import is_instance_of
from headrace.core.structure import Layout
from headrace.runtime.processes.generators import (
    global_generator,
    is_generator,
    name_of_global_generator,
)
from headrace.runtime.processes.protocol import Parcel

_LARGE_BUFFER = 32 * 1024
_CachedFunction: Any = type(functools.cache(len))

# A class that a worker cannot import goes to it as a copy. It must come back as a number, since
# unpickling the copy would overwrite the methods of the original.
_originals: WeakValueDictionary[int, type] = WeakValueDictionary()
_copies: WeakKeyDictionary[type, int] = WeakKeyDictionary()
_attribute_names: WeakKeyDictionary[type, set[str]] = WeakKeyDictionary()
_registering = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_registering.acquire,
        after_in_parent=_registering.release,
        after_in_child=_registering.release,
    )


class WorkerTraceback(Exception):
    """The text of a traceback in a worker process. It is the root cause of that exception."""


class Packer(cloudpickle.Pickler):  # type: ignore[misc]
    """Makes one parcel, of elements or a `program` for a worker, or as a worker's `reply`."""

    def __init__(self, *, reply: bool = False, program: bool = False) -> None:
        self._file = io.BytesIO()
        self._buffers: list[memoryview] = []
        self._reply = reply
        self._program = program
        self._copied: dict[int, tuple[type, list[str]]] = {}
        self._generators: list[Any] = []
        self.imports: dict[str, object] = {}
        """The spec of each module that the receiver has to import. Reloading replaces a spec."""

        # A bound method would make a cycle, which would keep the elements alive.
        super().__init__(self._file, 5, functools.partial(_keep_inline, self._buffers))

    def pack(self, value: Any) -> Parcel:
        self.dump((value, self._copied, self._generators))  # Pickling the first fills the others.
        return [self._file.getvalue(), *self._buffers]

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is np.ndarray:
            return NotImplemented
        if issubclass(kind, (type, FunctionType, ModuleType)):
            return self._reduce_definition(value)
        if kind is CodeType:
            return _reduce_code(value)
        if issubclass(kind, Spans):
            return value.from_splits, _compact(value)
        if kind is Failure:
            return _failure, (_pack_chain(value.error), value.from_reader)
        if kind is np.memmap and not self._reply:
            return _reduce_memmap(value)
        if kind is _CachedFunction and not _importable(value.__module__):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if (array := array_of_tensor(value)) is not None:
            return tensor_of_array, (array,)  # Its own way is slower, and sends the whole storage.
        if is_instance_of(value, "torch", "Tensor") and "float8" in str(value.dtype):
            bytewise = value.view(sys.modules["torch"].int8)  # Its own pickle does not load.
            return operator.methodcaller("view", value.dtype), (bytewise,)
        if name := name_of_global_generator(value):  # As captured by `from random import random`.
            return global_generator, (name,)
        if self._program and is_generator(value):
            self._generators.append(value)
        return NotImplemented

    def _reduce_definition(self, value: Any) -> Any:
        if self._reply and isinstance(value, type) and value in _copies:
            return _original, (_copies[value],)
        is_module = isinstance(value, ModuleType)
        name = value.__name__ if is_module else getattr(value, "__module__", None)
        module = sys.modules.get(name or "")
        with _by_value(module if module and not _importable(module.__name__) else None):
            reduce = self.dispatch_table[ModuleType] if is_module else super().reducer_override
            reduced = reduce(value)
        if module and (is_module or reduced is NotImplemented):
            self.imports[module.__name__] = module.__spec__
        elif isinstance(value, type) and reduced is not NotImplemented and not self._reply:
            _originals[id(value)] = value
            attributes = reduced[2][0] if len(reduced) > 2 else ()  # Of cloudpickle's class state.
            self._copied[id(value)] = value, list(attributes)
        return reduced


class Contents(NamedTuple):
    value: Any
    classes: dict[type, dict[str, Any]]
    """Those that came as copies, with their attributes."""

    generators: list[Any]
    """The random generators in a program."""


def unpack(parcel: Parcel) -> Any:
    return contents_of(parcel).value


def contents_of(parcel: Parcel) -> Contents:
    value, copied, generators = pickle.loads(parcel[0], buffers=parcel[1:])
    classes = {}
    for number, (kind, names) in copied.items():
        _copies[kind] = number
        classes[kind] = {name: vars(kind)[name] for name in names if name in vars(kind)}
        redefine(kind, classes[kind])
    return Contents(value, classes, generators)


def redefine(kind: type, attributes: dict[str, Any]) -> None:
    """All copies of a class are one object in a worker, to which unpickling only ever adds."""
    for name in _attribute_names.get(kind, set()) - attributes.keys():
        delattr(kind, name)
    _attribute_names[kind] = set(attributes)
    for name, value in attributes.items():
        if vars(kind).get(name) is not value:
            setattr(kind, name, value)


def digest(parcel: Parcel) -> object:
    return [(len(buffer), crc32(buffer)) for buffer in parcel]


def _compact(spans: Spans) -> tuple[Any, Any]:
    """They may be a small part of their buffer. Those that lie back to back need no kernel."""
    starts, ends = spans.starts, spans.ends
    if not spans.length or starts[0] < 0 or (starts[1:] != ends[:-1]).any():
        return spans.packed([spans])
    return spans.values[starts[0] : ends[-1]], np.append(starts, ends[-1]) - starts[0]


def _keep_inline(large: list[memoryview], buffer: pickle.PickleBuffer) -> bool:
    if (raw := buffer.raw()).nbytes < _LARGE_BUFFER:
        return True
    large.append(raw)
    return False


def _importable(name: str) -> bool:
    """Whether importing this module in a worker would give the same code, and only that."""
    module, top = sys.modules.get(name), name.partition(".")[0]
    spec = getattr(module, "__spec__", None)
    # A module that runs a pipeline as it is imported would start workers from every worker.
    if module is None or name == "__main__" or getattr(spec, "_initializing", False):
        return False
    if not str(getattr(module, "__file__", "")).endswith(".py"):
        return True
    origin = getattr(getattr(sys.modules.get(top), "__spec__", None), "origin", None)
    return _is_found(top, origin, tuple(sys.path))


@functools.lru_cache(maxsize=1024)
def _is_found(package: str, origin: str | None, _path: tuple[str, ...]) -> bool:
    specs = (finder.find_spec(package, None) for finder in sys.meta_path)
    spec = next(filter(None, specs), None)
    return spec is not None and spec.origin == origin


@contextmanager
def _by_value(module: ModuleType | None) -> Iterator[None]:
    """Has cloudpickle copy what a module defines, and then puts its registry back as it was."""
    if module is None:
        yield
        return
    with _registering:
        registered = module.__name__ in cloudpickle.list_registry_pickle_by_value()
        cloudpickle.register_pickle_by_value(module)
        try:
            yield
        finally:
            if not registered:
                cloudpickle.unregister_pickle_by_value(module)


def _original(number: int) -> type:
    return _originals[number]


def _reduce_code(code: CodeType) -> Any:
    """Keeps what a traceback needs: the file's name, or the text of a notebook's cell."""
    source = linecache.cache.get(code.co_filename, ())
    is_cell = len(source) > 1 and not os.path.exists(code.co_filename)
    return _code, (marshal.dumps(code), source if is_cell else None)


def _code(marshalled: bytes, source: Any) -> Any:
    code = marshal.loads(marshalled)
    if source:
        linecache.cache[code.co_filename] = source
    return code


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _reduce_memmap(view: Any) -> Any:
    """Maps the file again, where pickle would read all of it."""
    whole = view
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    shared = isinstance(whole.base, mmap.mmap) and getattr(whole, "mode", "c") != "c"
    if not (shared and view.size and _is_still_at_its_name(whole)):
        return NotImplemented
    file = whole.filename
    offset = whole.offset + view.ctypes.data - whole.ctypes.data
    mode = "r" if whole.mode == "r" else "r+"
    return _memmap, (
        file,
        os.stat(file).st_ino,
        mode,
        (view.shape, view.dtype, offset, view.strides),
    )


def _is_still_at_its_name(whole: Any) -> bool:
    """Whether the file of a memory map was neither deleted nor, as Linux can tell, replaced."""
    if not (whole.filename and os.path.exists(whole.filename)):
        return False
    start = np.frombuffer(whole.base, np.uint8).ctypes.data
    end = start + len(whole.base) + -len(whole.base) % mmap.PAGESIZE
    try:
        mapped = os.readlink(f"/proc/self/map_files/{start:x}-{end:x}")
    except OSError:
        return True
    return mapped == os.path.realpath(str(whole.filename))


def _memmap(file: str, inode: int, mode: Any, layout: tuple[Any, ...]) -> Any:
    shape, dtype, offset, strides = layout
    whole = np.memmap(file, mode=mode)
    if os.stat(file).st_ino != inode:
        raise FailedPreconditionError(f"{file} was replaced while a memory map of it was in use.")
    return np.ndarray.__new__(np.memmap, shape, dtype, whole, offset, strides)


_PackedError = tuple[bytes, str, list[str]]
"""An exception's pickle, which is empty if there is none, and its summary and notes."""


def _pack_chain(error: BaseException) -> tuple[list[_PackedError], str]:
    """An exception with its causes, and the text of their tracebacks."""
    chain = [error]
    while (cause := chain[-1].__cause__) is not None and not any(cause is e for e in chain):
        chain.append(cause)
    return list(map(_pack_error, chain)), "".join(traceback.format_exception(error))


def _pack_error(error: BaseException) -> _PackedError:
    notes = list(getattr(error, "__notes__", ()))
    summary = traceback.format_exception_only(error)[0].strip()
    try:
        parcel = Packer(reply=True).pack(_Call(*_recipe(error)))
        return pickle.dumps(list(map(bytes, parcel))), summary, notes
    except Exception as problem:
        return b"", f"{summary} ({problem})", notes


def _recipe(error: BaseException) -> tuple[Any, ...]:
    """Pickle calls an exception's class with `args`, which suits few that define `__init__`."""
    with suppress(Exception):
        twin = copy.copy(error)
        if type(twin) is type(error) and str(twin) == str(error):
            return copy.copy, error
    return _without_init, type(error), error.args, vars(error)


def _without_init(kind: type[BaseException], args: Any, attributes: Any) -> BaseException:
    builtin = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    error: BaseException = builtin.__new__(kind, *args)
    builtin.__init__(error, *args)  # type: ignore[misc]
    vars(error).update(attributes)
    return error


class _Call:
    """Unpickles as the result of a call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._reduced = function, arguments

    def __reduce__(self) -> Any:
        return self._reduced


def _failure(packed: tuple[list[_PackedError], str], from_reader: bool) -> Failure:
    chain, text = packed
    cause: Any = WorkerTraceback(f"\n{text.rstrip()}")
    for pickled, summary, notes in reversed(chain):
        try:
            error = unpack(pickle.loads(pickled))
        except Exception as problem:
            why = f" ({problem})" if pickled else ""
            error = Error(f"A worker raised an exception that cannot be pickled: {summary}{why}")
        if notes:
            vars(error)["__notes__"] = notes
        BaseException.__setattr__(error, "__cause__", cause)  # It may be a frozen dataclass.
        cause = error
    return Failure(cause, from_reader=from_reader)


def culprit(value: Any, path: str) -> str:
    """Names the innermost part of a value that pickle refuses."""
    seen = {id(value)}
    while True:
        refused = (part for part in _parts(value) if id(part[1]) not in seen and _refused(part[1]))
        if (found := next(refused, None)) is None:
            return f"`{path}`, of type {type(value).__qualname__}"
        step, value = found
        path += step
        seen.add(id(value))


def _refused(value: Any) -> bool:
    try:
        Packer().pack(value)
    except Exception:
        return True
    return False


def _parts(value: Any) -> list[tuple[str, Any]]:
    """What a value holds, each with the way to it."""
    if layout := Layout.of(value):
        return [(layout.step(key), value[key]) for key in layout.keys]
    if isinstance(value, list):
        return [(f"[{index}]", item) for index, item in enumerate(value)]
    if isinstance(value, FunctionType):
        with suppress(ValueError):  # A captured variable is not set yet.
            found = inspect.getclosurevars(value)
            captured = {**found.globals, **found.nonlocals}
            return [(f"<{value.__name__.strip('<>')}>.{k}", v) for k, v in captured.items()]
    if isinstance(value, MethodType):
        return [(".__self__", value.__self__)]
    if isinstance(value, functools.partial):
        return [(".func", value.func), (".args", value.args), (".keywords", value.keywords)]
    attributes = getattr(value, "__dict__", {}).items()
    return [(f"<{type(value).__name__}>.{name}", item) for name, item in attributes]
