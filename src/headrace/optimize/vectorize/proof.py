"""Interprets a function from end to end, to get its program or the reason why it has none."""

from collections.abc import Callable
from typing import Any, NoReturn

from headrace.core.chunks import Chunk
from headrace.core.node import Node
from headrace.optimize.vectorize.chunks import Ends, chunk_like, flatten
from headrace.optimize.vectorize.interpreter import Interpreter
from headrace.optimize.vectorize.program import FUNCTION, Declined, Program, raising, reason_for
from headrace.optimize.vectorize.trace import Shared, Trace


def prove(function: Callable[..., Any], predicate: bool, chunk: Chunk) -> Program:
    """The program for chunks of this one's form."""
    leaves: list[Chunk] = []
    form = flatten(chunk, leaves)
    trace = Trace(len(leaves))
    ends, program = Ends(trace), trace.program
    try:
        callee = trace.share(lambda function: function, Shared(FUNCTION, function))
        result = Interpreter(trace).call(callee, ends.arguments(form), {})
        program.result = ends.verdicts(result) if predicate else ends.results(result)
        trace.reuse_memory()
    except Exception as error:
        program.refusal = reason_for(error)
    return program


@raising
def foresee(function: Callable[..., Any], predicate: bool, source: Node | None) -> str | None:
    """The reason against a function that shows before anything runs, if there is one."""
    try:
        Interpreter(Trace(0), rehearsal=True).call(Shared(FUNCTION, function), [], {})
        if source:
            return prove(function, predicate, chunk_like(source.spec(_unseen))).refusal
    except Declined as reason:
        return str(reason)
    except Exception:
        pass  # It takes an element to tell.
    return None


def _unseen(node: Node) -> NoReturn:
    raise LookupError(node)
