"""The shortcut of a `map` or `filter`: finds or proves a program for each chunk, and runs it."""

from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from headrace.core.chunks import Array, Chunk, Struct, concat
from headrace.optimize.vectorize.chunks import NOT_COLUMNS, Ends, flatten
from headrace.optimize.vectorize.interpreter import Interpreter
from headrace.optimize.vectorize.program import FUNCTION, Declined, Program
from headrace.optimize.vectorize.trace import Shared, Trace

_BLOCK_BYTES = 2**21  # Bounds each intermediate array, however long the chunk.
_MAX_PROGRAMS = 8
_WORTH_A_PROOF = 1024  # As many calls take about as long as a proof.
_NOT_RUN = "not run"


class Vectorizer:
    """Gives what a function would for each element of a chunk, or None. It never calls it."""

    __slots__ = ("_function", "_key", "_predicate", "_refusal")

    def __init__(self, function: Callable[..., Any], predicate: bool = False) -> None:
        self._function = function
        self._predicate = predicate
        self._key = id(_code_of(function))
        self._refusal: str | None = _NOT_RUN

    def __call__(self, chunk: Chunk) -> Chunk | None:
        if not chunk.length:
            return None
        if type(chunk) is not Array and type(chunk) is not Struct:
            self._refusal = NOT_COLUMNS
            return None
        try:
            return self._compute(chunk)
        except Exception as error:
            self._refusal = _reason(error)
            return None

    def remark(self) -> str:
        """How the latest chunk was run, or before any, what the function's code allows."""
        refusal = self._refusal
        if refusal == _NOT_RUN:
            refusal = _rehearse(self._function)
            if refusal is None:
                return "vectorized where its elements are columns of NumPy numbers"
        return "vectorized" if refusal is None else f"not vectorized: the function {refusal}"

    # A floating-point warning belongs to one element, so it has to come from a call of its own.
    @np.errstate(all="raise")
    def _compute(self, chunk: Chunk) -> Chunk | None:
        leaves: list[Chunk] = []
        form = flatten(chunk, leaves)
        programs = _programs(self._key, self._predicate, form)
        for program in programs:
            if slots := program.bind(self._function):
                break
        else:
            if len(programs) >= _MAX_PROGRAMS and chunk.length < _WORTH_A_PROOF:
                raise Declined("captures keys, shapes or types that keep changing")
            program = _prove(self._function, self._predicate, form, len(leaves))
            programs[:] = program, *programs[: _MAX_PROGRAMS - 1]
            if not (slots := program.bind(self._function)):
                return None
        self._refusal = program.refusal
        if program.refusal:
            return None
        length, block = chunk.length, _BLOCK_BYTES // program.element_bytes
        if length <= block:
            return program.run(slots, leaves, length)
        bounds = [(start, min(start + block, length)) for start in range(0, length, block)]
        return concat(
            program.run(slots, [leaf.slice(start, stop) for leaf in leaves], stop - start)
            for start, stop in bounds
        )


def _code_of(function: Any) -> Any:
    """What the functions that are likely to share programs have in common."""
    if type(function) is partial:
        return _code_of(function.func)
    if type(function) is MethodType:
        return _code_of(function.__func__)
    if type(function) is FunctionType:
        return function.__code__
    return function if isinstance(function, np.ufunc | type) else type(function)


@lru_cache(maxsize=1024)
def _programs(key: int, predicate: bool, form: Hashable) -> list[Program]:
    """The latest programs. `key` is only a hint, since their guards check the code itself."""
    return []


def _prove(function: Callable[..., Any], predicate: bool, form: Hashable, leaves: int) -> Program:
    trace = Trace(leaves)
    ends, program = Ends(trace), trace.program
    try:
        callee = trace.share(lambda function: function, Shared(FUNCTION, function))
        result = Interpreter(trace).call(callee, ends.arguments(form), {})
        program.result = ends.verdicts(result) if predicate else ends.results(result)
    except Exception as error:
        program.refusal = _reason(error)
    return program


def _rehearse(function: Callable[..., Any]) -> str | None:
    """The reason against a function that shows without knowing its elements, if there is one."""
    try:
        with np.errstate(all="raise"):
            Interpreter(Trace(0), rehearsal=True).call(Shared(FUNCTION, function), [], {})
    except Declined as reason:
        return str(reason)
    except Exception:
        return None  # Such as an index that is not known yet. A real element will tell.
    return None


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, Declined) else f"may raise {error!r}"
