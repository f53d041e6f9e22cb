import io
import os
import zlib
from fractions import Fraction

import msgpack
import numpy as np
import pytest

import headrace as hr

from support import Spy, eventually, fail_at, ints, outcomes, results, write_records


def state_after(dataset, count, **options):
    with iter(dataset) as iterator:
        results(iterator, count)
        return iterator.state_dict(**options)


def resumed(dataset, state, **options):
    iterator = iter(dataset)
    iterator.load_state_dict(state, **options)
    return iterator


def test_a_random_access_plan_saves_a_position_and_recomputes_nothing():
    def build(spy):
        return hr.Dataset.range(10**12).skip(10**11).map(spy, 2).repeat().batch(8).prefetch(5)

    state, spy = state_after(build(Spy()), 100), Spy()
    assert len(state["payload"]) < 200
    assert next(resumed(build(spy), state))[0] == min(spy.calls) == 10**11 + 800


def test_torch_loads_a_state_with_its_defaults():
    torch = pytest.importorskip("torch")
    dataset, file = hr.Dataset.range(9).map(lambda x: (x, None)).shuffle(4, seed=0), io.BytesIO()
    torch.save({"input": state_after(dataset, 3)}, file)
    file.seek(0)
    assert list(resumed(dataset, torch.load(file)["input"])) == list(dataset.iterator(epoch=0))[3:]


def test_a_restore_brings_back_the_seed_and_the_epoch():
    def build():
        return hr.Dataset.range(30).shuffle(30)

    before, after = build(), build()
    list(before)
    iterator = iter(before)
    results(iterator, 10)
    assert list(resumed(after, iterator.state_dict())) == list(iterator)
    assert list(after) == list(before)


@pytest.mark.parametrize("stream", [False, True])
def test_functions_parallelism_prefetch_and_a_final_take_may_change(stream):
    base = hr.Dataset.range(30).filter(lambda _: True) if stream else hr.Dataset.range(30)
    state = state_after(base.map(lambda x: x, 4).take(20).prefetch(9), 10)
    assert ints(resumed(base.map(int).take(12), state)) == [10, 11]
    assert ints(resumed(base.map(int).prefetch(1).take(5), state)) == []
    assert ints(resumed(base.map(int), state)) == list(range(10, 30))


def test_a_run_that_reached_its_take_can_be_extended():
    base = hr.Dataset.range(30).shuffle(5, seed=0).prefetch(4)
    state = state_after(base.take(10), 99)
    assert ints(resumed(base.take(20), state)) == ints(base.iterator(epoch=0))[10:20]


def test_the_final_batch_size_may_change_on_a_random_access_plan():
    base = hr.Dataset.range(20).map(spy := Spy())
    second = resumed(base.batch(5).prefetch(3), state_after(base.batch(3), 2))
    assert next(second).tolist() == [6, 7, 8, 9, 10]
    eventually(lambda: 19 in spy.calls)  # Batches of 5 are waiting.
    assert ints(resumed(base.batch(7), second.state_dict())) == [[*range(11, 18)], [18, 19]]
    assert ints(resumed(base.batch(4), state_after(base.batch(8), 3))) == []
    stream = base.filter(lambda _: True)
    with pytest.raises(hr.FailedPreconditionError, match="no stage batch"):
        resumed(stream.batch(5), state_after(stream.batch(3), 2))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (hr.Dataset.range(10).shuffle(4, seed=0).batch(2), r"no stage range .*'stop': 10"),
        (hr.Dataset.range(9).shuffle(4, seed=1).batch(2), r"no stage shuffle .*'seed': 1"),
        (hr.Dataset.range(9).map(abs).shuffle(4, seed=0).batch(2), "no stage map"),
        (hr.Dataset.range(9).shuffle(4, seed=0), "more stages after shuffle"),
    ],
)
def test_another_plans_state_is_refused_by_name(other, message):
    state = state_after(hr.Dataset.range(9).shuffle(4, seed=0).batch(2), 1)
    iterator = other.iterator(epoch=0)
    next(iterator)
    with pytest.raises(hr.FailedPreconditionError, match=message):
        iterator.load_state_dict(state)
    assert outcomes(iterator) == outcomes(other.iterator(epoch=0))[1:]


def test_changed_files_are_refused_by_name(tmp_path):
    for name in "abc":
        write_records(tmp_path / name, [b"one", b"two"])
    state = state_after(hr.TFRecordDataset(tmp_path / "*"), 1)
    os.utime(tmp_path / "c", (0, 0))
    assert len(list(resumed(hr.TFRecordDataset(tmp_path / "*"), state))) == 5
    write_records(tmp_path / "c", [b"one", b"TWO"])
    with pytest.raises(hr.FailedPreconditionError, match=r"/c, which has changed"):
        resumed(hr.TFRecordDataset(tmp_path / "*"), state)
    (tmp_path / "b").unlink()
    with pytest.raises(hr.FailedPreconditionError, match=r"3 then, 2 now.*/c was not in this"):
        resumed(hr.TFRecordDataset(tmp_path / "*"), state)


