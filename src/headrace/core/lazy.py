"""Attributes that are computed on first use."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

__all__ = ["cached_property"]

if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property:
        """As that of Python 3.12. In 3.11 all instances share one lock, so a getter that waits
        for another thread deadlocks, and so does a child that was forked during one.
        """

        def __init__(self, getter: Callable[[Any], Any]) -> None:
            self._getter = getter
            self.__doc__, self.__wrapped__ = getter.__doc__, getter

        def __set_name__(self, owner: type, name: str) -> None:
            self._name = name

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self._name, self._getter(instance))
