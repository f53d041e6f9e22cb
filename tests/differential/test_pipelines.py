"""Random pipelines give the same elements, sizes and failures in Headrace and in tf.data.

A pipeline is a Python expression that both libraries evaluate, so a failure prints its own recipe.
"""

import random
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest

import headrace as hr

from oracle import FAILURE, comparable, seeds, tf
from support import results

LIMIT = 120

# How far two runs must agree once a failure has passed through a stage. In Headrace a failure
# takes a slot, so it is counted or dropped like an element, and an unfinished batch outlives it.
# docs/from-tf-data.md lists the differences.
EVERYTHING, TO_FIRST_FAILURE, NOTHING = 2, 1, 0


class Step(NamedTuple):
    """`code` follows the pipeline so far, or has it as `{ds}`. See `_Blanks` for other blanks."""

    takes: str
    gives: str
    code: str
    agreement: int = EVERYTHING
    needs_an_end: bool = False


SOURCES = [
    "Dataset.range({count})",
    "Dataset.range({count})",
    "Dataset.range({signed}, {count}, {size})",
    "Dataset.range({count}, {signed}, -{size})",
    "Dataset.from_tensor_slices(np.array({numbers}, np.int64))",
    "Dataset.from_tensors(np.int64({signed}))",
    "from_list(list(np.array({numbers} + [1])))",
    "from_generator({numbers})",
    "Dataset.counter({signed}, {size})",
]

_INNER = "lambda x: Dataset.range(x, x + x % {size})"
_WINDOW = ".window({size}, {shift}, {stride}, {flag})"

