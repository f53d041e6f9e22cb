"""Spares a batch of records the trip through `bytes` objects, if a `map` only parses it.

The function runs as it was written. It is handed the packed records in place of an array, which
is safe once its bytecode shows that the argument goes to a parser of batches, or to `len`, and
nowhere else. The vectorizer's stack machine cannot show that, since it runs no loop or branch.
"""

import builtins
import dis
import inspect
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from headrace.core.node import Node
from headrace.formats.example.parser import TAKE_PACKED_RECORDS
from headrace.ops.batch import Batch
from headrace.ops.map import Map

_CALLS = ("PRECALL",) if "PRECALL" in dis.opmap else ("CALL", "CALL_KW")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_INTROSPECTION = frozenset({"locals", "vars", "eval", "exec", "_getframe", "currentframe"})
_MOST_HELPERS = 4


def keep_packed(node: Node) -> Node:
    if type(node) is not Map or node.vectorized or node.executor != "thread":
        return node
    if type(node.input) is Batch and only_parses(node.function):
        return node.changed(takes_packed=partial(only_parses, node.function))
    return node


def only_parses(function: Any, position: int = 0, depth: int = 0) -> bool:
    """Whether the argument at `position` is only parsed, given what the names mean just now."""
    if type(function) is partial:
        return only_parses(function.func, position + len(function.args), depth)
    if type(function) is MethodType:
        return only_parses(function.__func__, position + 1, depth)
    if any(function is taker for taker in TAKE_PACKED_RECORDS):
        return position == 0
    if type(function) is not FunctionType or depth > _MOST_HELPERS:
        return False
    callees = _callees(function.__code__, position)
    return bool(callees) and all(
        names and only_parses(_resolve(function, *names), 0, depth + 1) for names in callees
    )


def _resolve(function: FunctionType, name: str, *attributes: str) -> Any:
    code = function.__code__
    try:
        if name in code.co_freevars:
            value = (function.__closure__ or ())[code.co_freevars.index(name)].cell_contents
        else:
            value = function.__globals__.get(name, vars(builtins).get(name))
    except ValueError:  # The cell is empty.
        return None
    for attribute in attributes:
        value = vars(value).get(attribute) if type(value) is ModuleType else None
    return value


@lru_cache(maxsize=256)
def _callees(code: CodeType, position: int) -> list[tuple[str, ...]]:
    """For each use of a parameter, the dotted name that is called with it first, or else ()."""
    lazy = code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE)
    if lazy or position >= code.co_argcount or _INTROSPECTION.intersection(code.co_names):
        return []
    if (parameter := code.co_varnames[position]) in code.co_cellvars:
        return []
    steps = list(dis.get_instructions(code))
    return [
        _name_loaded_by(steps[:at], code) if _is_first_argument(steps[at:]) else ()
        for at, step in enumerate(steps)
        if "FAST" in step.opname and parameter in _names_in(step)
    ]


def _name_loaded_by(steps: list[dis.Instruction], code: CodeType) -> tuple[str, ...]:
    """The dotted name of a global or captured value, if that is what the last steps load."""
    names: list[str] = []
    for step in reversed(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            return () if step.argval in code.co_cellvars else (step.argval, *names)
        if step.is_jump_target or step.opname not in (*_ATTRIBUTES, "PUSH_NULL"):
            break
        names[:0] = [step.argval] if step.opname in _ATTRIBUTES else []
    return ()


def _names_in(step: dis.Instruction) -> tuple[Any, ...]:
    """Newer Pythons load two variables in one instruction."""
    return step.argval if isinstance(step.argval, tuple) else (step.argval,)


def _is_first_argument(steps: list[dis.Instruction]) -> bool:
    """Whether the value that `steps[0]` loads stays untouched until a call takes it first."""
    load, following = steps[0], steps[1]
    if load.is_jump_target or load.opname not in ("LOAD_FAST", "LOAD_FAST_BORROW"):
        return False
    if following.opname in _ATTRIBUTES:
        return False
    height = 1  # Of the stack, from that value up.
    for step in steps[1:]:
        if step.opname in _CALLS and step.arg == height - (step.opname == "CALL_KW"):
            return True
        if step.opcode in dis.hasjrel or step.opname in ("SWAP", "COPY"):
            return False
        height += dis.stack_effect(step.opcode, step.arg)
        if height < 2:
            return False
    return False
