"""A stack machine for straight-line CPython bytecode. Only this file knows about opcodes.

It leaves out the NULL that CPython pushes beside a callable, which is where versions differ most.
"""

import dis
import operator
import sys
from collections.abc import Callable
from functools import lru_cache
from types import CodeType
from typing import Any, Protocol

from headrace.optimize.vectorize.program import Declined

_NEWEST_PYTHON = (3, 15)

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
_NO_EFFECT = {"COPY_FREE_VARS", "EXTENDED_ARG", "NOP", "PRECALL", "PUSH_NULL", "RESUME"}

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
def _instructions(code: CodeType) -> list[dis.Instruction]:
    if sys.implementation.name != "cpython" or sys.version_info[:2] > _NEWEST_PYTHON:
        raise Declined("is compiled by a Python whose bytecode is not known")
    instructions = [i for i in dis.get_instructions(code) if i.opname not in _NO_EFFECT]
    unknown = [i.opname for i in instructions if not hasattr(Frame, f"_{i.opname.lower()}")]
    for part, reason in _REASONS.items():
        if any(part in name for name in unknown):
            raise Declined(reason)
    if unknown:
        raise Declined(f"uses the instruction {unknown[0]}")
    return instructions


class Frame:
    """One call of a function. Each known opcode has a method of its name."""

    def __init__(self, semantics: Semantics, function: Any, code: CodeType) -> None:
        self._instructions = _instructions(code)
        self._semantics = semantics
        self._function = function
        self._code = code
        self._stack: list[Any] = []
        self._variables: dict[str, Any] = {}
        self._keywords: tuple[str, ...] = ()

    def run(self, arguments: dict[str, Any]) -> Any:
        self._variables = arguments
        for instruction in self._instructions:
            getattr(self, f"_{instruction.opname.lower()}")(instruction)
            if instruction.opname.startswith("RETURN"):
                break
        return self._stack.pop()

    def _push(self, *values: Any) -> None:
        self._stack += values

    def _pop(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _apply(self, function: Any, *args: Any) -> Any:
        return self._semantics.call(function, list(args), {})

    # Variables and the stack

    def _load_const(self, instruction: dis.Instruction) -> None:
        self._push(instruction.argval)

    def _load_fast(self, instruction: dis.Instruction) -> None:
        self._push(self._variables[instruction.argval])

    def _store_fast(self, instruction: dis.Instruction) -> None:
        self._variables[instruction.argval] = self._stack.pop()

    def _load_fast_load_fast(self, instruction: dis.Instruction) -> None:
        self._push(*[self._variables[name] for name in instruction.argval])

    def _store_fast_load_fast(self, instruction: dis.Instruction) -> None:
        stored, loaded = instruction.argval
        self._variables[stored] = self._stack.pop()
        self._push(self._variables[loaded])

    def _store_fast_store_fast(self, instruction: dis.Instruction) -> None:
        for name in instruction.argval:
            self._variables[name] = self._stack.pop()

    def _load_global(self, instruction: dis.Instruction) -> None:
        self._push(self._semantics.global_value(self._function, instruction.argval))

    def _load_deref(self, instruction: dis.Instruction) -> None:
        index = self._code.co_freevars.index(instruction.argval)
        self._push(self._semantics.cell_value(self._function, index))

    def _load_attr(self, instruction: dis.Instruction) -> None:
        self._push(self._semantics.attribute(self._stack.pop(), instruction.argval))

    def _pop_top(self, instruction: dis.Instruction) -> None:
        self._stack.pop()

    def _copy(self, instruction: dis.Instruction) -> None:
        self._push(self._stack[-instruction.argval])

    def _swap(self, instruction: dis.Instruction) -> None:
        stack, other = self._stack, -instruction.argval
        stack[-1], stack[other] = stack[other], stack[-1]

    def _return_value(self, instruction: dis.Instruction) -> None:
        """The result is on the stack already."""

    _load_method = _load_attr
    _load_fast_borrow = _load_fast
    _load_fast_borrow_load_fast_borrow = _load_fast_load_fast
    _load_common_constant = _load_small_int = _return_const = _load_const

    # Calls and operators

    def _kw_names(self, instruction: dis.Instruction) -> None:
        self._keywords = self._code.co_consts[instruction.arg or 0]

    def _call(self, instruction: dis.Instruction) -> None:
        names, self._keywords = self._keywords, ()
        kwargs = dict(zip(names, self._pop(len(names)), strict=True))
        callee, *args = self._pop(instruction.argval - len(names) + 1)
        self._push(self._semantics.call(callee, args, kwargs))

    def _call_kw(self, instruction: dis.Instruction) -> None:
        self._keywords = self._stack.pop()
        self._call(instruction)

    def _binary_op(self, instruction: dis.Instruction) -> None:
        symbol = instruction.argrepr
        apply = self._semantics.in_place if symbol.endswith("=") else self._apply
        self._push(apply(_BINARY[symbol.rstrip("=")], *self._pop(2)))

    def _compare_op(self, instruction: dis.Instruction) -> None:
        result = self._apply(_COMPARISONS[instruction.argval], *self._pop(2))
        self._push(self._apply(bool, result) if "bool" in instruction.argrepr else result)

    def _unary_negative(self, instruction: dis.Instruction) -> None:
        self._push(self._apply(operator.neg, self._stack.pop()))

    def _unary_invert(self, instruction: dis.Instruction) -> None:
        self._push(self._apply(operator.invert, self._stack.pop()))

    # Containers

    def _binary_subscr(self, instruction: dis.Instruction) -> None:
        self._push(self._apply(operator.getitem, *self._pop(2)))

    def _binary_slice(self, instruction: dis.Instruction) -> None:
        self._push(self._slice(2))
        self._binary_subscr(instruction)

    def _store_subscr(self, instruction: dis.Instruction) -> None:
        value, container, key = self._pop(3)
        self._apply(operator.setitem, container, key, value)

    def _delete_subscr(self, instruction: dis.Instruction) -> None:
        self._apply(operator.delitem, *self._pop(2))

    def _unpack_sequence(self, instruction: dis.Instruction) -> None:
        self._push(*reversed(self._semantics.unpack(self._stack.pop(), instruction.argval)))

    def _build_slice(self, instruction: dis.Instruction) -> None:
        self._push(self._slice(instruction.argval))

    def _slice(self, count: int) -> slice:
        return slice(*map(self._semantics.constant, self._pop(count)))

    def _build_tuple(self, instruction: dis.Instruction) -> None:
        self._push(tuple(self._pop(instruction.argval)))

    def _build_list(self, instruction: dis.Instruction) -> None:
        self._push(self._pop(instruction.argval))

    def _list_extend(self, instruction: dis.Instruction) -> None:
        items = self._semantics.unpack(self._stack.pop())
        self._stack[-instruction.argval].extend(items)

    def _build_map(self, instruction: dis.Instruction) -> None:
        items = self._pop(2 * instruction.argval)
        keys = map(self._semantics.constant, items[::2])
        self._push(dict(zip(keys, items[1::2], strict=True)))

    def _build_const_key_map(self, instruction: dis.Instruction) -> None:
        *values, keys = self._pop(instruction.argval + 1)
        self._push(dict(zip(keys, values, strict=True)))

    def _dict_update(self, instruction: dis.Instruction) -> None:
        other = self._stack.pop()
        self._apply(dict.update, self._stack[-instruction.argval], other)
