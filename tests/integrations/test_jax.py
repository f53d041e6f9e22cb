import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest

import headrace as hr

from ports import reserved_port
from support import Spy, eventually, ints, outcomes, python_command, results, run_python

jax = pytest.importorskip("jax")
ocp = pytest.importorskip("orbax.checkpoint")

from headrace.integrations.orbax import IteratorState  # noqa: E402


def _placed(*elements):
    return hr.Dataset.range(len(elements)).map(lambda i: elements[i]).prefetch_to_device(_device())


def _device():
    return jax.devices()[0]


def _stream(spy=lambda x: x):
    return hr.Dataset.range(60).filter(lambda x: x % 3).shuffle(9, seed=0).map(spy).batch(4)


def test_numbers_go_to_the_device_and_all_else_passes_through():
    kept = {
        "text": np.array(["a\0", "é"], object),
        "none": None,
        "dates": np.array(["2020-01-01"], "M8[D]"),
        "wide": np.array([1], np.longdouble) / 3,
        "masked": np.ma.array([1, 2], mask=[False, True]),
        "ragged": hr.Ragged([2**40], [0, 1]),
    }
    numbers = [
        np.array([-(2**31), 2**31 - 1]),
        np.array([7], ">u8"),
        np.float64(0.5),
        np.array([np.inf, 1j]),
        np.array([1.5], jax.numpy.bfloat16),
        jax.numpy.arange(2),
    ]
    ((arrays, others),) = _placed((numbers, kept))
    assert all(array.committed and array.devices() == {_device()} for array in arrays)
    dtypes = ["int32", "uint32", "float32", "complex64", "bfloat16", "int32"]
    assert [str(array.dtype) for array in arrays] == dtypes
    assert [array.tolist() for array in arrays] == [array.tolist() for array in numbers]
    assert outcomes([others]) == outcomes([kept])


def test_the_spec_has_the_dtypes_of_the_device():
    dataset = hr.Dataset.from_tensor_slices((np.arange(3), np.array(list("abc"), object)))
    specs = dataset.prefetch_to_device(_device()).element_spec
    assert specs == (hr.Spec([], np.int32), hr.Spec([], str))


@pytest.mark.parametrize("value", [2**31, -(2**31) - 1, np.uint64(2**32), 1e39, 1e39j])
def test_a_value_that_32_bits_cannot_hold_fails_in_position(value):
    fine = {"id": np.array([1])}
    before, error, after = results(_placed(fine, {"id": np.array([0, value], type(value))}, fine))
    assert before["id"].tolist() == after["id"].tolist() == [1]
    assert isinstance(error, hr.InvalidArgumentError)
    assert f"element['id'] holds {value}, which does not fit" in str(error)
    assert "jax_enable_x64" in str(error)
    assert "prefetch_to_device" in error.__notes__[0]
    assert "at element 1" in error.__notes__[0]


def test_64_bits_are_kept_where_jax_has_them():
    jax.config.update("jax_enable_x64", True)
    try:
        assert ints(_placed(np.array([2**40]), np.array([0.1]))) == [[2**40], [0.1]]
    finally:
        jax.config.update("jax_enable_x64", False)


