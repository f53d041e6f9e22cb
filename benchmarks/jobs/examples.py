"""Each function of `hr.io`, on single records and on batches, with small and large records."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from benchmarks import data
from benchmarks.job import Job

_BATCH = 128
_DISTINCT = 256


def _encode(example):
    import headrace as hr

    return hr.io.encode_example(example)


def _lists(rng, length):
    """About `length` values in each list."""
    sizes = rng.integers(1, 4, size=rng.integers(1, length))
    count = sizes.sum()
    return {
        "id": int(rng.integers(2**40)),
        "title": rng.bytes(12).hex(),
        "ids": rng.permutation(30_000)[:count],
        "weights": rng.normal(size=count).astype(np.float32),
        "sizes": sizes,
        "words": [rng.bytes(size + 1).hex() for size in sizes],
    }


def _message(kind, value, feature):
    """Fills a Feature as the usual hand-written helpers do."""
    values = value.tolist() if isinstance(value, np.ndarray) else value
    values = values if isinstance(values, list) else [values]
    if isinstance(values[0], str):
        values = [item.encode() for item in values]
    getattr(feature, kind).value.extend(values)


_KINDS = {"id": "int64_list", "ids": "int64_list", "sizes": "int64_list", "weights": "float_list"}


def _protobuf(name):
    from headrace.formats.example.messages import message_class

    return message_class(name)


def _encode_by_hand(example):
    message = _protobuf("Example")()
    for key, value in example.items():
        _message(_KINDS.get(key, "bytes_list"), value, message.features.feature[key])
    return message.SerializeToString(deterministic=True)


def _list_example(rng, length):
    return _encode(_lists(rng, length))


def _raw_example(rng, length):
    return _encode({"pixels": rng.bytes(96 * length)})


def _sequence_example(rng, length):
    message = _protobuf("SequenceExample")()
    _message("int64_list", int(rng.integers(2**40)), message.context.feature["id"])
    lists = message.feature_lists.feature_list
    for _ in range(rng.integers(1, length)):
        _message("float_list", rng.normal(size=16), lists["frames"].feature.add())
        _message("int64_list", rng.integers(999, size=1), lists["ids"].feature.add())
    return message.SerializeToString()


def _features(kind, io, dtypes):
    """`io` is either library's module."""
    int64, float32, blob = dtypes
    rows = [io.RaggedFeature.RowLengths("sizes")]
    return {
        "lists": {
            "id": io.FixedLenFeature([], int64),
            "ids": io.RaggedFeature(int64),
            "weights": io.RaggedFeature(float32),
        },
        "text": {"title": io.FixedLenFeature([], blob, ""), "words": io.RaggedFeature(blob)},
        "padded": {"ids": io.FixedLenSequenceFeature([], int64, allow_missing=True)},
        "nested": {"rows": io.RaggedFeature(int64, "ids", rows)},
        "sparse": {"x": io.SparseFeature("ids", "weights", float32, 30_000)},
        "raw": {"pixels": io.FixedLenFeature([], blob)},
        "sequence": {
            "frames": io.FixedLenSequenceFeature([16], float32),
            "ids": io.FixedLenSequenceFeature([], int64),
        },
    }[kind]


def _parser(kind, batched, io, dtypes):
    features = _features(kind, io, dtypes)
    if kind == "sequence":
        context = {"id": io.FixedLenFeature([], dtypes[0])}
        parse = io.parse_sequence_example if batched else io.parse_single_sequence_example
        return lambda x: parse(x, context, features)
    parse = io.parse_example if batched else io.parse_single_example
    if kind == "raw":
        return lambda x: io.decode_raw(parse(x, features)["pixels"], dtypes[0])
    return lambda x: parse(x, features)


def _by_hand(kind, record):
    """What a user of protobuf alone writes for one record."""
    if kind == "sequence":
        message = _protobuf("SequenceExample").FromString(record)
        lists = message.feature_lists.feature_list
        frames = [step.float_list.value[:] for step in lists["frames"].feature]
        ids = [step.int64_list.value[0] for step in lists["ids"].feature]
        context = {"id": message.context.feature["id"].int64_list.value[0]}
        return context, {"frames": np.array(frames, np.float32), "ids": np.array(ids)}
    found = _protobuf("Example").FromString(record).features.feature
    if kind == "raw":
        return np.frombuffer(found["pixels"].bytes_list.value[0], np.int64).copy()
    if kind == "text":
        words = found["words"].bytes_list.value[:]
        title = found["title"].bytes_list.value[0]
        return {"title": title, "words": np.array(words, object)}
    return {
        "id": found["id"].int64_list.value[0],
        "ids": np.array(found["ids"].int64_list.value),
        "weights": np.array(found["weights"].float_list.value, np.float32),
    }


