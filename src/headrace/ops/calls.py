"""Calls a user's function on the elements of a chunk, turning each exception into a failure."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

from headrace.core.chunks import Chunk, Failure, Ownership, Rows, concat, failed, with_failures
from headrace.core.errors import Cancelled
from headrace.core.stage import Context

Locate = Callable[[int], int]
"""Gives the position in the stage's input of an index in the chunk at hand."""


class Shortcut(Protocol):
    def __call__(self, chunk: Chunk, /) -> Chunk | None:
        """What the function would give for each element, or None if that cannot be vouched for."""

    def remark(self) -> str:
        """Says for `explain` that the function is vectorized, or why it is not."""

    def may_run_ahead(self) -> bool:
        """Whether this function and those before it give the same whenever they are run."""


def call(function: Callable[..., Any], element: Any) -> Any:
    """A plain tuple is spread over the function's arguments."""
    return function(*element) if type(element) is tuple else function(element)


def failure_at(
    context: Context, error: Exception, chunk: Chunk, index: int, locate: Locate
) -> Failure:
    """The failure of a good element, by its index among the good elements of `chunk`."""
    slot = index
    for at in chunk.failures:
        slot += at <= slot
    # An error from parsing a batch says which record it is about.
    origin = chunk.origin(slot, getattr(error, "record", None))
    return context.failure(error, locate(slot), origin)


def call_each(
    context: Context,
    function: Callable[..., Any],
    chunk: Chunk,
    locate: Locate,
    arguments: Iterable[Any] | None = None,
) -> Chunk:
    """Gives a result or a failure for each good element. `arguments` stand in for them."""
    function = context.meter.habits.guarded(function)
    results: list[Any] = []
    failures: dict[int, Failure] = {}
    keep = results.append
    for element in chunk.good.arguments() if arguments is None else arguments:
        if context.cancelled:
            raise Cancelled
        try:
            # This is `call`, without the cost of calling it.
            keep(function(*element) if type(element) is tuple else function(element))
        except Exception as error:
            index = len(results) + len(failures)
            failures[index] = failure_at(context, error, chunk, index, locate)
    return with_failures(Rows(results, Ownership.RETURNED), failures)


def call_on_runs(
    context: Context, function: Callable[[Chunk], Chunk], chunk: Chunk, locate: Locate
) -> Chunk:
    """As `call_each`, for a function of a whole run of elements.

    A run that fails is halved until the failure is pinned on single elements, so the outcome does
    not depend on which elements travelled together. `function` may thus see an element again,
    and gets them lent.
    """
    good = chunk.good.lend()
    runs, results = [(0, good.length)] if good.length else [], []
    while runs:
        if context.cancelled:
            raise Cancelled
        start, stop = runs.pop()
        try:
            results.append(function(good.slice(start, stop)))
        except Exception as error:
            if stop - start == 1:
                results.append(failed(failure_at(context, error, chunk, start, locate)))
            else:
                runs += [((start + stop) // 2, stop), (start, (start + stop) // 2)]
    return concat(results)
