"""What a stage can check about its input's elements when it is built."""

from typing import Any

from headrace.core.components import declared_specs
from headrace.core.node import Node
from headrace.ops.sources import InMemory

_LONGEST_LIST = 1000


def early_specs(plan: Node) -> Any:
    """As `declared_specs`, but None if that would mean going through a long list of elements.

    Building must stay quick, and each element is checked anyway when it arrives.
    """
    lists = (n for n in plan.walk() if isinstance(n, InMemory) and not n.elements.columnar)
    return None if any(n.size > _LONGEST_LIST for n in lists) else declared_specs(plan)
