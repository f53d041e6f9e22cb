import gc
import io
import sys
import traceback
import weakref
from collections import namedtuple

import numpy as np
import pytest

import headrace as hr

from support import fail_at, ints, results

torch = pytest.importorskip("torch")
DataLoader = torch.utils.data.DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")


def shuffled(seed=0):
    return hr.Dataset.range(20).shuffle(20, seed=seed).batch(4)


def epoch(number):
    return ints(shuffled().iterator(epoch=number))


def refusal(outer):
    """The traceback would hold the workers until a collection, which takes seconds to end them."""
    try:
        next(iter(outer))
    except hr.FailedPreconditionError as error:
        traceback.clear_frames(error.__traceback__)
        return str(error)
    pytest.fail("The pass was not refused.")


def converted(element):
    return next(iter(hr.Dataset.from_list([element]).to_torch()))


def through_a_file(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("dtype", [*"?bBhHiIlLqQefdFD", ">i4", ">f8"])
def test_numbers_keep_their_dtype_and_value(dtype):
    array = np.array([0, 1, -1]).astype(dtype)
    for value in array, array[2]:
        tensor = converted(value)
        assert tensor.numpy().dtype == array.dtype.newbyteorder("=")
        assert tensor.tolist() == value.tolist()


def test_what_a_tensor_cannot_hold_passes_through():
    others = {
        "text": np.array(["a"], object),
        "name": "b",
        "none": None,
        "day": np.datetime64("2020-01-01"),
        "long": np.array([1], np.longdouble) / 3,
        "masked": np.ma.array([1, 2], mask=[False, True]),
        "words": hr.Ragged(np.array(["a"], object), [0, 1]),
    }
    assert repr(converted(others)) == repr(others)


def test_structures_ragged_and_sparse():
    sparse = pytest.importorskip("scipy.sparse")
    Pair = namedtuple("Pair", "ragged sparse")
    (pair,) = converted((Pair(hr.Ragged([7, 8, 9], [0, 2, 3]), sparse.coo_array(np.eye(2))),))
    assert [row.tolist() for row in pair.ragged.unbind()] == [[7, 8], [9]]
    assert pair.sparse.to_dense().tolist() == [[1, 0], [0, 1]]


def test_tensors_share_a_batch_but_never_the_source():
    addresses = []

    def note(batch):
        batch = batch + 1
        addresses.append(batch.__array_interface__["data"][0])
        return batch

    source = hr.Dataset.from_tensor_slices(np.zeros((4, 10_000)))
    assert [tensor.data_ptr() for tensor in source.batch(2).map(note).to_torch()] == addresses
    for tensor in source.batch(2).to_torch():
        tensor += 1
    assert not np.any(list(source))
    (flipped,) = hr.Dataset.range(3).batch(3).map(lambda x: x[::-1]).to_torch()
    assert flipped.tolist() == [2, 1, 0]


def test_a_map_style_dataset_and_its_collate_fn_run_unchanged():
    source = torch.utils.data.TensorDataset(torch.rand(10, 3), torch.arange(10))
    for collate in None, torch.utils.data.default_collate:
        loader = hr.Dataset.from_indexable(source).batch(4, collate_fn=collate).to_torch()
        assert len(loader) == 3
        torch.testing.assert_close(list(loader), list(DataLoader(source, 4)), rtol=0, atol=0)


def test_epochs_and_errors():
    loader = shuffled().to_torch()
    assert [ints(loader), ints(loader)] == [epoch(0), epoch(1)]
    loader.set_epoch(7)
    assert ints(loader) == epoch(7)
    assert ints(hr.Dataset.range(3).map(fail_at(1)).to_torch()) == [0, KeyError, 2]
    with pytest.raises(TypeError, match="infinite"):
        len(shuffled().repeat().to_torch())


@pytest.mark.parametrize("seed", [0, None])
@pytest.mark.parametrize("names_epoch", [False, True])
def test_resumes_anywhere(seed, names_epoch):
    loader = shuffled(seed).to_torch()
    batches, saved = [], []
    for number in range(3):
        saved.append((number, len(batches), loader.state_dict()))
        for batch in loader:
            batches.append(batch.tolist())
            saved.append((number, len(batches), loader.state_dict()))
    for first, done, state in saved:
        loader, rest = shuffled(seed).to_torch(), []
        loader.load_state_dict(through_a_file(state))
        assert loader.state_dict() == state
        for number in range(first, 3):
            if names_epoch:
                loader.set_epoch(number)
            rest += ints(loader)
        assert rest == batches[done:]


def test_another_epoch_replaces_a_loaded_state():
    loader = shuffled().to_torch()
    results(loader, 2)
    loader.load_state_dict(loader.state_dict())
    batches = iter(loader)
    loader.set_epoch(1)
    assert ints(batches) == epoch(1)


def test_dropping_the_loader_closes_its_pass():
    loader = shuffled().prefetch().to_torch()
    next(iter(loader))
    iterator = weakref.ref(loader._run.iterator)
    gc.disable()
    try:
        del loader
        assert iterator() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("start", "persistent"), [("fork", False), ("fork", True), ("spawn", True)]
)
def test_workers_repeat_nothing_and_need_set_epoch(start, persistent):
    dataset = hr.Dataset.range(40).shuffle(40, seed=0).distribute(2, 1).batch(4).prefetch()
    loader = dataset.to_torch()
    outer = DataLoader(
        loader, None, num_workers=2, persistent_workers=persistent, multiprocessing_context=start
    )
    assert ints(outer) == ints(dataset.iterator(epoch=0))
    assert "set_epoch" in refusal(outer)
    loader.set_epoch(3)
    assert ints(outer) == ints(dataset.iterator(epoch=3))
    with pytest.raises(hr.FailedPreconditionError, match="without the DataLoader"):
        loader.state_dict()


