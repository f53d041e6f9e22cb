import weakref
from collections import OrderedDict, defaultdict, namedtuple

import numpy as np
import pytest

import headrace as hr

from conformance import source
from support import ints, outcomes, plain

Point = namedtuple("Point", "x y")
MIXED = [1, 2.5, None, "a\0", b"b\0", [1, [2]], Point(1, np.ones(2)), OrderedDict(b=1, a=(2,)), {}]


def _list_files(folder):
    for name in "abcde":
        (folder / f"{name}.txt").write_text(name)
    return hr.Dataset.list_files(folder / "*.txt", seed=1)


TestRange = source(lambda _: hr.Dataset.range(40, 3, -2))
TestFromTensors = source(lambda _: hr.Dataset.from_tensors({"a": np.arange(3), "b": [1]}).repeat(5))
TestFromList = source(lambda _: hr.Dataset.from_list(MIXED))
TestListFiles = source(_list_files)
TestFromTensorSlices = source(
    lambda _: hr.Dataset.from_tensor_slices(
        (np.arange(12).reshape(4, 3), {"t": list("abcd"), "r": hr.Ragged([1, 2], [0, 0, 2, 2, 2])})
    )
)


@pytest.mark.parametrize(
    "args", [(0,), (5,), (2, 9), (9, 2), (9, 2, -3), (-(2**63), 2**63 - 1, 2**62), (3, 4, 100)]
)
def test_range_counts_as_python_does(args):
    dataset = hr.Dataset.range(*args)
    assert ints(dataset) == list(range(*args))
    assert len(dataset) == len(range(*args))


def test_range_refuses_a_type_that_would_change_a_number():
    assert outcomes(hr.Dataset.range(255, 256, output_type=np.uint8)) == [plain(np.uint8(255))]
    for stop, dtype in (257, np.uint8), (2**24 + 2, np.float32):
        with pytest.raises(hr.InvalidArgumentError, match="cannot hold"):
            hr.Dataset.range(stop, output_type=dtype)


def test_sizes_beyond_len_stay_exact():
    huge = hr.Dataset.range(-(2**63), 2**63 - 1)
    assert huge.cardinality() == 2**64 - 1
    assert ints(huge.skip(2**64 - 3)) == [2**63 - 3, 2**63 - 2]
    with pytest.raises(TypeError, match="too large"):
        len(huge)


def test_rows_keep_the_types_that_went_in():
    elements = [*MIXED, defaultdict(list, a=1)]
    assert outcomes(hr.Dataset.from_list(elements)) == list(map(plain, elements))


def test_text_keeps_trailing_nuls():
    sliced = hr.Dataset.from_tensor_slices({"b": [b"a\0", b"\0"], "s": ["a\0", ""]})
    (batch,) = sliced.batch(2)
    assert (batch["b"].tolist(), batch["s"].tolist()) == ([b"a\0", b"\0"], ["a\0", ""])


def test_a_read_only_memory_map_gives_writable_rows(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((4, 2)))
    dataset = hr.Dataset.from_tensor_slices(np.load(tmp_path / "a.npy", mmap_mode="r"))
    for element in *dataset, *dataset.batch(4):
        element += 1
        assert type(element) is np.ndarray
    assert ints(dataset) == [[0, 0]] * 4


def test_slices_of_unequal_length_name_both_components():
    with pytest.raises(hr.InvalidArgumentError, match=r"\['a'\] has 2 and tensors\['b'\] has 3"):
        hr.Dataset.from_tensor_slices({"a": [1, 2], "b": [1, 2, 3]})


def test_list_files_shuffles_by_default_and_sorts_otherwise(tmp_path):
    names = [str(tmp_path / f"{index:02}.txt") for index in range(30)]
    for name in names:
        open(name, "w").close()
    (tmp_path / "folder.txt").mkdir()
    assert list(hr.Dataset.list_files(tmp_path / "*.txt", shuffle=False)) == names
    shuffled = list(hr.Dataset.list_files(tmp_path / "*.txt"))
    assert shuffled != sorted(shuffled) == names


def test_from_list_refuses_what_has_no_order_or_is_a_table():
    with pytest.raises(hr.InvalidArgumentError, match=r"not set.*sorted\(elements\)"):
        hr.Dataset.from_list({"a", "b"})
    with pytest.raises(hr.InvalidArgumentError, match=r"not DataFrame.*from_tensor_slices"):
        hr.Dataset.from_list(pytest.importorskip("pandas").DataFrame({"a": [1]}))


def test_large_arrays_of_an_inner_list_are_copied_unless_nothing_else_holds_them():
    table, made = np.zeros(10_000), []
    kept = hr.Dataset.from_list([np.zeros(10_000)])

    def fresh(_):
        made.append(weakref.ref(array := np.zeros(10_000)))
        return hr.Dataset.from_list([{"x": array}, {"x": array}, {"x": table}])

    for number, element in enumerate(hr.Dataset.range(3).flat_map(fresh)):
        assert (element["x"] is made[-1]()) == (number % 3 == 1)
        assert not element["x"].any()
        element["x"][:] = 1
    first, second = (iter(hr.Dataset.range(3).flat_map(fresh)) for _ in range(2))
    next(first)
    second.load_state_dict(first.state_dict())
    assert [element["x"].shape for element in second] == [(10_000,)] * 8
    for array in hr.Dataset.range(3).flat_map(lambda _: kept):
        assert not array.any()
        array[:] = 1
