"""Random plans give the same output and the same checkpoints, however they are run."""

import numpy as np
import pytest

import headrace as hr
from headrace import optimize

from support import outcomes, write_records

FEATURES = {"id": hr.io.FixedLenFeature([], np.int64), "x": hr.io.FixedLenFeature([3], np.float32)}


def scale(e):
    return {"id": e["id"] * 3 + 1, "x": np.clip(e["x"] * 0.5, -4, 40)}


def center(e):
    return e | {"x": e["x"] - e["x"].mean()}


def in_place(e):
    e["x"] += 1
    return e


def picky(e):
    if np.any(e["id"] % 13 == 5):
        raise KeyError("picky")
    return e


def jitter(e, rng):
    return e | {"x": e["x"] + rng.random(dtype=np.float32)}


def build(seed, path, **parallel):
    rng = np.random.default_rng(seed)

    def pick(options):
        return options[rng.integers(len(options))]

    records = hr.TFRecordDataset(path).parse_example(FEATURES)
    (columns,) = records.batch(1000)
    dataset = pick([records, records.prefetch(2), hr.Dataset.from_tensor_slices(columns)])
    for _ in range(rng.integers(2, 6)):
        function, size = pick([scale, scale, center, in_place, picky]), int(rng.integers(1, 40))
        dataset = pick(
            [
                dataset.map(function, **parallel),
                dataset.map(function, **parallel).map(scale, **parallel),
                dataset.random_map(jitter, seed=0, **parallel),
                dataset.filter(lambda e: e["id"] % 4 != 0),
                dataset.shuffle(size, seed=0),
                dataset.skip(size),
                dataset.prefetch(size),
            ]
        )
    return dataset.batch(int(pick([1, 7, 64]))).prefetch(2)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    records = (hr.io.encode_example({"id": n, "x": [n, -n, 0.25]}) for n in range(200))
    return write_records(tmp_path_factory.mktemp("rewrites") / "a", records)


@pytest.mark.parametrize("seed", range(12))
def test_output_and_checkpoints_ignore_rewrites_and_executors(path, seed, monkeypatch):
    plain = build(seed, path).with_options(hr.Options(rewrites=False))
    expected = outcomes(plain.iterator(epoch=0))
    half = len(expected) // 2

    def check(dataset):
        for saving, restoring in (plain, dataset), (dataset, plain):
            first, second = saving.iterator(epoch=0), iter(restoring)
            assert outcomes(first, half) == expected[:half]
            second.load_state_dict(first.state_dict())
            assert outcomes(second) == expected[half:]

    for parallel in {"num_parallel_calls": 2}, {"num_parallel_calls": -1}, {"executor": "process"}:
        check(build(seed, path, **parallel))
    for rewrite in optimize.REWRITES:
        monkeypatch.setattr(optimize, "REWRITES", (rewrite,))
        check(build(seed, path))


def test_parsing_runs_ahead_only_where_nobody_can_tell(path):
    def parallelism(dataset):
        nodes = optimize.rewrite(dataset._plan).walk()
        return next(node.parallelism for node in nodes if node.kind == "parse_example")

    records = hr.TFRecordDataset(path)
    assert parallelism(records.parse_example(FEATURES).batch(4).prefetch()) == hr.AUTOTUNE
    assert parallelism(records.parse_example(FEATURES).batch(4)) is None
    assert parallelism(records.map(bytes).parse_example(FEATURES).prefetch()) is None


@pytest.mark.parametrize("lengths", [[2] * 64, [1, 2] * 32])
@pytest.mark.parametrize("zipped", [False, True])
def test_a_variable_length_feature_that_a_map_passes_on_batches_alike_either_way(lengths, zipped):
    records = hr.Dataset.from_list([hr.io.encode_example({"ids": [7] * n}) for n in lengths])
    parsed = records.parse_example({"ids": hr.io.VarLenFeature(np.int64)})
    source = hr.Dataset.zip({"example": parsed, "n": hr.Dataset.range(64)}) if zipped else parsed
    batches = source.map(lambda element: element).batch(32)
    assert outcomes(batches) == outcomes(batches.with_options(hr.Options(rewrites=False)))
