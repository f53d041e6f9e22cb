"""Nested elements: tuples, named tuples and mappings are containers, and all else is a leaf.

The engine takes containers apart and rebuilds them a column at a time, for a whole chunk, which
costs a fraction of flattening each element.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import repeat
from operator import itemgetter
from typing import Any, NamedTuple

from headrace.core.errors import InvalidArgumentError


@lru_cache(maxsize=1024)
def is_container(kind: type) -> bool:
    if issubclass(kind, tuple):
        return kind is tuple or hasattr(kind, "_fields")
    return issubclass(kind, Mapping)


class Layout(NamedTuple):
    """One level of a container, without its values. A tuple's keys are its indices."""

    kind: type
    keys: tuple[Any, ...]
    default_factory: Callable[[], Any] | None = None

    @staticmethod
    def of(value: Any) -> "Layout | None":
        """Returns None for a leaf."""
        kind: type = type(value)
        if not is_container(kind):
            return None
        if isinstance(value, tuple):
            return Layout(kind, tuple(range(len(value))))
        factory = value.default_factory if isinstance(value, defaultdict) else None
        return Layout(kind, tuple(value), factory)

    def values(self, container: Any) -> list[Any]:
        return [container[key] for key in self.keys]

    def build(self, values: Iterable[Any]) -> Any:
        kind: Any = self.kind
        if kind is tuple:
            return tuple(values)
        if kind is dict:
            return dict(zip(self.keys, values))  # noqa: B905 (The keyword doubles the cost.)
        if issubclass(kind, tuple):
            return kind._make(values)
        items = dict(zip(self.keys, values, strict=True))
        if issubclass(kind, defaultdict):
            return kind(self.default_factory, items)
        try:
            return kind(items)
        except TypeError:  # Mapping promises nothing about constructors.
            return items

    def build_each(self, columns: Sequence[Iterable[Any]], count: int) -> Iterator[Any]:
        """Turns one column per key into `count` containers."""
        rows: Iterator[Any] = zip(*columns, strict=True) if columns else repeat((), count)
        if self.kind is tuple:
            return rows
        if self.kind is dict:
            return map(dict, map(partial(zip, self.keys), rows))
        return map(self.build, rows)

    def columns(self, containers: Sequence[Any]) -> list[list[Any]]:
        """Turns containers of this layout into one column per key."""
        return [list(map(itemgetter(key), containers)) for key in self.keys]

    def fits(self, other: "Layout | None") -> bool:
        """Whether the two have the same keys, in any order, in the same sort of container."""
        return (
            other is not None
            and issubclass(self.kind, tuple) == issubclass(other.kind, tuple)
            and getattr(self.kind, "_fields", None) == getattr(other.kind, "_fields", None)
            and (self.keys == other.keys or set(self.keys) == set(other.keys))
        )

    def step(self, key: Any) -> str:
        """How Python code reaches a key, such as `['label']` or `.label`."""
        fields = getattr(self.kind, "_fields", None)
        return f".{fields[key]}" if fields else f"[{key!r}]"


def describe(value: Any) -> str:
    """Names a value's outermost level for an error message."""
    layout = Layout.of(value)
    if layout is None:
        return "None" if value is None else f"a value of type {type(value).__name__}"
    if layout.kind is tuple:
        return f"a tuple of length {len(value)}"
    return f"a {layout.kind.__name__} with keys {list(getattr(value, '_fields', value))}"


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    layout = Layout.of(value)
    if layout is None:
        return function(value)
    return layout.build([map_leaves(function, child) for child in layout.values(value)])


def leaves(value: Any, path: str = "element") -> Iterator[tuple[str, Any]]:
    """Yields each leaf with its path, such as `element['image']`."""
    layout = Layout.of(value)
    if layout is None:
        yield path, value
    else:
        for key in layout.keys:
            yield from leaves(value[key], path + layout.step(key))


def paired_leaves(expected: Any, actual: Any, path: str) -> Iterator[tuple[str, Any, Any]]:
    """Yields each leaf of `expected` with its path and what `actual` holds there."""
    layout = Layout.of(expected)
    if layout is None:
        yield path, expected, actual
    elif not layout.fits(Layout.of(actual)):
        raise InvalidArgumentError(f"{path} must be {describe(expected)}, not {describe(actual)}.")
    else:
        for key in layout.keys:
            yield from paired_leaves(expected[key], actual[key], path + layout.step(key))