def test_workers_share_a_stream_with_a_drawn_seed():
    dataset = hr.Dataset.from_generator(lambda: range(9)).shuffle(9).map(np.negative)
    outer = DataLoader(dataset.to_torch(), None, num_workers=2, multiprocessing_context="fork")
    assert ints(outer) == ints(dataset.iterator(epoch=0))


def test_bad_use(monkeypatch):
    loader = shuffled().to_torch()
    with pytest.raises(hr.InvalidArgumentError, match="not a loader's state"):
        loader.load_state_dict(iter(shuffled()).state_dict())
    loader.load_state_dict(loader.state_dict())
    outer = DataLoader(loader, None, num_workers=1, multiprocessing_context="fork")
    assert "without the DataLoader" in refusal(outer)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ImportError, match=r"pip install .*\[torch\]"):
        shuffled().to_torch()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("stop", [3, 4, 5, 7])
@pytest.mark.parametrize("has_len", [True, False])
def test_lightning_resumes_exactly(tmp_path, stop, has_len):
    """From a loader without a `len`, it fetches one batch ahead."""
    lightning = pytest.importorskip("lightning")

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.zeros(())), []

        def training_step(self, batch):
            self.seen.append(batch.tolist())
            return self.weight * batch.sum()

        def validation_step(self, batch):
            assert torch.is_tensor(batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def fit(checkpoint=None):
        saver = lightning.pytorch.callbacks.ModelCheckpoint(
            tmp_path, "{step}", save_top_k=-1, every_n_train_steps=stop
        )
        trainer = lightning.Trainer(
            accelerator="cpu",
            max_epochs=3,
            logger=False,
            enable_progress_bar=False,
            callbacks=saver,
        )
        numbers = hr.Dataset.range(20) if has_len else hr.Dataset.range(20).filter(np.isfinite)
        train, valid = (numbers.shuffle(20, seed=0).distribute() for _ in range(2))
        model = Model()
        trainer.fit(
            model, train.batch(4).to_torch(), valid.batch(4).to_torch(), ckpt_path=checkpoint
        )
        return model.seen

    unbroken = fit()
    assert unbroken == epoch(0) + epoch(1) + epoch(2)
    assert fit(tmp_path / f"step={stop}.ckpt") == unbroken[stop:]


def test_accelerate_saves_and_restores_the_loader(tmp_path):
    accelerator = pytest.importorskip("accelerate").Accelerator(cpu=True)
    loader = accelerator.prepare(shuffled().to_torch())
    accelerator.register_for_checkpointing(loader)
    results(loader, 2)
    accelerator.save_state(tmp_path)
    assert ints(loader) == epoch(1)
    accelerator.load_state(tmp_path)
    assert [ints(loader), ints(loader)] == [epoch(0)[2:], epoch(1)]


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_floats_that_numpy_lacks_are_batched_as_they_are(name):
    pytest.importorskip("ml_dtypes")
    rows = torch.tensor([[1.5, -2], [0.25, 3]]).to(getattr(torch, name))
    listed = hr.Dataset.from_list(list(rows))
    for dataset in [
        listed.batch(2),
        listed.padded_batch(2),
        listed.map(lambda row: row, 1, executor="process").batch(2),
        hr.Dataset.from_tensor_slices(rows).batch(2),
        hr.Dataset.from_tensor_slices(rows).map(lambda row: row, 1, executor="process").batch(2),
    ]:
        (batch,) = dataset.to_torch()
        assert (batch.dtype, batch.float().tolist()) == (rows.dtype, rows.float().tolist())
    (padded,) = hr.Dataset.from_list([rows[0], rows[1, :1]]).padded_batch(2, None, -1).to_torch()
    assert padded.float().tolist() == [[1.5, -2], [0.25, -1]]
