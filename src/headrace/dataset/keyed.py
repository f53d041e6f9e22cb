"""The methods that gather elements into windows or by key."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from headrace.core import arguments, codec
from headrace.core.chunks import Chunk
from headrace.core.errors import InvalidArgumentError
from headrace.dataset.base import DatasetBase, PlanMaker, wrap
from headrace.ops.key_windows import GroupByWindow, ReduceWindows
from headrace.ops.reducer import GroupByReducer, Reducer
from headrace.ops.window import Members, Window

if TYPE_CHECKING:
    from headrace.dataset import Dataset


def _present(members: Members) -> Dataset:
    window = wrap(members)
    vars(window)["nbytes"] = members.elements.nbytes()  # Buffers weigh an element by this.
    return window


def _window_parts(value: Any) -> tuple[Chunk] | None:
    if isinstance(value, DatasetBase) and isinstance(value._plan, Members):
        return (value._plan.elements,)
    return None


codec.register("window", _window_parts, lambda elements: _present(Members(elements)))


class KeyedMethods(DatasetBase):
    def window(
        self,
        size: int,
        shift: int | None = None,
        stride: int = 1,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Dataset:
        """Gives datasets of `size` elements, `stride` apart. One starts every `shift` elements.

        `shift` is `size` by default. A window of tuples or dicts is a tuple or dict of datasets.

        >>> [list(window) for window in hr.Dataset.from_list([1, 2, 3, 4]).window(3, shift=2)]
        [[1, 2, 3], [3, 4]]
        """
        size = arguments.integer("size", size, 1)
        shift = size if shift is None else arguments.integer("shift", shift, 1)
        stride = arguments.integer("stride", stride, 1, 2**63 - 1)
        drop = arguments.flag("drop_remainder", drop_remainder)
        return wrap(Window(self._plan, size, shift, stride, drop, _present, name=name))

    def group_by_window(
        self,
        key_func: Callable[..., Any],
        reduce_func: Callable[[Any, Dataset], Dataset],
        window_size: int | None = None,
        window_size_func: Callable[[Any], int] | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Gathers elements by key, and gives those of `reduce_func(key, window)` for each window.

        A window leaves as soon as it has `window_size` elements, or `window_size_func(key)`.

        >>> numbers = hr.Dataset.range(5)
        >>> list(numbers.group_by_window(lambda x: x % 2, lambda key, window: window.batch(2), 2))
        [array([0, 2]), array([1, 3]), array([4])]
        """
        if (window_size is None) == (window_size_func is None):
            raise InvalidArgumentError("Give one of `window_size` and `window_size_func`.")
        size = (
            arguments.function("window_size_func", window_size_func)
            if window_size is None
            else arguments.integer("window_size", window_size, 1)
        )
        key_func = arguments.function("key_func", key_func)
        windows = GroupByWindow(self._plan, key_func, size, _present, name=name)
        return wrap(ReduceWindows(windows, PlanMaker("reduce_func", reduce_func), name=name))

    def group_by_reducer(
        self, key_func: Callable[..., Any], reducer: Reducer, name: str | None = None
    ) -> Dataset:
        """Folds the elements of each key with an `hr.Reducer`, and gives the results by key.

        >>> total = hr.Reducer(lambda key: 0, lambda total, x: total + x, lambda total: total)
        >>> list(hr.Dataset.from_list([1, 2, 3, 4]).group_by_reducer(lambda x: x % 2, total))
        [6, 4]
        """
        if not isinstance(reducer, Reducer):
            raise InvalidArgumentError(
                f"`reducer` must be an hr.Reducer, not {type(reducer).__name__}."
            )
        key_func = arguments.function("key_func", key_func)
        return wrap(GroupByReducer(self._plan, key_func, reducer, name=name))
