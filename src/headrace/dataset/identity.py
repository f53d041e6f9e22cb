"""The simplest random-access dataset."""

import numpy as np

from headrace.core import arguments
from headrace.dataset import Dataset
from headrace.ops.sources import Identity


class IdentityIndexedDataset(Dataset):
    """Holds 0 to `size - 1` as uint64, for any size from 1 to 2**64 - 1.

    >>> IdentityIndexedDataset(2**64 - 1)[-1]
    np.uint64(18446744073709551614)
    """

    def __init__(self, size: int, name: str | None = None) -> None:
        size = arguments.integer("size", size, 1, 2**64 - 1)
        super().__init__(Identity(0, size, 1, np.dtype(np.uint64), name=name))
