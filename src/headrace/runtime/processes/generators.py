"""The global random generators of Python, NumPy and PyTorch."""

import random
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

_HOMES = {"random": "_inst", "numpy.random.mtrand": "_rand", "torch": "default_generator"}


def global_generator(module: str) -> Any:
    return getattr(import_module(module), _HOMES[module])


def name_of_global_generator(value: Any) -> str | None:
    """What to give `global_generator`, if `value` is one."""
    for module, attribute in _HOMES.items():
        if value is getattr(sys.modules.get(module), attribute, None):
            return module
    return None


def seed_globals(words: Sequence[int]) -> None:
    """Takes three 64-bit words. PyTorch is seeded only if something has imported it."""
    for_python, for_numpy, for_torch = words
    random.seed(for_python)
    np.random.seed(divmod(for_numpy, 2**32))
    if "torch" in sys.modules:
        global_generator("torch").manual_seed(for_torch)
