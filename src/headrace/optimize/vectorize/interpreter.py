"""What Python's calls, names and containers mean for symbols. All else is declined."""

import inspect
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import (
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from headrace.core.ownership import IMMUTABLE
from headrace.optimize.vectorize import rules
from headrace.optimize.vectorize.bytecode import Frame
from headrace.optimize.vectorize.program import Declined
from headrace.optimize.vectorize.trace import (
    UNKNOWN,
    Column,
    Sequence,
    Shared,
    Trace,
    is_numeric,
    specimen,
)

_DICT_METHODS = {name: getattr(dict, name) for name in ("copy", "get", "pop", "update")}
_ON_DICTS = {dict, operator.setitem, operator.delitem, *_DICT_METHODS.values()}
_ON_CONTAINERS = {len, operator.getitem, *_ON_DICTS}
_KNOWN_IDS = frozenset(map(id, [*rules.RULES, *_ON_CONTAINERS]))
_ORDINARY_LOOKUPS: tuple[Any, ...] = (object.__getattribute__, SimpleNamespace.__getattribute__)


@dataclass(frozen=True)
class _Method:
    function: Callable[..., Any]
    owner: Any


class Interpreter:
    def __init__(self, trace: Trace, *, rehearsal: bool = False) -> None:
        """In a `rehearsal` there is no element, and `UNKNOWN` fills the function's parameters."""
        self._trace = trace
        self._rehearsal = rehearsal
        self._depth = 0

    def call(self, callee: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if isinstance(callee, _Method):
            return self.call(callee.function, [callee.owner, *args], kwargs)
        if isinstance(callee, Shared):
            return self._call_captured(callee, args, kwargs)
        if callee in _ON_CONTAINERS:
            return self._on_container(callee, args, kwargs)
        return rules.apply(self._trace, callee, args, kwargs)

    def in_place(self, operation: Callable[..., Any], target: Any, operand: Any) -> Any:
        if target is UNKNOWN or type(specimen(target)) in IMMUTABLE:
            return self.call(operation, [target, operand], {})
        # An array that is the call's own, and that nothing else views, may as well be replaced.
        if isinstance(target, Column) and operation is not operator.pow:
            array = target.specimen
            others = (column.specimen for column in self._trace.columns if column is not target)
            if array.base is None and not any(np.may_share_memory(array, o) for o in others):
                result = self.call(operation, [target, operand], {})
                if (result.specimen.dtype, result.specimen.shape) == (array.dtype, array.shape):
                    target.slot = result.slot
                    return target
        raise Declined("changes a value in place")

    def attribute(self, owner: Any, name: str) -> Any:
        if name in _DICT_METHODS and (type(owner) is dict or owner is UNKNOWN):
            return _Method(_DICT_METHODS[name], owner)
        if name == "shape" and isinstance(owner, Sequence):
            return self._trace.length(owner), *owner.inner
        if owner is UNKNOWN or is_numeric(specimen(owner)):
            if name in rules.METHODS:
                return _Method(rules.METHODS[name], owner)
            if name == "T":
                return self.call(np.transpose, [owner], {})
            if name in ("dtype", "ndim", "shape", "size"):
                return owner if owner is UNKNOWN else getattr(specimen(owner), name)
        elif isinstance(owner, Shared):
            return self._read(_stored_attribute, owner, name)
        raise Declined(f"uses `.{name}`")

    def global_value(self, function: Shared, name: str) -> Shared:
        return self._read(_global_value, function, name)

    def cell_value(self, function: Shared, index: int) -> Shared:
        return self._read(_cell_value, function, index)

    def unpack(self, sequence: Any, count: int | None = None) -> list[Any]:
        if sequence is UNKNOWN:
            return [UNKNOWN] * (count or 1)
        if isinstance(sequence, Column):
            indices = range(len(sequence.specimen))
            items = [self.call(operator.getitem, [sequence, index], {}) for index in indices]
        else:
            items = self._trace.items(sequence)
        if count not in (None, len(items)):
            raise Declined(f"unpacks {len(items)} values into {count}")
        return items

    def constant(self, value: Any) -> Any:
        return self._trace.pin(value)

    def _read(self, reader: Callable[..., Any], *arguments: Any) -> Shared:
        symbol = self._trace.share(reader, *arguments)
        self._trace.program.captures |= not (
            type(symbol.value) is ModuleType or _known(symbol.value)
        )
        return symbol

    def _call_captured(self, callee: Shared, args: list[Any], kwargs: dict[str, Any]) -> Any:
        trace, function = self._trace, callee.value
        part = partial(self._read, getattr, callee)
        if trace.share(_known, callee).value:
            element = [UNKNOWN] if self._rehearsal and not self._depth else []
            return self.call(trace.assume(callee), args + element, kwargs)
        if type(function) is FunctionType:
            return self._enter(callee, args, kwargs)
        if type(function) is MethodType:
            return self.call(part("__func__"), [part("__self__"), *args], kwargs)
        if type(function) is partial:
            keywords = part("keywords")
            names = trace.pin(trace.share(tuple, keywords))
            given = {name: trace.share(operator.getitem, keywords, name) for name in names}
            return self.call(part("func"), [*trace.items(part("args")), *args], given | kwargs)
        method = trace.share(_call_method, callee)
        if type(method.value) is FunctionType:
            return self.call(method, [callee, *args], kwargs)
        raise Declined(f"calls `{rules.name_of(function)}`")

    def _enter(self, function: Shared, args: list[Any], kwargs: dict[str, Any]) -> Any:
        code = self._trace.pin(self._trace.share(getattr, function, "__code__"))
        self._depth += 1
        try:
            frame = Frame(self, function, code)
            return frame.run(self._bind(function, code, args, dict(kwargs)))
        except Declined as reason:
            if self._depth == 1:
                raise
            raise Declined(f"calls `{code.co_name}`, which {reason}") from None
        finally:
            self._depth -= 1

    def _bind(
        self, function: Shared, code: CodeType, args: list[Any], kwargs: dict[str, Any]
    ) -> dict[str, Any]:
        count = code.co_argcount
        names = code.co_varnames[: count + code.co_kwonlyargcount]
        if code.co_flags & inspect.CO_VARKEYWORDS:
            raise Declined("takes `**` arguments")
        rehearsing = self._rehearsal and self._depth == 1
        bound = dict(zip(names[:count], args, strict=False))
        if code.co_flags & inspect.CO_VARARGS:
            bound[code.co_varnames[len(names)]] = UNKNOWN if rehearsing else tuple(args[count:])
            args = args[:count]
        for index, name in enumerate(names):
            if name in bound:
                continue
            if name in kwargs and index >= code.co_posonlyargcount:
                bound[name] = kwargs.pop(name)
            elif rehearsing and index < count - len(function.value.__defaults__ or ()):
                bound[name] = UNKNOWN
            else:
                bound[name] = self._read(_default, function, index - count, name)
        if kwargs or len(args) > count:
            raise Declined("is given arguments that it does not take")
        return bound

    def _on_container(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        trace = self._trace
        if any(arg is UNKNOWN for arg in args[:2]):
            return UNKNOWN
        if function in (dict, dict.update):
            if all(type(arg) is dict for arg in args):
                return function(*args, **kwargs)
            raise Declined("builds a dict from something other than a dict of its own")
        container, *rest = args
        # Only containers that the call was given or has built are here without a symbol.
        if type(container) is dict or (
            type(container) in (tuple, list) and function not in _ON_DICTS
        ):
            return function(container, *map(trace.pin, rest[:1]), *rest[1:], **kwargs)
        if function in _ON_DICTS:
            raise Declined("changes a value in place")
        if isinstance(container, Shared) and type(container.value) in (tuple, list, dict):
            return trace.share(function, container, *map(trace.pin, rest))
        if function is len and isinstance(container, Sequence) and not rest and not kwargs:
            return trace.length(container)
        if function is len and is_numeric(specimen(container)):
            return len(*map(specimen, args), **kwargs)
        return rules.apply(trace, function, args, kwargs)


def _known(function: Any) -> bool:
    # By identity, since hashing or comparing a user's object could run its code.
    return id(function) in _KNOWN_IDS


def _global_value(function: Any, name: str) -> Any:
    for namespace in function.__globals__, function.__builtins__:
        if type(namespace) is not dict:
            raise Declined("has globals that are not a plain dict")
        if name in namespace:
            return namespace[name]
    raise NameError(name)


def _cell_value(function: Any, index: int) -> Any:
    return function.__closure__[index].cell_contents


def _default(function: Any, index: int, name: str) -> Any:
    """`index` counts from the end of the positional parameters."""
    try:
        return function.__defaults__[index] if index < 0 else function.__kwdefaults__[name]
    except (LookupError, TypeError):
        raise Declined(f"is given no `{name}`") from None


def _call_method(function: Any) -> Any:
    return inspect.getattr_static(type(function), "__call__", None)


def _stored_attribute(owner: Any, name: str) -> Any:
    """An attribute that takes none of the user's code to look up."""
    if type(owner) is ModuleType and name in vars(owner):
        return vars(owner)[name]
    if type(owner).__getattribute__ in _ORDINARY_LOOKUPS:
        # A missing one looks like a property, for `__getattr__` may compute it.
        kind = type(inspect.getattr_static(owner, name, property()))
        if kind in (FunctionType, MemberDescriptorType) or not hasattr(kind, "__get__"):
            return getattr(owner, name)
    raise Declined(f"uses `.{name}` of a captured {type(owner).__name__}")
