"""The shortcut of a `map` or `filter`: finds or proves a program for each chunk, and runs it."""

from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from headrace.core.chunks import Array, Chunk, Sequences, Struct, concat
from headrace.core.node import Node
from headrace.optimize.vectorize.chunks import NOT_COLUMNS, flatten
from headrace.optimize.vectorize.program import Declined, Program, raising, reason_for
from headrace.optimize.vectorize.proof import foresee, prove

_BLOCK_BYTES = 2**21  # Bounds each intermediate array, however long the chunk.
_MAX_PROGRAMS = 8
_NOT_RUN = "not run"

# Costs, as the number of calls on scalars that take as long.
_RUN_COST = 24
_PROOF_COST = 1024
_MAX_DEBT = 256


class Vectorizer:
    """Gives what a function would for each element of a chunk, or None. It never calls it."""

    __slots__ = ("_captures", "_credit", "_function", "_key", "_predicate", "_refusal", "_source")

    def __init__(
        self, function: Callable[..., Any], predicate: bool = False, source: Node | None = None
    ) -> None:
        """`source` is the stage that gives the elements."""
        self._function = function
        self._predicate = predicate
        self._source = source
        self._key = id(_code_of(function))
        self._refusal: str | None = _NOT_RUN
        self._captures = True
        self._credit = _PROOF_COST

    def __call__(self, chunk: Chunk) -> Chunk | None:
        if not chunk.length:
            return None
        if type(chunk) not in (Array, Struct, Sequences):
            self._refusal = NOT_COLUMNS
            return None
        # Long chunks pay for short ones, whose rows would break up the columns of their batch.
        self._credit = max(min(self._credit + chunk.length - _RUN_COST, _PROOF_COST), -_MAX_DEBT)
        if self._credit < 0:
            self._refusal = self._refusal or "is asked for too few elements at a time to gain"
            return None
        try:
            return self._compute(chunk)
        except Exception as error:
            self._refusal = reason_for(error)
            return None

    def remark(self) -> str:
        """How the latest chunk was run, or before any, what the code and the plan allow."""
        refusal = self._refusal
        if refusal == _NOT_RUN:
            refusal = foresee(self._function, self._predicate, self._source)
            if refusal is None:
                return "vectorized where its elements are columns of NumPy numbers"
        return "vectorized" if refusal is None else f"not vectorized: the function {refusal}"

    def may_run_ahead(self) -> bool:
        """Whether this function and those before it give the same whenever they are run."""
        if self._refusal or self._captures or self._source is None:
            return False
        before = getattr(self._source, "shortcut", None)
        return before.may_run_ahead() if before else self._source.silent

    @raising
    def _compute(self, chunk: Chunk) -> Chunk | None:
        leaves: list[Chunk] = []
        programs = _programs(self._key, self._predicate, flatten(chunk, leaves))
        for program in programs:
            if slots := program.bind(self._function):
                break
        else:
            if len(programs) >= _MAX_PROGRAMS and chunk.length < _PROOF_COST:
                raise Declined("captures keys, shapes or types that keep changing")
            program = prove(self._function, self._predicate, chunk)
            programs[:] = program, *programs[: _MAX_PROGRAMS - 1]
            if not (slots := program.bind(self._function)):
                return None
        self._refusal, self._captures = program.refusal, program.captures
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
    if type(function) is FunctionType:
        return function.__code__
    if type(function) is partial:
        return _code_of(function.func)
    if type(function) is MethodType:
        return _code_of(function.__func__)
    return function if isinstance(function, np.ufunc | type) else type(function)


@lru_cache(maxsize=1024)
def _programs(key: int, predicate: bool, form: Hashable) -> list[Program]:
    """The latest programs. `key` is only a hint, since their guards check the code itself."""
    return []
