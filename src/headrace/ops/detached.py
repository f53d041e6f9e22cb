"""An `Elementwise` stage as it runs in a worker, apart from the rest of its plan."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from headrace.core.chunks import Chunk, concat
from headrace.core.cursor import Cursor
from headrace.core.node import Node, Numbering, frozen
from headrace.core.options import Options
from headrace.core.run import Run
from headrace.core.scope import Scope
from headrace.core.seeds import Draw
from headrace.core.stage import Context, Positions, Stage
from headrace.runtime.processes.protocol import ProgramMaker

if TYPE_CHECKING:
    from headrace.ops.elementwise import Elementwise


@frozen
class StandIn(Node):
    """Takes the place of the input, whose elements the parent sends."""

    kind = "input"

    input_numbering: Numbering

    @property
    def numbering(self) -> Numbering:
        return self.input_numbering

    def open(self, context: Context) -> Cursor[Any]:
        return Cursor(self, context)


def program_of(node: Elementwise, scope: Scope) -> tuple[ProgramMaker, tuple[Any, ...]]:
    """What is the same in every run, and the arguments for this one."""
    draw = scope.draws[node.randomness] if node.randomness else None
    return _Recipe(node.detached()), (draw, scope.passes, scope.lineage)


@dataclass(frozen=True)
class _Recipe:
    node: Elementwise

    def __call__(
        self, draw: Draw | None, passes: tuple[int, ...], lineage: tuple[int, ...]
    ) -> _Program:
        draws = {self.node.randomness: draw} if self.node.randomness and draw else {}
        scope = Scope(draws, Run(Options()), passes, lineage)
        return (_SeededProgram if self.node.global_seeds else _Program)(self.node, scope)


class _Program:
    def __init__(self, node: Elementwise, scope: Scope) -> None:
        self._stage = Stage(node, scope)
        self._cursor: Any = self._stage.cursor

    def run(self, chunk: Chunk, positions: Positions) -> Chunk:
        results: Chunk = self._cursor.compute(chunk, positions)
        return results

    def cancel(self) -> None:
        self._stage.cancel()


class _SeededProgram(_Program):
    """Computes one element at a time, and seeds the global generators before each."""

    def __init__(self, node: Elementwise, scope: Scope) -> None:
        super().__init__(node, scope)
        self._unsharded = node.unsharded
        self._keys = [node.key(scope).child(library) for library in ("random", "numpy", "torch")]

    def run(self, chunk: Chunk, positions: Positions) -> Chunk:
        from headrace.runtime.processes.generators import seed_globals

        counters = self._unsharded(positions)
        seeds = zip(*[key.words(counters).tolist() for key in self._keys], strict=True)
        results = []
        for index, words in enumerate(seeds):
            if index in chunk.failures:
                continue
            element, position = chunk.slice(index, index + 1), positions[index : index + 1]
            had_torch = "torch" in sys.modules
            seed_globals(words)
            result = super().run(element.lend(), position)
            if not had_torch and "torch" in sys.modules:  # The call imported it, and so unseeded.
                seed_globals(words)
                result = super().run(element, position)
            results.append(result)
        return concat(results)
