"""Random plans of all the operators, with failures, empty inputs and changes in place.

However a plan is read, interrupted or indexed, it must give the same outcomes.
"""

import random

import numpy as np

import headrace as hr
from headrace import Dataset

from conformance import LIMIT, _pulled, _vandalize
from fuzzing import fuzz, marks
from support import outcomes, plain, results

pytestmark = marks


def element(number):
    return {"id": np.int64(number), "x": np.full(2, number, np.int64)}


def columns(count, first=0):
    ids = np.arange(first, first + count)
    return Dataset.from_tensor_slices({"id": ids, "x": ids[:, None].repeat(2, axis=1)})


def source(rng):
    count = rng.choice([0, 1, 2, 5, 11, 30])
    return rng.choice(
        [
            columns(count),
            Dataset.from_list(map(element, range(count))),
            Dataset.range(count).map(element),
            Dataset.from_generator(lambda: map(element, range(count))),
        ]
    )


def changed_in_place(item):
    item["x"] += 1
    return item


def spoiling(function):
    """A function whose argument is a copy, which it ruins."""
    return lambda item: (function(item), _vandalize(item))[0]


def failing(period):
    def function(item):
        if item["id"] % period == 0:
            raise KeyError(int(item["id"]))
        return item

    return function


def inner_maker(rng, depth):
    seed = rng.random()
    return rng.choice(
        [
            lambda item: Dataset.from_list([item] * int(item["id"] % 4)),
            lambda item: columns(int(item["id"] % 5), int(item["id"])),
            lambda item: Dataset.from_tensors(failing(3)(item)).repeat(2),
            lambda item: plan(random.Random(f"{seed} {item['id']}"), depth + 1).take(6),
        ]
    )


def total(state, item):
    state["x"] += item["x"]
    return state


def from_packed(row):
    return {"id": row["x"][0], "x": row["x_segment_ids"][-2:].astype(np.int64)}


def any_stage(rng, ds, depth):
    a, b, c, coin = rng.randint(1, 5), rng.randint(1, 4), rng.randint(1, 3), rng.random() < 0.5
    key, workers = spoiling(lambda item: int(item["id"]) % a), rng.choice([None, None, 2])
    folding = hr.Reducer(element, total, lambda state: state)

    def other():
        return rng.choice([ds, plan(rng, depth + 1)])

    def choices():
        return Dataset.from_list([rng.choice([0, 0, 1, 1, 1, 2]) for _ in range(20)])

    def several():
        return [columns(rng.randrange(6), 10 * n) for n in range(2 * a)]

    stages = [
        lambda: ds.take(a * b - 1),
        lambda: ds.skip(a - 1),
        lambda: ds.shard(b, a % b),
        lambda: ds.repeat(b - 1),
        lambda: ds.repeat().take(9 * a),
        lambda: ds.shuffle(a * b, seed=c),
        lambda: ds.map(changed_in_place, workers),
        lambda: ds.map(failing(a + 1), workers),
        lambda: ds.filter(key),
        lambda: ds.prefetch(a),
        lambda: ds.ignore_errors(),
        lambda: ds.enumerate().map(lambda index, item: item | {"id": index}),
        lambda: Dataset.zip(ds, other()).map(total),
        lambda: ds.concatenate(other(), other()),
        lambda: Dataset.sample_from_datasets([ds, other(), other()], [a, b, c], 0, coin),
        lambda: Dataset.sample_from_datasets([ds.repeat(), other().repeat()], seed=0).take(20),
        lambda: Dataset.choose_from_datasets([ds, other()], choices(), coin),
        lambda: Dataset.sample_from_datasets([*several(), ds], seed=c),
        lambda: Dataset.choose_from_datasets([ds, *several()], Dataset.range(3).repeat(9), False),
        lambda: Dataset.sample_from_datasets([ds, other()], Dataset.from_list([[a, b]] * 30), 0),
        lambda: ds.distribute(b, a % b, "uneven"),
        lambda: ds.ragged_batch(a).unbatch(),
        lambda: ds.batch(a, collate_fn=list).flat_map(Dataset.from_list),
        lambda: ds.batch(a).window(b).flat_map(Dataset.zip).unbatch(),
        lambda: ds.flat_map(inner_maker(rng, depth)),
        lambda: ds.interleave(inner_maker(rng, depth), b, c, workers),
        lambda: ds.window(a, b, c, coin).flat_map(Dataset.zip),
        lambda: ds.window(a, b).shuffle(3, 0).interleave(Dataset.zip, c),
        lambda: ds.group_by_window(key, lambda _, window: window.take(c), b),
        lambda: ds.group_by_reducer(key, folding),
        lambda: ds.batch(a, coin).unbatch(),
        lambda: ds.padded_batch(a).rebatch([b, c], coin).unbatch(),
        lambda: ds.sliding_batch(b, a, c, key if coin else None).unbatch(),
        lambda: ds.bucket_by_sequence_length(key, [1, 3], [a, b, c], drop_remainder=coin).unbatch(),
        lambda: ds.scan(element(0), lambda state, item: (total(state, item), state)),
        lambda: ds.unique(),
        lambda: ds.take_while(spoiling(lambda item: item["id"] != 3 * a)),
        lambda: ds.assert_cardinality(5 * c),
        lambda: ds.rejection_resample(key, [1] * a, seed=0).map(lambda _, item: item),
        lambda: (
            ds.map(lambda item: {"x": item["x"].repeat(item["id"] % 3)})
            .pack(3 + a, "first_fit" if coin else "concat_split", b)
            .map(from_packed)
        ),
    ]
    if ds._plan.random_access and len(ds):
        stages += 2 * [
            lambda: ds.global_shuffle(c),
            lambda: ds[:: rng.choice([-2, -1, 3])],
            lambda: ds[[rng.randrange(len(ds)) for _ in range(2 * a)]],
            lambda: ds.sample(3 * a, [1] * len(ds) if coin else None, seed=0),
        ]
    return rng.choice(stages)()


