"""Parses serialized SequenceExamples.

The context has the layout of an Example, and goes to that parser. Each step of a feature list is
treated as an example of its own, and the steps are grouped by record at the end.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks import EMPTY, Array, Blobs, Chunk, Sequences, Struct
from headrace.core.errors import InvalidArgumentError
from headrace.core.ragged import Ragged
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
)
from headrace.formats.example.lists import stored_lists
from headrace.formats.example.output import MOST_GUESSED, Problems, objects_of, read_only, row_of
from headrace.formats.example.parser import Kept, Parser, as_blobs, check_kind, parser_for, reviewed
from headrace.formats.example.single import BYTE, ROOM, reads_singly
from headrace.formats.example.table import FeatureTable

_START = np.zeros(1, np.int64)
_TRIPLE = Layout(tuple, (0, 1, 2))

_Parsed = dict[str, Any]


class _Steps:
    """The feature lists of some records, as the kernel reads them. It explains the parts."""

    def __init__(self, parser: "SequenceParser", rows: int, size: int) -> None:
        """`size` is about how many bytes the `rows` records have together."""
        self._parser, lists = parser, len(parser.table.rows)
        self.spans = np.empty((rows, lists + 1, 2), np.int64)
        self.marks = np.empty((lists, rows + 1), np.int64)
        self.refused = np.empty(rows, np.bool_)
        self._make_room(min(size, MOST_GUESSED), min(size, MOST_GUESSED) // 2)

    def _make_room(self, values: int, steps: int) -> None:
        parser, table, self._room = self._parser, self._parser.table, values
        blobs = np.empty((2, values * (BYTES in parser.kinds)), np.int64)
        floats = np.empty(values * (FLOAT in parser.kinds), np.float32)
        int64s = np.empty(values * (INT64 in parser.kinds), np.int64)
        self.values: dict[int, NDArray[Any]] = {BYTES: blobs, FLOAT: floats, INT64: int64s}
        self.splits = np.empty(steps + 1, np.int64)
        self._arguments = (
            *(table.rows, table.slots, table.words, parser.rules),
            *(blobs, floats.view(np.uint32), int64s),
            *(self.splits, self.spans, self.marks, self.refused),
        )

    def read(self, data: NDArray[np.uint8], starts: Int64s, ends: Int64s) -> bool:
        """`data` is read-only. Says whether the kernel took every record."""
        self.data = data
        values, steps, any_refused = self._parser.kernel(data, starts, ends, *self._arguments)
        if values <= self._room and steps < len(self.splits):
            return not any_refused
        self._make_room(values, steps)
        return self.read(data, starts, ends)

    def of_list(
        self, index: int, key: str, feature: Feature, problems: Problems
    ) -> tuple[NDArray[Any], Int64s]:
        """A list's values, and the places among all the values at which its steps start and end."""
        marks, kind = self.marks, self._parser.table.variable_kinds[index]
        splits = self.splits[marks.item(index, 0) : marks.item(index, -1) + 1]
        first = splits.item(0)
        values = self.values[kind][..., first : splits.item(-1)]
        if kind != BYTES:
            return values, splits

        def row_at(at: int) -> Any:
            return row_of(self.splits[marks[index]], first + at)

        spans = Blobs(self.data, values[0], values[1])
        return objects_of(spans, key, feature, row_at, problems), splits


