import numpy as np
import pytest

import headrace as hr

from conformance import source
from support import ints

Dataset = hr.Dataset

TestCounter = source(lambda _: Dataset.counter(5, -3))
TestOverflowingCounter = source(lambda _: Dataset.counter(120, dtype=np.int8))
TestRandom = source(lambda _: Dataset.random(0, rerandomize_each_iteration=True))


@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.uint64, np.float32])
@pytest.mark.parametrize("step", [3, 0, -2])
def test_counter(step, dtype):
    counter = Dataset.counter(10, step, dtype)
    assert ints(counter.take(4)) == [10 + step * n for n in range(4)]
    assert type(counter[0]) is dtype
    assert counter.element_spec == hr.Spec((), dtype)
    assert counter.cardinality() == hr.INFINITE_CARDINALITY


def test_a_counter_never_wraps():
    error = hr.InvalidArgumentError
    assert ints(Dataset.counter(2**63 - 2).take(3)) == [2**63 - 2, 2**63 - 1, error]
    assert ints(Dataset.counter(3, -2, np.uint8).take(3)) == [3, 1, error]
    with pytest.raises(error, match="at 16777217, beyond float32"):
        Dataset.counter(dtype=np.float32)[2**24 + 1]


@pytest.mark.parametrize(
    "options", [{"start": -1, "dtype": np.uint8}, {"step": 0.5}, {"dtype": str}]
)
def test_counter_refuses_bad_arguments(options):
    with pytest.raises(hr.InvalidArgumentError, match=f"`{next(iter(options))}` must be"):
        Dataset.counter(**options)


def test_random_numbers_are_the_same_in_every_release():
    assert ints(Dataset.random(0).take(3)) == [2698969018, 3065753708, 1978952754]


def test_random_numbers_use_32_fair_bits():
    numbers = next(iter(Dataset.random(1).batch(10_000)))
    assert numbers.dtype == np.int64
    ones = (numbers[:, None] >> np.arange(64) & 1).mean(axis=0)
    assert ones.tolist() == pytest.approx([0.5] * 32 + [0] * 32, abs=0.02)


@pytest.mark.parametrize("seed", [0, None])
def test_random_numbers_change_by_epoch_only_if_asked_to(seed):
    fixed, fresh = (Dataset.random(seed, again).take(4) for again in (None, True))
    assert ints(fixed.repeat(2)) == ints(fixed) * 2
    assert len({*ints(fresh.repeat(2)), *ints(fresh)}) == 12
