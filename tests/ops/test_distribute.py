import itertools
import time

import numpy as np
import pytest

import headrace as hr

from conformance import operator
from support import Spy, fail_at, ints, outcomes, results, write_records

TestPad = operator(lambda ds: ds.distribute(4, 3, "pad", multiple_of=2), failures=(7,))
TestDrop = operator(lambda ds: ds.distribute(2, 0, "drop"), failures=(0, 8))
TestUneven = operator(lambda ds: ds.distribute(2, 0, "uneven"), failures=(0, 8, 22))

LAUNCHERS = [
    ("WORLD_SIZE", "RANK"),
    ("SLURM_NTASKS", "SLURM_PROCID"),
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
]


@pytest.fixture(autouse=True)
def _no_launcher(monkeypatch):
    for name in itertools.chain(*LAUNCHERS, ["SLURM_JOB_ID"]):
        monkeypatch.delenv(name, raising=False)


def stream(size):
    return hr.Dataset.from_generator(lambda: range(size))


def noisy(x, rng):
    return x, rng.integers(10**9)


def state_after(dataset, count):
    with dataset.iterator(epoch=0) as iterator:
        return results(iterator, count), iterator.state_dict()


def resumed(dataset, state):
    iterator = iter(dataset)
    iterator.load_state_dict(state)
    return iterator


