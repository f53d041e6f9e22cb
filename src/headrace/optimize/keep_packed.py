"""Spares a batch of records the trip through `bytes` objects, if a `map` only parses it.

The function runs as it was written. It is handed the packed records in place of an array, which
is safe once its bytecode shows that the argument goes to a parser of batches, or to `len`, and
nowhere else. The vectorizer's stack machine cannot show that, since it runs no loop or branch.
"""

import builtins
import inspect
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from headrace.core.bytecode import IS_KNOWN, Step, steps_of
from headrace.core.node import Node
from headrace.formats.example.parser import TAKE_PACKED_RECORDS
from headrace.ops.batch import Batch
from headrace.ops.map import Map

_INTROSPECTION = frozenset({"locals", "vars", "eval", "exec", "_getframe", "currentframe"})
_MOST_HELPERS = 4


def keep_packed(node: Node) -> Node:
    if type(node) is not Map or node.vectorized or node.executor != "thread":
        return node
    if type(node.input) is Batch and IS_KNOWN and only_parses(node.function):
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
    steps = steps_of(code)
    return [
        _name_loaded_by(steps[:at], code) if _is_first_argument(*steps[at:]) else ()
        for at, step in enumerate(steps)
        if "FAST" in step.name and step.value == parameter
    ]


def _name_loaded_by(steps: list[Step], code: CodeType) -> tuple[str, ...]:
    """The dotted name of a global or captured value, if that is what the last steps load."""
    names: list[str] = []
    for step in reversed(steps):
        names.insert(0, step.value)
        if step.name in ("LOAD_GLOBAL", "LOAD_DEREF") and step.value not in code.co_cellvars:
            return tuple(names)
        if step.joins or step.name != "LOAD_ATTR":
            break
    return ()


def _is_first_argument(load: Step, *following: Step) -> bool:
    """Whether the value that a step loads stays untouched until a call takes it first."""
    if load.joins or load.name != "LOAD_FAST":
        return False
    height = 1  # Of the stack, from that value up.
    for step in following:
        if step.name == "CALL" and step.value == height:
            return True
        on_top = height == 1 and step.name == "LOAD_ATTR"
        height += step.effect
        if on_top or height < 2 or step.jumps or step.name in ("SWAP", "COPY"):
            return False
    return False
