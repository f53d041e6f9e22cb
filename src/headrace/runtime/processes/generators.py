"""The random generators of Python, NumPy and PyTorch, which must not repeat between workers."""

import os
import pickle
import random
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

from headrace.core.ownership import is_instance_of

_HOMES = {"random": "_inst", "numpy.random.mtrand": "_rand", "torch": "default_generator"}


def global_generator(module: str) -> Any:
    return getattr(import_module(module), _HOMES[module])


def name_of_global_generator(value: Any) -> str | None:
    """What to give `global_generator`, if `value` is one."""
    for module, attribute in _HOMES.items():
        if value is getattr(sys.modules.get(module), attribute, None):
            return module
    return None


def fresh_words() -> list[int]:
    """What `seed_globals` takes, from the system's entropy."""
    words: list[int] = np.frombuffer(os.urandom(24), np.uint64).tolist()
    return words


def is_generator(value: Any) -> bool:
    """Every `np.random.Generator` holds a bit generator, which is all of its state."""
    return (
        type(value) is random.Random
        or is_instance_of(value, "numpy.random", "BitGenerator")
        or is_instance_of(value, "numpy.random", "RandomState")
        or is_instance_of(value, "torch", "Generator")
    )


class CapturedGenerators:
    """Those that came with a stage, so that every worker has a copy in the same state.

    One is seeded anew only once it is drawn from, since a function may just read its state.
    """

    def __init__(self, generators: list[Any]) -> None:
        self._unused = [(generator, _state(generator)) for generator in generators]

    def __bool__(self) -> bool:
        return bool(self._unused)

    def reseed_used(self) -> bool:
        """Tells whether there were any."""
        watched, self._unused = self._unused, []
        for generator, state in watched:
            if _state(generator) == state:
                self._unused.append((generator, state))
            else:
                _reseed(generator, fresh_words()[0])
        return len(self._unused) < len(watched)


def _state(generator: Any) -> bytes:
    is_torchs = is_instance_of(generator, "torch", "Generator")
    return pickle.dumps(generator.get_state().numpy() if is_torchs else generator)


def _reseed(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.BitGenerator):
        generator.state = type(generator)(seed).state
    elif isinstance(generator, np.random.RandomState):
        generator.seed()
    elif isinstance(generator, random.Random):
        generator.seed(seed)
    else:
        generator.manual_seed(seed)


def seed_globals(words: Sequence[int]) -> None:
    """Takes three 64-bit words. PyTorch is seeded only if something has imported it."""
    for_python, for_numpy, for_torch = words
    random.seed(for_python)
    np.random.seed(divmod(for_numpy, 2**32))
    if "torch" in sys.modules:
        global_generator("torch").manual_seed(for_torch)