class SequenceParser:
    """Threads may share a parser."""

    def __init__(self, features: dict[str, Feature]) -> None:
        from headrace.formats.example.sequence_kernels import parse

        for key, feature in features.items():
            if isinstance(feature, FixedLenFeature | SparseFeature):
                raise InvalidArgumentError(
                    f"Feature list {key!r} must be a FixedLenSequenceFeature, a VarLenFeature or "
                    f"a RaggedFeature, not {feature}."
                )
        self._features = features
        self._fixed = {k: f for k, f in features.items() if isinstance(f, FixedLenSequenceFeature)}
        self._reads_singly = all(map(reads_singly, features.values()))
        self._idle_steps: list[_Steps] = []
        self.kernel: Any = parse
        self.table = FeatureTable(stored_lists(features))
        self.kinds = set(self.table.variable_kinds)
        rules = {k: (math.prod(f.shape), not f.allow_missing) for k, f in self._fixed.items()}
        self.rules = np.array(
            [rules.get(key, (-1, False)) for key in self.table.features], np.int64
        ).reshape(-1, 2)

    def parse(self, records: Chunk, context: Parser | None) -> tuple[Chunk, Problems]:
        """Returns triples of context, feature lists and lengths, unless there are problems."""
        problems: Problems = {}
        blobs = as_blobs(records, problems)
        steps = _Steps(self, blobs.length, blobs.nbytes())
        if not steps.read(read_only(blobs.values), blobs.starts, blobs.ends):
            refused = np.flatnonzero(steps.refused).tolist()
            mended = reviewed(blobs, refused, "SequenceExample", self._check, problems)
            if problems or not mended:
                return EMPTY, problems
            steps.read(read_only(mended.values), mended.starts, mended.ends)
        contexts: Chunk = _struct({}, blobs.length)
        if context:
            contexts, faults = context.parse(Blobs(steps.data, *steps.spans[:, -1].T.copy()))
            problems |= faults | problems
        try:
            parts = [_struct(part, blobs.length) for part in self._columns(steps, problems)]
        except MisfitError as misfit:
            return EMPTY, dict.fromkeys(misfit.rows.tolist(), misfit.problem) | problems
        return EMPTY if problems else Struct(_TRIPLE, [contexts, *parts], blobs.length), problems

    def parse_quickly(self, record: Any, context: Parser | None) -> tuple[_Parsed, _Parsed] | None:
        """One context and its feature lists, or None for a record or features that need `parse`."""
        if type(record) is not bytes or not self._reads_singly:
            return None
        try:
            steps = self._idle_steps.pop()
        except IndexError:
            steps = _Steps(self, 1, ROOM)
        try:
            usual = steps.read(np.frombuffer(record, BYTE), _START, np.array([len(record)]))
            return self._single(steps, record, context) if usual else None
        finally:
            if len(record) <= ROOM:  # Otherwise it would keep much memory.
                self._idle_steps.append(steps)

    def _single(self, steps: _Steps, record: bytes, context: Parser | None) -> Any:
        start, end = steps.spans[0, -1].tolist()
        example = context.parse_quickly(record[start:end]) if context else {}
        lists: _Parsed = {}
        problems: Problems = {}
        for index, (key, feature) in enumerate(self._features.items()):
            values, splits = steps.of_list(index, key, feature, problems)
            if fixed := self._fixed.get(key):
                lists[key] = values.reshape(-1, *fixed.shape).copy()
            else:
                lists[key] = Ragged._unchecked(values.copy(), splits - splits[0])
        return None if example is None or problems else (example, lists)

    def _columns(self, steps: _Steps, problems: Problems) -> tuple[_Parsed, _Parsed]:
        """The feature lists, and the lengths of those that are padded."""
        lists, marks = {}, {}
        for index, (key, stored) in enumerate(self.table.features.items()):
            values, splits = steps.of_list(index, key, stored, problems)
            lists[key] = Sequences.from_splits(values, splits - splits[0])
            marks[key] = steps.marks[index] - steps.marks[index, 0]
        columns = {
            key: padded(self._fixed[key], lists[key].values, marks[key])
            if key in self._fixed
            else _ragged_steps(key, feature, lists, marks)
            for key, feature in self._features.items()
        }
        return columns, {key: Array(marks[key][1:] - marks[key][:-1]) for key in self._fixed}

    def _check(self, message: Any) -> None:
        found = message.feature_lists.feature_list
        for (key, stored), (size, required) in zip(
            self.table.features.items(), self.rules.tolist(), strict=True
        ):
            if required and key not in found:
                raise InvalidArgumentError(
                    f"feature list {key!r} is missing, and `allow_missing` is false"
                )
            for number, step in enumerate(found[key].feature if key in found else ()):
                kind, values = messages.list_of(step)
                if kind:
                    check_kind(f"step {number} of feature list {key!r}", kind, stored)
                if 0 <= size != len(values):
                    raise InvalidArgumentError(
                        f"feature list {key!r} has a step without the {size} values that shape "
                        f"{list(self._fixed[key].shape)} needs"
                    )


_PARSERS = Kept(SequenceParser)


def sequence_parsers(context: Any, lists: Any) -> tuple[Parser | None, SequenceParser]:
    """Those for the context, if any, and for the feature lists."""
    if not (context or lists):
        raise InvalidArgumentError("Pass `context_features`, `sequence_features` or both.")
    return (
        parser_for(context, "context_features") if context else None,
        _PARSERS.get(lists, "sequence_features") if lists else _parser_of_no_lists(),
    )


@cache
def _parser_of_no_lists() -> SequenceParser:
    return SequenceParser({})


def _struct(columns: dict[str, Any], length: int) -> Struct:
    return Struct(Layout(dict, tuple(columns)), list(columns.values()), length)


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
