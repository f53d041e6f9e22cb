"""`repeat`: goes through its input several times, or without end."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from headrace.core.chunks import END, Failure, Marker
from headrace.core.cursor import Cursor
from headrace.core.errors import FailedPreconditionError
from headrace.core.lazy import cached_property
from headrace.core.node import INFINITE, Size, frozen
from headrace.core.stage import Context, Stage
from headrace.ops.chain import ChainCursor
from headrace.ops.extent import Extent, Take
from headrace.ops.reindex import RoutedCursor

_PATIENCE = 100
"""An endless repeat gives up on a run of empty passes once those, together with the failures that
were ignored in them, are this many. It always tries twice."""


@frozen
class Repeat(Extent):
    kind = "repeat"

    count: int | float

    @cached_property
    def size(self) -> Size:
        size = self.input.size
        if self.count == 0 or size == 0:
            return 0
        # Even input of unknown size is taken to have an element, as tf.data takes it.
        return INFINITE if self.count == INFINITE else None if size is None else size * self.count

    def arguments(self) -> dict[str, Any]:
        return {"count": self.count}

    def open(self, context: Context) -> Cursor[Any]:
        if self.random_access and self.silent and not self.input.random_stages:
            # Every pass is the same, so a request may span any number of them.
            source = context.open(self.input)
            return RoutedCursor(self, context, source, lambda at: self.places(at)[1])
        return (_EndlessCursor if self.count == INFINITE else _RepeatCursor)(self, context)

    def places(self, positions: Any) -> tuple[Any, Any]:
        """For random access: the pass of each position, or of one, and the position within that."""
        size: Any = self.input.size
        return divmod(positions, size) if 0 < size < 2**64 else (0 * positions, positions)


class _RepeatCursor(ChainCursor[Repeat]):
    def __init__(self, node: Repeat, context: Context) -> None:
        super().__init__(node, context, kept_open=2)

    def open_part(self, number: int) -> Stage:
        node = self.node
        plan = node.input if number < node.count else Take(node.input, 0, site=node.site)
        return self.context.open(plan, scope=self.context.scope.for_pass(number))

    def has_next_part(self) -> bool:
        return self.part + 1 < self.node.count and self.node.size != 0

    def places(self, positions: Any) -> tuple[Any, Any]:
        return self.node.places(positions)

    def ask(self, part: int, method: Callable[[Stage, Any], Any], request: Any) -> Any:
        """Without a random stage every pass is the same, so one serves for all."""
        return super().ask(part if self.node.input.random_stages else 0, method, request)


@dataclass
class _Ignored:
    """The failures that stages upstream have dropped since the last pass that gave an element."""

    count: int = 0
    latest: str = ""

    def note(self, failure: Failure) -> None:
        self.count += 1
        self.latest = f"{type(failure.error).__name__}: {failure.error}"


class _EndlessCursor(_RepeatCursor):
    """A pass may be empty by chance, or because all of it failed, and the next one not."""

    saved = (*ChainCursor.saved, "_gave_up")
    _gave_up = False
    _empty_passes = 0

    def __init__(self, node: Repeat, context: Context) -> None:
        self._ignored = _Ignored()
        self._scope = context.scope._replace(on_ignored=self._ignored.note)
        super().__init__(node, context)

    def open_part(self, number: int) -> Stage:
        return self.context.open(self.node.input, scope=self._scope.for_pass(number))

    def has_next_part(self) -> bool:
        if self.input.position:
            self._empty_passes = self._ignored.count = 0
            return True
        if self._gave_up or not (self.part or self._ignored.count):
            return False  # As in tf.data, an input that is empty from the start repeats to nothing.
        self._empty_passes += 1
        return self._empty_passes < max(_PATIENCE - self._ignored.count, 2)

    def ending(self) -> Marker:
        if self._gave_up or not self._empty_passes:
            return END
        self._gave_up = True
        cause = "If it reads an iterator that can be used only once, make a new one for each pass."
        if self._ignored.count:
            cause = f"{self._ignored.count} failures were ignored, lastly {self._ignored.latest}"
        error = FailedPreconditionError(
            f"The dataset cannot repeat without end, since its input gave no element in "
            f"{self._empty_passes} passes in a row. {cause}"
        )
        return self.context.failure(error, 0, f"pass {self.part}")
