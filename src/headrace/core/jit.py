"""How Headrace compiles its kernels. Importing this module loads Numba, so do it on first use."""

import hashlib
import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core.compiler_lock import global_compiler_lock

_F = TypeVar("_F", bound=Callable[..., Any])

# Kernels allocate nothing, so they need no reference counts, which would dominate small loops.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}

# A child that was forked while another thread loaded a kernel would wait for that thread forever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def kernel(function: _F) -> _F:
    """Compiles a function that Python calls. It runs outside the GIL, and is cached on disk."""
    return _cached(function, _OPTIONS)


def kernel_with_gil(function: _F) -> _F:
    """As `kernel`, for a loop that makes Python objects."""
    return _cached(function, _OPTIONS | {"nogil": False})


def inline(function: _F) -> _F:
    """Compiles a helper into the kernels that call it."""
    return cast(_F, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def _cached(function: _F, options: dict[str, Any]) -> _F:
    # Numba renews its cache only when the kernel's own file changes, but helpers and constants
    # from other files are compiled in too. It names the cache after the function.
    function.__qualname__ += f"_{_digest_of_sources(function)}"
    try:
        return cast(_F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # No folder is writable, so each process compiles for itself.
        return cast(_F, numba.njit(**options)(function))


def _digest_of_sources(function: Callable[..., Any]) -> str:
    """Covers the function's module, those of its compiled helpers, and the integers they import."""
    digest = hashlib.sha256()
    modules = [function.__globals__]
    for module in modules:
        digest.update(module["__loader__"].get_data(module["__file__"]))
        for value in module.values():
            if type(value) is int:
                digest.update(b"%d," % value)
            elif type(value).__module__.startswith("numba.") and hasattr(value, "__wrapped__"):
                other = value.__wrapped__.__globals__
                if not any(other is known for known in modules):
                    modules.append(other)
    return digest.hexdigest()[:12]
