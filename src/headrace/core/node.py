"""Nodes: the frozen description of a pipeline, which is called its plan."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    NamedTuple,
    Self,
    TypeAlias,
    TypeVar,
    dataclass_transform,
)

from headrace.core.errors import InvalidArgumentError
from headrace.core.lazy import cached_property
from headrace.core.options import Options
from headrace.core.seeds import Randomness

if TYPE_CHECKING:
    from headrace.core.cursor import Cursor
    from headrace.core.stage import Context

Size: TypeAlias = int | float | None
"""A number of elements: an int, `INFINITE`, or None where it is unknown."""

INFINITE = math.inf

Observe: TypeAlias = Callable[["Node"], Any]
"""Gives the specs of a node by running it for one element."""

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_NO_OPTIONS = Options()
_T = TypeVar("_T")


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def frozen(cls: type[_T]) -> type[_T]:
    """Declares a node class. Nodes compare by identity, since they hold functions and arrays."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # `dataclass` is slow to make one up.
    return dataclass(frozen=True, eq=False, repr=False)(cls)


class Site(NamedTuple):
    """The line of the user's program that added a stage."""

    file: str
    line: int

    @staticmethod
    def of_caller() -> Site:
        frame = sys._getframe(2)  # Above the `__init__` that dataclasses generate.
        while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
            if frame.f_code is Site.make_plan.__code__:
                return frame.f_locals["self"]  # type: ignore[no-any-return]
            frame = frame.f_back
        return Site(frame.f_code.co_filename, frame.f_lineno)

    def make_plan(self, function: Callable[[Any], Node], element: Any) -> Node:
        """Calls a function for the stage at this site, which stands in if it has no user's line."""
        return function(element)

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"


class Numbering(NamedTuple):
    """Maps an element's position to what it was before any sharding upstream."""

    stride: int = 1
    offset: int = 0


@frozen
class Node:
    """One stage of a plan. Building it runs no user function and reads no record."""

    kind: ClassVar[str]
    """The name of the method that adds the stage."""

    transparent: ClassVar[bool] = False
    """The stage passes on its input's elements in order, so it needs no state of its own."""

    internal: ClassVar[bool] = False
    """The engine added the stage, so a profile counts it as part of its consumer."""

    name: str | None = field(default=None, kw_only=True)
    site: Site = field(default_factory=Site.of_caller, kw_only=True)

    def __post_init__(self) -> None:
        if self.name is not None and not isinstance(self.name, str):
            raise InvalidArgumentError(f"`name` must be a string, not {self.name!r}.")

    def open(self, context: Context) -> Cursor[Any]:
        """Makes a cursor, which does no work before it is first asked for elements."""
        raise NotImplementedError

    @property
    def inputs(self) -> tuple[Node, ...]:
        return ()

    @cached_property
    def depth(self) -> int:
        """How many stages a call to this one may pass through on one stack."""
        return 1 + max([source.depth for source in self.inputs], default=0)

    @property
    def size(self) -> Size:
        return None

    @property
    def silent(self) -> bool:
        """Whether nobody can tell if this plan runs ahead: it calls and records nothing."""
        return False

    @property
    def random_access(self) -> bool:
        """Whether the cursor answers `gather` and `seek`. The size is then known."""
        return False

    @property
    def parallel(self) -> bool:
        """Whether the stage was asked to use several workers, and so may run ahead."""
        return False

    @property
    def randomness(self) -> Randomness | None:
        """Set for a stage whose output depends on the epoch."""
        return None

    @property
    def unseeded_order(self) -> bool:
        """Whether this stage orders elements differently in each process."""
        return False

    @property
    def numbering(self) -> Numbering:
        return self.inputs[0].numbering if self.inputs else Numbering()

    @property
    def files(self) -> tuple[str, ...]:
        """The files that this stage is known to read or list."""
        return ()

    def spec(self, observe: Observe) -> Any:
        """The structure of an element, with a `Spec` for each leaf."""
        return observe(self)

    def arguments(self) -> dict[str, Any]:
        """The plain values that decide the output. A checkpoint must agree on all of them."""
        return {}

    def adjustable(self) -> dict[str, int]:
        """The `arguments` that a checkpoint may disagree on, if this is the plan's last stage."""
        return {}

    def adjust(self, state: dict[str, Any], saved: Mapping[str, int]) -> dict[str, Any]:
        """Translates a state that was saved with other `adjustable` arguments."""
        return state

    def remarks(self) -> list[str]:
        """What `explain` should add about the way that the stage runs."""
        return []

    @property
    def options(self) -> Options | None:
        """Settings that this stage gives to the whole pipeline."""
        return None

    def merged_options(self) -> Options:
        """The settings of the whole plan, in which a later stage's prevail."""
        given = [node.options for node in self.sources_first() if node.options]
        return reduce(Options.merge, given, _NO_OPTIONS)

    def changed(self, **values: Any) -> Self:
        """A copy for a rewrite. It shares this node's seeds, caches and derived properties."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), **values)
        return twin

    def with_inputs(self, replacements: Mapping[Node, Node]) -> Self:
        """This node, over inputs that give the same elements as its own."""
        if all(replacements.get(source, source) is source for source in self.inputs):
            return self
        return self.changed(**{key: _swapped(old, replacements) for key, old in vars(self).items()})

    def sources_first(self) -> Iterator[Node]:
        """Yields each node of the plan once, after all of its inputs."""
        seen, stack = {self}, [(self, iter(self.inputs))]
        while stack:
            source = next(stack[-1][1], None)
            if source is None:
                yield stack.pop()[0]
            elif source not in seen:
                seen.add(source)
                stack.append((source, iter(source.inputs)))

    def walk(self) -> Iterator[Node]:
        """Yields each node of the plan once, this one first."""
        seen, stack = {self}, [self]
        while stack:
            node = stack.pop()
            yield node
            end = len(stack)
            for source in node.inputs:
                if source not in seen:
                    seen.add(source)
                    stack.append(source)
            if len(stack) > end + 1:
                stack[end:] = reversed(stack[end:])

    @cached_property
    def random_stages(self) -> tuple[Randomness, ...]:
        return tuple(node.randomness for node in self.walk() if node.randomness)

    def __str__(self) -> str:
        name = "" if self.name is None else f" {self.name!r}"
        return f"{self.kind}{name} ({self.site})"


def _swapped(value: Any, replacements: Mapping[Node, Node]) -> Any:
    if type(value) is tuple and value and isinstance(value[0], Node):
        return tuple(_swapped(item, replacements) for item in value)
    return replacements.get(value, value) if isinstance(value, Node) else value


@frozen
class Unary(Node):
    """A stage with one input. By default it keeps the input's specs, and its silence."""

    input: Node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.input,)

    @cached_property
    def silent(self) -> bool:
        return self.input.silent

    def spec(self, observe: Observe) -> Any:
        return self.input.spec(observe)


@frozen
class Calling(Unary):
    """A stage that calls a user's function, so nothing may run it ahead of its consumer."""

    @property
    def silent(self) -> bool:
        return False


@frozen
class SameSize(Unary):
    @cached_property
    def size(self) -> Size:
        return self.input.size


@frozen
class OneToOne(SameSize):
    """A stage that gives one element for each of its input's, in order."""

    @cached_property
    def random_access(self) -> bool:
        return self.input.random_access