def test_a_changed_file_that_only_a_function_names_is_refused(tmp_path):
    path = write_records(tmp_path / "a", [b"one", b"two"])
    dataset = hr.Dataset.range(1).flat_map(lambda _: hr.TFRecordDataset(path))
    state = state_after(dataset, 1)
    write_records(path, [b"two", b"one"])
    with pytest.raises(hr.FailedPreconditionError, match="has changed"):
        resumed(dataset, state)


def test_pickle_needs_permission_at_both_ends():
    dataset = hr.Dataset.range(5).map(lambda x: Fraction(int(x), 2)).shuffle(3, seed=0)
    iterator = iter(dataset)
    next(iterator)
    with pytest.raises(hr.FailedPreconditionError, match=r"Fraction that stage shuffle.*allow_pi"):
        iterator.state_dict()
    state = iterator.state_dict(allow_pickle=True)
    with pytest.raises(hr.FailedPreconditionError, match="allow_pickle"):
        resumed(dataset, state)
    assert list(resumed(dataset, state, allow_pickle=True)) == list(iterator)


def test_shuffled_objects_in_a_list_are_saved_as_positions():
    dataset = hr.Dataset.from_list([Fraction(n) for n in range(50)]).shuffle(9, seed=0)
    assert list(resumed(dataset, state_after(dataset, 3))) == list(dataset.iterator(epoch=0))[3:]


def test_a_buffered_failure_comes_back_with_its_type_message_and_position():
    dataset = hr.Dataset.range(9).map(fail_at(4)).shuffle(9, seed=0)
    (error,) = (e for e in results(resumed(dataset, state_after(dataset, 1))) if not np.isscalar(e))
    assert (type(error), str(error)) == (hr.Error, "KeyError: 4")
    assert "at element 4" in error.__notes__[0]


def test_a_buffered_error_of_our_own_keeps_its_type():
    def damaged(x):
        raise hr.DataLossError(f"cut: {x}")

    dataset = hr.Dataset.range(2).map(damaged).shuffle(2, seed=0)
    (error,) = results(resumed(dataset, state_after(dataset, 1)))
    assert (type(error), str(error)[:5]) == (hr.DataLossError, "cut: ")


def test_damaged_foreign_and_newer_checkpoints_are_refused(tmp_path):
    dataset = hr.Dataset.range(9)
    state = state_after(dataset, 3)
    with pytest.raises(hr.DataLossError, match="damaged"):
        resumed(dataset, state | {"payload": state["payload"][:-1] + b"\4"})
    with pytest.raises(hr.InvalidArgumentError, match="not an iterator's checkpoint"):
        resumed(dataset, {"model": 1})
    with pytest.raises(hr.FailedPreconditionError, match="version 2"):
        resumed(dataset, state | {"version": 2})
    resumed(dataset, state).save(tmp_path / "state")
    data = (tmp_path / "state").read_bytes()
    for index in range(len(data)):
        for bad in data[:index], data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :]:
            (tmp_path / "state").write_bytes(bad)
            with pytest.raises(hr.Error):
                iter(dataset).restore(tmp_path / "state")


@pytest.mark.parametrize("key", ["_unfinished", "_aligned", "_step", "_draining"])
@pytest.mark.parametrize("value", [None, -1, "text"])
def test_a_sealed_state_with_a_part_of_another_kind_is_refused(key, value):
    dataset = hr.Dataset.range(9).filter(lambda x: x).shuffle(3, seed=0).batch(2)
    with dataset.iterator(epoch=0) as iterator:
        first, state = next(iterator), iterator.state_dict()
        content = msgpack.unpackb(state["payload"])
        for _, _, (*_, cursor) in content["state"], *content["parts"]:
            if type(cursor) is list and cursor[0] == "dict" and key in cursor[1]:
                cursor[2][cursor[1].index(key)] = value
        payload = msgpack.packb(content)
        with pytest.raises(hr.DataLossError, match=f"damaged .*`{key}` cannot be"):
            iterator.load_state_dict(state | {"payload": payload, "checksum": zlib.crc32(payload)})
        assert outcomes([first, *iterator]) == outcomes(dataset.iterator(epoch=0))


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    dataset = hr.Dataset.range(9)
    iterator, second = iter(dataset), iter(dataset)
    next(iterator)
    iterator.save(tmp_path / "state")
    next(iterator)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        iterator.save(tmp_path / "state")
    second.restore(tmp_path / "state")
    assert (next(second), os.listdir(tmp_path)) == (1, ["state"])
