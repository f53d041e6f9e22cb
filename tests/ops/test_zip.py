from collections import namedtuple

import numpy as np
import pytest

import headrace as hr

from conformance import operator
from support import Spy, fail_at, ints, outcomes, results, write_records

Dataset = hr.Dataset
Pair = namedtuple("Pair", "left right")

TestZip = operator(lambda ds: Dataset.zip(ds, Dataset.counter()))
TestNestedZip = operator(
    lambda ds: Dataset.zip({"a": ds.repeat(2), "b": (Dataset.range(30).map(int), ds)})
)
TestZippedBatches = operator(lambda ds: Dataset.zip(ds.batch(4), Dataset.counter().batch(2)))


def test_the_structure_is_kept_and_the_shortest_ends_it():
    a, b = Dataset.from_list([1, 2, 3]), Dataset.from_list(["x", "y"])
    for zipped in Dataset.zip(a, b), Dataset.zip((a, b)), Dataset.zip(datasets=(a, b)):
        assert (list(zipped), len(zipped)) == ([(1, "x"), (2, "y")], 2)
    nested = Dataset.zip({"pair": Pair(a, b), "one": (a,)})
    assert nested[1] == {"pair": Pair(2, "y"), "one": (2,)}
    assert nested.element_spec["pair"].right == hr.Spec((), str)
    assert list(Dataset.zip(a)) == [1, 2, 3]
    assert Dataset.zip(a, a.filter(bool)).cardinality() == hr.UNKNOWN_CARDINALITY


@pytest.mark.parametrize("finish", [lambda ds: ds, lambda ds: ds.prefetch(8)])
def test_a_failure_costs_one_element_of_every_component(finish):
    numbers = Dataset.range(4)
    zipped = Dataset.zip(numbers.map(fail_at(1, 2)), numbers.map(fail_at(2, error=OSError)))
    assert ints(finish(zipped)) == [[0, 0], KeyError, KeyError, [3, 3]]
    assert "failed with OSError(2)" in results(finish(zipped))[2].__notes__[-1]


def test_components_share_no_memory():
    rows = Dataset.from_tensor_slices(np.zeros((3, 2)))
    for zipped in Dataset.zip(rows, rows), Dataset.zip(rows, rows).batch(2):
        assert not any(np.shares_memory(*pair) for pair in zipped)


def test_nothing_more_is_computed_after_the_end():
    spy = Spy()
    iterator = iter(Dataset.zip(Dataset.range(9).map(spy), Dataset.range(2)))
    assert len(outcomes(iterator)) == 2
    assert outcomes(iterator) == []
    assert spy.calls == [0, 1, 2]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda ds: Dataset.zip(), "at least one dataset"),
        (lambda ds: Dataset.zip([ds, ds]), "is a list. Use a tuple"),
        (lambda ds: Dataset.zip({"a": (ds, 3)}), r"datasets\['a'\]\[1\]` must be a Dataset"),
        (lambda ds: Dataset.zip(ds, datasets=ds), "not both"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(hr.InvalidArgumentError, match=message):
        build(Dataset.range(3))


def test_a_checkpoint_holds_no_records_that_were_read_ahead(tmp_path):
    records = [b"%1000d" % number for number in range(500)]
    stream = hr.TFRecordDataset(write_records(tmp_path / "data", records))
    first, second = (iter(Dataset.zip(stream, stream)) for _ in range(2))
    results(first, 100)
    state = first.state_dict()
    second.load_state_dict(state)
    assert list(first) == list(second) == [(record, record) for record in records[100:]]
    assert len(state["payload"]) < 1000
