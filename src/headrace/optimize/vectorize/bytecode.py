"""A stack machine for straight-line bytecode, without the NULL that CPython pushes for a call."""

import operator
from collections.abc import Callable
from functools import lru_cache
from types import CodeType
from typing import Any, Protocol

from headrace.core.bytecode import IS_KNOWN, Step, steps_of
from headrace.optimize.vectorize.program import Declined

_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "@": operator.matmul,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "[]": operator.getitem,
}
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    ">=": operator.ge,
}

# The first of these to be part of an unknown opcode's name explains it.
_REASONS = {
    "STORE_GLOBAL": "assigns to a global",
    "STORE_DEREF": "assigns to a captured variable",
    "STORE_ATTR": "assigns to an attribute",
    "STORE_SLICE": "changes a value in place",
    "ITER": "loops",
    "JUMP": "branches",
    "EXC": "handles exceptions",
    "RAISE": "raises",
    "FORMAT": "formats text",
    "MAKE_": "defines a function or comprehension",
    "UNARY_NOT": "takes a value's truth",
    "TO_BOOL": "takes a value's truth",
}


class Semantics(Protocol):
    """What the machine cannot do without knowing what its values are."""

    def call(self, callee: Any, args: list[Any], kwargs: dict[str, Any]) -> Any: ...
    def in_place(self, operation: Callable[..., Any], target: Any, operand: Any) -> Any: ...
    def attribute(self, owner: Any, name: str) -> Any: ...
    def global_value(self, function: Any, name: str) -> Any: ...
    def cell_value(self, function: Any, index: int) -> Any: ...
    def unpack(self, sequence: Any, count: int | None = None) -> list[Any]: ...
    def constant(self, value: Any) -> Any: ...


@lru_cache(maxsize=1024)
def _known_steps(code: CodeType) -> list[Step]:
    if not IS_KNOWN:
        raise Declined("is compiled by a Python whose bytecode is not known")
    steps = steps_of(code)
    unknown = [step.name for step in steps if not hasattr(Frame, f"_{step.name.lower()}")]
    for part, reason in _REASONS.items():
        if any(part in name for name in unknown):
            raise Declined(reason)
    if unknown:
        raise Declined(f"uses the instruction {unknown[0]}")
    return steps


class Frame:
    """One call of a function. Each known opcode has a method of its name."""

    def __init__(self, semantics: Semantics, function: Any, code: CodeType) -> None:
        self._steps = _known_steps(code)
        self._semantics = semantics
        self._function = function
        self._code = code
        self._stack: list[Any] = []
        self._variables: dict[str, Any] = {}
        self._keywords: tuple[str, ...] = ()

    def run(self, arguments: dict[str, Any]) -> Any:
        self._variables = arguments
        for step in self._steps:
            getattr(self, f"_{step.name.lower()}")(step)
            if step.name.startswith("RETURN"):
                break
        return self._stack.pop()

    def _push(self, *values: Any) -> None:
        self._stack += values

    def _pop(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _apply(self, function: Any, *args: Any) -> Any:
        return self._semantics.call(function, list(args), {})

    # Variables and the stack

    def _load_const(self, step: Step) -> None:
        self._push(step.value)

    def _load_fast(self, step: Step) -> None:
        self._push(self._variables[step.value])

    def _store_fast(self, step: Step) -> None:
        self._variables[step.value] = self._stack.pop()

    def _load_global(self, step: Step) -> None:
        self._push(self._semantics.global_value(self._function, step.value))

    def _load_deref(self, step: Step) -> None:
        index = self._code.co_freevars.index(step.value)
        self._push(self._semantics.cell_value(self._function, index))

    def _load_attr(self, step: Step) -> None:
        self._push(self._semantics.attribute(self._stack.pop(), step.value))

    def _pop_top(self, step: Step) -> None:
        self._stack.pop()

    def _copy(self, step: Step) -> None:
        self._push(self._stack[-step.value])

    def _swap(self, step: Step) -> None:
        stack, other = self._stack, -step.value
        stack[-1], stack[other] = stack[other], stack[-1]

    def _return_value(self, step: Step) -> None:
        """The result is on the stack already."""

    _return_const = _load_const

    # Calls and operators

    def _kw_names(self, step: Step) -> None:
        self._keywords = step.value

    def _call(self, step: Step) -> None:
        names, self._keywords = self._keywords, ()
        kwargs = dict(zip(names, self._pop(len(names)), strict=True))
        callee, *args = self._pop(step.value - len(names) + 1)
        self._push(self._semantics.call(callee, args, kwargs))

    def _binary_op(self, step: Step) -> None:
        symbol = step.text
        apply = self._semantics.in_place if symbol.endswith("=") else self._apply
        self._push(apply(_BINARY[symbol.rstrip("=")], *self._pop(2)))

    def _compare_op(self, step: Step) -> None:
        result = self._apply(_COMPARISONS[step.value], *self._pop(2))
        self._push(self._apply(bool, result) if "bool" in step.text else result)

    def _unary_negative(self, step: Step) -> None:
        self._push(self._apply(operator.neg, self._stack.pop()))

    def _unary_invert(self, step: Step) -> None:
        self._push(self._apply(operator.invert, self._stack.pop()))

    # Containers

    def _binary_subscr(self, step: Step) -> None:
        self._push(self._apply(operator.getitem, *self._pop(2)))

    def _binary_slice(self, step: Step) -> None:
        self._push(self._slice(2))
        self._binary_subscr(step)

    def _store_subscr(self, step: Step) -> None:
        value, container, key = self._pop(3)
        self._apply(operator.setitem, container, key, value)

    def _delete_subscr(self, step: Step) -> None:
        self._apply(operator.delitem, *self._pop(2))

    def _unpack_sequence(self, step: Step) -> None:
        self._push(*reversed(self._semantics.unpack(self._stack.pop(), step.value)))

    def _build_slice(self, step: Step) -> None:
        self._push(self._slice(step.value))

    def _slice(self, count: int) -> slice:
        return slice(*map(self._semantics.constant, self._pop(count)))

    def _build_tuple(self, step: Step) -> None:
        self._push(tuple(self._pop(step.value)))

    def _build_list(self, step: Step) -> None:
        self._push(self._pop(step.value))

    def _list_extend(self, step: Step) -> None:
        items = self._semantics.unpack(self._stack.pop())
        self._stack[-step.value].extend(items)

    def _build_map(self, step: Step) -> None:
        items = self._pop(2 * step.value)
        keys = map(self._semantics.constant, items[::2])
        self._push(dict(zip(keys, items[1::2], strict=True)))

    def _build_const_key_map(self, step: Step) -> None:
        *values, keys = self._pop(step.value + 1)
        self._push(dict(zip(keys, values, strict=True)))

    def _dict_update(self, step: Step) -> None:
        other = self._stack.pop()
        self._apply(dict.update, self._stack[-step.value], other)
