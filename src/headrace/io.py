"""Reading and writing `tf.train.Example` records: the names under `hr.io`."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from headrace.core.chunks import Rows
from headrace.core.errors import InvalidArgumentError
from headrace.dataset import Dataset
from headrace.formats import files, streams
from headrace.formats.example.features import Feature, FixedLenFeature, VarLenFeature
from headrace.formats.example.inference import file_records, infer
from headrace.formats.example.messages import encode_example
from headrace.formats.example.parser import parse_error, parser_for
from headrace.formats.tfrecord.reading import TFRecordFormat
from headrace.formats.tfrecord.writing import TFRecordWriter

__all__ = [
    "FixedLenFeature",
    "TFRecordWriter",
    "VarLenFeature",
    "encode_example",
    "infer_features",
    "parse_example",
    "parse_single_example",
]


def parse_example(serialized: Any, features: Mapping[str, Feature]) -> dict[str, Any]:
    """Parses a batch of serialized Examples into a dict of arrays and `Ragged`s.

    A single record, given as bytes, parses as with `parse_single_example`.

    >>> records = [encode_example({"x": 1.5}), encode_example({})]
    >>> parse_example(records, {"x": FixedLenFeature([], np.float32, default_value=0)})
    {'x': array([1.5, 0. ], dtype=float32)}
    """
    if isinstance(serialized, bytes | bytearray | memoryview):
        return parse_single_example(serialized, features)
    if isinstance(serialized, np.ndarray) and serialized.dtype == object and serialized.ndim == 1:
        records = serialized.tolist()
    elif isinstance(serialized, list | tuple):
        records = list(serialized)
    else:
        raise InvalidArgumentError(
            "`serialized` must be bytes, or a list or 1-D object array of bytes (NumPy's own "
            f"string dtypes drop trailing NULs), not {serialized!r:.80}."
        )
    examples, problems = parser_for(features).parse(Rows(records))
    if problems:
        row = min(problems)
        raise parse_error(f"record {row} of the batch", problems[row], records[row])
    return examples.stack()  # type: ignore[no-any-return]


def parse_single_example(serialized: Any, features: Mapping[str, Feature]) -> dict[str, Any]:
    """Parses one serialized Example. The `parse_example` stage does this far faster.

    >>> parse_single_example(encode_example({"x": [1, 2]}), {"x": VarLenFeature(np.int64)})
    {'x': array([1, 2])}
    """
    examples, problems = parser_for(features).parse(Rows([serialized]))
    if problems:
        raise parse_error("the record", problems[0], serialized)
    return examples.rows()[0]  # type: ignore[no-any-return]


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
