"""What all of `Dataset`'s methods share: the plan, and the way from a plan to a dataset."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

from headrace.core import arguments
from headrace.core.errors import InvalidArgumentError
from headrace.core.node import Node
from headrace.ops.calls import call
from headrace.ops.relay import with_relay_if_due

if TYPE_CHECKING:
    from headrace.dataset import Dataset


class DatasetBase:
    _dataset_class: ClassVar[type[Dataset]]

    def __init__(self, plan: Node) -> None:
        if not isinstance(plan, Node):
            raise InvalidArgumentError(
                "Make a dataset with a source, such as `Dataset.from_tensor_slices(data)`."
            )
        self._plan = plan

    def __repr__(self) -> str:
        kinds, node = [self._plan.kind], self._plan
        while node.inputs:
            node = node.inputs[0]
            kinds.append(node.kind)
        return f"<Dataset: {' > '.join(reversed(kinds))}>"


def wrap(plan: Node) -> Dataset:
    return DatasetBase._dataset_class(with_relay_if_due(plan))


def plan_of(dataset: Any, name: str) -> Node:
    """`name` says, for an error, where the value came from."""
    if not isinstance(dataset, DatasetBase):
        raise InvalidArgumentError(f"{name} must be a Dataset, not {type(dataset).__name__}.")
    return dataset._plan


class PlanMaker:
    """Makes a function that returns datasets into one that returns their plans."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._function = arguments.function(name, function)
        self._subject = f"The result of `{name}`"

    def __call__(self, element: Any) -> Node:
        return plan_of(call(self._function, element), self._subject)
