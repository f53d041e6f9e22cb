"""The compiled loops behind `Spans`."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from headrace.core.jit import kernel, kernel_with_gil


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


@intrinsic  # type: ignore[untyped-decorator]
def _replace_object(typing_context: Any, slot: Any, source: Any, count: Any, text: Any) -> Any:
    """Puts a new `bytes` or `str` where an object was, and says whether it could be made."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        python = context.get_python_api(builder)
        slot = builder.inttoptr(values[0], python.pyobj.as_pointer())
        kind = ir.FunctionType(python.pyobj, [python.cstring, python.py_ssize_t])
        makers = [
            cgutils.get_or_insert_function(builder.module, kind, f"Py{name}_FromStringAndSize")
            for name in ("Unicode", "Bytes")
        ]
        source = builder.inttoptr(values[1], python.cstring)
        new = builder.call(builder.select(values[3], *makers), [source, values[2]])
        made = cgutils.is_not_null(builder, new)
        with builder.if_else(made, likely=True) as (then, otherwise):
            with then:
                python.decref(builder.load(slot))
                builder.store(new, slot)
            with otherwise:
                python.err_clear()
        return made

    return types.boolean(types.int64, types.int64, types.int64, types.boolean), generate


@kernel_with_gil
def make_objects(
    source: NDArray[np.uint8],
    starts: NDArray[np.int64],
    ends: NDArray[np.int64],
    text: bool,
    slots: NDArray[np.intp],
) -> bool:
    """Makes `bytes`, or text, of each span. `slots` is the memory of a new array of objects.

    Returns False if one cannot be made: it is not UTF-8, or there is no memory.
    """
    for index in range(len(slots)):
        start, end = starts[index], ends[index]
        if start != end and not 0 <= start < end <= len(source):
            raise IndexError("A span lies outside its buffer.")
        slot = np.int64(slots.ctypes.data) + index * slots.itemsize
        if not _replace_object(
            slot, np.int64(source.ctypes.data) + max(start, 0), end - start, text
        ):
            return False
    return True
