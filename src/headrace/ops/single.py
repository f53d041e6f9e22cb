"""Runs a plan for one element: to look at it, to learn its specs, or because it has no other."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from headrace.core.chunks import END, Failure
from headrace.core.errors import FailedPreconditionError, InvalidArgumentError
from headrace.core.node import Node, Unary, frozen
from headrace.core.scope import Scope
from headrace.core.spec import spec_of
from headrace.core.stage import Stage

_OBSERVED_FAILURES = 100
"""How many failures an observation looks past, before it raises the first."""


def _outcomes(stage: Stage, limit: int) -> Iterator[Any]:
    for _ in range(limit):
        if (outcome := stage.next()) is END:
            return
        yield outcome


def _first_elements(plan: Node, scope: Scope, limit: int) -> list[Any]:
    elements = []
    with closing(Stage(plan, scope)) as stage:
        for outcome in _outcomes(stage, limit):
            if isinstance(outcome, Failure):
                raise outcome.error
            elements.append(outcome)
    return elements


def peek(plan: Node) -> Any:
    """The element that the next iteration will start with."""
    draws = {stage: stage.draw(stage.iterations) for stage in plan.random_stages}
    scope = Scope.start(plan, epoch=0)._replace(draws=draws)
    for element in _first_elements(plan, scope, 1):
        return element
    raise InvalidArgumentError(f"There is nothing to peek at: stage {plan} gives no element.")


@frozen
class OnlyElement(Unary):
    """Not a stage that is opened, but the name and place that an error gives."""

    kind = "get_single_element"


def only_element(node: OnlyElement) -> Any:
    elements = _first_elements(node.input, Scope.start(node.input, epoch=None), 2)
    if len(elements) != 1:
        found = "more" if elements else "none"
        raise InvalidArgumentError(f"{node} needs one element, but the dataset has {found}.")
    return elements[0]


def observe(plan: Node) -> Any:
    """The specs of the first good element of epoch 0."""
    first_error = None
    with closing(Stage(plan, Scope.start(plan, epoch=0))) as stage:
        for outcome in _outcomes(stage, _OBSERVED_FAILURES):
            if not isinstance(outcome, Failure):
                return spec_of(outcome, observed=True)
            first_error = first_error or outcome.error
    raise first_error or FailedPreconditionError(
        f"Stage {plan} gives no element from which to observe a spec. Declare it with "
        "`ensure_spec`."
    )
