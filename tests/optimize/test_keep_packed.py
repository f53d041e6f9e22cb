from functools import partial, wraps

import numpy as np
import pytest

import headrace as hr
from headrace.io import parse_example
from headrace.optimize.keep_packed import only_parses

from support import outcomes, results, write_records

F = {"id": hr.io.FixedLenFeature([], np.int64)}


def parse_and_split(batch):
    example = hr.io.parse_example(batch, {"id": hr.io.FixedLenFeature([], np.int64, 7)})
    return example["id"] * 2, example


class Model:
    def parse(self, batch):
        return parse_example(batch, features=F)


def closing_over(parse):
    return lambda batch: parse(batch, F)


@wraps(parse_example)
def wrapper(batch, features):
    return parse_example(batch[::-1], features)


def generator(batch):
    yield parse_example(batch, F)


PROVEN = [
    lambda batch: hr.io.parse_example(batch, F),
    partial(parse_example, features=F),
    lambda batch: (parse_example(batch, F), len(batch)),
    lambda batch: [2 * column for column in parse_example(batch, F).values()],
    lambda batch: hr.io.parse_sequence_example(batch, F),
    lambda batch, features=F: parse_example(batch, features),
    parse_and_split,
    Model().parse,
    closing_over(parse_example),
]


@pytest.mark.parametrize(
    "function",
    [
        lambda batch: (parse_example(batch, F), repr(batch)),
        lambda batch: parse_example(batch[:2], F),
        lambda batch: parse_example(batch.tolist(), F),
        lambda batch: parse_example(list(batch), F),
        lambda batch: parse_example([b""], F, batch),
        lambda batch: parse_example(batch or [], F),
        lambda batch: parse_example(F if F else batch, F),
        lambda batch: (print if F else parse_example)(batch, F),
        lambda batch: print(parse_example, batch, F),
        lambda batch: print(parse_example, batch, [key for key in F]),  # noqa: C416
        lambda batch: parse_example(batch(F, F), F),
        lambda batch: (parse_example, batch, F),
        lambda batch: [parse_example(batch, F) for _ in F] + [lambda: batch],
        lambda batch: (parse_example(batch, F), locals()),
        lambda batch, parse_example=print: parse_example(batch, F),
        lambda *batch: parse_example(batch, F),
        closing_over(wrapper),
        generator,
    ],
)
def test_any_other_use_of_the_batch_is_declined(function):
    assert not only_parses(function)


@pytest.mark.parametrize("function", PROVEN)
def test_results_and_errors_are_those_of_the_plan_as_written(tmp_path, function):
    records = [hr.io.encode_example({"id": "text" if n == 9 else n}) for n in range(30)]
    dataset = hr.TFRecordDataset(write_records(tmp_path / "a", records)).batch(4).map(function)
    assert only_parses(function)
    assert outcomes(dataset.prefetch()) == outcomes(
        dataset.with_options(hr.Options(rewrites=False))
    )
    assert "record 9 of" in results(dataset)[2].__notes__[0]


def test_a_name_that_is_rebound_midway_gets_a_real_batch(tmp_path):
    parse, features = parse_example, F
    path = write_records(tmp_path / "a", [hr.io.encode_example({"id": 1})] * 4)
    iterator = iter(hr.TFRecordDataset(path).batch(2).map(lambda batch: parse(batch, features)))
    assert next(iterator)["id"].tolist() == [1, 1]
    parse = isinstance
    features = np.ndarray
    assert next(iterator) is True
