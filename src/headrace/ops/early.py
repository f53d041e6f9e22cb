"""What a stage can check about its input's elements when it is built."""

from itertools import islice
from typing import Any

from headrace.core.components import declared_specs
from headrace.core.node import Node
from headrace.ops.sources import InMemory

_LONGEST_LIST = 1000
_MOST_STAGES = 64


def early_specs(plan: Node) -> Any:
    """As `declared_specs`, but None if that would mean going through a long list or plan.

    Building must stay quick, and each element is checked anyway when it arrives.
    """
    stages = list(islice(plan.walk(), _MOST_STAGES + 1))
    if len(stages) > _MOST_STAGES:
        return None
    lists = (n for n in stages if isinstance(n, InMemory) and not n.elements.columnar)
    return None if any(n.size > _LONGEST_LIST for n in lists) else declared_specs(plan)
