"""The compiled loop behind `Spans`."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from headrace.core.jit import kernel


@intrinsic  # type: ignore[untyped-decorator]
def _memcpy(typing_context: Any, target: Any, source: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointers = [builder.inttoptr(address, cgutils.voidptr_t) for address in values[:2]]
        cgutils.raw_memcpy(builder, *pointers, values[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate


@kernel
def copy_spans(
    source: NDArray[np.uint8],
    starts: NDArray[np.int64],
    ends: NDArray[np.int64],
    target: NDArray[np.uint8],
    offsets: NDArray[np.int64],
    width: int,
) -> None:
    """Copies each span of `source` to its offset in `target`, in items of `width` bytes."""
    for index in range(len(starts)):
        start, end, offset = starts[index] * width, ends[index] * width, offsets[index] * width
        if not (0 <= start <= end <= len(source) and 0 <= offset <= len(target) - (end - start)):
            raise IndexError("A span lies outside its buffer.")
        _memcpy(
            np.int64(target.ctypes.data) + offset, np.int64(source.ctypes.data) + start, end - start
        )
