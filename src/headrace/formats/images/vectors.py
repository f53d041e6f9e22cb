"""The vector operations of the image kernels, which the compiler does not find by itself."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from headrace.core.jit import inline

_FLOAT, _I32, _I64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_PIXEL, _ROW = ir.VectorType(_FLOAT, 4), ir.VectorType(_FLOAT, 8)
_FUSED = ("contract",)

_COSINES = [
    [math.cos((2 * x + 1) * k * math.pi / 16) / (2 if k else math.sqrt(8)) for x in range(8)]
    for k in range(8)
]


def _arrays(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    return [
        context.make_array(kind)(context, builder, value)
        if isinstance(kind, types.Array)
        else value
        for kind, value in zip(signature.args, values, strict=True)
    ]


def _address(context: Any, builder: Any, array: Any, index: Any, kind: Any) -> Any:
    """Of a vector that starts at an item of a contiguous array."""
    if context.enable_boundscheck:
        for item in index, builder.add(index, _I64(kind.count - 1)):
            cgutils.do_boundscheck(context, builder, item, array.nitems)
    return builder.bitcast(builder.gep(array.data, [index]), kind.as_pointer())


def _spread(builder: Any, array: Any, index: Any, kind: Any) -> Any:
    """One item of an array in every lane."""
    first = builder.insert_element(
        kind(None), builder.load(builder.gep(array.data, [index])), _I32(0)
    )
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, kind.count)(None))


def _sum(builder: Any, total: Any, factors: Any) -> Any:
    for left, right in factors:
        total = builder.fadd(total, builder.fmul(left, right, flags=_FUSED), flags=_FUSED)
    return total


@inline
def sample(level: Any) -> Any:
    """The nearest of 0 to 255. It stays in 32 bits, so that a loop of it fills a vector."""
    return np.int32(min(max(level + np.float32(0.5), np.float32(0)), np.float32(255)))


@intrinsic  # type: ignore[untyped-decorator]
def byte_swap(typing_context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bswap(values[0])

    return types.uint64(types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def blend(typing_context: Any, target: Any, index: Any, row: Any, first: Any, weights: Any) -> Any:
    """Sets pixel `index` to the sum of the pixels from `first` on, times `weights[index]`.

    The weights are even in number. A pixel is a vector of four lanes, the last of them spare.
    """

    def generate(context: Any, builder: Any, *call: Any) -> None:
        target, index, row, first, weights = _arrays(context, builder, *call)

        def pixel(array: Any, position: Any) -> Any:
            return _address(context, builder, array, builder.mul(position, _I64(3)), _PIXEL)

        def factors(tap: Any) -> Any:
            weight = _spread(builder, weights, builder.add(builder.mul(index, taps), tap), _PIXEL)
            return weight, builder.load(pixel(row, builder.add(first, tap)), align=4)

        taps = builder.extract_value(weights.shape, 1)
        total = cgutils.alloca_once_value(builder, _PIXEL(None))
        with cgutils.for_range_slice(builder, _I64(0), taps, _I64(2)) as (tap, _):
            pair = factors(tap), factors(builder.add(tap, _I64(1)))
            builder.store(_sum(builder, builder.load(total), pair), total)
        builder.store(builder.load(total), pixel(target, index), align=4)

    return types.void(target, types.int64, row, types.int64, weights), generate


@intrinsic  # type: ignore[untyped-decorator]
def inverse_dct(typing_context: Any, block: Any, plane: Any, top: Any, left: Any) -> Any:
    """Turns 64 coefficients into 8 x 8 samples of a plane, and sets the coefficients to zero."""

    def generate(context: Any, builder: Any, *call: Any) -> None:
        block, plane, top, left = _arrays(context, builder, *call)
        rows = []
        for v in range(8):
            terms = [_spread(builder, block, _I64(8 * v + u), _ROW) for u in range(8)]
            rows.append(_sum(builder, _ROW(-0.0), zip(terms, map(_ROW, _COSINES), strict=True)))
            builder.store(_ROW(None), _address(context, builder, block, _I64(8 * v), _ROW), align=4)
        width = builder.extract_value(plane.shape, 1)
        for y in range(8):
            cosines = [_ROW(wave[y]) for wave in _COSINES]
            levels = _sum(builder, _ROW(128.5), zip(cosines, rows, strict=True))
            for keeps, limit in (">", _ROW(0.0)), ("<", _ROW(255.0)):
                levels = builder.select(builder.fcmp_ordered(keeps, levels, limit), levels, limit)
            samples = builder.fptosi(levels, ir.VectorType(_I32, 8))
            samples = builder.trunc(samples, ir.VectorType(ir.IntType(8), 8))
            at = builder.add(builder.mul(builder.add(top, _I64(y)), width), left)
            builder.store(samples, _address(context, builder, plane, at, samples.type), align=1)

    return types.void(block, plane, types.int64, types.int64), generate
