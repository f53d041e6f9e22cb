"""Reads a function's bytecode in one dialect, whichever version of CPython compiled it."""

import dis
import sys
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

IS_KNOWN = sys.implementation.name == "cpython" and sys.version_info[:2] <= (3, 15)
"""Whether a proof may rest on this Python's bytecode."""

_UNSEEN = {"COPY_FREE_VARS", "EXTENDED_ARG", "NOP", "PRECALL", "PUSH_NULL", "RESUME"}
_PAIRS = {"LOAD_FAST_LOAD_FAST", "STORE_FAST_LOAD_FAST", "STORE_FAST_STORE_FAST"}
_ALIASES = {
    "LOAD_COMMON_CONSTANT": "LOAD_CONST",
    "LOAD_METHOD": "LOAD_ATTR",
    "LOAD_SMALL_INT": "LOAD_CONST",
}


class Step(NamedTuple):
    name: str
    value: Any
    effect: int
    """On the height of the stack, together with that of the steps left out just before it."""

    joins: bool
    """Whether a jump can lead here."""

    jumps: bool = False
    text: str = ""


@lru_cache(maxsize=4096)
def steps_of(code: CodeType) -> list[Step]:
    """Leaves out what only serves the interpreter, and splits what it has fused.

    The names of a call's keywords come just before it, as `KW_NAMES`.
    """
    steps: list[Step] = []
    effect, joins = 0, False
    for each in dis.get_instructions(code):
        name, value = _ALIASES.get(each.opname, each.opname).replace("_BORROW", ""), each.argval
        effect += dis.stack_effect(each.opcode, each.arg)
        joins |= each.is_jump_target
        if name in _UNSEEN:
            continue
        if name == "KW_NAMES":
            value = code.co_consts[each.arg or 0]
        elif name == "CALL_KW":
            names = steps.pop()
            steps.append(names._replace(name="KW_NAMES", effect=names.effect - 1))
            name, effect = "CALL", effect + 1
        elif name in _PAIRS:
            first, _, second, _ = name.split("_")
            name, last = f"{second}_FAST", 1 if second == "LOAD" else -1
            steps.append(Step(f"{first}_FAST", value[0], effect - last, joins))
            value, effect, joins = value[1], last, False
        steps.append(Step(name, value, effect, joins, each.opcode in dis.hasjrel, each.argrepr))
        effect, joins = 0, False
    return steps
