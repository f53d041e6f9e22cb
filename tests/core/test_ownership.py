from collections import UserDict

import numpy as np
import pytest

import headrace as hr

SIDE = 200


def delivered(function):
    return next(iter(hr.Dataset.range(1).map(lambda _: {"value": [function()]})))["value"][0]


def test_nested_results_that_something_else_holds_are_copied():
    kept = {"list": [1, [2]], "pair": (np.zeros(2), "a"), "large": np.zeros(SIDE * SIDE)}
    for function in lambda: kept, lambda: dict(kept):
        found = delivered(function)
        found["list"][1].clear()
        found["pair"][0][:] = found["large"][:] = 1
        assert (kept["list"], kept["pair"][0].sum(), kept["large"].sum()) == ([1, [2]], 0, 0)


def test_a_tensor_is_copied_only_if_something_else_can_reach_it():
    torch = pytest.importorskip("torch")
    kept, array, addresses = torch.zeros(SIDE, SIDE), np.zeros((SIDE, SIDE)), []

    def fresh():
        addresses.append((tensor := torch.zeros(SIDE, SIDE)).data_ptr())
        return tensor

    assert [delivered(fresh).data_ptr()] == addresses
    for alias in kept.detach, kept.t, lambda: kept.data, lambda: kept[:], lambda: kept:
        delivered(alias).add_(1)
    delivered(lambda: torch.from_numpy(array)).add_(1)
    assert (kept.sum(), array.sum()) == (0, 0)
    assert delivered(kept.to_sparse).is_sparse


def test_an_image_is_copied_only_if_something_else_can_reach_it():
    images = pytest.importorskip("PIL.Image")
    kept, identities = images.new("L", (2, 2)), []

    def fresh():
        identities.append(id(image := images.new("L", (2, 2))))
        return image

    assert [id(delivered(fresh))] == identities
    for alias in lambda: kept, lambda: kept._new(kept.im):
        delivered(alias).putpixel((0, 0), 9)
    assert kept.getpixel((0, 0)) == 0


class Encoded(UserDict):
    def __init__(self, data, offsets=None):
        super().__init__(data)
        self.offsets = offsets


class Attributes(dict):
    def __init__(self, items):
        super().__init__(items)
        self.__dict__ = self


def test_a_mapping_keeps_the_attributes_beside_its_items_and_shares_no_item():
    encoded, attributes = Encoded({"ids": np.zeros(2)}, [0, 3]), Attributes({"ids": np.zeros(2)})
    first, second = hr.Dataset.from_list([encoded, attributes]).map(lambda x: x)
    first["ids"] += 1
    second.ids += 1
    assert (first.offsets, second["ids"].tolist()) == ([0, 3], [1, 1])
    assert encoded["ids"].tolist() == attributes.ids.tolist() == [0, 0]
