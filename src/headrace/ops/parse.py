"""`parse_example` as a stage, on single records or on batches of them."""

from typing import Any

import numpy as np

from headrace.core.chunks import (
    Batches,
    Blobs,
    Chunk,
    Failure,
    Rows,
    Traced,
    concat,
    failed,
    packed_batches,
    with_failures,
)
from headrace.core.errors import InvalidArgumentError
from headrace.core.lazy import cached_property
from headrace.core.node import Observe, frozen
from headrace.core.spec import Spec
from headrace.core.stage import Context, Positions, good_positions
from headrace.formats.example.features import Feature
from headrace.formats.example.inference import file_records, infer
from headrace.formats.example.parser import Parser, parse_error, parser_for
from headrace.formats.tfrecord.reading import TFRecordFormat
from headrace.ops.elementwise import Elementwise, ElementwiseCursor
from headrace.ops.files import ReadFiles

_MANY_FEATURES = 1000
_WIDE_REQUEST = 256


@frozen
class ParseExample(Elementwise):
    kind = "parse_example"

    features: dict[str, Feature] | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.features is None and not self._source_files:
            raise InvalidArgumentError(
                "`parse_example` can infer features only from files that the plan names. "
                "Pass `features`; `hr.io.infer_features` can work them out."
            )

    @property
    def wide(self) -> bool:
        """Whether making the columns costs more than parsing a request of the usual size."""
        return len(self.features or ()) >= _MANY_FEATURES

    @property
    def _source_files(self) -> list[str]:
        return [name for node in self.input.walk() for name in node.files]

    @cached_property
    def parser(self) -> Parser:
        if self.features is not None:
            return parser_for(self.features)
        formats = (node.format for node in self.input.walk() if isinstance(node, ReadFiles))
        form = next((f for f in formats if isinstance(f, TFRecordFormat)), TFRecordFormat())
        return Parser(infer(file_records(self._source_files, form)), strict=True)

    def spec(self, observe: Observe) -> Any:
        records = self.input.spec(observe)
        outer = records.shape if isinstance(records, Spec) else ()
        return {
            key: feature.spec.with_shape(outer + feature.spec.shape)
            for key, feature in self.parser.features.items()
        }

    def arguments(self) -> dict[str, Any]:
        return {"features": self.features and sorted(map(repr, self.features.items()))}

    def open(self, context: Context) -> "_ParseCursor":
        return _ParseCursor(self, context)


class _ParseCursor(ElementwiseCursor[ParseExample]):
    def __init__(self, node: ParseExample, context: Context) -> None:
        super().__init__(node, context)
        # The node's silence decides what later stages save, so parallelism must not change it.
        self.silent &= not self.ahead

    def compute(self, chunk: Chunk, positions: Positions) -> Chunk:
        positions = good_positions(chunk, positions)
        good = chunk.good
        if isinstance(good, Batches):
            return self._parse_batches(good.elements, good.size, positions)
        if isinstance(good, Blobs | Traced):
            return self._parse_records(good, positions)
        if packed := packed_batches(good):
            return concat(
                self._parse_batches(records, records.length, position)
                for records, position in zip(packed, positions.reshape(-1, 1), strict=True)
            )
        items = good.rows()
        if not any(map(_is_batch, items)):
            return self._parse_records(Rows(items), positions)
        return concat(
            self._parse_item(good.slice(index, index + 1), items[index], position)
            for index, position in enumerate(positions.reshape(-1, 1))
        )

    def _pull(self, count: int) -> Chunk:
        if self.ahead or not self.node.wide:
            return super()._pull(count)
        start = self.input.position
        return self._run_from(self.input.fill(min(count, _WIDE_REQUEST)), start)

    def _parse_item(self, element: Chunk, item: Any, position: Positions) -> Chunk:
        if isinstance(element, Batches):  # It may know where its records came from.
            return self._parse_batches(element.elements, element.size, position)
        if _is_batch(item):
            return self._parse_batches(Rows(list(item)), len(item), position)
        return self._parse_records(element, position)

    def _parse_records(self, records: Chunk, positions: Positions) -> Chunk:
        examples, problems = self.node.parser.parse(records)
        failures = {
            row: self._failure(records, row, problem, positions.item(row), "the record")
            for row, problem in problems.items()
        }
        return with_failures(self.node.parser.elements(examples), failures)

    def _parse_batches(self, records: Chunk, size: int, positions: Positions) -> Chunk:
        examples, problems = self.node.parser.parse(records)
        if not problems:
            return self.node.parser.batches(examples, size)
        if len(positions) == 1:
            row = min(problems)
            subject = f"record {row} of the batch"
            return failed(self._failure(records, row, problems[row], positions.item(), subject))
        return concat(
            self._parse_batches(records.slice(index * size, (index + 1) * size), size, position)
            for index, position in enumerate(positions.reshape(-1, 1))
        )

    def _failure(
        self, records: Chunk, row: int, problem: str, position: int, subject: str
    ) -> Failure:
        error = parse_error(records.origin(row) or subject, problem)
        return self.context.failure(error, position)


def _is_batch(element: Any) -> bool:
    return isinstance(element, list) or (isinstance(element, np.ndarray) and element.ndim == 1)
