import sys

import numpy as np
import pytest

import headrace as hr

from support import ints

tf = pytest.importorskip("tensorflow")


def test_structure_dtypes_and_text():
    columns = {"id": np.array([2**40, 1]), "name": np.array(["é\0", ""], object)}
    raw = np.array([b"\xff\0", b"b"], object)
    dataset = hr.Dataset.from_tensor_slices((columns, raw, np.full((2, 3), 0.1))).batch(2)
    converted = dataset.to_tensorflow()
    assert converted.element_spec[2] == tf.TensorSpec(dataset.element_spec[2].shape, tf.float64)
    ((found, found_raw, floats),) = converted.as_numpy_iterator()
    assert found["id"].tolist() == [2**40, 1]
    assert (found["name"].tolist(), found_raw.tolist()) == (["é\0".encode(), b""], raw.tolist())
    assert (floats == 0.1).all()


def test_each_iteration_is_an_epoch():
    shuffled = hr.Dataset.range(20).shuffle(20, seed=0)
    found = ints(shuffled.to_tensorflow().repeat(2))
    assert found == ints(shuffled.iterator(epoch=0)) + ints(shuffled.iterator(epoch=1))


def test_cardinality():
    numbers = hr.Dataset.range(3)
    for dataset in numbers, numbers.take(0), numbers.repeat(), numbers.filter(bool):
        converted = dataset.to_tensorflow()
        assert converted.cardinality() == dataset.cardinality()
        assert ints(converted.take(5)) == ints(dataset.take(5))


def test_ragged_sparse_and_unequal_elements():
    rows = hr.Dataset.range(1, 4).map(lambda n: list(range(n)))
    assert ints(rows.to_tensorflow()) == [[0], [0, 1], [0, 1, 2]]
    ragged = [batch.to_list() for batch in rows.ragged_batch(2).to_tensorflow()]
    assert ragged == [[[0], [0, 1]], [[0, 1, 2]]]
    sparse = rows.sparse_batch(2, [3]).to_tensorflow().map(tf.sparse.to_dense)
    assert ints(sparse) == [[[0, 0, 0], [0, 1, 0]], [[0, 1, 2]]]


@pytest.mark.parametrize("leaf", [None, np.datetime64("2020"), np.longdouble(1)])
def test_a_dtype_that_tensorflow_lacks_is_refused_at_once(leaf):
    with pytest.raises(hr.InvalidArgumentError, match=r"element\['x'\] is of dtype .* cannot hold"):
        hr.Dataset.from_list([{"x": leaf}]).to_tensorflow()


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (np.array([2**40]), "must be Spec.*int32.*not Spec.*int64"),
        (np.ma.array([1], np.int32, mask=[True]), "has missing values"),
    ],
)
def test_a_later_element_is_never_cast_to_fit(second, message):
    dataset = hr.Dataset.range(2).map(lambda i: second if i else np.array([1], np.int32))
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        list(dataset.to_tensorflow())


@pytest.mark.parametrize(
    ("module", "use"),
    [
        ("tensorflow", hr.Dataset.to_tensorflow),
        ("keras", hr.Dataset.to_keras),
        ("torch", lambda dataset: dataset.prefetch_to_device("cpu")),
    ],
)
def test_a_missing_extra_names_the_install_command(monkeypatch, module, use):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"pip install .*\[{module}\]"):
        use(hr.Dataset.range(3))
