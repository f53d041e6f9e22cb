"""Parses one Example at a time, without the columns that only pay off over many."""

from collections.abc import Callable, Mapping
from functools import partial
from operator import getitem
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks import Blobs
from headrace.formats.example.features import (
    BYTES,
    Feature,
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
    Stored,
)
from headrace.formats.example.output import Output
from headrace.formats.example.table import FeatureTable

ROOM = 1 << 16
"""About how many bytes of variable features fit. Beyond that, columns cost little in comparison."""

BYTE = np.dtype(np.uint8)

_FEW_BLOBS = 12
"""Up to this many are sliced sooner than a kernel is called."""

Getter = Callable[[], Any]


def reads_singly(feature: Feature) -> bool:
    if isinstance(feature, RaggedFeature):
        return not feature.partitions and not feature.value_key
    return isinstance(feature, Stored | FixedLenSequenceFeature)


class SingleReader:
    """Reuses one row of output, with a getter for each feature. One thread at a time may use it."""

    def __init__(self, features: Mapping[str, Feature], table: FeatureTable, strict: bool) -> None:
        from headrace.formats.example.kernels import DONE, parse

        self._parse, self._done = parse, DONE
        self._output = Output(table, strict, 1, ROOM)
        starts, ends = np.zeros((2, 1), np.int64)
        self._arguments: tuple[Any, ...] = starts, ends, 0, *self._output.arguments
        # Memory views read and write single numbers several times faster than arrays.
        self._ends, self._used = ends.data, self._output.used.data
        self._unused = self._output.used.copy().data
        self._blob_starts, self._blob_ends = (row.data for row in self._output.values[BYTES])
        self._record = b""
        self._getters = [
            (key, self._getter(feature, *table.places[key])) for key, feature in features.items()
        ]

    def read(self, record: bytes) -> dict[str, Any] | None:
        """Gives None for a record that is invalid, unusual or very long."""
        self._used[:], self._ends[0] = self._unused, len(record)
        if self._parse(np.frombuffer(record, BYTE), *self._arguments)[1] != self._done:
            return None
        self._record, example = record, {}
        try:
            for key, get in self._getters:
                example[key] = get()
            return example
        except ValueError:  # Text is not UTF-8, or steps are not whole.
            return None
        finally:
            self._record = b""

    def _getter(self, feature: Feature, kind: int, offset: int, width: int) -> Getter:
        values = self._output.values[kind]
        if isinstance(feature, FixedLenFeature):
            if kind == BYTES and not feature.shape:
                return partial(self._blob, feature, offset)
            if kind == BYTES:
                return partial(self._fixed_blobs, feature, offset, offset + width)
            if feature.shape:
                return values[offset : offset + width].reshape(feature.shape).copy
            return partial(getitem, values, offset)
        bounds = self._output.bounds[offset, :, 0].data

        def variable() -> NDArray[Any]:
            start, end = bounds[0], bounds[1]
            if kind == BYTES:
                return self._blobs(feature, start, end)
            return values[start:end].copy()

        if isinstance(feature, FixedLenSequenceFeature) and feature.shape:
            return lambda: variable().reshape(-1, *feature.shape)
        return variable

    def _blob(self, feature: Any, at: int) -> Any:
        if (start := self._blob_starts[at]) < 0:
            return feature.default_value[()]
        blob = self._record[start : self._blob_ends[at]]
        return blob.decode() if feature.dtype is str else blob

    def _fixed_blobs(self, feature: Any, first: int, stop: int) -> Any:
        if first < stop and self._blob_starts[first] < 0:
            return feature.default_value.copy()
        return self._blobs(feature, first, stop).reshape(feature.shape)

    def _blobs(self, feature: Feature, first: int, stop: int) -> NDArray[Any]:
        record, text = self._record, feature.dtype is str
        if stop - first > _FEW_BLOBS:
            spans = self._output.values[BYTES][:, first:stop]
            return Blobs(np.frombuffer(record, BYTE), spans[0], spans[1]).objects(text)
        blobs = np.empty(stop - first, object)
        for at in range(first, stop):
            blob = record[self._blob_starts[at] : self._blob_ends[at]]
            blobs[at - first] = blob.decode() if text else blob
        return blobs
