"""Imports the libraries that only some features need."""

import importlib
from typing import Any

from headrace.core.errors import Error


class MissingExtraError(Error, ImportError):
    """A feature needs a library that is not installed."""


def require(module: str, extra: str, feature: str) -> Any:
    """Returns the module, or raises an error that names the install command."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{feature} needs {module.partition('.')[0]}. "
            f'Install it with `pip install ".[{extra}]"` in a clone of Headrace.'
        ) from error
