"""The base of the stages that gather the elements that share a key."""

import math
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from headrace.core.chunks import Chunk, Failure, Ownership
from headrace.core.cursor import UnaryCursor
from headrace.core.errors import Cancelled, InvalidArgumentError
from headrace.core.node import Calling, Observe, frozen
from headrace.core.stage import Context, State
from headrace.ops.calls import call
from headrace.ops.outcomes import from_outcomes

_NO_TIMES = {"M": np.datetime64("NaT", "s"), "m": np.timedelta64("NaT", "s")}
_PLAIN_KEYS = frozenset({int, str, bytes, np.int64, np.int32})


def _as_key(key: Any) -> Hashable:
    if type(key) in _PLAIN_KEYS:
        return key  # type: ignore[no-any-return]
    if isinstance(key, np.ndarray) and not key.ndim:
        key = key[()]
    # No NaN or NaT equals another, but a dict finds the very same object.
    if isinstance(key, float | np.floating) and key != key:
        return math.nan
    if isinstance(key, np.datetime64 | np.timedelta64) and np.isnat(key):
        return _NO_TIMES[key.dtype.kind]
    if type(key) is tuple:
        return tuple(map(_as_key, key))
    try:
        hash(key)
    except TypeError:
        raise InvalidArgumentError(
            f"`key_func` must return a hashable value, not a {type(key).__name__}."
        ) from None
    return key  # type: ignore[no-any-return]


@frozen
class Keyed(Calling):
    key_func: Callable[..., Any]

    def spec(self, observe: Observe) -> Any:
        return observe(self)


_K = TypeVar("_K", bound=Keyed)
_Group = TypeVar("_Group")


class KeyedCursor(UnaryCursor[_K], Generic[_K, _Group]):
    """Sorts elements into groups, and at the end of the input gives out those that are left."""

    saved: ClassVar[tuple[str, ...]] = ("input", "_draining")

    def __init__(self, node: _K, context: Context) -> None:
        super().__init__(node, context)
        self.groups: dict[Hashable, _Group] = {}
        self._draining = False  # From then on, the next group to leave is the last in `groups`.

    def request(self) -> int:
        """How many elements to ask the input for."""
        raise NotImplementedError

    def admit(self, chunk: Chunk) -> Iterable[Any]:
        """Gives, for each slot of the chunk, what `add` needs of it."""
        raise NotImplementedError

    def add(self, key: Hashable, member: Any) -> bool:
        """Adds to the key's group, and says whether the group is now to leave."""
        raise NotImplementedError

    def discard(self, member: Any) -> None:
        """Lets go of what `admit` gave for a slot that has failed."""

    def result(self, key: Hashable, group: _Group) -> Any:
        raise NotImplementedError

    def pack(self, groups: list[_Group]) -> Any:
        """The groups as a few columns, which are far quicker to save than many small values."""
        raise NotImplementedError

    def unpack(self, packed: Any) -> Iterable[_Group]:
        raise NotImplementedError

    def state(self) -> State:
        groups = self.pack(list(self.groups.values()))
        return super().state() | {"keys": list(self.groups), "groups": groups}

    def restore(self, state: State) -> None:
        super().restore(state)
        keys, groups = map(_as_key, state["keys"]), self.unpack(state["groups"])
        self.groups = dict(zip(keys, groups, strict=True))

    def pull(self, count: int) -> Chunk:
        outcomes: list[Any] = []
        while not outcomes and not self._draining:
            start = self.input.position
            chunk = self.input.pull(self.request())
            if chunk.length:
                outcomes = self._sort_in(chunk, start)
            else:
                self._begin_draining()
        if self._draining:
            outcomes = [self._leftover() for _ in range(min(count, len(self.groups)))]
        return from_outcomes(outcomes, Ownership.RETURNED)

    def _sort_in(self, chunk: Chunk, start: int) -> list[Any]:
        """Gives the failures, and the results of the groups that become full, in order."""
        outcomes, context = [], self.context
        key_func, add = self.node.key_func, self.add
        # The key function gets copies, so what it does to them cannot change the elements.
        shown = zip(chunk.lend().iter_rows(), self.admit(chunk), strict=True)
        for slot, (row, member) in enumerate(shown):
            if context.cancelled:
                raise Cancelled
            if type(row) is not Failure:
                try:
                    key = _as_key(call(key_func, row))
                    if add(key, member):
                        outcomes.append(self.result(key, self.groups.pop(key)))
                    continue
                except Exception as error:
                    row = context.failure(error, start + slot, chunk.origin(slot))
            self.discard(member)
            outcomes.append(row)
        return outcomes

    def _begin_draining(self) -> None:
        keys: list[Any] = list(self.groups)
        with suppress(TypeError, ValueError):  # NumPy compares a number with a tuple item by item.
            keys = sorted(keys, key=lambda key: (key is math.nan, key))
        self.groups = {key: self.groups[key] for key in reversed(keys)}
        self._draining = True

    def _leftover(self) -> Any:
        if self.context.cancelled:
            raise Cancelled
        key, group = self.groups.popitem()
        try:
            return self.result(key, group)
        except Exception as error:
            origin = f"the end of the input, for key {key!r}"
            return self.context.failure(error, self.input.position, origin)
