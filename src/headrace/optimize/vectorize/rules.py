"""The known operations, each with the rule that turns it into the same one on a batch.

Since NumPy 2, a result's type and shape follow from those of the operands. So every operation is
run on specimens to learn them, and a rule only has to get the values right. A rule's parameters
are the arguments that its operations may be given, which keeps out `out=`.
"""

import inspect
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import NDArray

from headrace.optimize.vectorize import hazards
from headrace.optimize.vectorize.program import Declined
from headrace.optimize.vectorize.trace import (
    LARGE_ELEMENT,
    UNKNOWN,
    Column,
    Shared,
    Trace,
    atoms,
    is_numeric,
    specimen,
)


class _Call(NamedTuple):
    trace: Trace
    function: Callable[..., Any]
    result: Any
    """A specimen of what the function returns for one element."""

    def compute(self, batched: Callable[..., Any], *operands: Any) -> Column:
        return self.trace.compute(self.result, batched, *operands)

    def decline(self, why: str) -> Declined:
        return Declined(f"uses `{name_of(self.function)}` {why}")


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def apply(trace: Trace, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """The symbol for a known function's result."""
    name = name_of(function)
    if function not in RULES:
        raise Declined(f"uses `{name}`")
    rule = RULES[function]
    args, kwargs = trace.plain(args), {key: trace.plain(kwargs[key]) for key in kwargs}
    given = list(atoms([*args, *kwargs.values()]))
    varies = any(atom is UNKNOWN or isinstance(atom, Column) for atom in given)
    if varies and rule is _shared_only:
        raise Declined(f"calls `{name}` on an element")
    if any(atom is UNKNOWN for atom in given):
        return UNKNOWN
    try:
        inspect.signature(rule).bind(None, *args, **kwargs)
    except TypeError:
        raise Declined(f"calls `{name}` with arguments that are not known") from None
    names = tuple(kwargs)

    def invoke(*values: Any) -> Any:
        count = len(values) - len(names)
        return function(*values[:count], **dict(zip(names, values[count:], strict=True)))

    if not varies:
        return trace.share(invoke, *args, *kwargs.values())
    with np.errstate(all="ignore"):
        call = _Call(trace, function, invoke(*specimen([*args, *kwargs.values()])))
    if not is_numeric(call.result):
        raise call.decline("to make something other than NumPy bools, integers or floats")
    if not 0 < call.result.nbytes <= LARGE_ELEMENT:
        raise call.decline("to make arrays that are empty, or too large to gain from it")
    return rule(call, *args, **kwargs)


def _shared_only(call: _Call, *args: Any, dtype: Any = None) -> None:
    """Marks a pure function that may be called on anything but the element."""


# Operations on each value


def _reshaped(shape: tuple[int, ...], batch: NDArray[Any]) -> NDArray[Any]:
    return batch.reshape(len(batch), *shape)


def _operand(call: _Call, value: Any) -> Any:
    """Lines a value up with the result's axes, so that nothing broadcasts against the new one."""
    if type(value) in (tuple, list):
        value = apply(call.trace, np.array, [value], {})
    if not isinstance(value, Column) or value.specimen.ndim == call.result.ndim:
        return value
    like = value.specimen[(None,) * (call.result.ndim - value.specimen.ndim)]
    return call.trace.compute(like, partial(_reshaped, like.shape), value)


def _floats(*operands: Any) -> list[Any]:
    """The operands that hold floats, the smallest first."""
    found = [value for value in operands if np.asarray(specimen(value)).dtype.kind == "f"]
    return sorted(found, key=lambda value: (isinstance(value, Column), np.size(specimen(value))))


def _limits(dtype: np.dtype[Any]) -> tuple[int, int]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _exact(call: _Call, *values: Any) -> Column:
    """An operation whose result IEEE 754 or integer arithmetic defines to the last bit."""
    trace, function, result = call
    operands = [_operand(call, value) for value in values]
    if function in _WARN_ON_OVERFLOW and isinstance(result, np.integer):
        trace.check(partial(hazards.no_overflow, function, *_limits(result.dtype)), *operands)
    if result.dtype.kind == "f":
        floats = _floats(*operands)
        if function in _SELECTING:
            trace.check(hazards.no_ties, result.dtype, *floats)
        elif function is not np.where and len(floats) == 2 and not any(map(_is_literal, floats)):
            trace.check(hazards.no_two_nans, *floats)
    elif result.dtype == bool:
        _prepare_comparison(trace, operands)
    return call.compute(function, *operands)


def _prepare_comparison(trace: Trace, operands: list[Any]) -> None:
    common = np.result_type(*specimen(operands))
    for operand in operands:
        held = specimen(operand)
        if common.kind in "iu" and type(held) is int:
            # Some releases of NumPy crash on a strided array and an int outside its dtype.
            hazards.in_range(*_limits(common), held)
        elif _floats(operand) and getattr(held, "dtype", common) != common:
            # Widening a signaling NaN warns, but a comparison's loop may clear the flag.
            trace.check(np.asarray, operand, common)


def _is_literal(value: Any) -> bool:
    return type(value) is float and not math.isnan(value)


def _unary(call: _Call, x: Any, /) -> Column:
    return _exact(call, x)


def _binary(call: _Call, x: Any, y: Any, /) -> Column:
    return _exact(call, x, y)


def _where(call: _Call, condition: Any, x: Any, y: Any, /) -> Column:
    return _exact(call, condition, x, y)


def _clip(
    call: _Call,
    x: Any,
    /,
    a_min: Any = None,
    a_max: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Column:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    return _exact(call._replace(function=np.clip), x, low, high)


def _round(call: _Call, x: Column, /, decimals: Any = 0) -> Column:
    if call.result.dtype.kind != "f":
        raise call.decline("on integers")
    return call.compute(np.round, x, call.trace.pin(decimals))


def _approximate(call: _Call, x: Column, /) -> Column:
    return _same_routine(call, call.function, x)


def _same_routine(call: _Call, batched: Callable[..., Any], x: Column, *constants: Any) -> Column:
    """A function with no one right answer. NumPy picks its routine by dtype and strides."""
    dtype, scalar = call.result.dtype, not call.result.ndim
    if not (
        dtype.itemsize >= 4
        and x.specimen.flags.c_contiguous
        and min(x.specimen.strides, default=0) >= 0  # The flag overlooks an axis of size 1.
        and hazards.rounds_alike(call.function, batched, dtype, scalar)
    ):
        raise call.decline(f"on {x.specimen.dtype} values that could round differently in a batch")
    return call.compute(lambda x, *rest: batched(x.copy(), *rest), x, *constants)


def _power(call: _Call, base: Any, exponent: Any, /) -> Column:
    if np.asarray(specimen(base)).dtype == bool:
        raise call.decline("on bools")
    if type(specimen(base)) is np.ndarray and getattr(specimen(exponent), "ndim", None) == 0:
        # In NumPy 2.0 the value of such an exponent can decide the dtype.
        raise call.decline("on an array, with a NumPy scalar for its exponent")
    if call.result.dtype.kind != "f":
        return _exact(call._replace(function=np.power), base, exponent)
    if isinstance(exponent, Column) or np.ndim(specimen(exponent)) or type(base) is not Column:
        raise call.decline("on floats with an exponent that varies")
    batched = call.function
    if call.function is operator.pow and isinstance(base.specimen, np.generic):
        # A scalar calls the C library's `pow`, which of the ufuncs only `float_power` does.
        if (base.specimen.dtype, type(specimen(exponent))) not in _PLAIN_POWERS:
            raise call.decline(f"on {base.specimen.dtype} scalars, which round unlike arrays")
        batched = np.float_power
    if not _is_literal(exponent) and _floats(exponent):
        call.trace.check(hazards.no_two_nans, exponent, base)
    return _same_routine(call, batched, base, exponent)


def _astype(call: _Call, x: Column, /, dtype: Any, *, copy: Any = True) -> Column:
    call.trace.pin(copy)
    return _cast(call, x, wraps=True)


def _convert(call: _Call, x: Any, /, dtype: Any = None) -> Column:
    if isinstance(x, Column):
        return _cast(call, x, wraps=False)
    items = [_cast(call, item, wraps=False, whole=False) for item in _columns(call, x)]
    return call.compute(lambda *batches: np.stack(batches, 1), *items)


def _cast(call: _Call, x: Column, *, wraps: bool, whole: bool = True) -> Column:
    source, target = x.specimen.dtype, call.result.dtype
    if (
        target.kind in "iu"
        and not np.can_cast(source, target)
        and (source.kind == "f" or not wraps)
    ):
        call.trace.check(hazards.in_range, *_limits(target), x)
    like = call.result if whole else np.zeros(x.specimen.shape, target)
    return call.trace.compute(like, np.ndarray.astype, x, target)


# Operations that move values


def _columns(call: _Call, items: Any) -> list[Column]:
    if type(items) not in (tuple, list) or not all(isinstance(item, Column) for item in items):
        raise call.decline("on anything but a flat list of an element's values")
    return list(items)


def _join(call: _Call, arrays: Any, /, axis: Any = 0) -> Column:
    join, axis = call.function, normalize_axis_index(call.trace.pin(axis), call.result.ndim) + 1
    return call.compute(lambda *batches: join(batches, axis), *_columns(call, arrays))


def _rearrange(call: _Call, x: Any, /, *args: Any, **kwargs: Any) -> Column:
    """An operation that only moves values. Running it on their positions shows where to."""
    args, values = call.trace.pin(args), call.trace.pin(list(kwargs.values()))
    if not isinstance(x, Column) or any(isinstance(atom, str) for atom in atoms([args, values])):
        raise call.decline("on a list, or with an `order`")
    size = x.specimen.size
    positions = np.arange(size).reshape(x.specimen.shape)
    moved = np.asarray(call.function(positions, *args, **dict(zip(kwargs, values, strict=True))))
    if np.array_equal(moved.ravel(), positions.ravel()):
        return call.compute(partial(_reshaped, moved.shape), x)
    return call.compute(lambda batch: _reshaped((size,), batch).take(moved, axis=1), x)


def _index(call: _Call, x: Any, index: Any, /) -> Column:
    held = specimen(index)
    if is_numeric(held) and (isinstance(index, Column) or type(held) is np.ndarray):
        if held.dtype == bool or not np.can_cast(held.dtype, np.intp):
            raise call.decline(f"with an index of {held.dtype}")
        if isinstance(x, Shared):
            return call.compute(operator.getitem, x, index)
        if isinstance(index, Shared):
            return call.compute(partial(np.take, axis=1), x, index)
    index = call.trace.pin(index)
    parts = index if type(index) is tuple else (index,)
    if all(part is None or part is ... or type(part) in (int, slice) for part in parts):
        return call.compute(operator.getitem, x, (slice(None), *parts))
    return _rearrange(call, x, index)


# Reductions


def _reduce(call: _Call, x: Any, /, axis: Any = None, *, keepdims: Any = False) -> Column:
    """Only those whose result is the same in whatever order they take the values."""
    trace, function, result = call
    axis, _ = trace.pin((axis, keepdims))
    if not isinstance(x, Column):
        raise call.decline("on a list")
    dtype, shape, name = x.specimen.dtype, x.specimen.shape, name_of(function)
    if result.dtype.kind == "f":
        if name in ("min", "max", "amin", "amax"):
            trace.check(hazards.no_ties, dtype, x)
        elif dtype.kind == "f" or dtype.itemsize > 4:  # Smaller integers add up exactly.
            raise call.decline(f"on {dtype}, whose rounding depends on the order of the values")
    if axis is None:
        shape, axis = (x.specimen.size,), 0
    axes = tuple(each + 1 for each in normalize_axis_tuple(axis, len(shape)))
    along, result_shape = axes[0] if len(axes) == 1 else axes, result.shape
    return call.compute(
        lambda batch: _reshaped(result_shape, function(_reshaped(shape, batch), along)), x
    )


def _method(name: str) -> Callable[..., Any]:
    def method(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(owner, name)(*args, **kwargs)

    method.__name__ = name
    return method


def _functions(module: Any, names: str) -> list[Any]:
    return [getattr(module, name) for name in names.split()]


_WARN_ON_OVERFLOW = {abs, *_functions(operator, "abs add mul neg sub")}
_SELECTING = set(_functions(np, "clip fmax fmin maximum minimum"))
_PLAIN_POWERS = {(np.dtype(float), int), (np.dtype(float), float)}
_REDUCTIONS = "all any argmax argmin max mean min prod sum"

_METHODS_BY_RULE: dict[Callable[..., Any], str] = {
    _astype: "astype",
    _clip: "clip",
    _round: "round",
    _rearrange: "copy flatten ravel repeat reshape squeeze swapaxes transpose",
    _reduce: _REDUCTIONS,
}
_FUNCTIONS_BY_RULE: dict[Callable[..., Any], list[Any]] = {
    _unary: [
        abs,
        *_functions(operator, "abs invert neg"),
        *_functions(np, "absolute ceil fabs floor invert isfinite isinf isnan logical_not"),
        *_functions(np, "negative rint sign sqrt square trunc"),
    ],
    _binary: [
        *_functions(operator, "add and_ floordiv lshift mod mul or_ rshift sub truediv xor"),
        *_functions(operator, "eq ge gt le lt ne"),
        *_functions(np, "add divide floor_divide fmax fmin maximum minimum multiply remainder"),
        *_functions(np, "subtract bitwise_and bitwise_or bitwise_xor left_shift right_shift"),
        *_functions(np, "equal greater greater_equal less less_equal not_equal"),
        *_functions(np, "logical_and logical_or logical_xor"),
    ],
    _approximate: [
        *_functions(np, "cbrt exp exp2 expm1 log log10 log1p log2 deg2rad rad2deg"),
        *_functions(np, "arccos arcsin arctan cos cosh sin sinh tan tanh"),
    ],
    _power: [operator.pow, np.power],
    _where: [np.where],
    _clip: [np.clip],
    _round: [np.round],
    _convert: [
        *_functions(np, "array asarray bool_ float16 float32 float64"),
        *_functions(np, "int8 int16 int32 int64 uint8 uint16 uint32 uint64"),
    ],
    _join: [np.concatenate, np.stack],
    _rearrange: [
        *_functions(np, "expand_dims flip fliplr flipud moveaxis ravel repeat reshape roll"),
        *_functions(np, "rot90 squeeze swapaxes tile transpose"),
    ],
    _index: [operator.getitem],
    _reduce: _functions(np, f"{_REDUCTIONS} amax amin"),
    _shared_only: [
        *(bool, float, int, max, min, round),
        *_functions(math, "exp log sqrt"),
        *_functions(np, "arange eye full ones zeros"),
    ],
}

METHODS = {name: _method(name) for names in _METHODS_BY_RULE.values() for name in names.split()}
"""For each known method of arrays and scalars, a function that calls it."""

RULES = {function: rule for rule, group in _FUNCTIONS_BY_RULE.items() for function in group} | {
    METHODS[name]: rule for rule, names in _METHODS_BY_RULE.items() for name in names.split()
}
