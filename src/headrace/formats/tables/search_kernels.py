"""Searches text for bytes, a window at a time. The text must be at least one window long."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from headrace.core.jit import inline
from headrace.formats.intrinsics import load64, trailing_zeros

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]

SPACE, QUOTE = b' "'
WINDOW = 64


def padded(data: Bytes) -> Bytes:
    """Long enough for the kernels."""
    return data if len(data) >= WINDOW else np.append(data, np.zeros(WINDOW, np.uint8))


@intrinsic  # type: ignore[untyped-decorator]
def _window_bits(typing_context: Any, data: Any, at: Any, low: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array, at = context.make_array(data)(context, builder, values[0]), values[1]
        if context.enable_boundscheck:
            for index in at, builder.add(at, at.type(WINDOW - 1)):
                cgutils.do_boundscheck(context, builder, index, array.nitems)
        kind, lanes = (ir.VectorType(ir.IntType(bits), WINDOW) for bits in (8, 32))
        firsts = (builder.insert_element(kind(None), byte, at.type(0)) for byte in values[2:])
        lows, counts = (builder.shuffle_vector(first, first, lanes(None)) for first in firsts)
        pointer = builder.bitcast(builder.gep(array.data, [at]), kind.as_pointer())
        found = builder.icmp_unsigned(
            "<", builder.sub(builder.load(pointer, align=1), lows), counts
        )
        return builder.bitcast(found, at.type)

    return types.uint64(data, types.int64, types.uint8, types.uint8), generate


@inline
def byte_at(data: Bytes, at: int) -> int:
    # An unsigned index needs no test for being negative.
    return np.int64(data[np.uint64(at)])  # type: ignore[return-value]


@inline
def bits(data: Bytes, at: int, low: int, count: int) -> np.uint64:
    """A bit for each byte of the window at `at` that has one of `count` values from `low` on."""
    start = min(at, len(data) - WINDOW)
    found = _window_bits(data, start, np.uint8(low), np.uint8(count))
    return found >> np.uint64(at - start)  # type: ignore[no-any-return]


@inline
def lowest(found: np.uint64) -> int:
    """The index of the first bit that is set, or the size of a window."""
    return trailing_zeros(np.int64(found))  # type: ignore[no-any-return]


@inline
def next_of(data: Bytes, at: int, one: int, other: int, low: int, count: int) -> int:
    """Where either byte comes, or any of `count` from `low` on, or else the end."""
    while at < len(data):
        found = bits(data, at, one, 1) | bits(data, at, other, 1) | bits(data, at, low, count)
        if found:
            return at + lowest(found)
        at += WINDOW
    return len(data)


@inline
def holds(data: Bytes, at: int, other: Bytes, start: int, stop: int) -> bool:
    """Whether `other[start:stop]` comes at `at`."""
    if at + stop - start > len(data):
        return False
    differences, shift = 0, at - start
    if stop - start >= 8:
        while start < stop - 8:
            differences |= load64(data, start + shift) ^ load64(other, start)
            start += 8
        return not differences | load64(data, stop - 8 + shift) ^ load64(other, stop - 8)
    for index in range(start, stop):
        differences |= byte_at(data, index + shift) ^ byte_at(other, index)
    return not differences
