"""Parses chunks of serialized SequenceExamples into columns.

The context has the layout of an Example, and goes to that parser. Each step of a feature list is
then read as if it were an example of its own, and the steps are grouped by record at the end.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from headrace.core.chunks import EMPTY, Array, Blobs, Chunk, Sequences, Struct
from headrace.core.errors import InvalidArgumentError
from headrace.core.ragged import Ragged
from headrace.core.stacking import object_array
from headrace.core.structure import Layout
from headrace.formats.example import messages
from headrace.formats.example.assembly import (
    Assembled,
    Int64s,
    MisfitError,
    assemble,
    nested,
    padded,
    refuse,
)
from headrace.formats.example.features import (
    BYTES,
    FLOAT,
    INT64,
    Feature,
    FixedLenFeature,
    FixedLenSequenceFeature,
    SparseFeature,
    checked_mapping,
    kind_of,
    stored_lists,
)
from headrace.formats.example.output import Problems, decoded, read_only
from headrace.formats.example.parser import CACHED_PARSERS, Parser, as_blobs, check_kind, parser_for
from headrace.formats.example.table import FeatureTable

_TRIPLE = Layout(tuple, (0, 1, 2))


class _UnusualError(Exception):
    """The kernels refused some record, so protobuf must judge."""


def sequence_parser_for(context_features: Any, sequence_features: Any) -> "SequenceParser":
    if not (context_features or sequence_features):
        raise InvalidArgumentError("Pass `context_features`, `sequence_features` or both.")
    context = parser_for(context_features, "context_features") if context_features else None
    features = checked_mapping("sequence_features", sequence_features) if sequence_features else {}
    return _parser_by_value(context, tuple(features.items()))


@lru_cache(maxsize=CACHED_PARSERS)
def _parser_by_value(
    context: Parser | None, items: tuple[tuple[str, Feature], ...]
) -> "SequenceParser":
    return SequenceParser(context, dict(items))


class SequenceParser:
    def __init__(self, context: Parser | None, features: dict[str, Feature]) -> None:
        for key, feature in features.items():
            if isinstance(feature, FixedLenFeature | SparseFeature):
                raise InvalidArgumentError(
                    f"Feature list {key!r} must be a FixedLenSequenceFeature, a VarLenFeature or "
                    f"a RaggedFeature, not {feature}."
                )
        self._context = context
        self._features = features
        self._lists = stored_lists(features)
        self._table = FeatureTable(self._lists)

    def parse(self, records: Chunk) -> tuple[Chunk, Problems]:
        """Returns triples of context, feature lists and lengths, unless there are problems."""
        problems: Problems = {}
        blobs = as_blobs(records, problems)
        try:
            try:
                examples = self._read(blobs, problems)
            except _UnusualError:
                examples = self._read(self._rewritten(blobs, problems), problems)
        except MisfitError as misfit:
            return EMPTY, dict.fromkeys(misfit.rows.tolist(), misfit.problem) | problems
        return (EMPTY if problems else examples), problems

    def _read(self, blobs: Blobs, problems: Problems) -> Chunk:
        from headrace.formats.example import sequence_kernels

        table, data, rows = self._table, read_only(blobs.values), blobs.length
        spans = np.empty((len(self._lists) + 1, 2, rows), np.int64)
        if not sequence_kernels.locate(
            data, blobs.starts, blobs.ends, table.rows, table.slots, table.words, spans
        ):
            raise _UnusualError
        steps, splits, missing = {}, {}, {}
        for index, (key, stored) in enumerate(self._lists.items()):
            feature_lists = Blobs(data, spans[index, 0], spans[index, 1])
            steps[key], splits[key] = _steps(feature_lists, key, stored, problems)
            missing[key] = feature_lists.starts < 0
        context = _struct({}, rows)
        if self._context:
            context, faults = self._context.parse(Blobs(data, spans[-1, 0], spans[-1, 1]))
            problems |= faults | problems
        columns, lengths = {}, {}
        for key, feature in self._features.items():
            if isinstance(feature, FixedLenSequenceFeature):
                if not feature.allow_missing:
                    problem = f"feature list {key!r} is missing, and `allow_missing` is false"
                    refuse(missing[key], problem)
                columns[key] = _fixed_steps(key, feature, steps[key], splits[key])
                lengths[key] = Array(splits[key][1:] - splits[key][:-1])
            else:
                columns[key] = _ragged_steps(key, feature, steps, splits)
        return Struct(_TRIPLE, [context, _struct(columns, rows), _struct(lengths, rows)], rows)

    def _rewritten(self, blobs: Blobs, problems: Problems) -> Blobs:
        """The records in the usual layout, with the invalid ones emptied."""
        records = blobs.rows()
        for row, record in enumerate(records):
            try:
                message = messages.decode_message(record, "SequenceExample")
                for key, feature in self._lists.items():
                    if key in message.feature_lists.feature_list:
                        _check_kinds(key, feature, message.feature_lists.feature_list[key].feature)
                records[row] = message.SerializeToString()
            except InvalidArgumentError as error:
                records[row], problems[row] = b"", str(error)
        return Blobs.of(records)


def _check_kinds(key: str, feature: Feature, steps: Any) -> None:
    for number, step in enumerate(steps):
        if kind := messages.kind_in(step):
            check_kind(f"step {number} of feature list {key!r}", kind, feature)


def _struct(columns: dict[str, Any], length: int) -> Struct:
    return Struct(Layout(dict, tuple(columns)), list(columns.values()), length)


def _steps(
    lists: Blobs, key: str, feature: Feature, problems: Problems
) -> tuple[Sequences, Int64s]:
    """The values of each step, and the splits that divide the steps among the records."""
    from headrace.formats.example.sequence_kernels import read_steps

    kind, splits = kind_of(feature.dtype), np.empty(lists.length + 1, np.int64)

    def read(steps: int, count: int) -> tuple[Any, Int64s, int]:
        step_splits = np.empty(steps + 1, np.int64)
        floats = np.empty(count * (kind == FLOAT), np.uint32)
        int64s = np.empty(count * (kind == INT64), np.int64)
        blobs = np.empty((2, count * (kind == BYTES)), np.int64)
        count = read_steps(
            lists.values, lists.starts, lists.ends, kind, floats, int64s, blobs, step_splits, splits
        )
        values = floats.view(np.float32) if kind == FLOAT else int64s if kind == INT64 else blobs
        return values, step_splits, count

    # With no room, the kernel only counts.
    if (count := read(0, 0)[2]) < 0:
        raise _UnusualError
    values, step_splits, _ = read(splits[-1], count)
    if kind == BYTES:
        items = Blobs(lists.values, *values).rows()
        if feature.dtype is str:
            items = decoded(items, key, step_splits[splits], problems)
        values = object_array(items)
    return Sequences.from_splits(values, step_splits), splits


def _fixed_steps(
    key: str, feature: FixedLenSequenceFeature, steps: Sequences, splits: Int64s
) -> Assembled:
    size, shape = math.prod(feature.shape), list(feature.shape)
    problem = f"feature list {key!r} has a step without the {size} values that shape {shape} needs"
    refuse(steps.lengths() != size, problem, splits)
    return padded(feature, steps.values, splits)


def _ragged_steps(
    key: str, feature: Feature, steps: dict[str, Sequences], splits: dict[str, Int64s]
) -> Assembled:
    values_key, *partition_keys = stored_lists({key: feature})
    outer = splits[values_key]
    for other in partition_keys:
        problem = f"feature lists {values_key!r} and {other!r} have unequal numbers of steps"
        refuse(np.diff(splits[other]) != np.diff(outer), problem)
    try:
        by_step = assemble(key, feature, steps).stack()
    except MisfitError as misfit:
        raise MisfitError(misfit.rows, misfit.problem, outer) from None
    return nested(Ragged._unchecked(by_step, outer))
