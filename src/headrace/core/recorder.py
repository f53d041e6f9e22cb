"""Where stages send their statistics."""

from typing import Any, Protocol

from numpy.typing import NDArray


class Recorder(Protocol):
    """Any thread may call these."""

    def observe(self, tag: str, value: float, count: int = 1, unit: str = "") -> None:
        """Adds one value to a histogram, `count` times."""

    def observe_each(self, tag: str, values: NDArray[Any], unit: str = "") -> None:
        """Adds each of the values to a histogram."""

    def set(self, tag: str, value: float) -> None:
        """Sets a scalar."""

    def count(self, tag: str, amount: int) -> None:
        """Adds to a counter."""
