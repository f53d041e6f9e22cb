"""How Headrace compiles its kernels. Importing this module loads Numba, so do it on first use."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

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


class _Cache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Numba would first import all that it can compile, which takes longer than its own import.

        Code that is compiled already needs only the symbols of its runtime.
        """
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def _cached(function: _F, options: dict[str, Any]) -> _F:
    # Numba renews its cache only when the kernel's own file changes, but helpers and constants
    # from other files are compiled in too. It names the cache after the function.
    function.__qualname__ += f"_{_digest_of_sources(function)}"
    compiled = numba.njit(**options)(function)
    with suppress(RuntimeError):  # No folder is writable, so each process compiles for itself.
        compiled._cache = _Cache(function)
    return cast(_F, compiled)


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
