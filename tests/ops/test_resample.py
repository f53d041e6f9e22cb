import numpy as np
import pytest

import headrace as hr

from conformance import operator
from support import ints

TestKnownShares = operator(
    lambda ds: ds.rejection_resample(lambda e: e["id"] % 2, [0.7, 0.3], [0.5, 0.5], seed=0)
)
TestEstimatedShares = operator(
    lambda ds: ds.rejection_resample(lambda e: e["id"] % 3, [3, 2, 1], seed=0)
)

SHARES = [0.7, 0.2, 0.1]
LABELS = np.random.default_rng(0).choice(3, 30_000, p=SHARES)
NUMBERS = hr.Dataset.range(len(LABELS))


@pytest.mark.parametrize("initial", [SHARES, None])
@pytest.mark.parametrize("target", [[1 / 3] * 3, [0.5, 0, 0.5]])
def test_classes_come_in_the_target_shares(target, initial):
    resampled = NUMBERS.rejection_resample(LABELS.__getitem__, target, initial, seed=1)
    labels, numbers = resampled.batch(len(LABELS)).get_single_element()
    assert np.array_equal(labels, LABELS[numbers])
    assert (np.diff(numbers) > 0).all()
    assert np.bincount(labels) / len(labels) == pytest.approx(target, abs=0.02)
    assert (labels == 2).sum() > 0.99 * (LABELS == 2).sum()


def test_each_epoch_and_seed_draws_anew():
    def halved(seed):
        return NUMBERS.take(200).rejection_resample(lambda x: x % 2 == 0, [2, 1], [1, 1], seed)

    dataset = halved(0)
    first, second = ints(dataset), ints(dataset)
    assert second != first == ints(halved(0)) != ints(halved(1))
    with pytest.raises(hr.FailedPreconditionError, match="no seed"):
        halved(None).shard(2, 0)


@pytest.mark.parametrize("label", [-1, 2, 0.5, None])
def test_a_bad_class_is_an_error(label):
    with pytest.raises(hr.InvalidArgumentError, match=rf"class_func\(element\).*not {label}"):
        NUMBERS.rejection_resample(lambda x: label, [0.5, 0.5]).peek()


@pytest.mark.parametrize(
    ("target", "initial", "message"),
    [
        *[(bad, None, "`target_dist` must") for bad in ([], [0], [-1, 2], [np.nan], 1, "a", [[1]])],
        ([1, 1], [np.inf, 1], "`initial_dist` must"),
        ([1, 1], [1], "has 2 classes, but `initial_dist` has 1"),
        ([1, 1], [1, 0], "class 1, which `initial_dist` says never comes"),
    ],
)
def test_bad_shares_are_refused(target, initial, message):
    with pytest.raises(hr.InvalidArgumentError, match=message):
        NUMBERS.rejection_resample(int, target, initial)
