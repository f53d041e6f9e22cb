"""Parses chunks of serialized Examples into columns."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from headrace.core.chunks import Blobs, Chunk, Rows, Struct, Traced
from headrace.core.errors import InvalidArgumentError
from headrace.core.structure import Layout, describe
from headrace.formats.example import messages
from headrace.formats.example.features import (
    BYTES,
    FLOAT,
    INT64,
    KIND_NAMES,
    Feature,
    FixedLenFeature,
    kind_of,
)
from headrace.formats.example.output import Output, Problems
from headrace.formats.example.table import KIND, OFFSET, WIDTH, FeatureTable


class ParseError(InvalidArgumentError):
    """A record does not parse. With `record`, a stage can tell which file it came from."""

    record: Any = None


def checked_features(features: Any) -> dict[str, Feature]:
    if not isinstance(features, Mapping) or not features:
        raise InvalidArgumentError(
            f"`features` must map one or more keys to features, not {features!r:.80}."
        )
    for key, feature in features.items():
        if not isinstance(key, str) or not isinstance(feature, Feature):
            raise InvalidArgumentError(
                "`features` must map strings to features such as hr.io.FixedLenFeature, "
                f"not {key!r} to {feature!r:.80}."
            )
    return dict(features)


class _Pinned:
    """A mapping's items, compared by identity, which is much cheaper than by value."""

    __slots__ = ("features", "key")

    def __init__(self, features: Mapping[str, Feature]) -> None:
        self.features = dict(features)
        self.key = (*features, *map(id, features.values()))

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Pinned) and self.key == other.key


def parser_for(features: Any) -> "Parser":
    """A parser that is kept for later calls, whether they pass these features or equal ones."""
    if not isinstance(features, Mapping):
        checked_features(features)
    return _parser_by_identity(_Pinned(features))


@lru_cache(maxsize=64)
def _parser_by_identity(pinned: _Pinned) -> "Parser":
    return _parser_by_value(tuple(checked_features(pinned.features).items()))


@lru_cache(maxsize=64)
def _parser_by_value(items: tuple[tuple[str, Feature], ...]) -> "Parser":
    return Parser(dict(items))


class Parser:
    """Threads may share a parser. With `strict`, other keys are errors."""

    def __init__(self, features: dict[str, Feature], strict: bool = False) -> None:
        self.features = features
        self._strict = strict
        self._layout = Layout(dict, tuple(features))
        self._table = FeatureTable(features)
        places: list[tuple[int, int, int]] = self._table.rows[:, [KIND, OFFSET, WIDTH]].tolist()
        self._places = list(zip(features.items(), places, strict=True))

    def parse(self, records: Chunk) -> tuple[Chunk, Problems]:
        """Returns the examples of the valid records, and what is wrong with the others."""
        problems: Problems = {}
        blobs = _as_blobs(records, problems)
        output, stopped = self._run(blobs)
        if unusual := [row for row, is_unusual in stopped.items() if is_unusual]:
            blobs = _normalized(blobs, unusual, problems)
            output, stopped = self._run(blobs)
        for row in stopped.keys() - problems.keys():
            problems[row] = self._diagnose(blobs.slice(row, row + 1).rows()[0])
        output.blank(list(stopped), self._table)
        columns = [output.column(*named, *at, problems) for named, at in self._places]
        examples = Struct(self._layout, columns, blobs.length)
        if problems:
            return examples.take(np.delete(np.arange(blobs.length), list(problems))), problems
        return examples, problems

    def _run(self, blobs: Blobs) -> tuple[Output, dict[int, bool]]:
        """Also returns the rows that the kernel gave up on, and whether each was unusual."""
        from headrace.formats.example import kernels

        table, output = self._table, Output(blobs, self._table)
        # Numba compiles anew for a read-only array, so it is given no other kind.
        data = blobs.values.view()
        data.flags.writeable = False
        seen = np.empty((3, len(table.rows)), np.int64)
        stopped: dict[int, bool] = {}
        row = 0
        while True:
            row, reason = kernels.parse(
                data,
                blobs.starts,
                blobs.ends,
                row,
                self._strict,
                table.rows,
                table.slots,
                table.words,
                table.defaults,
                output.stride,
                output.values[FLOAT].view(np.uint32),
                output.values[INT64],
                output.values[BYTES],
                output.bounds,
                output.used,
                seen,
            )
            if reason == kernels.DONE:
                return output, stopped
            if reason == kernels.OUT_OF_ROOM:
                output.grow()
            else:
                stopped[row] = reason == kernels.UNUSUAL
                row += 1

    def _diagnose(self, record: bytes) -> str:
        """Says what is wrong with a record that the kernel refused."""
        try:
            lists = messages.lists_of(messages.decode_message(record))
        except InvalidArgumentError as error:
            return str(error)
        for key, feature in self.features.items():
            fixed = feature if isinstance(feature, FixedLenFeature) else None
            if key not in lists:
                if fixed and fixed.default_value is None:
                    return f"feature {key!r} is missing, and has no `default_value`"
                continue
            (kind, values), wanted = lists[key], kind_of(feature.dtype)
            if kind != wanted:
                return f"feature {key!r} holds {KIND_NAMES[kind]}, not {KIND_NAMES[wanted]}"
            if fixed and len(values) != (size := int(np.prod(fixed.shape))):
                return (
                    f"feature {key!r} has {len(values)} values, "
                    f"but shape {list(fixed.shape)} needs {size}"
                )
        if self._strict and (others := sorted(lists.keys() - self.features.keys())):
            return (
                f"feature {others[0]!r} was not in the records from which the features were "
                "inferred. Pass `features` to say what to parse"
            )
        return "it repeats a key with a malformed value"


def _as_blobs(records: Chunk, problems: Problems) -> Blobs:
    if isinstance(records, Traced):
        records = records.records
    if isinstance(records, Blobs):
        return records
    items = records.items if isinstance(records, Rows) else records.rows()
    if set(map(type, items)) != {bytes}:
        items = list(items)
        for row, item in enumerate(items):
            serialized = isinstance(item, bytes | bytearray | memoryview)
            items[row] = bytes(item) if serialized else b""
            if not serialized:
                problems[row] = f"it must be bytes, but is {describe(item)}"
    return Blobs.of(items)


def _normalized(blobs: Blobs, rows: list[int], problems: Problems) -> Blobs:
    """Has protobuf rewrite some records in the usual layout, or find them invalid."""
    records = blobs.rows()
    for row in rows:
        try:
            records[row] = messages.decode_message(records[row]).SerializeToString()
        except InvalidArgumentError as error:
            records[row], problems[row] = b"", str(error)
    return Blobs.of(records)


def parse_error(subject: str, problem: str, record: Any) -> ParseError:
    error = ParseError(f"Cannot parse {subject}: {problem}.")
    error.record = record if isinstance(record, bytes) else None
    return error
