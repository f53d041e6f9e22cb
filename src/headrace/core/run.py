"""What all the stages of one iteration share."""

from collections import Counter
from collections.abc import Callable

from headrace.core.node import Node
from headrace.core.options import Options


class Run:
    """The layers above supply the two functions, which by default do nothing."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.rewrite: Callable[[Node], Node] = lambda plan: plan
        """Prepares an inner dataset's plan."""

        self.on_slow_call: Callable[[float], None] = lambda now: None
        self.over = False
        """Whether the iterator has ended or closed, and so needs no cores and no buffers."""

        self._unnamed: Counter[str] = Counter()

    def new_tag(self, node: Node) -> str:
        """The prefix of a stage's statistics: its name, or `Prefetch`, `Prefetch_1` and so on."""
        if node.name:
            return node.name
        tag = node.kind.title().replace("_", "") if node.kind.islower() else node.kind
        number = self._unnamed[tag]
        self._unnamed[tag] += 1
        return f"{tag}_{number}" if number else tag
