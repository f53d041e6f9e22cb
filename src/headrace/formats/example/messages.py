"""The Example messages through the protobuf library, for everything off the hot path."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from headrace.core.errors import InvalidArgumentError
from headrace.core.stacking import as_array
from headrace.core.structure import describe
from headrace.formats.example.features import BYTES, FLOAT, INT64

_LISTS = {BYTES: "bytes_list", FLOAT: "float_list", INT64: "int64_list"}
_KINDS = {name: kind for kind, name in _LISTS.items()}
_FLOAT32_OVERFLOW = 3.4028235677973366e38  # The least number that rounds to infinity.
_INTEGERS = frozenset({int, np.int64, np.int32, np.uint8})
_FLOATS = frozenset({float, np.float32, np.float64})
_MANY_FLOATS = 32


@cache
def message_class(name: str) -> Any:
    """The class of "Example" or another message of its file."""
    from google.protobuf import message_factory

    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"headrace.{name}"))


@cache
def _pool() -> Any:
    """A pool of our own, so that these messages cannot clash with TensorFlow's."""
    from google.protobuf import descriptor_pb2, descriptor_pool

    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example", package="headrace", syntax="proto3")

    def add(message: Any, name: str, number: int, kind: Any, repeated: bool = False) -> Any:
        label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
        typed = {"type_name": kind} if isinstance(kind, str) else {"type": kind}
        return message.field.add(name=name, number=number, label=label, **typed)

    def add_map(message_name: str, name: str, entry_name: str, value: str) -> None:
        message = file.message_type.add(name=message_name)
        entry = message.nested_type.add(name=entry_name)
        entry.options.map_entry = True
        add(entry, "key", 1, field.TYPE_STRING)
        add(entry, "value", 2, value)
        add(message, name, 1, entry_name, repeated=True)

    feature = file.message_type.add(name="Feature")
    feature.oneof_decl.add(name="kind")
    for kind, scalar in (
        (BYTES, field.TYPE_BYTES),
        (FLOAT, field.TYPE_FLOAT),
        (INT64, field.TYPE_INT64),
    ):
        list_name = _LISTS[kind].title().replace("_", "")
        add(file.message_type.add(name=list_name), "value", 1, scalar, repeated=True)
        add(feature, _LISTS[kind], kind, list_name).oneof_index = 0
    add_map("Features", "feature", "FeatureEntry", "Feature")
    add(file.message_type.add(name="Example"), "features", 1, "Features")
    add(file.message_type.add(name="FeatureList"), "feature", 1, "Feature", repeated=True)
    add_map("FeatureLists", "feature_list", "FeatureListEntry", "FeatureList")
    sequence = file.message_type.add(name="SequenceExample")
    add(sequence, "context", 1, "Features")
    add(sequence, "feature_lists", 2, "FeatureLists")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


def as_record(item: Any) -> bytes:
    if not isinstance(item, bytes | bytearray | memoryview):
        raise InvalidArgumentError(f"it must be bytes, but is {describe(item)}")
    return bytes(item)


def decode_message(record: Any, name: str = "Example") -> Any:
    from google.protobuf.message import DecodeError

    try:
        message = message_class(name).FromString(as_record(record))
    except DecodeError:
        raise InvalidArgumentError(f"it is not a valid tf.train.{name}") from None
    message.DiscardUnknownFields()
    return message


def kind_in(feature: Any) -> int:
    """The kind of list that a Feature message holds, or 0."""
    return _KINDS.get(feature.WhichOneof("kind"), 0)


def list_of(feature: Any) -> tuple[int, Any]:
    """A Feature message's kind, or 0, and its values."""
    kind = kind_in(feature)
    return kind, getattr(feature, _LISTS[kind]).value if kind else ()


def lists_of(example: Any) -> dict[str, tuple[int, Any]]:
    """The kind and the values of each feature that has a kind."""
    features = example.features.feature
    return {key: found for key in features if (found := list_of(features[key]))[0]}


def encode_example(features: Mapping[str, Any]) -> bytes:
    """Serializes a mapping of scalars, lists and arrays as a `tf.train.Example`.

    Integers and booleans are stored as int64, floats as float32, and text as UTF-8. Arrays are
    flattened. None, and an empty list that has no dtype, are stored as missing.

    >>> record = encode_example({"label": 3, "words": ["a", "b"]})
    >>> hr.io.parse_single_example(record, {"words": hr.io.VarLenFeature(str)})
    {'words': array(['a', 'b'], dtype=object)}
    """
    if not isinstance(features, Mapping):
        raise InvalidArgumentError(f"An example must be a mapping, not {type(features).__name__}.")
    example = message_class("Example")()
    entries = example.features.feature
    for key, value in features.items():
        if not isinstance(key, str):
            raise InvalidArgumentError(f"A feature's key must be a string, not {key!r}.")
        try:
            _store(entries[key], key, value)
        except UnicodeEncodeError as error:
            _refuse(key, str(error))
    return example.SerializeToString(deterministic=True)  # type: ignore[no-any-return]


def _store(feature: Any, key: str, value: Any) -> None:
    """Single values and lists of text are most of what is written, and need no array."""
    kind = type(value)
    if kind is np.ndarray and value.dtype.kind in "if":
        _store_array(feature, key, value)
    elif kind in _INTEGERS and -(2**63) <= (number := int(value)) < 2**63:
        feature.int64_list.value.append(number)
    elif kind in _FLOATS and abs(real := float(value)) < _FLOAT32_OVERFLOW:
        feature.float_list.value.append(real)
    elif kind is str:
        feature.bytes_list.value.append(value.encode())
    elif kind is bytes or kind is bytearray:
        feature.bytes_list.value.append(bytes(value))
    elif value is None or (isinstance(value, list | tuple) and not value):
        return
    elif kind is list and (kinds := set(map(type, value))) in ({str}, {bytes}):
        feature.bytes_list.value.extend(map(str.encode, value) if str in kinds else value)
    elif np.ma.is_masked(array := as_array(value, f"feature {key!r}")):
        _refuse(key, "it has None among its values")
    else:
        _store_array(feature, key, np.asarray(array))


def _store_array(feature: Any, key: str, array: NDArray[Any]) -> None:
    array, kind = array.ravel(), array.dtype.kind
    if not len(array) and kind in "fbiuO":
        getattr(feature, _LISTS[{"f": FLOAT, "O": BYTES}.get(kind, INT64)]).SetInParent()
    elif kind == "f":
        if array.itemsize > 4 and (np.isfinite(array) & (abs(array) >= _FLOAT32_OVERFLOW)).any():
            _refuse(key, "it overflows float32")
        if len(array) < _MANY_FLOATS:
            feature.float_list.value.extend(array.tolist())
        else:  # A list of one bytes value is laid out as packed floats are.
            packed = message_class("BytesList")(value=[array.astype("<f4").tobytes()])
            feature.float_list.MergeFromString(packed.SerializeToString())
    elif kind in "biu":
        if kind == "u" and array.itemsize == 8 and array.max() >= 2**63:
            _refuse(key, "it does not fit in int64")
        feature.int64_list.value.extend((array.view(np.uint8) if kind == "b" else array).tolist())
    elif kind == "O" and all(isinstance(item, bytes | str) for item in array):
        blobs = [item.encode() if isinstance(item, str) else item for item in array]
        feature.bytes_list.value.extend(blobs)
    else:
        _refuse(key, f"it must hold integers, floats, bytes or text, not {array!r:.80}")


def _refuse(key: str, problem: str) -> NoReturn:
    raise InvalidArgumentError(f"Cannot encode feature {key!r}: {problem}.") from None
