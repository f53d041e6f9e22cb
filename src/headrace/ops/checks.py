"""`ensure_spec` and `assert_cardinality`: declare what the plan cannot know, and check it."""

from contextlib import suppress
from typing import Any

from headrace.core.chunks import END, Array, Chunk, Marker, Struct
from headrace.core.cursor import UnaryCursor
from headrace.core.errors import FailedPreconditionError, InvalidArgumentError
from headrace.core.lazy import cached_property
from headrace.core.node import INFINITE, Observe, OneToOne, Size, Unary, frozen
from headrace.core.spec import check_value
from headrace.core.stage import Context, Positions
from headrace.ops.calls import Locate
from headrace.ops.outcomes import from_ending
from headrace.ops.sieve import SieveCursor


@frozen
class EnsureSpec(OneToOne):
    kind = "ensure_spec"

    specs: Any

    def spec(self, observe: Observe) -> Any:
        return self.specs

    def open(self, context: Context) -> "_EnsureSpecCursor":
        return _EnsureSpecCursor(self, context)


class _EnsureSpecCursor(SieveCursor[EnsureSpec]):
    calls_user = False

    def keeps(self, element: Any, position: int) -> bool:
        check_value(self.node.specs, element)
        return True

    def sift(self, chunk: Chunk, locate: Locate) -> Chunk:
        if _uniform(chunk):
            with suppress(InvalidArgumentError):
                check_value(self.node.specs, chunk.slice(0, 1).lend().rows()[0])
                return chunk
        return super().sift(chunk, locate)

    def gather(self, positions: Positions) -> Chunk:
        return self.sift(self.input.gather(positions), positions.item)

    def rewind(self, count: int) -> bool:
        return self.input.rewind(count)


def _uniform(chunk: Chunk) -> bool:
    """Whether the form alone shows that all the elements have the same specs."""
    if isinstance(chunk, Struct):
        return all(map(_uniform, chunk.children))
    return isinstance(chunk, Array) and not chunk.array.dtype.hasobject


@frozen
class AssertCardinality(Unary):
    kind = "assert_cardinality"

    count: int | float

    @property
    def size(self) -> Size:
        return self.count

    @cached_property
    def random_access(self) -> bool:
        return self.input.random_access and self.input.size == self.count

    def arguments(self) -> dict[str, Any]:
        return {"count": self.count}

    def open(self, context: Context) -> "_AssertCardinalityCursor":
        return _AssertCardinalityCursor(self, context)


class _AssertCardinalityCursor(UnaryCursor[AssertCardinality]):
    saved = ("input", "_breached")
    steps = True
    _breached = False

    def pull(self, count: int) -> Chunk:
        count = int(min(count, self.node.count - self.input.position))
        if count > 0 and (chunk := self.input.pull(count)).length:
            return chunk
        return from_ending(self._finish())

    def step(self) -> Any:
        if self.input.position < self.node.count and (element := self.input.next()) is not END:
            return element
        return self._finish()

    def rewind(self, count: int) -> bool:
        return not self._breached and self.input.rewind(count)

    def _finish(self) -> Marker:
        """Called when the input has ended or should have. A breach is reported once."""
        count, found = self.node.count, self.input.position
        if self._breached or (found == count and not self.input.pull(1).length):
            return END
        self._breached = True
        expected = "be infinite" if count == INFINITE else f"have {count} elements"
        actual = f"only {found}" if found < count else "more"
        error = FailedPreconditionError(f"The dataset should {expected}, but has {actual}.")
        # It stands for elements that are missing or cut off, so no `skip` or `shard` drops it.
        return self.context.failure(error, found, from_reader=True)
