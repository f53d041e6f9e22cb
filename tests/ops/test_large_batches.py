import numpy as np
import pytest

import headrace as hr

from support import outcomes

MEGABYTE = 2**20


def large(index):
    return {"image": np.full(4 * MEGABYTE, index, np.uint8), "label": int(index)}


def test_memory_is_used_again_only_once_its_last_view_is_gone():
    kept = []
    for number, batch in enumerate(hr.Dataset.range(80).map(large).batch(8)):
        assert batch["image"][:, -1].tolist() == batch["label"].tolist()
        if number == 1:
            kept.append(batch["image"][3, :5])
    assert kept[0].tolist() == [11] * 5


def test_unlike_elements_are_still_named():
    def uneven(index):
        return {"image": np.zeros(4 * MEGABYTE + index, np.uint8)}

    with pytest.raises(hr.InvalidArgumentError, match=r"element\['image'\]"):
        list(hr.Dataset.range(9).map(uneven).batch(9))


@pytest.mark.parametrize("shape", [(), (3,), (100_000,)])
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_what_a_worker_returns_twice_arrives_as_two_objects(shape, library):
    zeros = pytest.importorskip(library).zeros(shape)
    dataset = hr.Dataset.from_indexable([(zeros, [0])] * 16, 1, executor="process")
    (elements,) = dataset.batch(16, collate_fn=list)
    assert outcomes(elements) == outcomes([(zeros, [0])] * 16)
    for array, numbers in elements:
        assert not array.any()
        assert numbers == [0]
        array += 1
        numbers.clear()
