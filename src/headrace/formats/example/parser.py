"""Parses chunks of serialized Examples into columns."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Generic, TypeVar

import numpy as np

from headrace.core.chunks import Batches, Blobs, Chunk, Rows, Struct, Traced
from headrace.core.errors import InvalidArgumentError
from headrace.core.structure import Layout
from headrace.formats.example import messages
from headrace.formats.example.assembly import Assembled, MisfitError, assemble
from headrace.formats.example.features import (
    KIND_NAMES,
    Feature,
    FixedLenFeature,
    FixedLenSequenceFeature,
    kind_of,
)
from headrace.formats.example.lists import checked_mapping, stored_lists
from headrace.formats.example.output import Output, Problems
from headrace.formats.example.single import SingleReader, reads_singly
from headrace.formats.example.table import FeatureTable

CACHED_PARSERS = 64

TAKE_PACKED_RECORDS: set[Callable[..., Any]] = {len}
"""The functions whose first argument may be a chunk of records, in place of their batch."""

_P = TypeVar("_P")


class ParseError(InvalidArgumentError):
    """A record does not parse. With `record`, a stage can tell which file it came from."""

    record: Any = None


def parse_error(subject: str, problem: str, record: Any = None) -> ParseError:
    error = ParseError(f"Cannot parse {subject}: {problem}.")
    error.record = record if isinstance(record, bytes) else None
    return error


def checked_features(features: Any, name: str = "features") -> dict[str, Feature]:
    """Checks the features of an Example."""
    checked = checked_mapping(name, features)
    stored_lists(checked)
    for key, feature in checked.items():
        if isinstance(feature, FixedLenSequenceFeature) and not feature.allow_missing:
            raise InvalidArgumentError(
                f"Feature {key!r} needs `allow_missing=True`. Only a SequenceExample's feature "
                "lists can tell missing from empty."
            )
    return checked


class Kept(Generic[_P]):
    """Keeps parsers for later calls, whether they pass the same features or equal ones."""

    def __init__(self, make: Callable[[dict[str, Feature]], _P]) -> None:
        self._by_value = lru_cache(CACHED_PARSERS)(lambda items: make(dict(items)))
        self._by_id: dict[int, tuple[dict[str, Feature], tuple[str, ...], _P]] = {}

    def get(self, features: Any, name: str = "features") -> _P:
        # The id is only a hint. Comparing with the same objects costs far less than hashing them.
        known, keys, parser = self._by_id.get(id(features), (None, None, None))
        if parser is None or known != features or keys != tuple(features):
            if len(self._by_id) >= CACHED_PARSERS:
                self._by_id.clear()
            known = checked_mapping(name, features)
            parser = self._by_value(tuple(known.items()))
            self._by_id[id(features)] = known, tuple(known), parser
        return parser


class Parser:
    """Threads may share a parser. With `strict`, other keys are errors."""

    def __init__(self, features: dict[str, Feature], strict: bool = False) -> None:
        self.features = features
        self._strict = strict
        self._layout = Layout(dict, tuple(features))
        self._lists = stored_lists(features)
        self._assembles = self._lists != features
        self._table = FeatureTable(self._lists)
        self._reads_singly = all(map(reads_singly, features.values()))
        self._idle_readers: list[SingleReader] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Parser, (self.features, self._strict)

    def parse(self, records: Chunk) -> tuple[Struct, Problems]:
        """Returns the examples of the valid records, and what is wrong with the others.

        The examples give their rows or their batches. To travel on, they go through `elements`
        or `batches`.
        """
        problems: Problems = {}
        blobs = as_blobs(records, problems)
        output, refused = self._filled(blobs)
        if refused and (mended := reviewed(blobs, refused, "Example", self._check, problems)):
            blobs, (output, _) = mended, self._filled(mended)
        lists = output.columns(blobs.values, problems)
        if not problems and not self._assembles:
            return Struct(self._layout, list(lists.values()), blobs.length), problems
        while True:
            valid = np.delete(np.arange(blobs.length), list(problems))
            kept = {key: column.take(valid) for key, column in lists.items()} if problems else lists
            try:
                columns = [assemble(key, feature, kept) for key, feature in self.features.items()]
                return Struct(self._layout, columns, len(valid)), problems
            except MisfitError as misfit:
                problems |= dict.fromkeys(valid[misfit.rows].tolist(), misfit.problem)

    def elements(self, examples: Struct) -> Chunk:
        if not self._assembles:
            return examples
        columns = [Rows(c.rows()) if isinstance(c, Assembled) else c for c in examples.children]
        return examples.with_children(columns, examples.length)

    def batches(self, examples: Struct, size: int) -> Chunk:
        if not size:
            return Rows([stack_examples(examples)])
        return Rows(examples.batches(size)) if self._assembles else Batches(examples, size)

    def parse_quickly(self, record: Any) -> dict[str, Any] | None:
        """One example, or None for a record or features that need `parse`."""
        if type(record) is not bytes or not self._reads_singly:
            return None
        try:
            reader = self._idle_readers.pop()
        except IndexError:
            reader = SingleReader(self.features, self._table, self._strict)
        example = reader.read(record)
        self._idle_readers.append(reader)
        return example

    def _filled(self, blobs: Blobs) -> tuple[Output, list[int]]:
        size = blobs.nbytes() if self._table.variable_kinds else 0
        output = Output(self._table, self._strict, blobs.length, size)
        return output, output.fill(blobs)

    def _check(self, example: Any) -> None:
        lists = messages.lists_of(example)
        for key, feature in self._lists.items():
            fixed = feature if isinstance(feature, FixedLenFeature) else None
            if key not in lists:
                if fixed and fixed.default_value is None:
                    raise InvalidArgumentError(
                        f"feature {key!r} is missing, and has no `default_value`"
                    )
                continue
            kind, values = lists[key]
            check_kind(f"feature {key!r}", kind, feature)
            if fixed and len(values) != (size := math.prod(fixed.shape)):
                raise InvalidArgumentError(
                    f"feature {key!r} has {len(values)} values, "
                    f"but shape {list(fixed.shape)} needs {size}"
                )
        if self._strict and (others := sorted(lists.keys() - self._lists.keys())):
            raise InvalidArgumentError(
                f"feature {others[0]!r} was not in the records from which the features were "
                "inferred. Pass `features` to say what to parse"
            )


parser_for = Kept(lambda features: Parser(checked_features(features))).get


def reviewed(
    blobs: Blobs, rows: list[int], name: str, check: Callable[[Any], None], problems: Problems
) -> Blobs | None:
    """Has protobuf and `check` judge the records that a kernel refused.

    Gives all the records, with the valid ones among those in the usual layout, or None if none is.
    """
    rewritten = {}
    for row, record in zip(rows, blobs.take(np.array(rows)).rows(), strict=True):
        try:
            check(message := messages.decode_message(record, name))
            rewritten[row] = message.SerializeToString()
        except InvalidArgumentError as error:
            problems.setdefault(row, str(error))
    if not rewritten:
        return None
    return Blobs.of([rewritten.get(row, old) for row, old in enumerate(blobs.rows())])


def check_kind(subject: str, kind: int, feature: Feature) -> None:
    if kind != (wanted := kind_of(feature.dtype)):
        raise InvalidArgumentError(f"{subject} holds {KIND_NAMES[kind]}, not {KIND_NAMES[wanted]}")


def stack_examples(examples: Chunk) -> Any:
    """As `Chunk.stack`, also for no examples at all."""
    if isinstance(examples, Struct) and not examples.length:
        return examples.layout.build(map(stack_examples, examples.children))
    return examples.stack()


def as_blobs(records: Chunk, problems: Problems) -> Blobs:
    if isinstance(records, Traced):
        records = records.records
    if isinstance(records, Blobs):
        return records
    items = records.items if isinstance(records, Rows) else records.rows()
    if set(map(type, items)) != {bytes}:
        items = list(items)
        for row, item in enumerate(items):
            try:
                items[row] = messages.as_record(item)
            except InvalidArgumentError as error:
                items[row], problems[row] = b"", str(error)
    return Blobs.of(items)
