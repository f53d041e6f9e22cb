"""The symbols that stand for values during a proof, and the trace that records their use.

Any other value in a proof is a constant, or a tuple, list, dict or slice that the function built.
"""

import operator
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType, EllipsisType, NoneType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks import Rows
from headrace.core.ownership import IMMUTABLE
from headrace.optimize.vectorize.program import FIRST_LEAF, Declined, Program, Step, signature

LARGE_ELEMENT = 64 * 1024
"""Above this many bytes a call's overhead is lost in its work, and a batch outgrows the cache."""

_MAX_ITEMS = 256
_DTYPES = frozenset(map(np.dtype, "?bBhHiIlLqQefd"))
_IN_PLACE = {
    operator.add: operator.iadd,
    operator.sub: operator.isub,
    operator.mul: operator.imul,
    operator.truediv: operator.itruediv,
}
_PYTHON_NUMBERS = (bool, int, float)
_PINNABLE = (bool, int, str, bytes, NoneType, EllipsisType, CodeType, np.integer, np.dtype)


@dataclass(eq=False, slots=True)
class Shared:
    """A value that all elements share, and that is read or computed again for every chunk."""

    slot: int
    value: Any


@dataclass(eq=False, slots=True)
class Column:
    """A value that differs between elements. Its slot holds them all, along a leading axis."""

    slot: int
    specimen: Any
    """Has the type, dtype, shape and strides of one element's value."""

    batch: NDArray[Any]
    """Has the dtype of the slot's array, and two elements."""


@dataclass(eq=False, slots=True)
class Opaque:
    """A leaf of the element that can only be passed on. Its slot holds a chunk."""

    slot: int
    reason: str


@dataclass(eq=False, slots=True)
class Sequence(Opaque):
    """An array of varying length, of which only the shape is known."""

    inner: tuple[int, ...]


UNKNOWN = Opaque(-1, "")
"""Stands for anything that derives from the element, in a proof made before any is seen."""


def is_numeric(value: Any) -> bool:
    """Whether this is a NumPy array or scalar of bools, integers or IEEE floats."""
    return (type(value) is np.ndarray or type(value) in IMMUTABLE) and (
        getattr(value, "dtype", None) in _DTYPES
    )


def atoms(value: Any) -> Iterator[Any]:
    """The symbols and constants in nested tuples and lists."""
    if type(value) in (tuple, list):
        for item in value:
            yield from atoms(item)
    else:
        yield value


def specimen(value: Any) -> Any:
    """What one call of the function would have in a value's place."""
    if type(value) in (tuple, list):
        return type(value)(map(specimen, value))
    if isinstance(value, Opaque):
        raise Declined(value.reason)
    if isinstance(value, Column):
        return value.specimen
    return value.value if isinstance(value, Shared) else value


