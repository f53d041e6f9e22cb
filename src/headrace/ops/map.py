"""`map` and `random_map`: a user's function on each element."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from headrace.core.chunks import Chunk, Marker, from_batch
from headrace.core.errors import InvalidArgumentError
from headrace.core.node import Observe, frozen
from headrace.core.ownership import IMMUTABLE, claim_each
from headrace.core.seeds import Randomness
from headrace.core.stage import Context, Positions
from headrace.ops.calls import Shortcut, call, call_each, call_on_runs
from headrace.ops.elementwise import Elementwise, ElementwiseCursor


@frozen
class Map(Elementwise):
    kind = "map"

    function: Callable[..., Any]
    vectorized: bool = False
    shortcut: Shortcut | None = None

    @property
    def silent(self) -> bool:
        return False

    def spec(self, observe: Observe) -> Any:
        return observe(self)

    def open(self, context: Context) -> ElementwiseCursor[Any]:
        return (_VectorizedCursor if self.vectorized else _MapCursor)(self, context)


class _MapCursor(ElementwiseCursor[Map]):
    def __init__(self, node: Map, context: Context) -> None:
        super().__init__(node, context)
        self.steps = not self.ahead
        self._function = node.function

    def compute(self, chunk: Chunk, positions: Positions) -> Chunk:
        shortcut = self.node.shortcut
        results = shortcut(chunk.good) if shortcut else None
        return results or call_each(self.context, self._function, chunk, positions.item)

    def step(self) -> Any:
        element = self.input.next()
        if isinstance(element, Marker):
            return element
        try:
            result = self._function(*element) if type(element) is tuple else self._function(element)
        except Exception as error:
            origin = self.input.last_origin(getattr(error, "record", None))
            return self.context.failure(error, self.input.position - 1, origin)
        if type(result) in IMMUTABLE:
            return result
        results = [result]
        del element, result  # Any reference left here would make the result look shared.
        return claim_each(results)[0]


class _VectorizedCursor(ElementwiseCursor[Map]):
    def compute(self, chunk: Chunk, positions: Positions) -> Chunk:
        return call_on_runs(self.context, self._on_run, chunk, positions.item)

    def _on_run(self, run: Chunk) -> Chunk:
        results = from_batch(call(self.node.function, run.stack()), "result")
        if results.length != run.length:
            raise InvalidArgumentError(
                f"A vectorized function must keep the leading axis, but it turned {run.length} "
                f"elements into {results.length}."
            )
        return results


@frozen
class RandomMap(Elementwise):
    kind = "random_map"

    function: Callable[..., Any]
    seeds: Randomness

    @property
    def silent(self) -> bool:
        return False

    @property
    def randomness(self) -> Randomness:
        return self.seeds

    @cached_property
    def ordinal(self) -> int:
        """Keeps apart the streams of successive random maps that were given the same seed."""
        return sum(isinstance(node, RandomMap) for node in self.input.walk())

    def spec(self, observe: Observe) -> Any:
        return observe(self)

    def arguments(self) -> dict[str, Any]:
        return {"seed": self.seeds.given_seed}

    def open(self, context: Context) -> ElementwiseCursor[Any]:
        return _RandomMapCursor(self, context)


class _RandomMapCursor(ElementwiseCursor[RandomMap]):
    def __init__(self, node: RandomMap, context: Context) -> None:
        super().__init__(node, context)
        scope = context.scope
        self._key = scope.key(node.seeds, "random_map").child(node.ordinal, scope.lineage)
        self._stride, self._offset = (np.uint64(n % 2**64) for n in node.numbering)

    def compute(self, chunk: Chunk, positions: Positions) -> Chunk:
        good = np.delete(positions, list(chunk.failures)) if chunk.failures else positions
        generators = self._key.generators(good * self._stride + self._offset)
        arguments = (
            (*element, rng) if type(element) is tuple else (element, rng)
            for element, rng in zip(chunk.good.iter_rows(), generators, strict=True)
        )
        return call_each(self.context, self.node.function, chunk, positions.item, arguments)
