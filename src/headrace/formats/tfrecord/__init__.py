"""TFRecord files: records framed by their length and two checksums."""

from functools import cache
from importlib import import_module
from typing import Any


@cache
def load_kernels() -> Any:
    """They load Numba, and an `import` statement for each small file would show."""
    return import_module("headrace.formats.tfrecord.kernels")
