import time

import numpy as np
import pytest

import headrace as hr

from conformance import operator
from support import Spy, eventually, fail_at, ints, outcomes, results

torch = pytest.importorskip("torch")

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
on_each_device = pytest.mark.parametrize("device", DEVICES)


def _to_numpy(element):
    return {key: value.cpu().numpy() for key, value in element.items()}


TestToDevice = operator(lambda ds: ds.prefetch_to_device(DEVICES[-1], 4).map(_to_numpy))


@on_each_device
def test_numbers_become_tensors_and_all_else_passes_through(device):
    marker = object()
    kept = {
        "text": np.array(["a\0", "é"], object),
        "raw": b"\xff",
        "none": None,
        "dates": np.array(["2020-01-01"], "M8[D]"),
        "wide": np.array([1], np.longdouble) / 3,
        "masked": np.ma.array([1, 2], mask=[False, True]),
    }
    numbers = (np.array([2**40]), [torch.ones(2), "x"], np.float64(0.1), np.zeros((0, 3), bool))
    dataset = hr.Dataset.range(1).map(lambda _: (numbers, kept, marker))
    (((large, (listed, text), scalar, empty), others, same),) = dataset.prefetch_to_device(device)
    assert {tensor.device.type for tensor in (large, listed, scalar, empty)} == {device}
    assert (large.item(), scalar.item(), text, empty.shape) == (2**40, 0.1, "x", (0, 3))
    assert outcomes([others]) == outcomes([kept])
    assert same is marker


@on_each_device
@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
def test_ragged_and_sparse_batches(device):
    rows = hr.Dataset.from_list([np.array([1, 2]), np.array([3])])
    (ragged,) = rows.ragged_batch(2).prefetch_to_device(device)
    (sparse,) = rows.sparse_batch(2, [3]).prefetch_to_device(device)
    assert ragged.device.type == sparse.device.type == device
    assert [row.tolist() for row in ragged.unbind()] == [[1, 2], [3]]
    assert sparse.to_dense().tolist() == [[1, 2, 0], [3, 0, 0]]


@on_each_device
def test_a_checkpoint_restores_onto_any_device_or_none(device):
    def stream(spy=lambda x: x):
        return hr.Dataset.range(40).map(fail_at(6)).filter(lambda x: x % 2).map(spy).batch(2)

    spy = Spy()
    with iter(stream(spy).prefetch_to_device(device, 4)) as iterator:
        next(iterator)
        eventually(lambda: len(spy.calls) >= 8)
        state = iterator.state_dict()
    with iter(stream()) as on_host:
        on_host.load_state_dict(state)
        assert outcomes(on_host) == outcomes(stream())[1:]
    with iter(stream().prefetch_to_device(torch.device(device))) as again:
        again.load_state_dict(state)
        failure, *rest = results(again)
    assert "KeyError: 6" in str(failure)
    assert {tensor.device.type for tensor in rest} == {device}
    assert [tensor.tolist() for tensor in rest] == ints(stream())[2:]


@pytest.mark.parametrize("size", [0, 1, 5])
def test_it_runs_exactly_its_buffer_ahead(size):
    spy = Spy()
    iterator = iter(hr.Dataset.range(100).map(spy).prefetch_to_device("cpu", size))
    results(iterator, 20)
    eventually(lambda: len(spy.calls) >= 20 + size)
    time.sleep(0.03)
    assert len(spy.calls) == 20 + size


@on_each_device
def test_it_reports_its_buffer_like_any_prefetch(device):
    aggregator = hr.StatsAggregator()
    dataset = hr.Dataset.range(30).batch(3).prefetch_to_device(device, 4)
    iterator = iter(dataset.apply(hr.set_stats_aggregator(aggregator)))
    assert len(list(iterator)) == 10
    utilization = aggregator.histograms["PrefetchToDevice::buffer_utilization"]
    assert utilization.count == aggregator.histograms["PrefetchToDevice::wait_time"].count == 10
    assert 0 < utilization.min <= utilization.max <= 1
    assert aggregator.scalars["PrefetchToDevice::buffer_capacity"] == 4
    stages = [(stage.kind, stage.buffer_capacity) for stage in iterator.profile().stages]
    assert stages[1:] == [("prefetch_to_device", 4), ("batch", None), ("range", None)]


def test_other_devices_and_random_access():
    dataset = hr.Dataset.range(6).batch(2)
    assert dataset.prefetch_to_device("meta").peek().is_meta
    assert torch.equal(dataset.prefetch_to_device("cpu")[2], torch.tensor([4, 5]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["/gpu:0"], "such as \"cuda:0\", not '/gpu:0'"),
        (["cuda:99"], r"PyTorch finds \d+ cuda devices"),
        ([0], "a JAX device, or a JAX Sharding, not 0"),
        (["cpu", -2], "`buffer_size` must be at least 0"),
    ],
)
def test_wrong_arguments_fail_when_built(arguments, message):
    with pytest.raises(hr.InvalidArgumentError, match=message):
        hr.Dataset.range(3).prefetch_to_device(*arguments)


class TestCuda:
    __test__ = "cuda" in DEVICES

    LONG_KERNEL = 2_000_000_000  # Clock cycles, which is about a second.

    @staticmethod
    def batches(count, spy=lambda x: x):
        """Of 16 MB, each filled with its index."""
        return hr.Dataset.range(count).map(spy).map(lambda x: np.full(2**22, x, np.int32))

    def test_copies_go_on_while_a_step_runs(self):
        list(self.batches(8).prefetch_to_device("cuda", 2))  # Allocating may wait for the device.
        torch.cuda._sleep(self.LONG_KERNEL)
        arrived = list(self.batches(8).prefetch_to_device("cuda", 2))
        assert not torch.cuda.current_stream().query()
        assert [batch.unique().item() for batch in arrived] == list(range(8))

    def test_a_batch_is_whole_on_any_stream(self):
        for index, batch in enumerate(self.batches(50).prefetch_to_device("cuda", 1)):
            with torch.cuda.stream(torch.cuda.Stream()):
                assert batch[-1].item() == index

    @pytest.mark.parametrize("own_stream", [False, True])
    def test_a_queued_step_reads_its_own_batch(self, own_stream):
        sums = []
        with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
            torch.ones(2**22, dtype=torch.int32, device="cuda").sum()  # Loading a kernel waits.
            for batch in self.batches(30).prefetch_to_device("cuda", 2):
                torch.cuda._sleep(self.LONG_KERNEL // 50)
                sums.append(batch.sum())
            assert [total.item() for total in sums] == [index * 2**22 for index in range(30)]

    def test_buffers_are_reused(self):
        def allocations():
            for _ in self.batches(40).prefetch_to_device("cuda", 2):
                pass
            pinned = torch.cuda.host_memory_stats()["num_host_alloc"]
            return np.array([pinned, torch.cuda.memory_stats()["num_device_alloc"]])

        first = allocations()
        assert first.min() > 0
        assert (allocations() - first).max() <= 2

    def test_a_tensor_on_the_device_stays_there(self):
        dataset = hr.Dataset.range(3).map(lambda x: torch.full([2], x, device="cuda"))
        assert [t.tolist() for t in dataset.prefetch_to_device("cuda:0")] == [
            [0, 0],
            [1, 1],
            [2, 2],
        ]
