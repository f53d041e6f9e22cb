"""Tells the user's own code from a library's, and finds the names that it refers to."""

import os
import site
import sys
import sysconfig
from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from headrace.core.bytecode import steps_of


@cache
def _library_folders() -> tuple[str, ...]:
    own = str(Path(__file__).parents[2])
    standard = map(sysconfig.get_path, ("stdlib", "platstdlib", "purelib", "platlib"))
    folders = own, *standard, *site.getsitepackages(), site.getusersitepackages()
    return tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)


@lru_cache(maxsize=4096)
def _is_installed(origin: str | None) -> bool:
    if origin is None:  # A notebook, or a package that is only a folder.
        return False
    path = os.path.realpath(origin)
    installed = path.startswith(_library_folders()) or f"{os.sep}site-packages{os.sep}" in path
    return installed or origin in ("built-in", "frozen")


def library_named_by(namespace: dict[str, Any]) -> tuple[str, str] | None:
    """The name and version of the module with these globals, or None if it is the user's own."""
    origin = namespace.get("__file__") or getattr(namespace.get("__spec__"), "origin", None)
    if not _is_installed(origin):
        return None
    name = namespace.get("__name__", "")
    package = getattr(sys.modules.get(name.partition(".")[0]), "__dict__", {})
    return name, str(package.get("__version__"))


def library_of(kind: type) -> tuple[str, str] | None:
    return library_named_by(getattr(sys.modules.get(kind.__module__), "__dict__", {}))


class Uses(NamedTuple):
    """What some code, with the functions that it defines, refers to."""

    globals: list[str]
    imports: list[tuple[str, Any, int]]
    attributes: set[str]


@lru_cache(maxsize=4096)
def uses_of(code: CodeType) -> Uses:
    steps = steps_of(code)
    uses = Uses([], [], {*code.co_names, *(c for c in code.co_consts if isinstance(c, str))})
    for index, step in enumerate(steps):
        if step.name in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            uses.globals.append(step.value)
        elif step.name == "IMPORT_NAME":
            uses.imports.append((step.value, steps[index - 1].value, steps[index - 2].value))
    for inner in (uses_of(each) for each in code.co_consts if isinstance(each, CodeType)):
        uses.globals.extend(inner.globals)
        uses.imports.extend(inner.imports)
        uses.attributes.update(inner.attributes)
    return uses


def own_import(namespace: dict[str, Any], name: str, members: Any, level: int) -> Any:
    """A module of the user's that a function imports when it runs. Libraries are left unloaded."""
    with suppress(ImportError, ValueError):
        spec = None if level else find_spec(name.partition(".")[0])
        if level or (spec and not _is_installed(spec.origin)):
            return __import__(name, namespace, None, members, level)
    return None
