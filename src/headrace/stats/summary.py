"""TensorBoard's `Summary` and `Event` messages."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from headrace.stats.histogram import LIMITS, Histogram

# The fields that we write, under the numbers that TensorBoard reads.
_SCHEMA = """
name: "summary" package: "headrace" syntax: "proto2"
message_type {
  name: "Histogram"
  field { name: "min" number: 1 type: TYPE_DOUBLE }
  field { name: "max" number: 2 type: TYPE_DOUBLE }
  field { name: "num" number: 3 type: TYPE_DOUBLE }
  field { name: "sum" number: 4 type: TYPE_DOUBLE }
  field { name: "sum_squares" number: 5 type: TYPE_DOUBLE }
  field { name: "bucket_limit" number: 6 type: TYPE_DOUBLE label: LABEL_REPEATED }
  field { name: "bucket" number: 7 type: TYPE_DOUBLE label: LABEL_REPEATED }
}
message_type {
  name: "Value"
  field { name: "tag" number: 1 type: TYPE_STRING }
  field { name: "simple_value" number: 2 type: TYPE_FLOAT }
  field { name: "histo" number: 5 type_name: "Histogram" }
}
message_type {
  name: "Summary"
  field { name: "value" number: 1 type_name: "Value" label: LABEL_REPEATED }
}
message_type {
  name: "Event"
  field { name: "wall_time" number: 1 type: TYPE_DOUBLE }
  field { name: "step" number: 2 type: TYPE_INT64 }
  field { name: "file_version" number: 3 type: TYPE_STRING }
  field { name: "summary" number: 5 type: TYPE_BYTES }
}
"""


@cache
def _messages() -> dict[str, Any]:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

    file = text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())
    # A pool of our own, so that these messages cannot clash with TensorBoard's.
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


def encode_summary(histograms: Mapping[str, Histogram], numbers: Mapping[str, float]) -> bytes:
    values: list[dict[str, Any]] = [
        {"tag": tag, "histo": _fields(histogram)}
        for tag, histogram in histograms.items()
        if histogram.count
    ]
    values += [{"tag": tag, "simple_value": number} for tag, number in numbers.items()]
    return _encode("Summary", value=values)


def encode_event(**fields: Any) -> bytes:
    """Its `summary` is given already serialized."""
    return _encode("Event", **fields)


def _encode(name: str, **fields: Any) -> bytes:
    return bytes(_messages()[f"headrace.{name}"](**fields).SerializeToString())


def _fields(histogram: Histogram) -> dict[str, Any]:
    # Each run of empty buckets is one entry, with the run's last limit.
    counts = histogram.counts
    indices = sorted({*counts, *(index - 1 for index in counts), len(LIMITS) - 1})
    return {
        "min": histogram.min,
        "max": histogram.max,
        "num": histogram.count,
        "sum": histogram.sum,
        "sum_squares": histogram.sum_squares,
        "bucket_limit": [LIMITS[index] for index in indices],
        "bucket": [counts.get(index, 0) for index in indices],
    }
