"""Works out the features of Examples from a sample of them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

from headrace.core.chunks import Failure
from headrace.core.errors import InvalidArgumentError
from headrace.core.sizing import nbytes
from headrace.formats.example import messages
from headrace.formats.example.features import (
    DTYPES,
    KIND_NAMES,
    Feature,
    FixedLenFeature,
    VarLenFeature,
)
from headrace.formats.files import open_file
from headrace.formats.tfrecord.reading import TFRecordFormat

SAMPLE_RECORDS = 10_000
SAMPLE_BYTES = 64 * 1024 * 1024


def file_records(names: Iterable[str], form: TFRecordFormat) -> Iterator[tuple[str, bytes]]:
    """Yields each intact record with its place. Damage is raised only if there is no record."""
    damage, found = None, False
    for name in names:
        with open_file(name) as file:
            rows = (row for block in form.blocks(file, name, {}) for row in block.elements.rows())
            for number, row in enumerate(rows):
                if isinstance(row, Failure):
                    damage = damage or row.error
                else:
                    found = True
                    yield f"record {number} of {name}", row
    if damage and not found:
        raise damage


def infer(records: Iterable[tuple[str, bytes]]) -> dict[str, Feature]:
    """A feature is fixed if every sampled example has equally many of its values.

    A record that is no Example is passed over, to fail in its own place when it is parsed.
    """
    first_seen: dict[str, tuple[int, str]] = {}
    lengths: defaultdict[str, list[int]] = defaultdict(list)
    count = size = 0
    invalid = None
    for place, record in islice(records, SAMPLE_RECORDS):
        if size >= SAMPLE_BYTES:
            break
        size += nbytes(record)
        try:
            lists = messages.lists_of(messages.decode_message(record))
        except InvalidArgumentError as error:
            invalid = invalid or f"Cannot infer features from {place}: {error}."
            continue
        for key, (kind, values) in lists.items():
            first_kind, first_place = first_seen.setdefault(key, (kind, place))
            if kind != first_kind:
                raise InvalidArgumentError(
                    f"Cannot infer feature {key!r}: it holds {KIND_NAMES[first_kind]} in "
                    f"{first_place}, but {KIND_NAMES[kind]} in {place}."
                )
            lengths[key].append(len(values))
        count += 1
    if not lengths:
        raise InvalidArgumentError(invalid or f"Cannot infer features: {count} records hold none.")
    return {key: _feature(first_seen[key][0], lengths[key], count) for key in sorted(lengths)}


def _feature(kind: int, lengths: list[int], examples: int) -> Feature:
    if len(lengths) < examples or len(set(lengths)) > 1 or not lengths[0]:
        return VarLenFeature(DTYPES[kind])
    return FixedLenFeature([] if lengths[0] == 1 else lengths[:1], DTYPES[kind])
