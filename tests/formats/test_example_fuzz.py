"""Damages records at random. Whatever protobuf still accepts must parse as protobuf reads it."""

import os
import random

import pytest

import headrace as hr
from headrace.io import FixedLenFeature, VarLenFeature

import wire
from support import plain, results, run_python

ROUNDS = int(os.getenv("HEADRACE_FUZZ_ROUNDS", "20"))
KINDS = {"f": "float", "i": "int64", "b": "bytes", "a/long/shared/prefix/i": "int64"}


def _feature(rng, kind, count):
    items = wire.random_values(rng, kind, count)
    cut = rng.choice([count, count, rng.randint(0, count)])
    return wire.feature(kind, items[:cut], items[cut:], packed=rng.random() < 0.8)


def _example(rng, sizes):
    entries = [
        wire.entry(
            key, _feature(rng, KINDS[key], sizes[key] or rng.randrange(4)), rng.random() < 0.1
        )
        for key in rng.choices(list(KINDS), k=rng.randrange(7))
    ]
    return wire.example(*entries)


def _expected_list(message, kind):
    """The values, or None if they are of another kind."""
    found, items = wire.stored(message)
    return wire.array(items, kind) if found in (kind, None) else None


def _expected_example(message, features):
    expected = {}
    for key, feature in features.items():
        stored = message.features.feature[key]
        array = _expected_list(stored, KINDS[key])
        if array is not None and isinstance(feature, FixedLenFeature):
            array = array if wire.stored(stored)[0] else feature.default_value
            array = array if array.shape == feature.shape else None
        if array is None:
            return None
        expected[key] = array
    return expected


def _outcome(result):
    assert not isinstance(result, Exception) or isinstance(result, hr.InvalidArgumentError)
    return plain(None if isinstance(result, Exception) else result)


def _attempt(function, *arguments):
    try:
        return function(*arguments)
    except hr.InvalidArgumentError as error:
        return error


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_examples(seed):
    rng = random.Random(seed)
    sizes = {key: rng.choice([None, 1, 1, 3]) for key in KINDS}
    features = {}
    for key in rng.sample(list(KINDS), 3):
        kind, size = KINDS[key], sizes[key]
        default = size and wire.array(wire.random_values(rng, kind, size), kind)
        dtype = wire.DTYPES[kind]
        features[key] = FixedLenFeature([size], dtype, default) if size else VarLenFeature(dtype)
    records = [_example(rng, sizes) for _ in range(40)]
    records += [wire.mutated(rng, rng.choice(records)) for _ in range(400)]
    rng.shuffle(records)
    found = results(hr.Dataset.from_list(records).parse_example(features))
    accepted = 0
    for record, result in zip(records, found, strict=True):
        single = _attempt(hr.io.parse_single_example, record, features)
        assert _outcome(single) == _outcome(result), record
        if (message := wire.protobuf_reads(record)) is not None:
            assert _outcome(result) == plain(_expected_example(message, features)), record
            accepted += 1
    assert 40 < accepted < len(records)


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_sequence_examples(seed):
    rng = random.Random(seed)
    features = {key: VarLenFeature(wire.DTYPES[kind]) for key, kind in KINDS.items()}
    for _ in range(150):
        lists = {
            key: [_feature(rng, kind, rng.randrange(3)) for _ in range(rng.randrange(3))]
            for key, kind in rng.sample(list(KINDS.items()), 3)
        }
        context = [wire.entry("i", _feature(rng, "int64", 2))]
        record = wire.mutated(rng, wire.sequence_example(context, **lists))
        result = _attempt(hr.io.parse_single_sequence_example, record, features, features)
        if (message := wire.protobuf_reads(record, "SequenceExample")) is None:
            continue
        expected = {}
        for key, kind in KINDS.items():
            steps = [message.context.feature[key], *message.feature_lists.feature_list[key].feature]
            expected[key] = [_expected_list(step, kind) for step in steps]
        if any(step is None for steps in expected.values() for step in steps):
            assert isinstance(result, hr.InvalidArgumentError), record
        else:
            found = {key: [result[0][key], *result[1][key]] for key in KINDS}
            assert plain(found) == plain(expected), record


def test_kernels_stay_inside_their_buffers(tmp_path):
    code = """
        import runpy, sys
        fuzz = runpy.run_path(sys.argv[1])
        for seed in range(10):
            fuzz["test_examples"](seed)
            fuzz["test_sequence_examples"](seed)
        print("done")
    """
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert run_python(code, __file__, **checked) == "done\n"
