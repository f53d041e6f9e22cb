"""Checks a mapping of features, and finds the stored lists that they are made from."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from headrace.core.errors import InvalidArgumentError
from headrace.formats.example.features import (
    Feature,
    Partition,
    RaggedFeature,
    SparseFeature,
    Stored,
    VarLenFeature,
)


def checked_mapping(name: str, features: Any) -> dict[str, Feature]:
    if not isinstance(features, Mapping) or not features:
        raise InvalidArgumentError(
            f"`{name}` must map one or more keys to features, not {features!r:.80}."
        )
    for key, feature in features.items():
        if not isinstance(key, str) or not isinstance(feature, Feature):
            raise InvalidArgumentError(
                f"`{name}` must map strings to features such as hr.io.FixedLenFeature, "
                f"not {key!r} to {feature!r:.80}."
            )
    return dict(features)


def stored_lists(features: Mapping[str, Feature]) -> dict[str, Stored]:
    """What must be read from each record to give these features."""
    lists: dict[str, Stored] = {}
    for name, feature in features.items():
        for key, stored in _lists_of(name, feature):
            if lists.setdefault(key, stored) != stored:
                raise InvalidArgumentError(
                    f"Feature {key!r} cannot be read both as {lists[key]} and as {stored}."
                )
    return lists


def _lists_of(name: str, feature: Feature) -> list[tuple[str, Stored]]:
    if isinstance(feature, Stored):
        return [(name, feature)]
    index_keys: Iterable[str] = ()
    if isinstance(feature, RaggedFeature):
        name = feature.value_key or name
        index_keys = [part.key for part in feature.partitions if isinstance(part, Partition)]
    elif isinstance(feature, SparseFeature):
        name, index_keys = feature.value_key, feature.index_key
    indices = VarLenFeature(np.int64)
    return [(name, VarLenFeature(feature.dtype)), *((key, indices) for key in index_keys)]