def test_a_sharding_splits_each_batch():
    code = """
        import jax, numpy as np, headrace as hr
        from support import results
        sharding = jax.NamedSharding(jax.make_mesh((4,), ("data",)), jax.P("data"))
        batches = hr.Dataset.range(10).batch(8).enumerate().prefetch_to_device(sharding)
        (step, batch), error = results(batches)
        assert batch.sharding == sharding and step.is_fully_replicated and len(step.devices()) == 4
        print([shard.data.tolist() for shard in batch.addressable_shards], error, sep="\\n")
    """
    shards, error = run_python(code, JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu").split("\n", 1)
    assert shards == "[[0, 1], [2, 3], [4, 5], [6, 7]]"
    assert error.startswith("element[1], of shape (2,), cannot be split")
    assert "drop_remainder=True" in error


def test_each_process_gives_its_part_of_a_batch_and_saves_its_own_state(tmp_path):
    code = """
        import sys, jax, pytest, orbax.checkpoint as ocp, headrace as hr
        from headrace.integrations.orbax import IteratorState
        address, rank, folder = sys.argv[1], int(sys.argv[2]), sys.argv[3]
        jax.config.update("jax_platforms", "cpu")
        early = hr.Dataset.range(4).distribute()  # Must not start JAX's back end.
        jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
        with pytest.raises(hr.FailedPreconditionError, match="joined a job of 2 ranks"):
            iter(early)
        assert list(hr.Dataset.range(4).distribute()) == [rank, rank + 2]
        sharding = jax.NamedSharding(jax.make_mesh((2,), ("data",)), jax.P("data"))
        dataset = hr.Dataset.range(12).distribute().batch(2).prefetch_to_device(sharding)
        first, second = iter(dataset), iter(dataset)
        next(first)
        with ocp.CheckpointManager(folder) as manager:
            manager.save(1, args=ocp.args.Composite(data=IteratorState(first)))
            manager.wait_until_finished()
            manager.restore(1, args=ocp.args.Composite(data=IteratorState(second)))
        batch = next(second)
        print(batch.shape, int(batch.sum()), batch.addressable_data(0).tolist())
    """
    with reserved_port() as port:
        commands = [python_command(code, f"127.0.0.1:{port}", rank, tmp_path) for rank in range(2)]
        ranks = [subprocess.Popen(each, stdout=subprocess.PIPE, text=True) for each in commands]
        try:
            printed = [rank.communicate(timeout=150)[0].splitlines()[-1:] for rank in ranks]
        finally:
            for rank in ranks:
                rank.kill()
    assert printed == [["(4,) 22 [4, 6]"], ["(4,) 22 [5, 7]"]]

    alone = iter(hr.Dataset.range(12).distribute(1, 0).batch(4))
    with ocp.CheckpointManager(tmp_path) as manager:
        manager.restore(1, args=ocp.args.Composite(data=IteratorState(alone)))
    assert ints(alone) == [[4, 5, 6, 7], [8, 9, 10, 11]]


def _with_manager(folder, iterator, fresh, model):
    def items(iterator, model_args):
        return ocp.args.Composite(model=model_args(model), data=IteratorState(iterator))

    with ocp.CheckpointManager(folder) as manager:
        manager.save(1, args=items(iterator, ocp.args.StandardSave))
        next(iterator)
    with ocp.CheckpointManager(folder) as manager:
        return manager.restore(1, args=items(fresh, ocp.args.StandardRestore))["model"]


def _with_v1(folder, iterator, fresh, model):
    saving = ocp.v1.save_checkpointables_async(
        folder / "1", {"model": model, "data": IteratorState(iterator)}
    )
    next(iterator)
    saving.result()
    items = {"model": model, "data": IteratorState(fresh)}
    return ocp.v1.load_checkpointables(folder / "1", items)["model"]


@pytest.mark.parametrize("save_and_restore", [_with_manager, _with_v1])
def test_orbax_saves_the_state_of_the_moment_with_a_full_buffer(tmp_path, save_and_restore):
    spy = Spy()
    iterator, fresh = (iter(_stream(f).prefetch_to_device(_device(), 3)) for f in (spy, Spy()))
    results(iterator, 2)
    eventually(lambda: len(spy.calls) == 20)
    model = save_and_restore(tmp_path, iterator, fresh, {"w": jax.numpy.arange(3)})
    rest = list(fresh)
    assert all(isinstance(batch, jax.Array) for batch in rest)
    assert (ints(rest), model["w"].tolist()) == (ints(_stream())[2:], [0, 1, 2])


def test_orbax_refusals(tmp_path):
    with pytest.raises(hr.InvalidArgumentError, match=r"what `iter\(dataset\)` gives"):
        IteratorState(_stream())
    with ocp.CheckpointManager(tmp_path) as manager:

        def restore(dataset):
            manager.restore(1, args=ocp.args.Composite(data=IteratorState(iter(dataset))))

        manager.save(1, args=ocp.args.Composite(data=IteratorState(iter(_stream()))))
        manager.wait_until_finished()
        with pytest.raises(hr.FailedPreconditionError, match="another plan"):
            restore(hr.Dataset.range(3))
        (file,) = tmp_path.glob("1/data/process-*")
        file.write_bytes(file.read_bytes()[:-9])
        with pytest.raises(hr.DataLossError, match=r"(?s)is damaged.*process-0-of-1"):
            restore(_stream())
        file.unlink()
        with pytest.raises(FileNotFoundError, match="holds no iterator's state"):
            restore(_stream())


def test_the_click_example_learns_and_resumes_exactly(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/clicks_jax.py"), run_name="__main__")
    before, after, verdict = capsys.readouterr().out.splitlines()
    assert float(after.split()[-1]) < 0.7 * float(before.split()[-1])
    assert "exactly the weights" in verdict