def _with_numpy_text(parsed):
    words = parsed["words"]
    words = (
        (words.values.numpy(), words.row_splits.numpy().astype(np.int64))
        if words.shape.rank > 1
        else words.numpy()
    )
    return {"title": parsed["title"].numpy(), "words": words}


def _comparable(output):
    if isinstance(output, dict):
        return {key: _comparable(value) for key, value in output.items()}
    if isinstance(output, tuple):
        return tuple(map(_comparable, output))
    if hasattr(output, "row_splits"):
        return _comparable(output.values), np.asarray(output.row_splits, np.int64)
    if hasattr(output, "coords"):
        return np.stack(output.coords, axis=1, dtype=np.int64), output.data
    if hasattr(output, "dense_shape"):
        return output.indices, output.values
    return output


@dataclass(frozen=True)
class Parsing:
    kind: str
    length: int
    batched: bool

    @property
    def records(self):
        return (32_768 if self.batched else 2048) // (1 if self.length < 100 else 8)

    def _shard(self, index):
        rng = np.random.default_rng(index)
        write = {"sequence": _sequence_example, "raw": _raw_example}.get(self.kind, _list_example)
        return [write(rng, self.length) for _ in range(_DISTINCT)] * (self.records // _DISTINCT)

    def files(self):
        form = self.kind if self.kind in ("sequence", "raw") else "list"
        return data.tfrecords(f"{form}-{self.length}-{self.records}", self._shard, shards=1)

    def _pipeline(self, records, parse):
        """Both libraries take -1 for AUTOTUNE."""
        return (records.batch(_BATCH) if self.batched else records).map(parse, -1).prefetch(-1)

    def headrace(self, files):
        import headrace as hr

        parse = _parser(self.kind, self.batched, hr.io, (np.int64, np.float32, bytes))
        return self._pipeline(hr.TFRecordDataset(files), parse)

    def tf_data(self, files):
        import tensorflow as tf

        parse = _parser(self.kind, self.batched, tf.io, (tf.int64, tf.float32, tf.string))
        parsed = self._pipeline(tf.data.TFRecordDataset(files), parse)
        # Numbers can be used where they lie, but no other framework can read a string tensor.
        return map(_with_numpy_text, parsed) if self.kind == "text" else parsed

    def protobuf(self, files):
        """In Headrace's pipeline, since protobuf reads no files."""
        import headrace as hr

        return self._pipeline(hr.TFRecordDataset(files), partial(_by_hand, self.kind))

    def job(self):
        contenders = {"headrace": self.headrace, "tf.data": self.tf_data}
        if not self.batched and self.kind in ("lists", "text", "raw", "sequence"):
            contenders["protobuf"] = self.protobuf
        name = f"parse-{self.kind}-{_SIZES[self.length]}-{'batched' if self.batched else 'single'}"
        return Job(name, self.records, self.files, contenders, canonical=_comparable)


@cache
def _examples(length):
    rng = np.random.default_rng(0)
    return [_lists(rng, length) for _ in range(_DISTINCT)] * 4


def _encoding_job(length):
    contenders = {"headrace": partial(map, _encode), "protobuf": partial(map, _encode_by_hand)}

    def decoded(record):
        return _protobuf("Example").FromString(record).SerializeToString(deterministic=True)

    prepare = partial(_examples, length)
    return Job(f"encode-{_SIZES[length]}", 4 * _DISTINCT, prepare, contenders, canonical=decoded)


_SIZES = {8: "small", 500: "large"}

JOBS = [
    *(
        Parsing(kind, length, batched).job()
        for kind in ("lists", "text", "padded", "nested", "sparse", "raw", "sequence")
        for length in _SIZES
        for batched in (False, True)
    ),
    *map(_encoding_job, _SIZES),
]
