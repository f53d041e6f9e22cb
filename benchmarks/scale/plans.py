"""Plans of many stages in a row: built, run to the middle, saved, restored and run to the end."""

from functools import partial
from itertools import cycle, islice

import headrace as hr
from benchmarks.scale import Case

_MAPS = [lambda ds: ds.map(lambda x: x + 0)]
_MIXED = [
    *_MAPS,
    lambda ds: ds.random_map(lambda x, rng: x, seed=0),
    lambda ds: ds.filter(lambda x: x >= 0),
    lambda ds: ds.shuffle(4, seed=0),
    lambda ds: ds.batch(4),
    lambda ds: ds.unbatch(),
    lambda ds: ds.take(10**6),
    lambda ds: ds.skip(0),
]


def _run(kinds, stages: int) -> None:
    dataset = hr.Dataset.range(1024)
    for add in islice(cycle(kinds), stages - stages % len(kinds)):
        dataset = add(dataset)
    batches = dataset.batch(64)
    with iter(batches) as first, iter(batches) as second:
        half = list(islice(first, 8))
        second.load_state_dict(first.state_dict())
        assert sum(batch.sum() for batch in [*half, *second]) == sum(range(1024))


CASES = [
    Case("stages-maps", 500, partial(_run, _MAPS)),
    Case("stages-mixed", 500, partial(_run, _MIXED)),
]
