"""Sends elements to a torch device. On CUDA the copy overlaps the training step."""

from collections.abc import Callable
from functools import cache
from typing import Any

from headrace.core.errors import InvalidArgumentError
from headrace.core.extras import require
from headrace.integrations.arrays import map_arrays
from headrace.integrations.tensors import to_tensors
from headrace.ops.transfer import Device


def torch_device(target: Any) -> Device:
    torch = require("torch", "torch", f"`prefetch_to_device({target!r})`")
    try:
        device = torch.device(target)
    except RuntimeError as error:
        raise InvalidArgumentError(
            f'`device` must name a torch device, such as "cuda:0", not {target!r}. For JAX, pass '
            "one of `jax.devices()` or a Sharding."
        ) from error
    count = getattr(getattr(torch, device.type, None), "device_count", None)
    if count and (device.index or 0) >= count():
        raise InvalidArgumentError(
            f"`device` is {str(device)!r}, but PyTorch finds {count()} {device.type} devices."
        )
    return (_CudaDevice if device.type == "cuda" else _TorchDevice)(torch, device)


class _TorchDevice(Device):
    def __init__(self, torch: Any, device: Any) -> None:
        self._torch = torch
        self._device = device

    def send(self, element: Any) -> Any:
        return self._map_tensors(lambda tensor: tensor.to(self._device), element)

    def _map_tensors(self, function: Callable[[Any], Any], element: Any) -> Any:
        def visit(leaf: Any, _: str) -> Any:
            value = to_tensors(self._torch, leaf)
            return function(value) if self._torch.is_tensor(value) else leaf

        return map_arrays(visit, element)


class _CudaDevice(_TorchDevice):
    def current(self) -> Device:
        index = self._device.index
        index = self._torch.cuda.current_device() if index is None else index
        return _CudaDevice(self._torch, self._torch.device("cuda", index))

    def send(self, element: Any) -> Any:
        cuda = self._torch.cuda
        copies: list[Any] = []
        with cuda.device(self._device):
            placed = self._map_tensors(lambda tensor: self._copy(tensor, copies), element)
            done = cuda.Event(blocking=True)  # The thread sleeps instead of spinning.
            done.record(_copy_stream(cuda, self._device))
        done.synchronize()
        return placed, copies

    def hand_over(self, placed: Any) -> Any:
        element, copies = placed
        stream = self._torch.cuda.current_stream(self._device)
        for tensor in copies:
            # Or a later copy could take its memory while a queued step has yet to read it.
            tensor.record_stream(stream)
        return element

    def _copy(self, tensor: Any, copies: list[Any]) -> Any:
        torch = self._torch
        if tensor.is_cpu and tensor.layout is torch.strided and not tensor.is_nested:
            # Torch keeps a pool of pinned buffers, and reuses one only once its copy has ended.
            with torch.cuda.stream(_copy_stream(torch.cuda, self._device)):
                copies.append(tensor.pin_memory().to(self._device, non_blocking=True))
            return copies[-1]
        if tensor.is_cpu and tensor.layout is torch.jagged and tensor.lengths() is None:
            parts = (self._copy(part, copies) for part in (tensor.values(), tensor.offsets()))
            return torch.nested.nested_tensor_from_jagged(*parts)
        if tensor.is_cpu and tensor.is_sparse:
            parts = (self._copy(part, copies) for part in (tensor._indices(), tensor._values()))
            return torch.sparse_coo_tensor(*parts, tensor.shape, check_invariants=False)
        return tensor.to(self._device)


@cache
def _copy_stream(cuda: Any, device: Any) -> Any:
    """One for all runs, since torch keeps freed memory for the stream that allocated it."""
    return cuda.Stream(device)
