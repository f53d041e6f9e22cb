"""The columnar forms of one leaf: an array, or spans of one buffer."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from importlib import import_module
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks.base import Chunk, Indices
from headrace.core.ownership import clone
from headrace.core.ragged import Ragged, splits_from
from headrace.core.sizing import nbytes
from headrace.core.stacking import object_array

_FEW = 3
"""Up to this many `bytes` are made sooner than a kernel is called."""


@cache
def _kernels() -> Any:
    """They load Numba, which many plans do without."""
    return import_module("headrace.core.chunks.kernels")


class Array(Chunk):
    """An array whose leading axis runs over the elements."""

    __slots__ = ("array", "borrowed")

    def __init__(self, array: NDArray[Any], borrowed: bool = False) -> None:
        self.array = array
        self.borrowed = borrowed
        self.length = len(array)

    @property
    def form(self) -> Any:
        return Array, self.array.dtype, self.array.shape[1:]

    @property
    def columnar(self) -> bool:
        return True

    def slice(self, start: int, stop: int) -> Chunk:
        return Array(self.array[start:stop], self.borrowed)

    def take(self, indices: Indices) -> Chunk:
        array = self.array
        # `take` is the faster of the two, but first copies the whole of a strided array.
        taken = array.take(indices, axis=0) if array.flags.c_contiguous else array[indices]
        return Array(taken, self.borrowed and array.dtype.hasobject)

    @classmethod
    def join(cls, chunks: Sequence[Self]) -> Chunk:
        dtype = chunks[0].array.dtype
        return Array(np.concatenate([c.array for c in chunks], dtype=dtype), dtype.hasobject)

    def rows(self) -> list[Any]:
        return list(self.iter_rows())

    def iter_rows(self) -> Iterable[Any]:
        array = self.array
        if array.dtype.kind in "OV":
            return map(clone, array)
        if array.ndim == 1 or (self.length == 1 and array.base is None and not self.borrowed):
            return array
        return map(np.ndarray.copy, array)

    def arguments(self) -> Iterable[Any]:
        array = self.array
        as_views = not self.borrowed and array.flags.c_contiguous and array.dtype.kind in "biufc"
        return array if as_views else self.iter_rows()

    def batches(self, size: int) -> list[Any]:
        array = clone(self.array) if self.borrowed else self.array
        if size >= self.length:
            return [array]
        return [array[start : start + size] for start in range(0, self.length, size)]

    def nbytes(self) -> int:
        return nbytes(self.array)

    def lend(self) -> Chunk:
        return Array(self.array, borrowed=True)


class Spans(Chunk):
    """Element `i` is `values[starts[i]:ends[i]]`. Picking elements moves no values.

    The buffer is never handed out, so spans need no flag for being borrowed.
    """

    __slots__ = ("ends", "starts", "values")

    def __init__(
        self, values: NDArray[Any], starts: NDArray[np.int64], ends: NDArray[np.int64]
    ) -> None:
        self.values = values
        self.starts = starts
        self.ends = ends
        self.length = len(starts)

    @classmethod
    def from_splits(cls, values: NDArray[Any], splits: NDArray[np.int64]) -> Self:
        return cls(np.ascontiguousarray(values), splits[:-1], splits[1:])

    @property
    def form(self) -> Any:
        return type(self), self.values.dtype, self.values.shape[1:]

    @property
    def columnar(self) -> bool:
        return True

    def lengths(self) -> NDArray[np.int64]:
        return self.ends - self.starts

    def slice(self, start: int, stop: int) -> Self:
        return type(self)(self.values, self.starts[start:stop], self.ends[start:stop])

    def take(self, indices: Indices) -> Self:
        return type(self)(self.values, self.starts.take(indices), self.ends.take(indices))

    def copy_into(self, target: NDArray[Any], offsets: NDArray[np.int64]) -> None:
        """Copies element `i` to `target[offsets[i]:]`. `target` is contiguous, and of this form."""
        if self.values.dtype.hasobject:
            self._copy_objects(target, offsets)
        elif target.size:
            source = self.values.reshape(-1).view(np.uint8)
            width = target.nbytes // len(target)
            flat = target.reshape(-1).view(np.uint8)
            _kernels().copy_spans(source, self.starts, self.ends, flat, offsets, width)

    @classmethod
    def packed(cls, chunks: Sequence[Self]) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """The values of all the elements, back to back in a new buffer, and their splits."""
        splits = splits_from(np.concatenate([chunk.lengths() for chunk in chunks]))
        like = chunks[0].values
        values = np.empty((splits[-1], *like.shape[1:]), like.dtype)
        first = 0
        for chunk in chunks:
            chunk.copy_into(values, splits[first : first + chunk.length])
            first += chunk.length
        return values, splits

    @classmethod
    def join(cls, chunks: Sequence[Self]) -> Self:
        values = chunks[0].values
        if all(chunk.values is values for chunk in chunks):
            starts = np.concatenate([chunk.starts for chunk in chunks])
            return cls(values, starts, np.concatenate([chunk.ends for chunk in chunks]))
        return cls.from_splits(*cls.packed(chunks))

    def nbytes(self) -> int:
        if self.values.dtype.hasobject:
            return nbytes(self.packed([self])[0])
        return int(self.lengths().sum()) * self.values[:1].nbytes

    def lend(self) -> Self:
        return self

    def _copy_objects(self, target: NDArray[Any], offsets: NDArray[np.int64]) -> None:
        lengths = self.lengths()
        splits = splits_from(lengths)

        def places(starts: NDArray[np.int64]) -> Any:
            shifts = starts - splits[:-1]
            if self.length and (shifts == shifts[0]).all():  # The spans lie back to back.
                return slice(shifts[0], shifts[0] + splits[-1])
            return shifts.repeat(lengths) + np.arange(splits[-1])

        target[places(offsets)] = self.values[places(self.starts)]

    def _bounds(self) -> Iterable[tuple[int, int]]:
        return zip(self.starts.tolist(), self.ends.tolist(), strict=True)


class Blobs(Spans):
    """Spans of a uint8 buffer, whose rows are `bytes`."""

    __slots__ = ()

    @classmethod
    def of(cls, blobs: Sequence[bytes]) -> Blobs:
        values = np.frombuffer(b"".join(blobs), np.uint8)
        return cls.from_splits(values, splits_from(np.fromiter(map(len, blobs), np.int64)))

    def objects(self, text: bool = False) -> NDArray[np.object_]:
        """An array of `bytes`, or with `text` of `str`, for which they must be UTF-8."""
        if self.length > _FEW:
            objects = np.empty(self.length, object)
            slots = np.frombuffer(objects, np.intp)
            if _kernels().make_objects(self.values, self.starts, self.ends, text, slots):
                return objects
        blobs = self._sliced()
        return object_array(list(map(bytes.decode, blobs)) if text else blobs)

    def rows(self) -> list[Any]:
        return self.objects().tolist() if self.length > _FEW else self._sliced()

    def batches(self, size: int) -> list[Any]:
        # Each gets an array of its own, since a view would keep the other batches' bytes alive.
        if size >= self.length:
            return [self.objects()]
        return list(map(np.ndarray.copy, Array(self.objects()).batches(size)))

    def _sliced(self) -> list[bytes]:
        view = self.values.data
        return [view[start:end].tobytes() for start, end in self._bounds()]


class Sequences(Spans):
    """Spans whose rows are arrays of varying length, and whose batches are `Ragged`."""

    __slots__ = ()

    def rows(self) -> list[Any]:
        values = self.values
        return [values[start:end].copy() for start, end in self._bounds()]

    def batches(self, size: int) -> list[Any]:
        ragged = Ragged._unchecked(*self.packed([self]))
        if size >= self.length:
            return [ragged]
        return [ragged[start : start + size] for start in range(0, self.length, size)]
