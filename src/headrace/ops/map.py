"""`map` and `random_map`: a user's function on each element."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self, TypeVar

from headrace.core.chunks import (
    END,
    Chunk,
    Failure,
    Marker,
    from_batch,
    packed_batches,
)
from headrace.core.errors import InvalidArgumentError
from headrace.core.node import Calling, Observe, frozen
from headrace.core.ownership import IMMUTABLE, claim_each
from headrace.core.seeds import Key, Randomness, counters
from headrace.core.stage import Context, Positions, Stage, good_positions
from headrace.ops.calls import Shortcut, call, call_each, call_on_runs
from headrace.ops.elementwise import Elementwise, ElementwiseCursor

_WORTH_A_PROOF = 1024
"""From this many elements on, even a loop that takes them one by one tries the shortcut."""


@frozen
class _Function(Calling, Elementwise):
    def spec(self, observe: Observe) -> Any:
        return observe(self)


_F = TypeVar("_F", bound=_Function)


class _FunctionCursor(ElementwiseCursor[_F]):
    _function: Callable[..., Any]

    def _step_with(self, function: Callable[..., Any]) -> None:
        """Offers the shortcut for single elements, unless workers are sure to do them."""
        self._function = function
        self.steps = not self.ahead or self.context.meter.tuned

    def step(self, position: int | None = None) -> Any:
        """With a position, it serves `get`."""
        if position is not None:
            element = self.input.get(position)
        elif self.ahead and not self.ahead.stands_aside():
            return next(iter(self.pull(1).rows()), END)
        else:
            element = self.input.next()
        if isinstance(element, Marker):
            return element
        try:
            result = self._function(*element) if type(element) is tuple else self._function(element)
            if type(result) in IMMUTABLE:
                return result
            results = [result]
            del element, result  # Any reference left here would make the result look shared.
            return claim_each(results)[0]
        except Exception as error:
            return self._failure(error, position)

    def _failure(self, error: Exception, position: int | None) -> Failure:
        source, record = self.input, getattr(error, "record", None)
        if position is None:
            return self.context.failure(error, source.position - 1, source.last_origin(record))
        again = source.cursor.gather(counters(position, 1)) if source.node.silent else None
        return self.context.failure(error, position, again.origin(0, record) if again else None)


@frozen
class Map(_Function):
    kind = "map"

    function: Callable[..., Any]
    vectorized: bool = False
    shortcut: Shortcut | None = None
    takes_packed: Callable[[], bool] | None = None
    """Tells whether the function may be given a chunk of records in place of their batch."""

    @property
    def singly(self) -> bool:
        return not self.vectorized

    def remarks(self) -> list[str]:
        if self.takes_packed:
            return ["parses the records where they were read, without making bytes of them"]
        if self.shortcut and self.executor == "thread":
            return [self.shortcut.remark()]
        return super().remarks()

    def detached(self) -> Self:
        """A shortcut belongs to the process that proved it."""
        return Elementwise.detached(replace(self, shortcut=None))

    def open(self, context: Context) -> ElementwiseCursor[Any]:
        return (_VectorizedCursor if self.vectorized else _MapCursor)(self, context)


class _MapCursor(_FunctionCursor[Map]):
    def __init__(self, node: Map, context: Context) -> None:
        super().__init__(node, context)
        self._step_with(node.function)
        # With random access the saved state is a position, so it holds no result computed ahead.
        long = node.random_access and (node.size or 0) >= _WORTH_A_PROOF
        alone = not (self.ahead or context.scope.recorders or node.takes_packed)
        self._early = node.shortcut if long and alone else None
        self.steps &= not (node.takes_packed or self._early)

    def pull(self, count: int) -> Chunk:
        chunk = super().pull(count)
        if self._early:  # It has now seen elements, and so knows whether anybody could tell.
            self.silent, self.steps = self._early.may_run_ahead(), True
        return chunk

    def get(self, position: int) -> Any:
        if self.node.executor != "thread" or self.node.takes_packed:
            return super().get(position)
        return self.step(position)

    def compute(self, chunk: Chunk, positions: Positions) -> Chunk:
        shortcut, takes_packed = self.node.shortcut, self.node.takes_packed
        if takes_packed and takes_packed() and (packed := packed_batches(chunk.good)):
            return call_each(self.context, self._function, chunk, positions.item, packed)
        results = shortcut(chunk.good) if shortcut else None
        return results or call_each(self.context, self._function, chunk, positions.item)


class _VectorizedCursor(_FunctionCursor[Map]):
    def compute(self, chunk: Chunk, positions: Positions) -> Chunk:
        return call_on_runs(self.context, self._on_run, chunk, positions.item)

    def _on_run(self, run: Chunk) -> Chunk:
        function = self.context.meter.habits.guarded(self.node.function)
        results = from_batch(call(function, run.stack()), "result")
        if results.length != run.length:
            raise InvalidArgumentError(
                f"A vectorized function must keep the leading axis, but it turned {run.length} "
                f"elements into {results.length}."
            )
        return results


@frozen
class RandomMap(_Function):
    kind = "random_map"

    function: Callable[..., Any]
    seeds: Randomness

    @property
    def randomness(self) -> Randomness:
        return self.seeds

    def open(self, context: Context) -> ElementwiseCursor[Any]:
        return _RandomMapCursor(self, context)


class _WithGenerator:
    """Calls the function for the element that was just taken. Generators are keyed in bulk."""

    def __init__(self, node: RandomMap, key: Key, source: Stage) -> None:
        self._node, self._key, self._source = node, key, source
        self._generators: Iterator[Any] = iter(())
        self._next_position = 0

    def __call__(self, *element: Any) -> Any:
        position = self._source.position - 1
        rng = next(self._generators, None) if position == self._next_position else None
        if rng is None:
            self._generators = self._key.generators(self._node.unsharded(counters(position, 256)))
            rng = next(self._generators)
        self._next_position = position + 1
        return self._node.function(*element, rng)


class _RandomMapCursor(_FunctionCursor[RandomMap]):
    def __init__(self, node: RandomMap, context: Context) -> None:
        super().__init__(node, context)
        self._key = node.key(context.scope)
        self._step_with(_WithGenerator(node, self._key, self.input))

    def compute(self, chunk: Chunk, positions: Positions) -> Chunk:
        generators = self._key.generators(self.node.unsharded(good_positions(chunk, positions)))
        arguments = (
            (*element, rng) if type(element) is tuple else (element, rng)
            for element, rng in zip(chunk.good.arguments(), generators, strict=True)
        )
        return call_each(self.context, self.node.function, chunk, positions.item, arguments)
