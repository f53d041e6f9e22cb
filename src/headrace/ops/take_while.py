"""`take_while`: ends at the first element for which a predicate is false."""

from collections.abc import Callable
from typing import Any

from headrace.core.node import Calling, frozen
from headrace.core.stage import Context
from headrace.ops.calls import call
from headrace.ops.sieve import SieveCursor


@frozen
class TakeWhile(Calling):
    kind = "take_while"

    predicate: Callable[..., Any]

    def open(self, context: Context) -> "_TakeWhileCursor":
        return _TakeWhileCursor(self, context)


class _TakeWhileCursor(SieveCursor[TakeWhile]):
    saved = ("input", "done")

    def keeps(self, element: Any, position: int) -> bool:
        self.done = not call(self.node.predicate, element)
        return not self.done
