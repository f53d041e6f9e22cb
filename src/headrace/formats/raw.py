"""Reinterprets bytes as numbers."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core import arguments
from headrace.core.errors import InvalidArgumentError
from headrace.core.spec import as_dtype
from headrace.core.stacking import as_array

_BYTES = bytes | bytearray | memoryview
_IS_LITTLE = sys.byteorder == "little"
_NUMBERS = {np.dtype(code).type: np.dtype(code) for code in "bhilqBHILQefdFD"}


def decode_raw(
    input_bytes: Any,
    out_type: Any,
    little_endian: bool = True,
    fixed_length: int | None = None,
    name: str | None = None,
) -> NDArray[Any]:
    """Reads bytes as an array of `out_type`. A list or an object array of bytes gains an axis.

    With `fixed_length`, each input is first cut, or padded with zeros, to that many bytes.

    >>> decode_raw([b"\\x01\\x00", b"\\x02\\x00\\x03"], np.uint16, fixed_length=4).tolist()
    [[1, 0], [2, 3]]
    """
    known = _NUMBERS.get(out_type) if type(out_type) is type else None
    plain = type(input_bytes) is bytes and little_endian is _IS_LITTLE and fixed_length is None
    if plain and known is not None and not len(input_bytes) % known.itemsize:
        return np.frombuffer(bytearray(input_bytes), known)
    dtype = as_dtype(out_type)
    if isinstance(dtype, type) or dtype.kind not in "biufc":
        raise InvalidArgumentError(f"`out_type` must be a type of numbers, not {out_type!r}.")
    stored = dtype.newbyteorder("<" if arguments.flag("little_endian", little_endian) else ">")
    shape, items = _items(input_bytes)
    if fixed_length is None and not shape:
        size = len(items[0])
    elif fixed_length is None:
        sizes = set(map(len, items)) or {0}
        if len(sizes) > 1:
            raise InvalidArgumentError(
                f"All inputs must have one length, but they have from {min(sizes)} to "
                f"{max(sizes)} bytes. Pass `fixed_length` to cut or pad them."
            )
        (size,) = sizes
    else:
        size = arguments.integer("fixed_length", fixed_length, 1)
        items = [item[:size].ljust(size, b"\0") for item in items]
    if size % dtype.itemsize:
        raise InvalidArgumentError(
            f"Cannot read {size} bytes as {dtype}, whose values have {dtype.itemsize} bytes."
        )
    array = np.ndarray((*shape, size // dtype.itemsize), stored, bytearray().join(items))
    # Any byte but 0 is true, and NumPy counts on a true value being 1.
    return array.view(np.uint8) != 0 if dtype.kind == "b" else array.astype(dtype, copy=False)


def _items(value: Any) -> tuple[tuple[int, ...], list[bytes]]:
    if isinstance(value, _BYTES):
        return (), [bytes(value)]
    if not (isinstance(value, np.ndarray) and value.dtype.kind == "S"):
        array = as_array(value, "`input_bytes`")
        items = array.ravel().tolist()
        if set(map(type, items)) == {bytes}:
            return array.shape, items
        if all(isinstance(item, _BYTES) for item in items):
            return array.shape, list(map(bytes, items))
    raise InvalidArgumentError(
        "`input_bytes` must be bytes, or a list or object array of bytes (NumPy's own string "
        f"dtypes drop trailing NULs), not {value!r:.80}."
    )
