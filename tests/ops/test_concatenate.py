from functools import reduce

import numpy as np
import pytest

import headrace as hr

from conformance import operator
from support import Spy, fail_at, ints, results

Dataset = hr.Dataset

TestConcatenate = operator(lambda ds: ds.take(3).concatenate(ds.take(0), ds, ds.skip(20)))
TestConcatenatedBatches = operator(lambda ds: ds.batch(4).concatenate(ds.batch(5)))


def test_sizes_add_up():
    three, unknown = Dataset.range(3), Dataset.range(3).filter(bool)
    assert three.concatenate(three, three).cardinality() == 9
    assert three.concatenate(unknown).cardinality() == hr.UNKNOWN_CARDINALITY
    assert unknown.concatenate(three.repeat()).cardinality() == hr.INFINITE_CARDINALITY


@pytest.mark.parametrize("join", [Dataset.concatenate, lambda a, b: b.concatenate(a)])
def test_a_thousand_in_a_chain(join):
    chain = reduce(join, [Dataset.range(2 * n, 2 * n + 2) for n in range(1000)])
    found = ints(chain)
    assert sorted(found) == list(range(2000))
    assert chain[1501] == found[1501]
    assert chain.element_spec == hr.Spec((), np.int64)
    assert sorted(ints(chain.global_shuffle(0))) == list(range(2000))
    first, second = iter(chain), iter(chain)
    results(first, 1501)
    second.load_state_dict(first.state_dict())
    assert ints(second) == found[1501:]


def test_a_later_part_waits_for_its_turn():
    spy = Spy()
    results(Dataset.range(5).concatenate(Dataset.range(5).map(spy).prefetch(2)).prefetch(1), 2)
    assert spy.calls == []


def test_parts_keep_their_types_and_the_spec_covers_them_all():
    short, long = Dataset.from_tensors({"x": np.zeros(2)}), Dataset.from_tensors({"x": np.zeros(3)})
    assert short.concatenate(long).element_spec == {"x": hr.Spec([None], np.float64)}
    assert short.concatenate(long.map(dict)).element_spec["x"].observed
    assert short.concatenate(long.map(dict).take(0)).element_spec == short.element_spec
    mixed = Dataset.range(1).concatenate(Dataset.range(1, output_type=np.float32))
    assert list(map(type, mixed[[1, 0]])) == [np.float32, np.int64]
    assert mixed.element_spec == mixed.concatenate(short).element_spec == hr.Spec((), object)


def test_positions_stay_exact_beyond_int64():
    huge = hr.IdentityIndexedDataset(2**63 + 5)
    both = huge.concatenate(huge, huge)
    assert both.cardinality() == 3 * (2**63 + 5)
    assert ints(both[[2**63 + 4, 2**63 + 5, 2**64 - 1]]) == [2**63 + 4, 0, 2**63 - 6]


def test_an_endless_part_hides_the_rest():
    joined = Dataset.range(2).concatenate(Dataset.counter(10), Dataset.range(2).map(fail_at(0)))
    assert joined[10**15] == 10**15 + 8


def test_a_checkpoint_tells_which_part_is_repeated():
    a, b = Dataset.range(2), Dataset.range(3)
    with pytest.raises(hr.FailedPreconditionError, match="another plan"):
        iter(a.concatenate(b, b)).load_state_dict(iter(a.concatenate(b, a)).state_dict())


def test_only_datasets_can_be_concatenated():
    with pytest.raises(hr.InvalidArgumentError, match="must be a Dataset, not list"):
        Dataset.range(2).concatenate([1, 2])
