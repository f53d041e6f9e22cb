import numpy as np
import pytest

import headrace as hr

from support import outcomes, results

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


def test_tensors_from_a_worker_batch_shuffle_and_resume_as_any_others():
    torch = pytest.importorskip("torch")
    source = torch.utils.data.TensorDataset(torch.rand(40, 3), torch.arange(40))
    here = hr.Dataset.from_indexable(source)
    there = hr.Dataset.from_indexable(source, 1, executor="process")
    assert outcomes(there.batch(6)) == outcomes(here.batch(6))
    first, second = (there.shuffle(9, seed=0).iterator(epoch=0) for _ in range(2))
    found = outcomes(first, 5)
    second.load_state_dict(first.state_dict())
    assert found + outcomes(second) == outcomes(here.shuffle(9, seed=0))


@pytest.mark.parametrize("odd", ["none", "dtype", "shape", "gradient", "array"])
def test_large_tensors_land_in_a_batch_as_small_pieces_would_stack(odd):
    torch = pytest.importorskip("torch")
    rows = list(torch.arange(40 * 20_000.0).reshape(40, -1))
    rows[27] = {
        "none": rows[27],
        "dtype": rows[27].long(),
        "shape": rows[27][:1],
        "gradient": rows[27].clone().requires_grad_(),
        "array": rows[27].numpy(),
    }[odd]
    found = results(hr.Dataset.from_indexable(rows).batch(8))
    for batch, expected in zip(found, results(hr.Dataset.from_list(rows).batch(8)), strict=True):
        assert str(batch) == str(expected) if odd == "shape" else np.array_equal(batch, expected)
        assert getattr(batch, "dtype", None) == getattr(expected, "dtype", None)
