import numpy as np
import pytest

import headrace as hr

from conformance import source
from support import outcomes, write_records

FEATURES = {
    "id": hr.io.FixedLenFeature([], np.int64),
    "ids": hr.io.VarLenFeature(np.int64),
    "words": hr.io.VarLenFeature(bytes),
}


def examples(folder, features=FEATURES):
    """Batches of 4 have equal lengths at first, and then unequal ones."""
    lengths = [2, 2, 2, 2, 0, 0, 0, 0, 1, 3, 0, 2, 1]
    records = [
        hr.io.encode_example({"id": number, "ids": [number] * n, "words": ["w"] * n})
        for number, n in enumerate(lengths)
    ]
    return hr.TFRecordDataset(write_records(folder / "a", records)).parse_example(features)


def pad(example):
    return {"ids": np.pad(example["ids"], (0, 3 - len(example["ids"])))}


TestShuffled = source(
    lambda folder: examples(folder, None).random_map(lambda x, rng: x).shuffle(5, seed=0).batch(4)
)


@pytest.mark.parametrize("features", [FEATURES, None])
@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize(
    "touch",
    [
        lambda ds: ds.map(lambda x: x),
        lambda ds: ds.random_map(lambda x, rng: dict(x), 2).filter(lambda x: True).prefetch(),
        lambda ds: ds.map(lambda x: x, 1, executor="process").cache(),
        lambda ds: ds.scan(0, lambda state, x: (state, x)),
        lambda ds: ds.take(6).concatenate(ds.skip(6).map(dict)),
    ],
)
def test_a_function_changes_nothing_in_how_a_feature_is_batched(tmp_path, touch, size, features):
    parsed = examples(tmp_path, features)
    assert outcomes(touch(parsed).batch(size)) == outcomes(parsed.batch(size))


def test_the_key_counts_wherever_its_dict_is(tmp_path):
    def with_label(x):
        return {"ids": [7, *x["ids"][:1].tolist()], "words": len(x["words"])}, x["id"]

    batches = examples(tmp_path).map(with_label).batch(5)
    inputs, labels = next(iter(batches))
    assert inputs["ids"].to_list() == [[7, 0], [7, 1], [7, 2], [7, 3], [7]]
    assert (inputs["words"].tolist(), labels.tolist()) == ([2, 2, 2, 2, 0], [0, 1, 2, 3, 4])
    assert batches.element_spec[0]["ids"].shape == (None, None)


@pytest.mark.parametrize(
    "fix",
    [
        lambda ds: ds.map(pad).padded_batch(4),
        lambda ds: ds.map(pad).ensure_spec({"ids": hr.Spec([3], np.int64)}).map(dict).batch(4),
        lambda ds: ds.map(lambda x: {"padded": pad(x)["ids"]}).batch(4),
        lambda ds: ds.map(lambda x: {"ids": x["ids"]}).pack(3).map(dict).batch(4),
    ],
)
def test_a_length_that_the_plan_fixes_gives_an_array(tmp_path, fix):
    assert {array.shape for array in next(iter(fix(examples(tmp_path)))).values()} == {(4, 3)}


def test_other_keys_of_unequal_length_are_still_refused(tmp_path):
    with pytest.raises(hr.InvalidArgumentError, match=r"element\['other'\].*padded_batch"):
        list(examples(tmp_path).map(lambda x: x | {"other": x["ids"]}).batch(13))
