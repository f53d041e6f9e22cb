"""What a benchmark job is, and how two outputs are found equal."""

import hashlib
import importlib
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import benchmarks.jobs


@dataclass(frozen=True)
class Job:
    """Contenders named "headrace..." are ours, those named "sketch..." show the ceiling, and the
    others are peers. Each takes what `prepare` returns, and gives an iterable of outputs.
    """

    name: str
    elements: int
    prepare: Callable[[], Any]
    contenders: Mapping[str, Callable[[Any], Iterable[Any]]]
    target: float | None = None
    versus: str | None = None
    """The peer that the target refers to, if not the fastest."""

    shuffled: bool = False
    """Whether outputs are batches whose rows may come in any order."""

    unordered: bool = False
    """Whether the outputs themselves may come in any order."""

    canonical: Callable[[Any], Any] = field(default=lambda output: output)
    """Removes differences that are by design, such as a sparse tensor for a `Ragged`."""

    def digest(self, outputs: Iterable[Any]) -> str:
        items: Iterable[Any] = map(self.canonical, outputs)
        if self.shuffled:
            rows = (
                row for batch in items for row in zip(*map(np.asarray, _leaves(batch)), strict=True)
            )
            return _hash(sorted(_hash(map(_content, row)) for row in rows)).hex()
        if self.unordered:
            return _hash(sorted(_hash(map(_content, _leaves(item))) for item in items)).hex()
        return _hash(_content(leaf) for item in items for leaf in _leaves(item)).hex()


def all_jobs() -> dict[str, Job]:
    names = [module.name for module in pkgutil.iter_modules(benchmarks.jobs.__path__)]
    modules = [importlib.import_module(f"benchmarks.jobs.{name}") for name in names]
    return {job.name: job for module in modules for job in module.JOBS}


def _leaves(output: Any) -> list[Any]:
    if isinstance(output, Mapping):
        output = [output[key] for key in sorted(output)]
    if isinstance(output, tuple | list):
        return [leaf for part in output for leaf in _leaves(part)]
    return [output]


def _content(leaf: Any) -> bytes:
    if isinstance(leaf, bytes):
        return leaf
    array = np.asarray(leaf)
    if array.dtype.kind in "OU":
        return repr([x.encode() if isinstance(x, str) else x for x in array.flat]).encode()
    return f"{array.dtype}{array.shape}".encode() + array.tobytes()


def _hash(parts: Iterable[bytes]) -> bytes:
    digest = hashlib.sha1()
    for part in parts:
        digest.update(b"%d:%b" % (len(part), part))
    return digest.digest()
