"""PyTorch tensors held as arrays, which are far quicker to stack and to pickle."""

import sys
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks.base import Chunk, Indices, Ownership, Rows, concat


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


class Tensors(Rows):
    """They become tensors again only if they are not batched."""

    __slots__ = ("arrays",)
    ownership = Ownership.OWNED

    def __init__(self, arrays: Chunk) -> None:
        self.arrays = arrays
        self.length = arrays.length

    def __reduce__(self) -> Any:
        return Tensors, (self.arrays,)

    @property
    def items(self) -> list[Any]:  # type: ignore[override]
        return list(map(tensor_of_array, self.arrays.rows()))

    def slice(self, start: int, stop: int) -> Chunk:
        return Tensors(self.arrays.slice(start, stop))

    def take(self, indices: Indices) -> Chunk:
        return Tensors(self.arrays.take(indices))

    @classmethod
    def join(cls, chunks: Sequence[Self]) -> Chunk:
        return Tensors(concat(chunk.arrays for chunk in chunks))

    def batches(self, size: int) -> list[Any]:
        return self.arrays.batches(size)

    def nbytes(self) -> int:
        return self.arrays.nbytes()

    def lend(self) -> Chunk:
        return Tensors(self.arrays.lend())