# An element is a "number", a "vector" of any length, a "pair" or "dict" of numbers, or "other".
# "any" and "same" stand for all of these, and "dense" for all but "other".
STEPS = [
    Step("any", "same", ".take({extent})", TO_FIRST_FAILURE),
    Step("any", "same", ".skip({extent})", NOTHING, needs_an_end=True),
    Step("any", "same", ".skip({small})", NOTHING),
    Step("any", "same", ".shard({shard})", NOTHING),
    Step("any", "same", ".repeat({small})"),
    Step("any", "same", ".repeat()", TO_FIRST_FAILURE),
    Step("any", "same", ".prefetch({size})"),
    Step("any", "same", ".cache()", TO_FIRST_FAILURE),
    Step("any", "same", ".shuffle(1, seed=0)", TO_FIRST_FAILURE),
    Step("any", "same", ".apply(lambda ds: ds.concatenate(ds.take({small})))", TO_FIRST_FAILURE),
    Step("any", "same", ".ignore_errors()", needs_an_end=True),
    Step("any", "other", ".enumerate({signed})"),
    Step("number", "number", ".map(lambda x: x * {size} + {signed}, {parallel})"),
    Step("number", "number", ".map(lambda x: fail_if(x % {period} == 1, x), {parallel})"),
    Step("number", "number", ".filter(lambda x: x % {period} != 0)", needs_an_end=True),
    Step("number", "number", ".filter(lambda x: fail_if(x % {period} == 1, x) > -99)"),
    Step("number", "number", ".take_while(lambda x: x < {count})"),
    Step("number", "number", ".map(lambda x: x % {period}).unique()", needs_an_end=True),
    Step("number", "number", ".scan(np.int64({signed}), lambda s, x: (s + x, s - x))"),
    Step("number", "number", ".concatenate({other})"),
    Step("number", "number", "{other}.concatenate({ds})"),
    Step("number", "number", f".flat_map({_INNER})", needs_an_end=True),
    Step(
        "number",
        "number",
        ".flat_map(lambda x: Dataset.range({size}).map(lambda y: fail_if(x + y == 3, x)))",
    ),
    Step("number", "number", f".interleave({_INNER}, {{size}}, {{size}})", TO_FIRST_FAILURE, True),
    Step(
        "number", "number", f".interleave({_INNER}, {{cycle}})", TO_FIRST_FAILURE, needs_an_end=True
    ),
    Step(
        "number",
        "number",
        "Dataset.choose_from_datasets([{ds}, {other}], Dataset.range({count})"
        ".map(lambda x: x // {size} % 2), {flag})",
    ),
    Step("number", "number", ".apply(assert_cardinality({count}))", TO_FIRST_FAILURE, True),
    Step("number", "pair", "Dataset.zip(({ds}, {other}))", NOTHING),
    Step("number", "pair", "Dataset.zip(({ds}, Dataset.counter({signed})))"),
    Step("number", "pair", "Dataset.zip({other}, {ds})"),
    Step("number", "pair", ".enumerate({signed})"),
    Step("number", "dict", "Dataset.zip(dict(a={ds}, b={other}))", NOTHING),
    Step("number", "dict", ".map(lambda x: dict(a=x, b=-x))"),
    Step("number", "vector", ".batch({size}, {flag})", TO_FIRST_FAILURE),
    Step("number", "vector", ".map(lambda x: arange(x % {period}) + x)"),
    Step("number", "vector", _WINDOW + ".flat_map(lambda w: w.batch(99))", NOTHING),
    Step("number", "other", _WINDOW, NOTHING),
    Step(
        "number",
        "vector",
        ".group_by_window(lambda x: x % {period}, lambda key, w: w.batch({size}), {size})",
        TO_FIRST_FAILURE,
    ),
    Step(
        "number",
        "vector",
        ".group_by_window(lambda x: x % 3, lambda key, w: w.batch(9), None, lambda key: key + 1)",
        TO_FIRST_FAILURE,
    ),
    Step(
        "number",
        "number",
        ".apply(group_by_reducer(lambda x: x % {period}, "
        "Reducer(lambda key: key, lambda s, x: (s * 3 + x) % 997, lambda s: s + 1)))",
        TO_FIRST_FAILURE,
        needs_an_end=True,
    ),
    Step("pair", "number", ".map(lambda a, b: a * 7 + b)"),
    Step("pair", "pair", ".filter(lambda a, b: (a + b) % 3 != 0)", needs_an_end=True),
    Step("pair", "pair", ".batch({size}, {flag}).unbatch()", TO_FIRST_FAILURE),
    Step("pair", "other", ".batch({size}).rebatch({size}, {flag})", TO_FIRST_FAILURE),
    Step("pair", "other", _WINDOW, NOTHING),
    Step("dict", "number", ".map(lambda d: d['a'] - 2 * d['b'])"),
    Step("dict", "other", ".batch({size}, {flag})", TO_FIRST_FAILURE),
    Step("dict", "other", ".apply(pad_to_cardinality({count}))", needs_an_end=True),
    Step("vector", "number", ".unbatch()", needs_an_end=True),
    Step("vector", "number", ".flat_map(Dataset.from_tensor_slices)", needs_an_end=True),
    Step("vector", "number", ".map(lambda v: total(v * arange(length(v))))"),
    Step("vector", "vector", ".rebatch({size}, {flag})", TO_FIRST_FAILURE, needs_an_end=True),
    Step("vector", "vector", ".rebatch([{size}, {size}])", TO_FIRST_FAILURE, needs_an_end=True),
    Step("vector", "other", ".batch({size})", TO_FIRST_FAILURE),
    Step("vector", "other", ".padded_batch({size}, drop_remainder={flag})", TO_FIRST_FAILURE),
    Step(
        "vector",
        "other",
        ".apply(any_length).padded_batch({size}, [{size}], np.int64(-1))",
        TO_FIRST_FAILURE,
    ),
    Step("vector", "vector", ".padded_batch({size}).unbatch()", TO_FIRST_FAILURE),
    Step(
        "vector",
        "other",
        ".apply(any_length).ragged_batch({size}, {flag})",
        TO_FIRST_FAILURE,
    ),
    Step(
        "vector", "other", ".apply(any_length).sparse_batch({size}, [{period}])", TO_FIRST_FAILURE
    ),
    Step(
        "vector",
        "other",
        ".apply(any_length).bucket_by_sequence_length(length, [2, 4], [{size}, {size}, {size}], "
        "pad_to_bucket_boundary={flag}, drop_remainder={flag})",
        TO_FIRST_FAILURE,
    ),
]


class _Blanks(dict):
    """Fills each blank of a step with a new random value."""

    def __init__(self, rng, **given):
        super().__init__(given)
        self.rng = rng

    def __missing__(self, name):
        number, choice = self.rng.randint, self.rng.choice
        return {
            "small": lambda: number(0, 3),
            "size": lambda: number(1, 5),
            "period": lambda: number(2, 7),
            "count": lambda: number(0, 24),
            "signed": lambda: number(-5, 5),
            "extent": lambda: choice([-1, 0, 1, 4, 9, 30]),
            "shift": lambda: choice([None, 1, 2, 6]),
            "stride": lambda: choice([1, 1, 2, 3]),
            "flag": lambda: choice([False, True]),
            "parallel": lambda: choice([None, None, 2, hr.AUTOTUNE]),
            "shard": lambda: f"{(parts := number(1, 4))}, {number(0, parts - 1)}",
            "cycle": lambda: f"{(cycle := number(1, 5))}, {number(1, 3)}, {number(1, cycle)}",
            "numbers": lambda: [number(-9, 20) for _ in range(number(0, 14))],
            "other": lambda: choice(SOURCES[:-1]).format_map(self),
        }[name]()


# These may fail by themselves, so what follows them is chosen as if they did.
_MAY_FAIL = ("fail_if", "assert_", "pad_to_", "bucket_by_", "sparse_batch", "[{size}], np")


