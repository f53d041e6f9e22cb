"""Reading and writing `tf.train.Example` records: the names under `hr.io`."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from headrace.core.chunks import Chunk, Rows
from headrace.core.errors import InvalidArgumentError
from headrace.dataset import Dataset
from headrace.formats import files, streams
from headrace.formats.example.features import (
    Feature,
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
    SparseFeature,
    VarLenFeature,
)
from headrace.formats.example.inference import file_records, infer
from headrace.formats.example.messages import encode_example
from headrace.formats.example.output import Problems
from headrace.formats.example.parser import (
    TAKE_PACKED_RECORDS,
    parse_error,
    parser_for,
    stack_examples,
)
from headrace.formats.example.sequences import sequence_parsers
from headrace.formats.raw import decode_raw
from headrace.formats.tfrecord.reading import TFRecordFormat
from headrace.formats.tfrecord.writing import TFRecordWriter

__all__ = [
    "FixedLenFeature",
    "FixedLenSequenceFeature",
    "RaggedFeature",
    "SparseFeature",
    "TFRecordWriter",
    "VarLenFeature",
    "decode_raw",
    "encode_example",
    "infer_features",
    "parse_example",
    "parse_sequence_example",
    "parse_single_example",
    "parse_single_sequence_example",
    "read_file",
]

_Features = Mapping[str, Feature]
_Parsed = dict[str, Any]
_RECORD = bytes | bytearray | memoryview


def parse_example(
    serialized: Any,
    features: _Features,
    example_names: Sequence[str] | None = None,
    name: str | None = None,
) -> _Parsed:
    """Parses a batch of serialized Examples into a dict of arrays and `Ragged`s.

    A single record, given as bytes, parses as with `parse_single_example`. `example_names` stand
    for the records in error messages.

    >>> records = [encode_example({"x": 1.5}), encode_example({})]
    >>> parse_example(records, {"x": FixedLenFeature([], np.float32, default_value=0)})
    {'x': array([1.5, 0. ], dtype=float32)}
    """
    if isinstance(serialized, _RECORD):
        return parse_single_example(serialized, features, example_names)
    records = _batch_of_records(serialized, example_names)
    examples, problems = parser_for(features).parse(records)
    _raise_in_batch(problems, records, example_names)
    return stack_examples(examples)  # type: ignore[no-any-return]


def parse_single_example(
    serialized: Any, features: _Features, example_names: Any = None, name: str | None = None
) -> _Parsed:
    """Parses one serialized Example. The `parse_example` stage does this several times faster.

    >>> parse_single_example(encode_example({"x": [1, 2]}), {"x": VarLenFeature(np.int64)})
    {'x': array([1, 2])}
    """
    parser = parser_for(features)
    if (example := parser.parse_quickly(serialized)) is not None:
        return example
    examples, problems = parser.parse(Rows([serialized]))
    _raise_in_record(problems, serialized, example_names)
    return examples.rows()[0]  # type: ignore[no-any-return]


def parse_sequence_example(
    serialized: Any,
    context_features: _Features | None = None,
    sequence_features: _Features | None = None,
    example_names: Sequence[str] | None = None,
    name: str | None = None,
) -> tuple[_Parsed, _Parsed, _Parsed]:
    """Parses a batch of `tf.train.SequenceExample`s into three dicts.

    They hold the context, the feature lists, and for each `FixedLenSequenceFeature` the number of
    steps before padding. A feature list has an axis for its steps after that of the batch.

    >>> record = bytes.fromhex("1215 0a13 0a0178 120e 0a051a030a0107 0a051a030a0108")
    >>> steps = {"x": FixedLenSequenceFeature([], np.int64, allow_missing=True)}
    >>> context, lists, lengths = parse_sequence_example([record, b""], None, steps)
    >>> lists["x"].tolist(), lengths["x"].tolist()
    ([[7, 8], [0, 0]], [2, 0])
    """
    if isinstance(serialized, _RECORD):
        parsed = parse_single_sequence_example(
            serialized, context_features, sequence_features, example_names
        )
        lengths = {
            key: np.int64(len(parsed[1][key]))
            for key, feature in (sequence_features or {}).items()
            if isinstance(feature, FixedLenSequenceFeature)
        }
        return *parsed, lengths
    context, parser = sequence_parsers(context_features, sequence_features)
    records = _batch_of_records(serialized, example_names)
    examples, problems = parser.parse(records, context)
    _raise_in_batch(problems, records, example_names)
    return stack_examples(examples)  # type: ignore[no-any-return]


TAKE_PACKED_RECORDS.update([parse_example, parse_sequence_example])


def parse_single_sequence_example(
    serialized: Any,
    context_features: _Features | None = None,
    sequence_features: _Features | None = None,
    example_name: Any = None,
    name: str | None = None,
) -> tuple[_Parsed, _Parsed]:
    """Parses one `tf.train.SequenceExample` into its context and its feature lists.

    >>> record = bytes.fromhex("1215 0a13 0a0178 120e 0a051a030a0107 0a051a030a0108")
    >>> context, lists = parse_single_sequence_example(record, None, {"x": VarLenFeature(np.int64)})
    >>> lists["x"].to_list()
    [[7], [8]]
    """
    context, parser = sequence_parsers(context_features, sequence_features)
    if parsed := parser.parse_quickly(serialized, context):
        return parsed
    examples, problems = parser.parse(Rows([serialized]), context)
    _raise_in_record(problems, serialized, example_name)
    return examples.rows()[0][:2]  # type: ignore[no-any-return]


def _batch_of_records(serialized: Any, names: Sequence[str] | None) -> Chunk:
    if isinstance(serialized, Chunk):
        records = serialized
    elif isinstance(serialized, np.ndarray) and serialized.dtype == object and serialized.ndim == 1:
        records = Rows(serialized.tolist())
    elif isinstance(serialized, list | tuple):
        records = Rows(list(serialized))
    else:
        raise InvalidArgumentError(
            "`serialized` must be bytes, or a list or 1-D object array of bytes (NumPy's own "
            f"string dtypes drop trailing NULs), not {serialized!r:.80}."
        )
    if names is not None and len(names) != len(records):
        raise InvalidArgumentError(
            f"`example_names` must name all {len(records)} records, not {len(names)}."
        )
    return records


def _raise_in_batch(problems: Problems, records: Chunk, names: Sequence[str] | None) -> None:
    if problems:
        row = min(problems)
        subject = f"record {row} of the batch" + ("" if names is None else f" ({names[row]})")
        raise parse_error(subject, problems[row], records.rows()[row])


def _raise_in_record(problems: Problems, record: Any, name: Any) -> None:
    if problems:
        subject = "the record" + ("" if name is None else f" ({name})")
        raise parse_error(subject, problems[0], record)


def read_file(filename: Any, name: str | None = None) -> bytes:
    """The contents of a file, given its path or URL.

    >>> _ = (tmp_path / "note").write_bytes(b"abc")
    >>> read_file(tmp_path / "note")
    b'abc'
    """
    return files.read_whole(files.as_name(filename))


def infer_features(source: Any, compression_type: str | None = None) -> dict[str, Feature]:
    """Works out features from the first 10,000 records or 64 MiB, whichever is less.

    `source` names TFRecord files as a reader's `filenames` does, or is a dataset or list of
    records. A feature is fixed if all those records have equally many of its values.

    >>> infer_features([encode_example({"id": 1, "tags": ["a"]}), encode_example({"id": 2})])
    {'id': FixedLenFeature([], np.int64), 'tags': VarLenFeature(bytes)}
    """
    with ExitStack() as stack:
        records: Iterable[Any]
        if isinstance(source, Dataset):
            records = stack.enter_context(source.iterator(epoch=0))
        elif isinstance(source, list | tuple | np.ndarray) and bytes in map(type, source):
            records = source
        else:
            form = TFRecordFormat(streams.compression_type(compression_type))
            return infer(file_records(files.expand(source), form))
        return infer((f"record {number}", record) for number, record in enumerate(records))
