"""`from_generator`: the elements of any Python iterable."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import GeneratorType
from typing import Any, ClassVar

from headrace.core.chunks import END, Chunk, Failure, Rows, with_failures
from headrace.core.cursor import Cursor
from headrace.core.digest import fold
from headrace.core.errors import Cancelled, FailedPreconditionError
from headrace.core.node import Node, Observe, frozen
from headrace.core.ownership import clone
from headrace.core.spec import conform
from headrace.core.stage import Context, State
from headrace.ops.seated import seated

_REPLAYED = 16
"""At a time. They may be large."""


@frozen
class Generator(Node):
    kind = "from_generator"

    advice: ClassVar[str] = (
        "Make the generator repeatable, or have it return an iterator with `state_dict` and "
        "`load_state_dict`."
    )
    """What to do about a replay that differs."""

    make: Callable[..., Iterable[Any]]
    args: tuple[Any, ...]
    specs: Any

    def spec(self, observe: Observe) -> Any:
        return observe(self) if self.specs is None else self.specs

    def open(self, context: Context) -> Cursor[Any]:
        return seated(GeneratorCursor(self, context))


class GeneratorCursor(Cursor[Generator]):
    steps = True

    def __init__(self, node: Generator, context: Context) -> None:
        super().__init__(node, context)
        self._started = False
        self._elements: Iterator[Any] = iter(())
        self._stateful: Any = None  # The iterable or its iterator, if it can save itself.
        self._count = 0
        self._digest = 0

    def pull(self, count: int) -> Chunk:
        rows: list[Any] = []
        while len(rows) < count and (element := self.step()) is not END:
            if isinstance(element, Failure):
                return with_failures(Rows(rows), {len(rows): element})
            rows.append(element)
        return Rows(rows)

    def step(self) -> Any:
        if (element := self._advance()) is END:
            return END
        if not isinstance(element, Failure):
            element = self._accept(element)
        self._count += 1
        if self._stateful is None:
            self._digest = fold(element, self._digest)
        return element

    def _advance(self) -> Any:
        """What the generator gives next, a `Failure`, or `END`."""
        if self.context.cancelled:
            raise Cancelled
        try:
            self._start()
            return next(self._elements, END)
        except Exception as error:
            # A generator that raises is finished, so this stands for all that it would have given.
            return self.context.failure(error, self._count, from_reader=True)

    def _start(self) -> None:
        if not self._started:
            self._started = True
            iterable = self.node.make(*clone(self.node.args))
            if isinstance(iterable, GeneratorType) and iterable.gi_frame is None:
                raise FailedPreconditionError(
                    "The function returned a generator that has ended already. It must make a new "
                    "one for each pass: pass the generator function itself."
                )
            self._elements = iter(iterable)
            for owner in iterable, self._elements:
                if hasattr(owner, "state_dict") and hasattr(owner, "load_state_dict"):
                    self._stateful = owner

    def _accept(self, element: Any) -> Any:
        try:
            element = clone(element)  # Generators often refill one buffer.
            return element if self.node.specs is None else conform(self.node.specs, element)
        except Exception as error:
            return self.context.failure(error, self._count)

    def state(self) -> State:
        if self._stateful is not None:
            return {"count": self._count, "own": self._stateful.state_dict()}
        return {"count": self._count, "digest": self._digest}

    def restore(self, state: State) -> None:
        if "own" in state:
            self._count = state["count"]
            try:
                self._load(state["own"])
            except Exception as error:
                raise self.context.failure(error, self._count).error  # noqa: B904
            return
        while (left := state["count"] - self._count) > 0 and self.pull(min(left, _REPLAYED)).length:
            pass
        if (self._count, self._digest) != (state["count"], state["digest"]):
            raise FailedPreconditionError(
                f"Cannot restore stage {self.node}: replaying its first {state['count']} elements "
                f"gave other values than before. {self.node.advice}"
            )

    def _load(self, own: Any) -> None:
        self._start()
        if self._stateful is None:
            raise FailedPreconditionError("It was saved through `state_dict`, but now has none.")
        self._stateful.load_state_dict(own)

    def close(self, deadline: float) -> None:
        # ValueError means that it is still running, on a thread that has been abandoned.
        with suppress(ValueError):
            if isinstance(self._elements, GeneratorType):
                self._elements.close()
