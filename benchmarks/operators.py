"""Times one operator beside its peers', on each kind of element and through each interface.

A job is named `op-<operator>-<kind>`, followed by the interface unless that is `next()`. Every
library hands out elements that the caller may change, so a peer that shares memory copies once.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from benchmarks.job import Job

Apply = Callable[[Any], Any]

BATCH = 32
COUNT = 2048

ARRAYS = ("small", "large")
"""Columns of `{"id": int64, "x": float32[n]}`, with 4 floats and with 256 KB in an element."""

RECORDS = (*ARRAYS, "nested", "mapped")
"""Also a list of nested Python values, and dicts that a function makes. All have an `"id"`."""

ANY = (*RECORDS, "numbers", "text")


class Columns:
    """A map-style dataset, as Grain's and PyTorch's users write one."""

    def __init__(self, count: int, width: int) -> None:
        self.ids = np.arange(count)
        self.values = np.random.default_rng(0).random((count, width), np.float32)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"id": self.ids[index], "x": self.values[index].copy()}


def _record(index: int) -> dict[str, Any]:
    return {"id": index, "x": [index, 1, 2], "meta": {"name": f"item {index}", "at": (0.5, index)}}


class Nested:
    def __init__(self) -> None:
        self.items = list(map(_record, range(COUNT)))

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return copied(self.items[index])


def copied(value: Any) -> Any:
    if type(value) is dict:
        return {key: copied(item) for key, item in value.items()}
    return value.copy() if type(value) in (list, np.ndarray) else value


def _made(index: int) -> dict[str, Any]:
    return {"id": index, "x": np.zeros(4, np.float32)}


@cache
def elements(kind: str) -> Any:
    return {
        "small": lambda: Columns(COUNT, 4),
        "large": lambda: Columns(128, 65_536),
        "nested": Nested,
        "mapped": lambda: range(COUNT),
        "numbers": lambda: list(range(COUNT)),
        "text": lambda: [f"line number {index}" for index in range(COUNT)],
    }[kind]()


def _ours(data: Any) -> Any:
    import headrace as hr

    if isinstance(data, Columns):
        return hr.Dataset.from_tensor_slices({"id": data.ids, "x": data.values})
    listed = hr.Dataset.from_list(data.items if isinstance(data, Nested) else data)
    return listed.map(_made) if isinstance(data, range) else listed


def _tf_data(data: Columns) -> Any:
    import tensorflow as tf

    return tf.data.Dataset.from_tensor_slices({"id": data.ids, "x": data.values})


def _grain(data: Any) -> Any:
    import grain

    source = grain.MapDataset.source(data)
    return source.map(_made) if isinstance(data, range) else source


def serial(dataset: Any) -> Any:
    """A Grain dataset to iterate over without threads, which would only slow cheap elements."""
    import grain

    if not isinstance(dataset, grain.MapDataset):
        return dataset
    return dataset.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))


def _own(outputs: Any) -> Iterable[Any]:
    import tensorflow as tf

    def own(leaf: Any) -> Any:
        return leaf.numpy() if isinstance(leaf, tf.Tensor) else leaf

    return map(partial(tf.nest.map_structure, own), outputs)


def _grain_batches(dataset: Any) -> Any:
    return serial(dataset).batch(BATCH)


def shuffled_indices(dataset: Any) -> list[int]:
    return np.random.default_rng(0).permutation(len(dataset)).tolist()


def _look_up(dataset: Any) -> Iterable[Any]:
    return map(dataset.__getitem__, shuffled_indices(dataset))


def _loader(dataset: Any) -> Any:
    from torch.utils.data import DataLoader

    return dataset if isinstance(dataset, DataLoader) else DataLoader(dataset, BATCH)


_SOURCES = {"headrace": _ours, "tf.data": _tf_data, "grain": _grain, "torch": lambda data: data}
_INTERFACES: dict[str, dict[str, Apply]] = {
    "next": {"headrace": iter, "grain": serial, "tf.data": _own},
    "batched": {
        "headrace": lambda dataset: dataset.batch(BATCH),
        "grain": _grain_batches,
        "tf.data": lambda dataset: _own(dataset.batch(BATCH)),
    },
    "indexed": {"headrace": _look_up, "grain": _look_up},
    "torch": {"headrace": lambda dataset: dataset.batch(BATCH).to_torch(), "torch": _loader},
}


def _run(library: str, apply: Apply, interface: str, data: Any) -> Iterable[Any]:
    return _INTERFACES[interface][library](apply(_SOURCES[library](data)))


def _columns_as_rows(batch: Any) -> Any:
    """Grain batches a list as a list of columns, where Headrace stacks it as one leaf."""
    if isinstance(batch, dict):
        return {key: _columns_as_rows(value) for key, value in batch.items()}
    if isinstance(batch, tuple):
        return tuple(map(_columns_as_rows, batch))
    return np.stack(batch, axis=1) if isinstance(batch, list) else batch


def operator_jobs(
    name: str,
    ours: Apply,
    *,
    tf_data: Apply | bool = False,
    grain: Apply | bool = False,
    torch: Apply | bool = False,
    kinds: Sequence[str] = RECORDS,
    interfaces: Sequence[str] = ("next", "batched"),
    unordered: bool = False,
    canonical: Apply = lambda output: output,
) -> list[Job]:
    """Each function takes that library's dataset. True stands for the same function as ours.

    tf.data and DataLoader run on arrays only. For single elements, Grain is several times as fast
    as tf.data, which is then left out.
    """
    given = {"headrace": ours, "grain": grain, "tf.data": tf_data, "torch": torch}
    jobs = []
    for interface in (*interfaces, "torch"):
        in_batches = interface in ("batched", "torch")
        for kind in kinds:
            libraries = [library for library in _INTERFACES[interface] if given[library]]
            if kind not in ARRAYS or (grain and not in_batches):
                libraries = [library for library in libraries if library in ("headrace", "grain")]
            if len(libraries) == 1 or (kind not in RECORDS and interface == "indexed"):
                continue
            contenders = {
                library: partial(_run, library, ours if apply is True else apply, interface)
                for library in libraries
                for apply in [given[library]]
            }
            transposed = kind == "nested" and in_batches
            job = Job(
                f"op-{name}-{kind}-{interface}".removesuffix("-next"),
                128 if kind == "large" else COUNT,
                partial(elements, kind),
                contenders,
                target=1,
                shuffled=unordered and in_batches,
                unordered=unordered,
                canonical=(lambda b: canonical(_columns_as_rows(b))) if transposed else canonical,
            )
            jobs.append(job)
    return jobs
