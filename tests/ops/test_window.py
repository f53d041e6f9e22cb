import itertools
import tracemalloc

import numpy as np
import pytest

import headrace as hr

from conformance import operator
from support import Spy, fail_at, ints, results, write_records

TestWindow = operator(lambda ds: ds.window(3, shift=2, stride=2))
TestWindowsWithGaps = operator(lambda ds: ds.window(2, shift=5, drop_remainder=True))
TestBufferedAndOpenWindows = operator(
    lambda ds: ds.window(4, 3).shuffle(3, seed=0).interleave(lambda w: w["x"].batch(2), 2)
)


def _lists(windows):
    return [type(item) if isinstance(item, Exception) else ints(item) for item in results(windows)]


@pytest.mark.parametrize("drop", [False, True])
def test_windows_agree_with_slicing(drop):
    for count, size, shift, stride in itertools.product([0, 1, 7, 12], [1, 3], [1, 2, 7], [1, 3]):
        expected = [list(range(start, count, stride))[:size] for start in range(0, count, shift)]
        expected = [window for window in expected if len(window) == size or not drop]
        windows = hr.Dataset.range(count).window(size, shift, stride, drop)
        assert _lists(windows) == expected
        assert len(windows) == len(expected)


def test_a_window_of_containers_is_a_container_of_windows():
    columns = hr.Dataset.from_tensor_slices(([1, 2], {"s": ["a", "b"]}))
    for dataset in columns, columns.map(lambda n, s: (n, s)):
        numbers, texts = dataset.window(2).get_single_element()
        assert (list(numbers), list(texts["s"]), len(numbers)) == ([1, 2], ["a", "b"], 2)
        assert numbers.element_spec == hr.Spec([], np.int64)
    numbers, _ = columns.batch(1).window(2).get_single_element()
    assert ints(numbers) == [[1], [2]]


def test_records_make_windows(tmp_path):
    records = hr.TFRecordDataset(write_records(tmp_path / "a", [b"a", b"b", b"c"]))
    assert list(map(list, records.window(2, 1))) == [[b"a", b"b"], [b"b", b"c"], [b"c"]]


def test_overlapping_windows_share_nothing():
    first, second = hr.Dataset.range(3).map(lambda x: np.full(1, x)).window(2, 1).take(2)
    for row in first:
        row[:] = 9
    assert (ints(first), ints(second)) == ([[0], [1]], [[1], [2]])


def test_only_the_elements_of_the_window_are_computed():
    spy = Spy()
    hr.Dataset.range(100).map(spy).window(3, shift=10).peek()
    assert spy.calls == [0, 1, 2]


def test_a_failure_comes_out_by_itself():
    windows = hr.Dataset.range(6).map(fail_at(3)).window(2)
    assert _lists(windows) == [[0, 1], KeyError, [2, 4], [5]]


def test_a_window_does_not_pin_its_block():
    def block(number):
        return hr.Dataset.from_tensor_slices(np.full((100_000, 2), number)).take(2)

    tracemalloc.start()
    try:
        windows = list(hr.Dataset.range(30).flat_map(block).window(2))
        assert tracemalloc.get_traced_memory()[0] < 10e6
    finally:
        tracemalloc.stop()
    assert len(windows) == 30


def test_unlike_elements_are_an_error():
    with pytest.raises(hr.InvalidArgumentError, match=r"one structure.*\['a'\].*\['b'\]"):
        hr.Dataset.from_list([{"a": 1}, {"b": 1}]).window(2).peek()


@pytest.mark.parametrize("name", ["size", "shift", "stride", "drop_remainder"])
def test_bad_arguments_are_refused(name):
    with pytest.raises(hr.InvalidArgumentError, match=f"`{name}`"):
        hr.Dataset.range(1).window(**{"size": 1, name: 0})
