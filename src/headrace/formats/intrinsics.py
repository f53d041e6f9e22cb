"""Machine operations for the kernels: unaligned little-endian loads, and CRC-32C."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from headrace.core.jit import inline

Bytes = NDArray[np.uint8]

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_POLYNOMIAL = 0x82F63B78  # Castagnoli's, with its bits reversed.


@intrinsic  # type: ignore[untyped-decorator]
def _load(typing_context: Any, data: Any, index: Any, bits: Any) -> Any:
    if not isinstance(bits, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, values[0])
        if context.enable_boundscheck:
            last = builder.add(values[1], _I64(bits.literal_value // 8 - 1))
            for position in values[1], last:
                cgutils.do_boundscheck(context, builder, position, array.nitems)
        kind = ir.IntType(bits.literal_value)
        pointer = builder.bitcast(builder.gep(array.data, [values[1]]), kind.as_pointer())
        word = builder.load(pointer, align=1)
        return word if kind.width == 64 else builder.zext(word, _I64)

    return types.int64(data, types.int64, bits), generate


@inline
def load8(data: Bytes, index: int) -> int:
    """The caller has checked `index` against the buffer, as for the other loads."""
    return _load(data, index, 8)  # type: ignore[no-any-return]


@inline
def load32(data: Bytes, index: int) -> int:
    return _load(data, index, 32)  # type: ignore[no-any-return]


@inline
def load64(data: Bytes, index: int) -> int:
    return _load(data, index, 64)  # type: ignore[no-any-return]


@intrinsic  # type: ignore[untyped-decorator]
def store_or_discard(
    typing_context: Any, wanted: Any, out: Any, index: Any, word: Any, spare: Any
) -> Any:
    """`out[index] = word` if `wanted`, without a branch: else it goes to the unused `spare[0]`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target, scratch = (
            context.make_array(signature.args[at])(context, builder, values[at]) for at in (1, 4)
        )
        if context.enable_boundscheck:
            with builder.if_then(values[0]):
                cgutils.do_boundscheck(context, builder, values[2], target.nitems)
        kind = ir.IntType(out.dtype.bitwidth)
        places = builder.gep(target.data, [values[2]]), scratch.data
        pointers = [builder.bitcast(place, kind.as_pointer()) for place in places]
        value = values[3] if kind.width == 64 else builder.trunc(values[3], kind)
        builder.store(value, builder.select(values[0], *pointers))

    return types.void(types.boolean, out, types.int64, types.int64, spare), generate


@intrinsic  # type: ignore[untyped-decorator]
def trailing_zeros(typing_context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _crc_step(typing_context: Any, crc: Any, word: Any, bits: Any) -> Any:
    """Extends a CRC-32C by the low 8 or 64 bits of a word, in one instruction if possible."""
    if not isinstance(bits, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        triple, _, features = context.codegen().magic_tuple()
        features, wide = features.split(","), bits.literal_value == 64
        crc, word = builder.trunc(values[0], _I32), values[1]
        if triple.startswith("x86_64") and "+crc32" in features:
            name = "llvm.x86.sse42.crc32." + ("64.64" if wide else "32.8")
            operands = [values[0], word] if wide else [crc, builder.trunc(word, ir.IntType(8))]
        elif triple.startswith(("aarch64", "arm64")) and ("+crc" in features or "apple" in triple):
            name = "llvm.aarch64.crc32c" + ("x" if wide else "b")
            operands = [crc, word if wide else builder.trunc(word, _I32)]
        else:
            return _crc_by_shifts(builder, values[0], word, bits.literal_value)
        kind = ir.FunctionType(operands[0].type, [operand.type for operand in operands])
        result = builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)
        return result if result.type == _I64 else builder.zext(result, _I64)

    return types.int64(types.int64, types.int64, bits), generate


def _crc_by_shifts(builder: Any, crc: Any, word: Any, bits: int) -> Any:
    state = builder.xor(crc, word)
    for _ in range(bits):
        feedback = builder.mul(builder.and_(state, _I64(1)), _I64(_POLYNOMIAL))
        state = builder.xor(builder.lshr(state, _I64(1)), feedback)
    return state


@inline
def crc32c(data: Bytes, start: int, end: int) -> int:
    crc = 0xFFFFFFFF
    while start + 8 <= end:
        crc = _crc_step(crc, load64(data, start), 64)
        start += 8
    while start < end:
        crc = _crc_step(crc, load8(data, start), 8)
        start += 1
    return crc ^ 0xFFFFFFFF
