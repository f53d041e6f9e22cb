import tracemalloc
from collections import Counter

import numpy as np
import pytest

import headrace as hr
from headrace.ops.shuffle import exchange

from conformance import operator
from support import Spy, ints, outcomes, results, write_records

TestShuffle = operator(lambda ds: ds.shuffle(7, seed=0))
TestBufferOfOne = operator(lambda ds: ds.shuffle(1, seed=0))
TestLargeBuffer = operator(lambda ds: ds.shuffle(100, seed=0))
TestShuffledPasses = operator(lambda ds: ds.shuffle(5, seed=0).repeat(3).batch(4))
TestShuffledBatches = operator(lambda ds: ds.batch(3).shuffle(3, seed=0))


def test_exchanging_at_once_equals_exchanging_in_turn():
    rng = np.random.default_rng(0)
    for size, count in rng.integers(1, 40, (200, 2)):
        slots, arriving = rng.integers(size, size=count), np.arange(count) + 100
        waiting, expected, displaced = np.arange(size), list(range(size)), []
        for slot, arrival in zip(slots, arriving, strict=True):
            displaced.append(expected[slot])
            expected[slot] = arrival
        assert exchange(waiting, slots, arriving).tolist() == displaced
        assert waiting.tolist() == expected


def test_no_element_comes_earlier_than_the_buffer_allows():
    order = np.array(ints(hr.Dataset.range(5000).shuffle(50, seed=0)))
    assert sorted(order) == list(range(5000))
    assert (order - np.arange(5000)).max() == 49


@pytest.mark.parametrize(("buffer_size", "orders"), [(2, 8), (3, 18), (4, 24), (9, 24)])
def test_every_possible_order_is_equally_likely(buffer_size, orders):
    passes = hr.Dataset.range(4).shuffle(buffer_size, seed=0).repeat(100 * orders).batch(4)
    counts = Counter(map(tuple, ints(passes)))
    assert len(counts) == orders
    assert sum((count - 100) ** 2 / 100 for count in counts.values()) < 2.5 * orders


def test_only_a_buffers_worth_is_read_ahead():
    spy = Spy()
    results(hr.Dataset.range(100).map(spy).shuffle(10, seed=0), 3)
    assert len(spy.calls) == 12


def test_equal_seeds_shuffle_two_datasets_alike():
    plain = hr.Dataset.range(50).shuffle(9, seed=3)
    staged = hr.Dataset.range(50).map(lambda x: -x).shuffle(9, seed=3).map(lambda x: -x)
    assert ints(plain) == ints(staged)


def test_epochs_are_counted_from_any_derived_dataset():
    dataset = hr.Dataset.range(50).shuffle(50, seed=0)
    epochs = [ints(dataset.iterator(epoch=epoch)) for epoch in range(3)]
    assert dataset.map(lambda x: x).element_spec.observed
    assert [ints(dataset.batch(50))[0] for _ in range(3)] == epochs
    assert len(set(map(tuple, epochs))) == 3
    dataset.batch(2).set_epoch(1)
    assert ints(dataset) == epochs[1]


def test_seed_and_epoch_are_not_interchangeable():
    orders = [
        tuple(ints(hr.Dataset.range(50).shuffle(50, seed=seed).iterator(epoch=epoch)))
        for seed in range(4)
        for epoch in range(4)
    ]
    assert len(set(orders)) == 16


def test_without_reshuffling_every_epoch_and_pass_is_alike():
    dataset = hr.Dataset.range(50).shuffle(50, reshuffle_each_iteration=False)
    assert ints(dataset.repeat(2)) == ints(dataset) + ints(dataset)


def test_unlike_elements_share_a_buffer():
    parts = [
        hr.Dataset.from_tensor_slices({"a": np.arange(9)}),
        hr.Dataset.from_tensor_slices({"a": np.ones((9, 2), np.float32)}),
        hr.Dataset.from_list(["text", None]),
    ]
    joined = hr.Dataset.from_list(parts).flat_map(lambda part: part)
    assert sorted(map(repr, joined.shuffle(12, seed=0))) == sorted(map(repr, joined))


@pytest.mark.parametrize("through_rows", [False, True])
def test_a_buffered_row_does_not_pin_its_block(through_rows):
    def one_row_of_a_block(_):
        block = hr.Dataset.from_tensor_slices(np.zeros((1000, 128)))
        return (block.map(lambda row: row) if through_rows else block).take(1)

    tracemalloc.start()
    try:
        next(iter(hr.Dataset.range(100).flat_map(one_row_of_a_block).shuffle(100, seed=0)))
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_shuffled_batches_of_records_still_name_their_file(tmp_path):
    records = [hr.io.encode_example({"n": n}) for n in range(9)] + [b"\xff"]
    path = write_records(tmp_path / "data.tfrecord", records)
    batches = hr.TFRecordDataset(path).batch(4).shuffle(2, seed=0)
    first, second = iter(batches), iter(batches)
    head = next(first).tolist()
    second.load_state_dict(first.state_dict())
    assert sorted(head + [record for batch in second for record in batch]) == sorted(records)
    found = results(batches.parse_example({"n": hr.io.FixedLenFeature([], np.int64)}))
    (error,) = [item for item in found if isinstance(item, Exception)]
    assert f"record 9 of {path}" in " ".join([str(error), *error.__notes__])


def test_numbers_with_gaps_are_shuffled_as_rows_are(tmp_path):
    (tmp_path / "a.csv").write_text("n,m\n" + "".join(f"{n % 3 or ''},{n}\n" for n in range(50)))
    table = hr.CsvDataset(tmp_path / "a.csv")
    rows = hr.Dataset.from_list(list(table))
    assert outcomes(table.shuffle(9, seed=0)) == outcomes(rows.shuffle(9, seed=0))
