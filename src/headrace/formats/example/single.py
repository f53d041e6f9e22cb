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

_ROOM = 1 << 16
"""About how many bytes of variable features fit. Beyond that, columns cost little in comparison."""

Getter = Callable[[], Any]


def reads_singly(feature: Feature) -> bool:
    if isinstance(feature, RaggedFeature):
        return not feature.partitions and not feature.value_key
    return isinstance(feature, Stored | FixedLenSequenceFeature)


class SingleReader:
    """Reuses one row of output, with a getter for each feature. One thread at a time may use it."""

    def __init__(self, features: Mapping[str, Feature], table: FeatureTable, strict: bool) -> None:
        from headrace.formats.example.kernels import DONE

        self._done = DONE
        self._output = Output(table, strict, 1, _ROOM)
        self._unused = self._output.used.copy() if table.variable_kinds else None
        self._starts, self._ends = np.zeros((2, 1), np.int64)
        self._record = b""
        self._getters = [
            (key, self._getter(feature, *table.places[key])) for key, feature in features.items()
        ]

    def read(self, record: bytes) -> dict[str, Any] | None:
        """Gives None for a record that is invalid, unusual or very long."""
        if self._unused is not None:
            self._output.used[:] = self._unused
        self._ends[0] = len(record)
        data = np.frombuffer(record, np.uint8)
        if self._output.run(data, self._starts, self._ends, 0)[1] != self._done:
            return None
        self._record = record
        try:
            return {key: get() for key, get in self._getters}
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
                return self._blobs(feature, values[0, start:end], values[1, start:end])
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
        return self._blobs(feature, spans[0], spans[1]).reshape(feature.shape)

    def _blobs(self, feature: Feature, starts: Any, ends: Any) -> NDArray[Any]:
        data = np.frombuffer(self._record, np.uint8)
        return Blobs(data, starts, ends).objects(text=feature.dtype is str)
