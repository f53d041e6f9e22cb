"""Packing, bucketing and mixing work a request at a time. Plain loops must agree with them."""

from bisect import bisect_right

import numpy as np

import headrace as hr
from headrace import Dataset

from fuzzing import fuzz, marks
from support import outcomes

pytestmark = marks


def interrupted(rng, dataset):
    """The outcomes, taken in runs of any length, with a checkpoint after each."""
    found, iterator = [], dataset.iterator(epoch=0)
    while run := outcomes(iterator, rng.choice([1, 3, 20, 200])):
        found += run
        state = iterator.state_dict()
        if rng.random() < 0.5:
            iterator = dataset.iterator(epoch=0)
            iterator.load_state_dict(state)
    return found


def in_any_form(rng, columns):
    """A dataset of dicts of these sequences."""
    layouts = [np.copy, lambda a: a.repeat(2)[::2], lambda a: a.astype("i2"), np.ndarray.tolist]
    odd = rng.choice([0, 0, 0.01, 0.5])
    rows = [
        {
            key: rng.choice(layouts)(array) if at and rng.random() < odd else array
            for key, array in zip(columns, arrays, strict=True)
        }
        for at, arrays in enumerate(zip(*columns.values(), strict=True))
    ]
    ragged = {key: hr.Ragged.from_rows(arrays) for key, arrays in columns.items()}
    listed = Dataset.from_list(rows)
    return rng.choice([listed, listed.map(dict), Dataset.from_tensor_slices(ragged)])


def sequences(rng, count, longest):
    return [np.arange(rng.randint(0, longest)) + rng.randrange(999) for _ in range(count)]


def packed_by_a_loop(elements, widths, method, open_rows):
    """Rows as lists of pieces."""
    rows = []

    def room(row, key):
        return widths[key] - sum(len(piece[key]) for piece in row)

    for element in elements:
        while any(element.values()):
            if method == "first_fit":
                needs = {key: len(element[key]) for key in widths}
            else:
                needs, open_rows = dict.fromkeys(widths, 1), 1
            fitting = [r for r in rows[-open_rows:] if all(room(r, k) >= needs[k] for k in widths)]
            if not fitting:
                rows.append([])
            row = fitting[0] if fitting else rows[-1]
            row.append({key: element[key][: room(row, key)] for key in widths})
            element = {key: element[key][len(row[-1][key]) :] for key in widths}
    return rows


def laid_out(pieces, widths):
    row = {}
    for key, width in widths.items():
        slots = [
            (value, segment, position)
            for segment, piece in enumerate(pieces, 1)
            for position, value in enumerate(piece[key])
        ]
        values, segments, positions = np.array(slots + [(-1, 0, 0)] * (width - len(slots))).T
        row[key] = values
        row[f"{key}_segment_ids"] = segments.astype(np.int32)
        row[f"{key}_positions"] = positions.astype(np.int32)
    return row


def packing_trial(rng):
    widths = {key: rng.randint(1, 12) for key in "abc"[: rng.randint(1, 3)]}
    count, open_rows = rng.choice([1, 9, 150, 400]), rng.choice([1, 2, 7, 50])
    method, overlong = rng.choice(["first_fit", "concat_split"]), rng.choice(["truncate", "drop"])
    columns = {key: sequences(rng, count, rng.choice([2, n, n + 2])) for key, n in widths.items()}
    elements = [{key: columns[key][at].tolist() for key in widths} for at in range(count)]
    if method == "concat_split" and rng.random() < 0.5:
        overlong = "error"  # It cuts them.
    elif overlong == "drop":
        elements = [e for e in elements if all(len(e[key]) <= n for key, n in widths.items())]
    else:
        elements = [{key: e[key][:n] for key, n in widths.items()} for e in elements]
    rows = packed_by_a_loop(elements, widths, method, open_rows)
    dataset = in_any_form(rng, columns).pack(widths, method, open_rows, overlong, -1)
    dataset = dataset.batch(rng.randint(1, 40)).unbatch() if rng.random() < 0.3 else dataset
    assert interrupted(rng, dataset) == outcomes(laid_out(row, widths) for row in rows)


def bucketing_trial(rng):
    rows = sequences(rng, rng.choice([1, 9, 150, 900]), 12)
    boundaries = sorted(rng.sample(range(14), rng.randrange(5)))
    sizes = [rng.randint(1, 9) for _ in range(len(boundaries) + 1)]
    buckets, batches = [[] for _ in sizes], []
    for row in rows:
        buckets[at := bisect_right(boundaries, len(row))].append(row)
        if len(buckets[at]) == sizes[at]:
            batches.append(buckets[at])
            buckets[at] = []
    expected = [{"x": hr.Ragged.from_rows(b).to_dense()} for b in batches + buckets if b]
    ragged = Dataset.from_tensor_slices({"x": hr.Ragged.from_rows(rows)})
    source = rng.choice([ragged, Dataset.from_list([{"x": row} for row in rows])])
    length = rng.choice([lambda item: len(item["x"]), lambda item: item["x"].shape[0]])
    dataset = source.bucket_by_sequence_length(length, boundaries, sizes)
    assert interrupted(rng, dataset) == outcomes(expected)


def mixing_trial(rng):
    sizes = [rng.choice([0, 1, 5, 40]) for _ in range(rng.choice([2, 5, 40]))]
    weights, stop = [rng.choice([1, 1, 9, 1e-12]) for _ in sizes], rng.random() < 0.2

    def mixture(finish):
        parts = [finish(Dataset.range(99 * at, 99 * at + size)) for at, size in enumerate(sizes)]
        return Dataset.sample_from_datasets(parts, weights, 0, stop)

    one_by_one = outcomes(mixture(lambda part: part.map(lambda x: [x].pop())).iterator(epoch=0))
    assert interrupted(rng, mixture(lambda part: part)) == one_by_one


def test_packing():
    fuzz(packing_trial, 60)


def test_bucketing():
    fuzz(bucketing_trial, 30)


def test_mixing():
    fuzz(mixing_trial, 30)
