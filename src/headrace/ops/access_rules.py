"""What a plan must be for its elements to be reached by position, and the errors if it is not."""

from headrace.core.errors import FailedPreconditionError, InvalidArgumentError
from headrace.core.node import INFINITE, Node


def indexable_size(plan: Node, action: str) -> int | float:
    """The size of a random-access plan. For any other, the error names the stage in the way."""
    if plan.random_access:
        assert plan.size is not None
        return plan.size
    while blocked := [source for source in plan.inputs if not source.random_access]:
        plan = blocked[0]
    advice = "Use `global_shuffle` in its place." if plan.kind == "shuffle" else ""
    if advice and plan.inputs[0].kind == "list_files":
        advice = "Give `list_files` `shuffle=False`, or give a reader the pattern itself."
    raise FailedPreconditionError(
        f"{action} needs random access, but stage {plan} can only be read in order. "
        + (advice or ("Move that stage later." if plan.inputs else "Iterate over it instead."))
    )


def finite_size(plan: Node, action: str) -> int:
    """As `indexable_size`, for a plan of which every position can be reached."""
    size = indexable_size(plan, action)
    if size == INFINITE:
        raise InvalidArgumentError(f"{action} needs a finite dataset. Put it before `repeat`.")
    if size >= 2**64:
        raise InvalidArgumentError(f"{action} takes up to 2**64 - 1 elements, not {size}.")
    return int(size)


def refuse_changing_order(plan: Node) -> None:
    for node in plan.walk():
        if getattr(node, "reshuffle", False):
            raise FailedPreconditionError(
                f"`split` needs the same order in every epoch, or its parts would overlap, but "
                f"stage {node} draws a new one each time. Split before that stage."
            )
