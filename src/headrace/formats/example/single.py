"""Parses one Example at a time, without the columns that only pay off over many."""

from collections.abc import Callable, Mapping
from functools import partial
from operator import getitem
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks import Blobs
from headrace.core.stacking import object_array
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
        self._unused = self._output.used.copy() if table.variable_kinds else None
        starts, self._ends = np.zeros((2, 1), np.int64)
        self._arguments = starts, self._ends, 0, *self._output.arguments
        self._record = b""
        self._getters = [
            (key, self._getter(feature, *table.places[key])) for key, feature in features.items()
        ]

    def read(self, record: bytes) -> dict[str, Any] | None:
        """Gives None for a record that is invalid, unusual or very long."""
        if self._unused is not None:
            self._output.used[:] = self._unused
        self._ends[0] = len(record)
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
                return partial(self._blob, feature, values[:, offset])
            if kind == BYTES:
                return partial(self._fixed_blobs, feature, values[:, offset : offset + width])
            if feature.shape:
                return values[offset : offset + width].reshape(feature.shape).copy
            return partial(getitem, values, offset)
        bounds = self._output.bounds[offset, :, 0]

        def variable() -> NDArray[Any]:
            start, end = bounds.tolist()
            if kind == BYTES:
                return self._blobs(feature, values[:, start:end])
            return values[start:end].copy()

        if isinstance(feature, FixedLenSequenceFeature) and feature.shape:
            return lambda: variable().reshape(-1, *feature.shape)
        return variable

    def _blob(self, feature: Any, span: NDArray[np.int64]) -> Any:
        start, end = span.tolist()
        if start < 0:
            return feature.default_value[()]
        return self._record[start:end].decode() if feature.dtype is str else self._record[start:end]

    def _fixed_blobs(self, feature: Any, spans: NDArray[np.int64]) -> Any:
        if spans.size and spans.item(0) < 0:
            return feature.default_value.copy()
        return self._blobs(feature, spans).reshape(feature.shape)

    def _blobs(self, feature: Feature, spans: NDArray[np.int64]) -> NDArray[Any]:
        record, text = self._record, feature.dtype is str
        if spans.shape[1] > _FEW_BLOBS:
            return Blobs(np.frombuffer(record, BYTE), spans[0], spans[1]).objects(text)
        blobs = [record[start:end] for start, end in spans.T.tolist()]
        return object_array(list(map(bytes.decode, blobs)) if text else blobs)