def random_pipeline(rng):
    """The code of a pipeline, and whether two runs must agree beyond its first failure."""
    code = rng.choice(SOURCES).format_map(_Blanks(rng))
    kind, endless, failing, agreement = "number", "counter" in code, False, EVERYTHING
    for _ in range(rng.randint(1, 6)):
        step = rng.choice(
            [
                step
                for step in STEPS
                if step.takes in ("any", kind)
                and not (endless and step.needs_an_end)
                and not (failing and step.agreement == NOTHING)
                and not (agreement < EVERYTHING and "ignore_errors" in step.code)
            ]
        )
        template = "{ds}" + step.code if step.code.startswith(".") else step.code
        code = template.format_map(_Blanks(rng, ds=code))
        fails = any(word in step.code for word in _MAY_FAIL)
        failing |= fails or (kind, step.code) == ("vector", ".batch({size})")
        agreement = min(agreement, step.agreement) if failing else agreement
        failing &= "ignore_errors" not in step.code
        endless |= "repeat()" in step.code
        kind = kind if step.gives == "same" else step.gives
    return code, agreement == EVERYTHING


def _fail_if(condition, value):
    if condition:
        raise ValueError(value)
    return value


def _tf_fail_if(condition, value):
    # An integer division by zero fails quietly, where an assertion would also log.
    return value // tf.cast(~condition, tf.int64)


def _as_method(name):
    return lambda *arguments: lambda dataset: getattr(dataset, name)(*arguments)


_TRANSFORMATIONS = ["assert_cardinality", "group_by_reducer", "pad_to_cardinality"]


@cache
def _names():
    """What the code of a pipeline may use, for Headrace and for tf.data."""
    ours = {name: _as_method(name) for name in _TRANSFORMATIONS} | {
        "Dataset": hr.Dataset,
        "Reducer": hr.Reducer,
        "from_list": hr.Dataset.from_list,
        "from_generator": lambda items: hr.Dataset.from_generator(
            lambda: iter(items), output_signature=hr.Spec([], np.int64)
        ),
        "any_length": lambda ds: ds.ensure_spec(hr.Spec([None], np.int64)),
        "fail_if": _fail_if,
        "arange": np.arange,
        "total": np.sum,
        "length": len,
    }
    theirs = {
        name: getattr(tf.data.experimental, name)
        for name in [*_TRANSFORMATIONS, "Reducer", "from_list"]
    } | {
        "Dataset": tf.data.Dataset,
        "from_generator": lambda items: tf.data.Dataset.from_generator(
            lambda: iter(items), output_signature=tf.TensorSpec([], tf.int64)
        ),
        "any_length": lambda ds: ds.map(
            lambda v: tf.raw_ops.PlaceholderWithDefault(input=v, shape=[None])
        ),
        "fail_if": _tf_fail_if,
        "arange": lambda count: tf.range(tf.cast(count, tf.int64)),
        "total": tf.reduce_sum,
        "length": lambda vector: tf.shape(vector)[0],
    }
    return ours | {"np": np}, theirs | {"np": np}


def _built(code, names):
    """None if the pipeline is refused."""
    try:
        return eval(code, names)
    except ValueError as error:
        print(error)
        return None


def _run(dataset, past_failures):
    found = []
    iterator = iter(dataset)
    while len(found) < LIMIT and (result := results(iterator, 1)):
        found.append(comparable(result[0]))
        if isinstance(result[0], Exception) and not past_failures:
            break
    return found


@pytest.mark.parametrize("seed", seeds(300))
def test_a_random_pipeline(seed):
    code, past_failures = random_pipeline(random.Random(seed))
    print(code)
    ours, theirs = (_built(code, names) for names in _names())
    if ours is None or theirs is None:
        assert ours is theirs
        return
    # With `repeat(0)`, this rewrite makes tf.data refuse the pipeline.
    options = tf.data.Options()
    options.experimental_optimization.shuffle_and_repeat_fusion = False
    expected = _run(theirs.with_options(options), past_failures)
    assert _run(ours, past_failures) == expected
    size, their_size = ours.cardinality(), int(theirs.cardinality())
    # tf.data calls some datasets endless that do end: a choice among datasets of which one is
    # endless, and the repetition of one that turns out to be empty.
    doubtful = "choose_from" in code or (their_size == hr.INFINITE_CARDINALITY and not expected)
    if their_size != hr.UNKNOWN_CARDINALITY and not doubtful:
        assert size == their_size
    elif size not in (their_size, hr.UNKNOWN_CARDINALITY) and "assert_" not in code:
        # Headrace knows some sizes that tf.data does not, and they must be true.
        count = LIMIT if size == hr.INFINITE_CARDINALITY else min(size, LIMIT)
        assert len(expected) == count or FAILURE in expected
