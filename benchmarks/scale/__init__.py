"""Cases that show how time and memory grow with one dimension of a job. A module lists `CASES`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Case:
    """`run(prepare(n))` is measured for `size` and for ten times it, and asserts its own result."""

    name: str
    size: int
    run: Callable[[Any], None]
    prepare: Callable[[int], Any] = lambda size: size
