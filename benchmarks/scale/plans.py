"""Plans of many stages in a row."""

import headrace as hr
from benchmarks.scale import Case


def _maps(stages: int) -> None:
    dataset = hr.Dataset.range(1000)
    for _ in range(stages):
        dataset = dataset.map(lambda x: x + 1)
    assert sum(map(int, dataset)) == 499_500 + 1000 * stages


CASES = [Case("stages-maps", 500, _maps)]