def plan(rng, depth=0):
    dataset = source(rng)
    for _ in range(rng.randint(0, max(5 - 3 * depth, 0))):
        dataset = any_stage(rng, dataset, depth)
    return dataset


def trial(rng):
    seed = rng.random()

    def build():
        return plan(random.Random(seed))

    dataset = build()
    expected = outcomes(dataset.iterator(epoch=0), LIMIT)
    for _ in range(2):
        assert _pulled(dataset, rng.choices([0, 0, 1, 2, 7, 100], k=4)) == expected

    iterator = dataset.iterator(epoch=0)
    for done in range(min(len(expected) + 1, LIMIT)):
        while rng.random() < (0.6 if done in (0, len(expected)) else 0.1):
            state = iterator.state_dict()
            iterator.close()
            iterator = iter(build().prefetch(rng.choice([0, 0, 3])))
            iterator.load_state_dict(state)
        found = results(iterator, 1)
        assert list(map(plain, found)) == expected[done : done + 1]
        _vandalize(found)
    iterator.close()

    if dataset._plan.random_access and all(outcome[0] != "error" for outcome in expected):
        assert min(len(dataset), LIMIT) == len(expected)
        for index in rng.choices(range(len(expected)), k=min(len(expected), 8)):
            found = dataset[index]
            assert plain(found) == expected[index]
            _vandalize(found)


def test_random_plans():
    fuzz(trial, 250)


def test_random_plans_on_the_paths_for_large_elements(monkeypatch):
    for limit in "core.stage.ROWS_BYTES", "core.chunks.pool._LARGE_ELEMENT", "ops.pack._LONG_ROW":
        monkeypatch.setattr(f"headrace.{limit}", 8)
    for module in "merging", "choose", "listed":
        monkeypatch.setattr(f"headrace.ops.{module}.LARGE_ELEMENT", 8)
    monkeypatch.setattr("headrace.core.meter.REQUEST_BYTES", 100)
    fuzz(trial, 100)


def dealing_trial(rng):
    seed, ranks, multiple = rng.random(), rng.randint(1, 4), rng.randint(1, 3)
    remainder = rng.choice(["drop", "pad", "uneven"])
    whole = outcomes(plan(random.Random(seed)).iterator(epoch=0))
    shares = [
        outcomes(
            plan(random.Random(seed)).distribute(ranks, rank, remainder, multiple).iterator(epoch=0)
        )
        for rank in range(ranks)
    ]
    if any(kind == "error" for kind, _ in whole):
        return
    if remainder != "uneven":
        assert {len(share) for share in shares} == {len(shares[0]) // multiple * multiple}
    if remainder == "pad":
        real = plain(np.True_)
        shares = [[(k, items[:-1]) for k, items in own if items[-1][1] == real] for own in shares]
    if remainder == "drop":
        del whole[len(whole) - len(whole) % (ranks * multiple) :]
    assert shares == [whole[rank::ranks] for rank in range(ranks)]


def test_ranks_share_out_random_plans():
    fuzz(dealing_trial, 100)