class Trace:
    """Writes a program."""

    def __init__(self, leaf_count: int) -> None:
        self.program = Program([None] * (FIRST_LEAF + leaf_count))
        self.columns: list[Column] = []
        self._uses: Counter[int] = Counter()
        self._fresh: dict[int, Any] = {}  # The dtype and shape of each slot with a new array.

    def share(self, function: Callable[..., Any], *arguments: Any) -> Shared:
        """Calls a function that has no side effect, now and before every chunk."""
        step = self._step(function, arguments)
        try:
            value = function(*map(specimen, arguments))
        except Exception as error:
            self.program.guards.append((step, type(error)))
            raise
        self.program.guards.append((step, signature(value)))
        return Shared(step.target, value)

    def emit(self, function: Callable[..., Any], *arguments: Any) -> int:
        """Adds a step, and returns the slot of its result."""
        step = self._step(function, arguments)
        self.program.steps.append(step)
        self._uses.update(step.sources)
        return step.target

    def check(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Adds a step that only looks at the operands of the next, and may raise."""
        self.program.steps.append(self._step(function, arguments))

    def column(self, slot: int, like: Any, batch: NDArray[Any]) -> Column:
        self.program.element_bytes = max(self.program.element_bytes, like.nbytes)
        self.columns.append(Column(slot, like, batch))
        return self.columns[-1]

    def compute(self, like: Any, function: Callable[..., Any], *arguments: Any) -> Column:
        """Adds a step that gives, for each element, a value such as `like`."""
        operands = [a.batch if isinstance(a, Column) else specimen(a) for a in arguments]
        with np.errstate(all="ignore"):
            batch = function(*operands)
        if (batch.dtype, batch.shape[1:]) != (like.dtype, like.shape):
            raise Declined("has a step whose dtype or shape would differ on a batch")
        slot = self.emit(function, *arguments)
        if function in _IN_PLACE or function is np.ndarray.astype:
            self._fresh[slot] = like.dtype, like.shape
        return self.column(slot, like, batch)

    def length(self, sequence: Sequence) -> Opaque:
        """It is a Python int, which no column can stand for."""
        slot = self.emit(lambda chunk: Rows(chunk.lengths().tolist()), sequence)
        return Opaque(slot, "computes with a length that varies")

    def reuse_memory(self) -> None:
        """Lets arithmetic overwrite an operand that nothing else reads."""
        steps, fresh = self.program.steps, self._fresh
        for index, (target, function, sources) in enumerate(steps):
            reusable = target in fresh and fresh.get(sources[0]) == fresh[target]
            if reusable and function in _IN_PLACE and self._uses[sources[0]] == 1:
                steps[index] = Step(target, _IN_PLACE[function], sources)

    def assume(self, symbol: Shared) -> Any:
        """Makes the program apply only while the symbol equals its present value."""
        self.share(_equal, symbol, symbol.value)
        return symbol.value

    def pin(self, value: Any) -> Any:
        """A constant for a value that decides what the program is, such as a key or a shape."""
        if value is UNKNOWN:
            return value
        if type(specimen(value)) in (tuple, list):
            return type(specimen(value))(map(self.pin, self.items(value)))
        if isinstance(value, Column):
            raise Declined("takes a key, index, shape or axis from an element")
        if not isinstance(value, Shared):
            return value
        held = value.value
        if type(held) is slice:
            parts = ("start", "stop", "step")
            return slice(*[self.pin(self.share(getattr, value, part)) for part in parts])
        if type(held).__module__.split(".")[0] in ("builtins", "numpy") and (
            isinstance(held, _PINNABLE) or (type(held) is type and held in IMMUTABLE)
        ):
            return self.assume(value)
        raise Declined(f"uses a captured {type(held).__name__} in a way that is not known")

    def plain(self, value: Any) -> Any:
        """An argument for NumPy, in which nothing can run code of its own."""
        if value is UNKNOWN or isinstance(value, Column):
            return value
        if type(value) in (tuple, list):
            return type(value)(map(self.plain, value))
        held = specimen(value)
        if type(held) in (tuple, list):
            return self.plain(type(held)(self.items(value)))
        if type(held) is dict:
            raise Declined("computes on a dict")
        return value if type(held) in _PYTHON_NUMBERS or is_numeric(held) else self.pin(value)

    def items(self, sequence: Any) -> list[Any]:
        """The items of a tuple or list."""
        if type(sequence) in (tuple, list):
            return list(sequence)
        held = specimen(sequence)
        if type(held) not in (tuple, list):
            raise Declined(f"iterates over a value of type {type(held).__name__}")
        if len(held) > _MAX_ITEMS:
            raise Declined(f"uses a long captured {type(held).__name__}, not an array")
        return [self.share(operator.getitem, sequence, index) for index in range(len(held))]

    def _step(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Step:
        sources = tuple(map(self._slot_of, arguments))
        return Step(self._new_slot(None), function, sources)

    def _slot_of(self, value: Any) -> int:
        if isinstance(value, Shared | Column | Opaque):
            return value.slot
        if any(isinstance(atom, Shared) for atom in atoms(value)):
            kind = type(value)
            return self.share(lambda *items: kind(items), *value).slot
        return self._new_slot(value)

    def _new_slot(self, constant: Any) -> int:
        self.program.slots.append(constant)
        return len(self.program.slots) - 1


def _equal(value: Any, expected: Any) -> bool:
    return value is expected or bool(value == expected)
