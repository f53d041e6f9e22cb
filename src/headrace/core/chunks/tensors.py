"""PyTorch tensors held as arrays."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks.wrapped import Wrapped


def array_of_tensor(value: Any) -> NDArray[Any] | None:
    """A view of the value, if it is a tensor that `torch.from_numpy` would give back as it is."""
    if type(value) is getattr(sys.modules.get("torch"), "Tensor", None) and not vars(value):
        try:
            return value.numpy()  # type: ignore[no-any-return]
        except (TypeError, RuntimeError):  # NumPy cannot hold it, or it has a gradient.
            pass
    return None


def tensor_of_array(array: Any) -> Any:
    import torch

    return torch.from_numpy(array if array.flags.writeable else np.array(array))


def stack_into(target: NDArray[Any], tensors: list[Any]) -> bool:
    """Copies on torch's threads. False unless each is a plain tensor like a row of `target`."""
    out = tensor_of_array(target)
    if set(map(type, tensors)) != {type(out)} or any(map(vars, tensors)):
        return False
    try:
        if {(tensor.shape, tensor.dtype) for tensor in tensors} != {(out.shape[1:], out.dtype)}:
            return False
        sys.modules["torch"].stack(tensors, out=out)
    except RuntimeError:  # One is sparse, is on another device, or has a gradient.
        return False
    return True


class Tensors(Wrapped):
    """They become tensors again only if they are not batched."""

    __slots__ = ()

    @property
    def items(self) -> list[Any]:  # type: ignore[override]
        return list(map(tensor_of_array, self.column.rows()))

    def batches(self, size: int) -> list[Any]:
        return self.column.batches(size)