@pytest.mark.parametrize("make", [hr.Dataset.range, stream])
def test_every_rank_gets_as_many_and_each_element_counts_once(make):
    for size, ranks, multiple in itertools.product([0, 1, 3, 10, 12], [1, 2, 4], [1, 3]):
        block = ranks * multiple
        shares = {
            remainder: [
                ints(make(size).distribute(ranks, r, remainder, multiple)) for r in range(ranks)
            ]
            for remainder in ("drop", "pad", "uneven")
        }
        for rank in range(ranks):
            own = list(range(rank, size, ranks))
            assert shares["uneven"][rank] == own
            assert shares["drop"][rank] == own[: size // block * multiple]
            padded = shares["pad"][rank]
            assert len(padded) == -(-size // block) * multiple
            assert [x for x, real in padded if real] == own
            assert all(x < size for x, _ in padded)


@pytest.mark.parametrize("make", [hr.Dataset.range, stream])
def test_the_mask_joins_a_dict_and_pairs_with_anything_else(make):
    dicts = make(3).map(lambda x: {"x": x}, 2, deterministic=False)
    padded = dicts.distribute(2, 1, "pad", mask_key="real")
    assert list(padded) == [{"x": 1, "real": True}, {"x": 2, "real": False}]
    assert padded.element_spec["real"] == hr.Spec((), np.bool_)
    assert list(make(1).enumerate().distribute(2, 1, "pad")) == [((0, 0), False)]
    with pytest.raises(hr.InvalidArgumentError, match="Choose another `mask_key`"):
        list(dicts.distribute(2, 1, "pad", mask_key="x"))


@pytest.mark.parametrize("make", [hr.Dataset.range, stream])
def test_maps_run_only_on_own_elements_and_draw_as_on_one_rank(make):
    spy = Spy()
    whole = make(12).map(spy).shuffle(5, seed=0).repeat(2).random_map(noisy, seed=1).prefetch()
    expected = ints(whole.iterator(epoch=0))
    spy.calls.clear()
    assert ints(whole.distribute(3, 1, "drop").iterator(epoch=0)) == expected[1::3]
    assert spy.calls == [x for x, _ in expected[1::3]]


def test_files_are_read_by_position_and_damage_reaches_every_rank(tmp_path):
    path = write_records(tmp_path / "a", [b"%d" % n for n in range(6)])
    assert hr.TFRecordDataset(path).distribute(2, 1)[2] == b"5"
    (tmp_path / "b").write_bytes((tmp_path / "a").read_bytes()[:-2])
    for rank in range(2):
        found = results(hr.TFRecordDataset(tmp_path / "b").distribute(2, rank, "pad"))
        assert [type(item) for item in found] == [tuple, tuple, hr.DataLossError, tuple]
        assert found[-1] == (b"4", rank == 0)


def test_by_file_splits_the_files(tmp_path):
    for name in "abc":
        write_records(tmp_path / name, [name.encode()] * 2)
    names = hr.Dataset.list_files(tmp_path / "*", shuffle=False)
    for files in hr.TFRecordDataset(tmp_path / "*"), names.interleave(hr.TFRecordDataset):
        endless = files.shuffle(3).repeat()
        seen = [set(endless.distribute(2, rank, by="file").take(20)) for rank in range(2)]
        assert seen == [{b"a", b"c"}, {b"b"}]
        assert list(files.distribute(3, 1, by="file").repeat().take(3)) == [b"b"] * 3
        assert list(files.distribute(3, 2, "uneven", by="file")) == [b"c"] * 2
        with pytest.raises(hr.InvalidArgumentError, match=r"unequal .* `repeat\(\)`"):
            iter(files.distribute(2, 0, by="file"))
        with pytest.raises(hr.InvalidArgumentError, match=r"4 ranks, .* only 3"):
            endless.distribute(4, 0, by="file")
        with pytest.raises(hr.InvalidArgumentError, match="before stage cache"):
            files.cache().repeat().distribute(2, 0, by="file")


@pytest.mark.parametrize(("size", "rank"), LAUNCHERS)
def test_the_rank_comes_from_the_launcher(monkeypatch, size, rank):
    early = hr.Dataset.range(6).distribute()
    assert ints(early) == list(range(6))
    monkeypatch.setenv(size, "3")
    monkeypatch.setenv(rank, "1")
    assert ints(hr.Dataset.range(6).distribute()) == [1, 4]
    with pytest.raises(hr.FailedPreconditionError, match="built before this process joined"):
        iter(early)
    monkeypatch.setenv(rank, "3")
    with pytest.raises(hr.InvalidArgumentError, match=f"{rank}='3' is not a rank of {size}='3'"):
        hr.Dataset.range(6).distribute()


def test_a_slurm_script_is_one_rank_until_srun_starts_it(monkeypatch):
    monkeypatch.delenv("SLURM_STEP_ID", raising=False)
    for name, value in {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "2", "SLURM_PROCID": "0"}.items():
        monkeypatch.setenv(name, value)
    assert ints(hr.Dataset.range(4).distribute()) == [0, 1, 2, 3]
    monkeypatch.setenv("SLURM_STEP_ID", "0")
    assert ints(hr.Dataset.range(4).distribute()) == [0, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 2}, "`rank` must be from 0 to 1"),
        ({"rank": -1}, "`rank` must be from 0 to 1"),
        ({"rank": None}, "`rank` must be given too"),
        ({"num_replicas": 0}, "`num_replicas` must be at least 1"),
        ({"num_replicas": 4}, r"cannot share 10 elements .* `remainder`"),
        ({"multiple_of": 2}, "in multiples of 2"),
        ({"multiple_of": 0}, "`multiple_of` must be at least 1"),
        ({"remainder": "wrap"}, "`remainder` must be one of"),
        ({"mask_key": 0}, "`mask_key` must be a string"),
        ({"by": "row"}, "`by` must be one of"),
        ({"by": "file"}, "needs a file reader"),
        ({"by": "file", "remainder": "pad"}, "cannot even out"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(hr.InvalidArgumentError, match=message):
        hr.Dataset.range(10).distribute(**{"num_replicas": 2, "rank": 0} | options)


@pytest.mark.parametrize(
    "stage",
    [
        lambda ds: ds.filter(bool),
        lambda ds: ds.ignore_errors(),
        lambda ds: ds.flat_map(hr.Dataset.range),
        lambda ds: ds.map(np.arange).unbatch(),
        lambda ds: ds.map(lambda x: {"x": np.arange(x + 1)}).pack(16),
        lambda ds: ds.bucket_by_sequence_length(int, [4], [2, 2]),
    ],
)
def test_a_count_that_depends_on_the_data_must_come_first_or_be_endless(stage):
    numbers = hr.Dataset.range(10)
    with pytest.raises(hr.InvalidArgumentError, match=r"unequal numbers of steps\. Put it before"):
        stage(numbers.distribute(2, 0).prefetch())
    with pytest.raises(hr.InvalidArgumentError, match="an unknown number of elements"):
        stage(numbers).distribute(2, 0)
    stage(numbers).distribute(2, 0, "drop").batch(2).rebatch(3).peek()
    stage(numbers.repeat()).distribute(2, 0).peek()
    stage(numbers.distribute(2, 0).repeat()).peek()
    stage(numbers.distribute(2, 0, "uneven")).peek()


def test_an_order_that_differs_between_ranks_is_refused():
    numbers = hr.Dataset.range(8)
    assert len(list(numbers.shuffle(4).distribute(1, 0))) == 8
    with pytest.raises(hr.FailedPreconditionError, match=r"shuffle .* has no seed"):
        numbers.shuffle(4).map(abs).distribute(2, 0)
    with pytest.raises(hr.FailedPreconditionError, match="has no seed"):
        list(numbers.flat_map(lambda _: numbers.shuffle(4)).distribute(2, 0, "drop"))


@pytest.mark.parametrize(
    "decided",
    [
        lambda ds: ds.filter(lambda x: x < 2),
        lambda ds: ds.prefetch(1).bucket_by_sequence_length(int, [1], [2, 2]),
        lambda ds: ds.flat_map(hr.Dataset.range),
        lambda ds: ds.map(np.arange).unbatch(),
        lambda ds: hr.Dataset.choose_from_datasets([hr.Dataset.range(9)] * 3, ds),
    ],
)
def test_unseeded_values_may_not_decide_what_is_dealt(decided):
    def draws(seed):
        numbers = hr.Dataset.range(8)
        yield numbers.random_map(lambda _, rng: rng.integers(3), seed)
        yield hr.Dataset.random(seed).take(8).map(lambda x: x % 3)

    for unseeded, seeded in zip(draws(None), draws(0), strict=True):
        with pytest.raises(hr.FailedPreconditionError, match=r"random.* no seed, and decides what"):
            decided(unseeded).distribute(2, 0, "drop")
        with pytest.raises(hr.FailedPreconditionError, match="no seed"):
            decided(unseeded).shard(2, 0)
        assert list(decided(seeded).distribute(2, 0, "drop"))
        assert len(list(unseeded.ignore_errors().batch(2).unbatch().shard(2, 0))) == 4


def _late_if_even(x):
    time.sleep(0 if x % 2 else 0.01)
    return x


def _one_late_if_even(x):
    return hr.Dataset.from_tensors(x).map(_late_if_even)


@pytest.mark.parametrize(
    "unordered",
    [
        lambda ds: ds.map(_late_if_even, 4, deterministic=False),
        lambda ds: ds.interleave(_one_late_if_even, 4, 1, 4, deterministic=False),
        lambda ds: hr.Dataset.range(1).flat_map(lambda _: ds.map(_late_if_even, 4, False)),
    ],
)
def test_what_all_ranks_read_keeps_its_order_though_told_that_it_need_not(unordered):
    numbers = unordered(hr.Dataset.range(16)).filter(lambda _: True)
    for rank in 0, 1:
        assert ints(numbers.distribute(2, rank, "drop")) == list(range(rank, 16, 2))
        assert ints(numbers.shard(2, rank)) == list(range(rank, 16, 2))


@pytest.mark.parametrize("make", [hr.Dataset.range, stream])
def test_a_look_is_no_epoch_and_an_abandoned_pass_needs_set_epoch(make):
    batches = make(40).shuffle(40, seed=0).distribute(2, 0, "drop").batch(5)
    epochs = [ints(batches.iterator(epoch=epoch)) for epoch in range(4)]
    next(iter(batches))
    list(batches.take(1).map(abs))
    held = iter(batches)
    next(held)
    assert [ints(batches), ints(batches)] == epochs[:2]
    abandoned = iter(batches)
    results(abandoned, 2)
    state = abandoned.state_dict()
    for _ in range(2):
        with pytest.raises(hr.FailedPreconditionError, match=r"Call `set_epoch\(epoch\)`"):
            next(iter(batches))
    assert ints(resumed(batches, state)) == epochs[2][2:]
    assert ints(batches) == epochs[3]
    list(batches.take(2))
    with pytest.raises(hr.FailedPreconditionError, match="set_epoch"):
        list(batches)
    batches.set_epoch(1)
    assert ints(batches) == epochs[1]


def test_a_pass_that_takes_the_whole_share_counts_without_seeing_the_end():
    batches = hr.Dataset.range(40).global_shuffle(0).distribute(2, 0).batch(20)
    assert [next(iter(batches)).tolist() for _ in range(2)] == [
        *ints(batches.iterator(epoch=0)),
        *ints(batches.iterator(epoch=1)),
    ]


@pytest.mark.parametrize(
    "collate", [None, lambda rows: hr.Dataset.from_list(rows).batch(99).peek()]
)
def test_a_random_access_run_resumes_on_other_ranks_with_other_batches(collate):
    whole = hr.Dataset.range(101).global_shuffle(seed=0).random_map(noisy, seed=0)
    state, found = None, []
    for ranks, size, steps in (2, 4, 3), (3, 5, 1), (3, 5, 1), (3, 2, 2), (4, 2, 1), (5, 3, 99):
        states, counts = [], set()
        for rank in range(ranks):
            own = whole.distribute(ranks, rank, "pad", multiple_of=size)
            batches = own.batch(size, collate_fn=collate).prefetch()
            with resumed(batches, state) if state else batches.iterator(epoch=0) as iterator:
                taken = results(iterator, steps)
                states.append(iterator.state_dict())
            counts.add(len(taken))
            for (numbers, noise), real in taken:
                assert len(real) == size
                found += np.stack([numbers, noise], axis=1)[real].tolist()
        assert len(counts) == 1
        state = states[-1]
        assert len(state["payload"]) < 300
    assert sorted(found) == sorted(ints(whole.iterator(epoch=0)))


def test_an_endless_run_resumes_on_other_ranks():
    def batches(ranks, rank):
        return hr.Dataset.range(7).repeat().distribute(ranks, rank).batch(2).map(abs).take(4)

    _, state = state_after(batches(2, 0), 2)
    assert ints(resumed(batches(3, 1), state)) == [[2, 5], [1, 4]]


def test_a_state_that_cannot_move_is_refused():
    def refused(build, then, now, message):
        with pytest.raises(hr.Error, match=message):
            resumed(build(*now), state_after(build(*then), 2)[1])

    numbers = hr.Dataset.range(24)
    refused(lambda *at: stream(9).distribute(*at, "drop"), (2, 0), (2, 1), "restore its own")
    refused(lambda *at: stream(9).distribute(*at, "drop"), (2, 0), (3, 0), "of rank 0 of 2")
    refused(numbers.distribute, (2, 0), (3, 0), "cannot share 20 remaining elements")
    refused(lambda *at: numbers.map(fail_at(0)).distribute(*at).batch(2), (2, 0), (2, 1), "own")
    _, state = state_after(numbers.distribute(2, 0), 2)
    assert outcomes(resumed(numbers.distribute(3, 0, "drop"), state)) == outcomes(numbers[4:22:3])
