"""Examples and SequenceExamples as the rows of a table, whatever features each one has."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from headrace.core.errors import InvalidArgumentError
from headrace.formats.example.features import BYTES, FLOAT, INT64, KIND_NAMES
from headrace.formats.example.messages import kind_in, message_class
from headrace.formats.reader import BLOCK_BYTES
from headrace.formats.tables.base import require_columns

Records = Iterable[tuple[str, bytes]]
"""Each record, after its place."""

_TYPES = {0: pa.null(), BYTES: pa.binary(), FLOAT: pa.float32(), INT64: pa.int64()}


def _decoded(place: str, record: bytes) -> Any:
    """An Example is also a SequenceExample, of nothing but a context."""
    with suppress(DecodeError):
        message = message_class("SequenceExample").FromString(record)
        if not len(UnknownFieldSet(message)):
            return message
    raise InvalidArgumentError(f"Cannot read {place}: it is not a tf.train.Example.")


def _values(feature: Any) -> list[Any] | None:
    name = feature.WhichOneof("kind")
    return getattr(feature, name).value[:] if name else None


@dataclass
class Column:
    key: str
    has_steps: bool
    kind: int = 0
    is_text: bool = True
    lengths: set[int] = field(default_factory=set)

    def observe(self, place: str, feature: Any) -> None:
        values = _values(feature)
        self.lengths.add(len(values or ()))
        if values is None:
            return
        kind = kind_in(feature)
        if self.kind not in (0, kind):
            raise InvalidArgumentError(
                f"Feature {self.key!r} holds {KIND_NAMES[kind]} in {place}, but "
                f"{KIND_NAMES[self.kind]} before."
            )
        self.kind = kind
        if kind == BYTES and self.is_text:
            self.is_text = all(v.decode(errors="ignore").encode() == v for v in values)

    @property
    def is_list(self) -> bool:
        return max(self.lengths, default=0) > 1

    @property
    def type(self) -> pa.DataType:
        kind = pa.string() if self.kind == BYTES and self.is_text else _TYPES[self.kind]
        kind = pa.list_(kind) if self.is_list else kind
        return pa.list_(kind) if self.has_steps else kind

    def array(self, messages: Sequence[Any]) -> pa.Array:
        is_list = self.is_list

        def cell(feature: Any) -> Any:
            values = None if feature is None else _values(feature)
            return values if is_list else values[0] if values else None

        if self.has_steps:
            lists = (message.feature_lists.feature_list.get(self.key) for message in messages)
            cells = [None if steps is None else list(map(cell, steps.feature)) for steps in lists]
        else:
            cells = [cell(message.context.feature.get(self.key)) for message in messages]
        return pa.array(cells, self.type)


class Survey:
    """The narrowest columns that hold all of some records. `wanted` chooses among the features."""

    def __init__(self, records: Records, wanted: Sequence[str] = ()) -> None:
        self._found: dict[str, Column] = {}
        self._wanted = wanted
        for place, record in records:
            message = _decoded(place, record)
            for key, feature in message.context.feature.items():
                self._observe(place, key, False, [feature])
            for key, steps in message.feature_lists.feature_list.items():
                self._observe(place, key, True, steps.feature)
        require_columns(wanted, sorted(self._found), "The input")
        self.columns = [self._found[key] for key in wanted or sorted(self._found)]
        self.schema = pa.schema((column.key, column.type) for column in self.columns)

    def _observe(self, place: str, key: str, has_steps: bool, features: Iterable[Any]) -> None:
        column = self._found.get(key) or self._found.setdefault(key, Column(key, has_steps))
        if self._wanted and key not in self._wanted:
            return
        if column.has_steps != has_steps:
            raise InvalidArgumentError(f"{key!r} is both a feature and a feature list, by {place}.")
        for feature in features:
            column.observe(place, feature)

    def tables(self, records: Records) -> Iterator[pa.Table]:
        """`records` are among those that were surveyed."""
        messages, size = [], 0
        for place, record in records:
            messages.append(_decoded(place, record))
            if (size := size + len(record) + 16) >= BLOCK_BYTES:
                yield self._table(messages)
                messages, size = [], 0
        if messages:
            yield self._table(messages)

    def _table(self, messages: Sequence[Any]) -> pa.Table:
        return pa.table([column.array(messages) for column in self.columns], schema=self.schema)
