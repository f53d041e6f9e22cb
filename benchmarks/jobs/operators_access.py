"""Sources, combinations and random access, one operator at a time."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.job import Job
from benchmarks.operators import (
    ANY,
    ARRAYS,
    BATCH,
    COUNT,
    elements,
    operator_jobs,
    serial,
    shuffled_indices,
)

_indexed_jobs = partial(operator_jobs, interfaces=["next", "batched", "indexed"])


def _library(dataset: Any) -> Any:
    """The `Dataset` class that a dataset of Headrace or of tf.data belongs to."""
    return next(kind for kind in type(dataset).__mro__ if kind.__name__ in ("Dataset", "DatasetV2"))


def _grain() -> Any:
    import grain

    return grain


def _torch() -> Any:
    import torch.utils.data

    return torch.utils.data


def _halves(dataset: Any) -> list[Any]:
    # Not `skip`, which makes tf.data read what it drops.
    return [dataset.take(len(dataset) // 2)] * 2


def _grain_halves(dataset: Any) -> list[Any]:
    return [dataset[: len(dataset) // 2]] * 2


def _concatenate(dataset: Any) -> Any:
    first, second = _halves(dataset)
    return first.concatenate(second)


def _sample_from(dataset: Any) -> Any:
    return _library(dataset).sample_from_datasets(_halves(dataset), seed=0)


def _endless_mixture(dataset: Any) -> Any:
    endless = [dataset.repeat(), dataset.repeat()]
    return dataset.sample_from_datasets(endless, [0.7, 0.3], seed=0).take(len(dataset))


def _grain_endless_mixture(dataset: Any) -> Any:
    return _grain().MapDataset.mix([dataset.repeat(), dataset.repeat()], [0.7, 0.3])[: len(dataset)]


def _choose_from(dataset: Any) -> Any:
    library = _library(dataset)
    return library.choose_from_datasets(_halves(dataset), library.range(2).repeat())


def _grain_mix(dataset: Any) -> Any:
    """It takes turns, and draws nothing."""
    return _grain().MapDataset.mix(_grain_halves(dataset))


def _grain_select(dataset: Any, indices: list[int]) -> Any:
    return _grain().MapDataset.source(indices).map(dataset.__getitem__)


def _grain_sample(dataset: Any) -> Any:
    count = len(dataset)
    return _grain_select(dataset, np.random.default_rng(0).integers(count, size=count).tolist())


def _torch_sample(dataset: Any) -> Any:
    sampler = _torch().RandomSampler(dataset, replacement=True)
    return _torch().DataLoader(dataset, BATCH, sampler=sampler)


def _shape_of_x(output: Any) -> Any:
    """Each library draws other elements."""
    return np.shape(output["x"])


def _split(dataset: Any) -> Any:
    train, test = dataset.split([0.75, 0.25], seed=0)
    return train.concatenate(test)


def _grain_split(dataset: Any) -> Any:
    shuffled, cut = dataset.shuffle(0), len(dataset) * 3 // 4
    return _grain().MapDataset.concatenate([shuffled[:cut], shuffled[cut:]])


def _headrace_indexable(data: Any) -> Iterable[Any]:
    import headrace as hr

    return hr.Dataset.from_indexable(data)


def _indexable_job(kind: str) -> Job:
    contenders = {
        "headrace": _headrace_indexable,
        "grain": lambda data: serial(_grain().MapDataset.source(data)),
    }
    count = 128 if kind == "large" else COUNT
    return Job(f"op-from_indexable-{kind}", count, partial(elements, kind), contenders, target=1)


def _source_job(method: str, **options: Any) -> Job:
    def headrace(_: None) -> Iterable[Any]:
        import headrace as hr

        return getattr(hr.Dataset, method)(1).take(COUNT)

    def tf_data(_: None) -> Iterable[Any]:
        import tensorflow as tf

        return getattr(tf.data.Dataset, method)(1).take(COUNT).as_numpy_iterator()

    contenders = {"headrace": headrace, "tf.data": tf_data}
    return Job(f"op-{method}-small", COUNT, lambda: None, contenders, target=1, **options)


JOBS = [
    _source_job("counter"),
    # Each library draws its own numbers, so only their types and count are compared.
    _source_job("random", canonical=np.zeros_like),
    *map(_indexable_job, [*ARRAYS, "nested"]),
    *_indexed_jobs(
        "zip",
        lambda ds: _library(ds).zip(ds, ds),
        tf_data=True,
        grain=lambda ds: _grain().experimental.ZipMapDataset([ds, ds]),
        torch=lambda ds: _torch().StackDataset(ds, ds),
        kinds=ANY,
    ),
    *_indexed_jobs(
        "concatenate",
        _concatenate,
        tf_data=True,
        grain=lambda ds: _grain().MapDataset.concatenate(_grain_halves(ds)),
        torch=lambda ds: _torch().ConcatDataset([_torch().Subset(ds, range(len(ds) // 2))] * 2),
    ),
    *operator_jobs(
        "sample_from_datasets", _sample_from, tf_data=True, grain=_grain_mix, unordered=True
    ),
    *_indexed_jobs(
        "endless_mixture", _endless_mixture, grain=_grain_endless_mixture, canonical=_shape_of_x
    ),
    *operator_jobs("choose_from_datasets", _choose_from, tf_data=True, grain=_grain_mix),
    *_indexed_jobs("slice", lambda ds: ds[::-1], grain=True),
    *_indexed_jobs(
        "index_list",
        lambda ds: ds[shuffled_indices(ds)],
        grain=lambda ds: _grain_select(ds, shuffled_indices(ds)),
        torch=lambda ds: _torch().Subset(ds, shuffled_indices(ds)),
    ),
    *_indexed_jobs(
        "global_shuffle",
        lambda ds: ds.global_shuffle(0),
        grain=lambda ds: ds.shuffle(0),
        torch=lambda ds: _torch().DataLoader(ds, BATCH, shuffle=True),
        kinds=ANY,
        unordered=True,
    ),
    *_indexed_jobs(
        "split",
        _split,
        grain=_grain_split,
        torch=lambda ds: _torch().ConcatDataset(_torch().random_split(ds, [0.75, 0.25])),
        unordered=True,
    ),
    *_indexed_jobs(
        "sample",
        lambda ds: ds.sample(len(ds), seed=0),
        grain=_grain_sample,
        torch=_torch_sample,
        canonical=_shape_of_x,
    ),
]
