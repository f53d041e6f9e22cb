"""Large buffers, many datasets in one stage, many keys and many epochs."""

from collections.abc import Callable, Iterable
from functools import partial, reduce
from itertools import chain, islice
from typing import Any

import numpy as np

import headrace as hr
from benchmarks.scale import Case

_PART = 50


def _resumed(dataset: hr.Dataset, after: int) -> Iterable[Any]:
    """The elements, of which all but the first few come by way of a checkpoint."""
    with iter(dataset) as first:
        yield from islice(first, after)
        state = first.state_dict()
    second = iter(dataset)
    second.load_state_dict(state)
    yield from second


def _assert_counts_to(numbers: Iterable[Any], size: int) -> None:
    assert sum(map(int, numbers)) == size * (size - 1) // 2


def _shuffle(source: Callable[[int], hr.Dataset], size: int) -> None:
    total = size + size // 2
    _assert_counts_to(_resumed(source(total).shuffle(size, seed=0), 1000), total)


def _column_stream(size: int) -> hr.Dataset:
    return hr.Dataset.range(size).batch(4096).unbatch()


def _row_stream(size: int) -> hr.Dataset:
    return hr.Dataset.from_generator(lambda: range(size))


def _parts(count: int) -> list[hr.Dataset]:
    return [hr.Dataset.range(start, start + _PART) for start in range(0, count * _PART, _PART)]


def _concatenated(join: Callable[..., hr.Dataset], count: int) -> None:
    whole, size = join(_parts(count)), count * _PART
    _assert_counts_to(_resumed(whole, size // 2), size)
    _assert_counts_to(chain.from_iterable(whole.global_shuffle(0).batch(256)), size)
    assert all(whole[index] == index for index in range(0, size, 7))


def _combined(combine: Callable[..., hr.Dataset], count: int) -> None:
    dataset, size = combine(_parts(count)), count * _PART
    _assert_counts_to(_resumed(dataset, size // 2), size)
    _assert_counts_to(chain.from_iterable(dataset.batch(256)), size)


def _interleaved(parts: list[hr.Dataset]) -> hr.Dataset:
    return hr.Dataset.range(len(parts)).interleave(parts.__getitem__, cycle_length=len(parts))


def _zipped(count: int) -> None:
    rows = _resumed(hr.Dataset.zip(*_parts(count)), _PART // 2)
    _assert_counts_to(chain.from_iterable(rows), count * _PART)


def _reduced_by_key(keys: int) -> None:
    total = hr.Reducer(lambda key: 0, lambda total, number: total + int(number), int)
    _assert_counts_to(_resumed(hr.Dataset.range(keys).group_by_reducer(int, total), 1000), keys)


def _windows_by_key(keys: int) -> None:
    windows = hr.Dataset.range(keys).group_by_window(int, lambda key, window: window, 2)
    _assert_counts_to(_resumed(windows, 1000), keys)


def _epoch() -> hr.Dataset:
    return hr.Dataset.range(500).shuffle(100, seed=0).map(np.square, 2).batch(50).prefetch(2)


def _assert_epochs(batches: Iterable[Any], epochs: int) -> None:
    assert sum(batch.sum() for batch in batches) == epochs * np.square(np.arange(500)).sum()


CASES = [
    Case("shuffle-positions", 1_000_000, partial(_shuffle, hr.Dataset.range)),
    Case("shuffle-columns", 1_000_000, partial(_shuffle, _column_stream)),
    Case("shuffle-rows", 1_000_000, partial(_shuffle, _row_stream)),
    Case("concatenate-at-once", 1000, partial(_concatenated, lambda p: p[0].concatenate(*p[1:]))),
    Case(
        "concatenate-in-a-chain",
        1000,
        partial(_concatenated, partial(reduce, hr.Dataset.concatenate)),
    ),
    Case("mix", 1000, partial(_combined, partial(hr.Dataset.sample_from_datasets, seed=0))),
    Case("interleave", 1000, partial(_combined, _interleaved)),
    Case("zip", 1000, _zipped),
    Case("keys-reducer", 100_000, _reduced_by_key),
    Case("keys-window", 100_000, _windows_by_key),
    Case("epochs-repeated", 1000, lambda epochs: _assert_epochs(_epoch().repeat(epochs), epochs)),
    Case(
        "epochs-iterated", 1000, lambda epochs: _assert_epochs(chain(*[_epoch()] * epochs), epochs)
    ),
]
