"""Sources, combinations and random access, one operator at a time."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.job import Job
from benchmarks.operators import SIZES, arrays, operator_jobs

NUMBERS = 4096


def _library(dataset: Any) -> Any:
    """The `Dataset` class that a dataset of Headrace or of tf.data belongs to."""
    return next(kind for kind in type(dataset).__mro__ if kind.__name__ in ("Dataset", "DatasetV2"))


def _halves(dataset: Any) -> list[Any]:
    # Not `skip`, which makes tf.data read what it drops.
    return [dataset.take(len(dataset) // 2)] * 2


def _zip(dataset: Any) -> Any:
    return _library(dataset).zip(dataset, dataset)


def _concatenate(dataset: Any) -> Any:
    first, second = _halves(dataset)
    return first.concatenate(second)


def _sample_from(dataset: Any) -> Any:
    return _library(dataset).sample_from_datasets(_halves(dataset), [0.6, 0.4], seed=0)


def _choose_from(dataset: Any) -> Any:
    library = _library(dataset)
    return library.choose_from_datasets(_halves(dataset), library.range(2).repeat())


def _indices(dataset: Any) -> list[int]:
    return np.random.default_rng(0).permutation(len(dataset)).tolist()


def _look_up(dataset: Any) -> Iterable[Any]:
    return map(dataset.__getitem__, _indices(dataset))


def _grain_select(dataset: Any, indices: list[int]) -> Any:
    import grain

    return grain.MapDataset.source(indices).map(dataset.__getitem__)


def _grain_sample(dataset: Any) -> Any:
    count = len(dataset)
    return _grain_select(dataset, np.random.default_rng(0).integers(count, size=count).tolist())


def _grain_split(dataset: Any) -> Any:
    import grain

    shuffled, cut = dataset.shuffle(0), len(dataset) * 3 // 4
    return grain.MapDataset.concatenate([shuffled[:cut], shuffled[cut:]])


def _split(dataset: Any) -> Any:
    train, test = dataset.split([0.75, 0.25], seed=0)
    return train.concatenate(test)


class _Rows:
    """A map-style dataset, as PyTorch's users write one."""

    def __init__(self, data: dict[str, np.ndarray]) -> None:
        self._ids, self._values = data["id"], data["x"]

    def __len__(self) -> int:
        return len(self._ids)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"id": self._ids[index], "x": self._values[index].copy()}


def _headrace_indexable(data: Any) -> Iterable[Any]:
    import headrace as hr

    return hr.Dataset.from_indexable(_Rows(data))


def _grain_indexable(data: Any) -> Iterable[Any]:
    import grain

    serial = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    return grain.MapDataset.source(_Rows(data)).to_iter_dataset(serial)


def _source_job(method: str, **options: Any) -> Job:
    def headrace(_: None) -> Iterable[Any]:
        import headrace as hr

        return getattr(hr.Dataset, method)(1).take(NUMBERS)

    def tf_data(_: None) -> Iterable[Any]:
        import tensorflow as tf

        return getattr(tf.data.Dataset, method)(1).take(NUMBERS).as_numpy_iterator()

    contenders = {"headrace": headrace, "tf.data": tf_data}
    return Job(f"op-{method}-small", NUMBERS, lambda: None, contenders, target=1, **options)


JOBS = [
    _source_job("counter"),
    # Each library draws its own numbers, so only their types and count are compared.
    _source_job("random", canonical=np.zeros_like),
    *(
        Job(
            f"op-from_indexable-{size}",
            count,
            partial(arrays, size),
            {"headrace": _headrace_indexable, "grain": _grain_indexable},
            target=1,
        )
        for size, (count, _) in SIZES.items()
    ),
    *operator_jobs("zip", _zip),
    *operator_jobs("concatenate", _concatenate),
    *operator_jobs("sample_from_datasets", _sample_from, unordered=True),
    *operator_jobs("choose_from_datasets", _choose_from),
    *operator_jobs("index", _look_up, grain=_look_up),
    *operator_jobs("slice", lambda ds: ds[::-1], grain=lambda ds: ds[::-1]),
    *operator_jobs(
        "index_list",
        lambda ds: ds[_indices(ds)],
        grain=lambda ds: _grain_select(ds, _indices(ds)),
    ),
    *operator_jobs(
        "global_shuffle",
        lambda ds: ds.global_shuffle(0),
        grain=lambda ds: ds.shuffle(0),
        unordered=True,
    ),
    *operator_jobs("split", _split, grain=_grain_split, unordered=True),
    *operator_jobs(
        "sample",
        lambda ds: ds.sample(len(ds), seed=0),
        grain=_grain_sample,
        canonical=lambda element: np.zeros_like(element["x"]),
    ),
]
