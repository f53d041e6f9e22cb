"""`scan`: a map that carries a state from each element to the next."""

from collections.abc import Callable
from typing import Any

from headrace.core.chunks import END, Chunk, Marker, Rows, with_failures
from headrace.core.cursor import UnaryCursor
from headrace.core.errors import InvalidArgumentError
from headrace.core.node import Calling, Observe, SameSize, frozen
from headrace.core.ownership import IMMUTABLE, claim_each
from headrace.core.stage import Context
from headrace.core.structure import describe
from headrace.ops.calls import call_each
from headrace.ops.outcomes import from_ending
from headrace.ops.reduce import StateRules


@frozen
class Scan(Calling, SameSize):
    kind = "scan"

    rules: StateRules
    function: Callable[[Any, Any], Any]

    def spec(self, observe: Observe) -> Any:
        return observe(self)

    def open(self, context: Context) -> "_ScanCursor":
        return _ScanCursor(self, context)


class _ScanCursor(UnaryCursor[Scan]):
    saved = ("input", "_carried", "_begun", "_finished")
    free = ("_carried",)
    steps = True

    def __init__(self, node: Scan, context: Context) -> None:
        super().__init__(node, context)
        self._carried = node.rules.start()
        self._begun = False
        self._finished = False

    def pull(self, count: int) -> Chunk:
        locate = self.input.position.__add__
        chunk = self.input.pull(count)
        if not chunk.length:
            return from_ending(self._finish())
        unspread = zip(chunk.good.iter_rows())
        outputs = call_each(self.context, self._advance, chunk, locate, unspread)
        assert isinstance(outputs.good, Rows)
        # `_advance` has claimed each output already.
        return chunk.refill(with_failures(Rows(outputs.good.items), outputs.failures))

    def step(self) -> Any:
        element = self.input.next()
        if isinstance(element, Marker):
            return self._finish() if element is END else element
        given = [element]
        del element  # A reference left here would make an output look shared.
        try:
            return self._advance(given.pop())
        except Exception as error:
            origin = self.input.last_origin(None)
            return self.context.failure(error, self.input.position - 1, origin)

    def _advance(self, element: Any) -> Any:
        pair = self.node.function(self._carried, element)
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InvalidArgumentError(
                f"`scan_func` must return a pair (state, output), not {describe(pair)}."
            )
        self._carried = pair[0] if self._begun else self.node.rules.check(pair[0])
        self._begun = True
        if type(pair[1]) in IMMUTABLE:
            return pair[1]
        # The output may be part of the state, which the next step may change in place.
        outputs = [pair[1]]
        del element, pair
        return claim_each(outputs)[0]

    def _finish(self) -> Marker:
        """Checks the last state, once."""
        if not self._finished:
            self._finished = True
            try:
                self.node.rules.check(self._carried)
            except InvalidArgumentError as error:
                return self.context.failure(error, self.input.position - 1)
        return END
