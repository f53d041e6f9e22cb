"""Examples and SequenceExamples as the rows of a table, whatever features each one has."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from google.protobuf.wrappers_pb2 import BytesValue

from headrace.cli.sources import Part
from headrace.core.errors import InvalidArgumentError
from headrace.formats.example.features import (
    BYTES,
    DTYPES,
    FLOAT,
    INT64,
    KIND_NAMES,
    Feature,
    FixedLenFeature,
    FixedLenSequenceFeature,
    VarLenFeature,
)
from headrace.formats.example.messages import kind_in, message_class
from headrace.formats.example.parser import Parser
from headrace.formats.tables.base import require_columns

_STORED = {kind: VarLenFeature(dtype) for kind, dtype in DTYPES.items()}
_TYPES = {0: pa.null(), BYTES: pa.binary(), FLOAT: pa.float32(), INT64: pa.int64()}
_MOST_CELLS = 2**22
"""In one table, which small records with many features between them would otherwise blow up."""


def _decoded(place: str, record: bytes) -> Any:
    """An Example is also a SequenceExample, of nothing but a context."""
    with suppress(DecodeError):
        message = message_class("SequenceExample").FromString(record)
        if not len(UnknownFieldSet(message)):
            return message
    raise InvalidArgumentError(f"Cannot read {place}: it is not a tf.train.Example.")


def _values(feature: Any) -> list[Any]:
    name = None if feature is None else feature.WhichOneof("kind")
    return getattr(feature, name).value[:] if name else []


@dataclass
class Column:
    """Its values come as `lists`, one for each record or step, until all have been seen."""

    key: str
    has_steps: bool
    kind: int = 0
    is_text: bool = True
    lengths: set[int] = field(default_factory=set)

    def lists(self, messages: Sequence[Any]) -> pa.Array:
        kind = pa.list_(_TYPES[self.kind])
        if not self.has_steps:
            return pa.array([_values(m.context.feature.get(self.key)) for m in messages], kind)
        found = (message.feature_lists.feature_list.get(self.key) for message in messages)
        cells = [None if steps is None else list(map(_values, steps.feature)) for steps in found]
        return pa.array(cells, pa.list_(kind))

    def observe(self, lists: pa.Array) -> None:
        lists = lists.flatten() if self.has_steps else lists
        self.lengths.update(lists.value_lengths().unique().to_pylist())
        if self.kind == BYTES and self.is_text:
            try:
                lists.flatten().cast(pa.string())
            except pa.ArrowInvalid:
                self.is_text = False

    @property
    def is_list(self) -> bool:
        return max(self.lengths, default=0) > 1

    @property
    def type(self) -> pa.DataType:
        kind = pa.string() if self.kind == BYTES and self.is_text else _TYPES[self.kind]
        kind = pa.list_(kind) if self.is_list else kind
        return pa.list_(kind) if self.has_steps else kind

    @property
    def feature(self) -> Feature:
        """What parses it. It must have a kind."""
        if len(self.lengths) > 1 or 0 in self.lengths:
            return _STORED[self.kind]
        shape, dtype = list(self.lengths - {1}), DTYPES[self.kind]
        if self.has_steps:
            return FixedLenSequenceFeature(shape, dtype, allow_missing=True)
        return FixedLenFeature(shape, dtype)

    def narrowed(self, lists: pa.Array) -> pa.Array:
        if self.is_list:
            return lists.cast(self.type)
        cells = lists.flatten() if self.has_steps else lists
        values = cells.flatten()
        if len(values) < len(cells):
            has_value = pc.equal(cells.value_lengths(), 1)
            values = values.take(pc.if_else(has_value, cells.offsets[:-1], None))
        if self.has_steps:
            values = pa.ListArray.from_arrays(lists.offsets, values, mask=lists.is_null())
        return values.cast(self.type)


class Survey:
    """The narrowest columns that hold all of some records. `wanted` chooses among the features."""

    def __init__(self, parts: Iterable[Part], wanted: Sequence[str] = ()) -> None:
        self._found: dict[str, Column] = {}
        self._wanted = wanted
        self._parser: Parser | None = None
        for number, lists in enumerate(self._lists(parts)):
            for key in lists:
                column = self._found[key]
                if number and not (column.lengths or column.has_steps):
                    column.lengths.add(0)  # The records before these lack it.
                column.observe(lists[key])
        require_columns(wanted, sorted(self._found), "The input")
        self.columns = [self._found[key] for key in wanted or sorted(self._found)]
        self.schema = pa.schema((column.key, column.type) for column in self.columns)

    def tables(self, parts: Iterable[Part]) -> Iterator[pa.Table]:
        """`parts` are among those that were surveyed."""
        for lists in self._lists(parts):
            columns = [column.narrowed(lists[column.key]) for column in self.columns]
            yield pa.table(columns, schema=self.schema)

    def _lists(self, parts: Iterable[Part]) -> Iterator[dict[str, pa.Array]]:
        for rest in parts:
            while rest.elements.length:
                # The first record tells what to expect of the others.
                part, rest = rest.split(_MOST_CELLS // len(self._found) if self._found else 1)
                yield self._by_kernel(part) or self._by_protobuf(part)

    def _is_wanted(self, key: str) -> bool:
        return not self._wanted or key in self._wanted

    def _by_kernel(self, part: Part) -> dict[str, pa.Array] | None:
        """None unless all the records are Examples, with no feature that is new."""
        columns = self._found.values()
        features: dict[str, Feature] = {c.key: _STORED[c.kind] for c in columns if c.kind}
        if not features or any(column.has_steps for column in columns):
            return None
        if self._parser is None or self._parser.features != features:
            self._parser = Parser(features, strict=True)
        examples, problems = self._parser.parse(part.elements)
        # The parser passes over all but an Example's one field, so protobuf looks for any other.
        if problems or len(UnknownFieldSet(BytesValue.FromString(b"".join(part.elements.rows())))):
            return None
        batch, lists = examples.stack(), {}
        for column in filter(lambda column: self._is_wanted(column.key), columns):
            values, splits = [], np.zeros(examples.length + 1, np.int32)
            if column.kind:
                values, splits = batch[column.key].values, batch[column.key].row_splits
            items = pa.array(values, _TYPES[column.kind])
            lists[column.key] = pa.ListArray.from_arrays(splits, items)
        return lists

    def _by_protobuf(self, part: Part) -> dict[str, pa.Array]:
        messages = []
        for place, record in part.placed():
            messages.append(message := _decoded(place, record))
            for key, feature in message.context.feature.items():
                self._learn(place, key, False, [feature])
            for key, steps in message.feature_lists.feature_list.items():
                self._learn(place, key, True, steps.feature)
        return {key: c.lists(messages) for key, c in self._found.items() if self._is_wanted(key)}

    def _learn(self, place: str, key: str, has_steps: bool, features: Iterable[Any]) -> None:
        column = self._found.get(key) or self._found.setdefault(key, Column(key, has_steps))
        if column.has_steps != has_steps and self._is_wanted(key):
            raise InvalidArgumentError(f"{key!r} is both a feature and a feature list, by {place}.")
        for kind in filter(None, map(kind_in, features)):
            if column.kind not in (0, kind) and self._is_wanted(key):
                raise InvalidArgumentError(
                    f"Feature {key!r} holds {KIND_NAMES[kind]} in {place}, but "
                    f"{KIND_NAMES[column.kind]} before."
                )
            column.kind = kind
