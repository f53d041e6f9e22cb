"""How Headrace compiles its kernels. Importing this module loads Numba, so do it on first use."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_F = TypeVar("_F", bound=Callable[..., Any])

# Kernels allocate nothing, so they need no reference counts, which would dominate small loops.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}


def kernel(function: _F) -> _F:
    """Compiles a function that Python calls. It runs outside the GIL, and is cached on disk."""
    try:
        return cast(_F, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # No folder is writable, so each process compiles for itself.
        return cast(_F, numba.njit(**_OPTIONS)(function))


def inline(function: _F) -> _F:
    """Compiles a helper into the kernels that call it."""
    return cast(_F, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))
