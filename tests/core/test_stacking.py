from collections import UserDict, namedtuple

import numpy as np
import pytest
from PIL import Image

import headrace as hr
from headrace.core.stacking import stack

from support import plain

Pair = namedtuple("Pair", "left right")


@pytest.mark.parametrize(
    ("elements", "batch"),
    [
        ([1, 2], np.array([1, 2], np.int64)),
        ([1, 0.5], np.array([1, 0.5], np.float64)),
        ([True, False], np.array([True, False])),
        ([np.float32(1), np.float32(2)], np.array([1, 2], np.float32)),
        ([np.uint8(200), np.int8(-1)], np.array([200, -1], np.int16)),
        ([[1, 2], [3, 4]], np.array([[1, 2], [3, 4]])),
        ([1, None], np.ma.array([1, 0], mask=[False, True])),
        ([None, [0.5]], np.ma.array([[0], [0.5]], mask=[[True], [False]])),
        ([None, None], np.array([None, None])),
        (["a\0", None], np.array(["a\0", None], object)),
        ([["a"], ["b\0"]], np.array([["a"], ["b\0"]], object)),
        ([np.array(["a"]), np.array(["bc"])], np.array([["a"], ["bc"]], object)),
        ([Pair(1, b"a"), Pair(2, b"")], Pair(np.array([1, 2]), np.array([b"a", b""], object))),
        ([{"a": 1, "b": 2}, {"b": 4, "a": 3}], {"a": np.array([1, 3]), "b": np.array([2, 4])}),
        ([UserDict(a=1)], UserDict(a=np.array([1]))),
        ([Image.new("RGB", (3, 2))], np.zeros((1, 2, 3, 3), np.uint8)),
    ],
)
def test_what_a_batch_holds(elements, batch):
    assert plain(stack(elements)) == plain(batch)


def test_torch_tensors_stack_as_arrays():
    torch = pytest.importorskip("torch")
    assert plain(stack([torch.ones(2)] * 3)) == plain(np.ones((3, 2), np.float32))


@pytest.mark.parametrize(
    ("elements", "message"),
    [
        ([{"a": 1}, {"b": 1}], r"element 0 .* keys \['a'\], but in element 1 .* keys \['b'\]"),
        ([(1, 2), (1, 2), (1,)], "length 2, but in element 2 it is a tuple of length 1"),
        ([1, (1,)], "a value of type int, but in element 1 it is a tuple"),
        ([Pair(1, [1]), Pair(1, [1, 2])], r"element\.right.*\(1,\).*\(2,\).*padded_batch"),
        ([2**53 + 1, 0.5], "would lose digits"),
        ([np.uint64(2**63 + 1), np.int64(-1)], "would lose digits"),
        ([[2**53 + 1, 0.5]], "would lose digits"),
        ([1, 2**63], "does not fit in int64"),
    ],
)
def test_what_cannot_be_stacked(elements, message):
    with pytest.raises(hr.InvalidArgumentError, match=message):
        stack(elements)
